"""The pixels of a page that say nothing of the scene: no-data, NaN, and colour under alpha 0."""

import numpy as np
import scipy

from mixtura.io.images.page import Page

_WIDE = 5


def observed(page: Page) -> np.ma.MaskedArray:
    """The pixels, masked at the gaps."""
    if not _may_have_no_data(page) and page.alpha is None and page.hidden is None:
        return np.ma.masked_array(page.pixels)
    missing = page.unmeasured() | _invisible(page)
    if missing.all():  # An empty tile of a map, or an empty plane of a cube.
        return np.ma.masked_array(np.zeros_like(page.pixels))
    return np.ma.masked_array(page.pixels, missing)


def mirrored(pixels: np.ma.MaskedArray) -> np.ma.MaskedArray:
    """`pixels` with their wide gaps filled by reflection, as a denoiser treats a frame's border.

    For the pixels beside a gap that is as good as solving for it, and it costs next to nothing.
    """
    if not np.ma.is_masked(pixels):
        return pixels
    gone = np.atleast_3d(pixels.mask).all(axis=2)
    core = scipy.ndimage.minimum_filter(gone, _WIDE)
    wide = np.nonzero(gone & scipy.ndimage.maximum_filter(core, 2 * _WIDE - 1))
    if not wide[0].size:
        return pixels
    closest = scipy.ndimage.distance_transform_edt(
        gone, return_distances=False, return_indices=True
    )
    beyond = tuple(
        (2 * edge[wide] - own).clip(0, side - 1)
        for edge, own, side in zip(closest, wide, gone.shape, strict=True)
    )
    filled = pixels.copy()
    filled[wide] = pixels[closest[0][beyond], closest[1][beyond]]
    return filled


def with_gaps(page: Page, pixels: np.ndarray, filled: np.ndarray | None = None) -> np.ndarray:
    """New `pixels` for a page, of any size, with its gaps as they were unless `filled`."""
    kept = True if filled is None else ~filled
    if page.nodata is not None:
        pixels = avoid(pixels, page.nodata)
    if _may_have_no_data(page):
        gaps = nearest(page.unmeasured() & kept, pixels.shape)
        pixels = np.where(gaps, nearest(page.pixels, pixels.shape), pixels)
    # An enlargement keeps the new colours, since its alpha spreads over them.
    if pixels.shape == page.pixels.shape and (clear := _invisible(page)).any():
        pixels = np.where(clear & kept, page.pixels, pixels)
    return pixels


def _may_have_no_data(page: Page) -> bool:
    is_float = page.pixels.dtype.kind == "f"
    return page.nodata is not None or (is_float and not np.isfinite(page.pixels).all())


def avoid(values: np.ndarray, nodata: float) -> np.ndarray:
    """Measured `values`, with any that would be read as `nodata` moved to the next value."""
    if values.dtype.kind == "f":
        beside = np.nextafter(values.dtype.type(nodata), values.dtype.type(nodata == 0))
    else:
        beside = values.dtype.type(nodata - 1 if nodata > 0 else nodata + 1)
    return np.where(values == nodata, beside, values)


def nearest(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`values` at the size and with the channels of `shape`."""
    for axis, new in enumerate(shape[:2]):
        if new != values.shape[axis]:
            values = values.take((2 * np.arange(new) + 1) * values.shape[axis] // (2 * new), axis)
    return np.broadcast_to(np.atleast_3d(values) if len(shape) == 3 else values, shape)


def _invisible(page: Page) -> np.ndarray:
    """Where the colour is arbitrary. Alpha that is zero throughout has merely not been set."""
    if page.hidden is not None:
        return nearest(page.hidden, page.pixels.shape)
    if page.alpha is None or not page.alpha.any():
        return np.broadcast_to(False, page.pixels.shape)
    return nearest(page.alpha == 0, page.pixels.shape)
