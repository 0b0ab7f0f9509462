"""FITS files, through astropy. Each plane of an image is a page, in physical units."""

import gzip
import io
import math
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, TypeAlias

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from mixtura.io.images.fits_header import rescale
from mixtura.io.images.gaps import avoid, nearest
from mixtura.io.images.page import ImageFile, Page, check_size

_Image: TypeAlias = fits.PrimaryHDU | fits.ImageHDU | fits.CompImageHDU
_TYPES = {8: "u1", 16: "i2", 32: "i4", 64: "i8", -32: "f4", -64: "f8"}
# An extension has these names only for want of its own.
_UNNAMED = ("", "COMPRESSED_IMAGE")
_PREVIEW = re.compile("THUMB|PREVIEW", re.IGNORECASE)
_MOSAIC_CARDS = ("BAYERPAT", "COLORTYP", "XBAYROFF", "YBAYROFF")
# The filters of warnings are the whole process's, so one thread at a time may change them.
_FILTERING = threading.RLock()


def read_fits(data: bytes) -> ImageFile:
    """The planes of a file's first image, and of the others that have its name."""
    with _open(data) as units:
        chosen, pages, values = _chosen(units), [], 0
        bottom_up = chosen[0].header.get("ROWORDER", units[0].header.get("ROWORDER")) != "TOP-DOWN"
        for unit in chosen:
            values += int(np.prod(unit.shape))
            check_size(unit.shape[-2], unit.shape[-1], values)
            header = unit.header.copy()  # Reading the data may change it.
            pixels, nodata = _physical(unit.data, header)
            stored, scaling = np.dtype(_TYPES[header["BITPIX"]]), None
            if stored.kind != "f" and pixels.dtype.kind == "f":
                scaling = stored, header.get("BSCALE", 1), header.get("BZERO", 0)
            mosaic = _mosaic(unit, units[0].header)
            pages += [
                Page(
                    plane,
                    "grey",
                    bottom_up=bottom_up,
                    scaling=scaling,
                    mosaic=mosaic,
                    nodata=nodata,
                )
                for plane in pixels.reshape(-1, *unit.shape[-2:])
            ]
        others = [unit.name or "unnamed" for unit in _images(units) if unit not in chosen]
    return ImageFile(tuple(pages), "FITS", fits=data, extensions=tuple(dict.fromkeys(others)))


def _mosaic(unit: _Image, primary: fits.Header) -> tuple[int, int] | None:
    """The period of a colour camera's pattern. The card often outlives demosaicking."""
    stated = (own.get(key) for own in (unit.header, primary) for key in _MOSAIC_CARDS[:2])
    pattern = str(next(filter(None, stated), "")).strip().upper()
    if unit.shape[-3:-2] == (3,) or not re.fullmatch("[RGBCMYW]{4}|[RGB]{36}", pattern):
        return None
    return math.isqrt(len(pattern)), math.isqrt(len(pattern))


@contextmanager
def _open(data: bytes) -> Iterator[fits.HDUList]:
    options = {"do_not_scale_image_data": True, "lazy_load_hdus": False}
    with _FILTERING, warnings.catch_warnings():
        # Real headers often break the standard, and are passed on as they are.
        warnings.simplefilter("ignore", AstropyWarning)
        warnings.filterwarnings("error", "File may have been truncated|Error validating header")
        try:
            with fits.open(io.BytesIO(data), **options) as units:
                yield units
        except (KeyError, TypeError, fits.VerifyError, fits.verify.VerifyWarning) as error:
            raise ValueError("its FITS header is damaged") from error


def _images(units: fits.HDUList) -> list[_Image]:
    images = [unit for unit in units if isinstance(unit, _Image) and unit.is_image]
    return [unit for unit in images if len(unit.shape) >= 2 and all(unit.shape)]


def _chosen(units: fits.HDUList) -> list[_Image]:
    """Images of other names, or of none, may be errors or flags, which must not be smoothed."""
    if not (images := _images(units)):
        raise ValueError("it holds no image")
    if images[0].name in _UNNAMED:
        return images[:1]
    return [unit for unit in images if unit.name == images[0].name]


def _other_sign(dtype: np.dtype, header: fits.Header) -> np.dtype | None:
    """The type that BZERO stands for, where it only turns signed into unsigned or back."""
    half = 2 ** (8 * dtype.itemsize - 1)
    zero, kind = (half, "u") if dtype.kind == "i" else (-half, "i")
    flips = dtype.kind != "f" and (header.get("BSCALE", 1), header.get("BZERO", 0)) == (1, zero)
    return np.dtype(f"{kind}{dtype.itemsize}") if flips else None


def _flipped(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values.astype(dtype) ^ (dtype.type(1) << (8 * dtype.itemsize - 1))


def _blank(dtype: np.dtype, header: fits.Header) -> int | None:
    blank = header.get("BLANK") if dtype.kind != "f" else None
    valid = isinstance(blank, int) and np.iinfo(dtype).min <= blank <= np.iinfo(dtype).max
    return blank if valid else None


def _physical(data: np.ndarray, header: fits.Header) -> tuple[np.ndarray, float | None]:
    """Stored values as ``BZERO + BSCALE * value``, and the one that stands for a blank."""
    stored = data.astype(data.dtype.newbyteorder("="))
    scale, zero = header.get("BSCALE", 1), header.get("BZERO", 0)
    blank = _blank(stored.dtype, header)
    if dtype := _other_sign(stored.dtype, header):
        return _flipped(stored, dtype), None if blank is None else blank + int(zero)
    if (scale, zero) == (1, 0):
        return stored, np.nan if stored.dtype.kind == "f" else blank
    scaled = stored.astype(np.float64) * scale + zero
    return scaled if blank is None else np.where(stored == blank, np.nan, scaled), np.nan


def _stored(pixels: np.ndarray, header: fits.Header) -> np.ndarray:
    """The inverse of `_physical`."""
    dtype = np.dtype(_TYPES[header["BITPIX"]])
    if _other_sign(dtype, header):
        return _flipped(pixels, dtype)
    if pixels.dtype == dtype and (header.get("BSCALE", 1), header.get("BZERO", 0)) == (1, 0):
        return pixels
    values = (pixels - header.get("BZERO", 0)) / header.get("BSCALE", 1)
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    top = np.nextafter(float(limits.max), 0) if dtype.itemsize == 8 else limits.max
    stored = np.rint(np.nan_to_num(values)).clip(limits.min, top).astype(dtype)
    if (blank := _blank(dtype, header)) is None:
        return stored
    return np.where(np.isnan(values), dtype.type(blank), avoid(stored, blank))


def write_fits(file: BinaryIO, image: ImageFile, zipped: bool) -> list[str]:
    """Write `image` into the file that it came from, or a new one. Returns what became untrue."""
    buffer, untrue = io.BytesIO(), []
    if image.fits is None:
        cube = _cube(image.pages, (len(image.pages),) * (len(image.pages) > 1))
        unit = _new_image(cube, image.pages[0].nodata)
        if image.history:
            unit.header.add_history(image.history)
        unit.writeto(buffer)
    else:
        with _open(image.fits) as units:
            untrue = _refill(units, image)
            units.writeto(buffer, output_verify="ignore")
    # Given the file itself, astropy would ask for its descriptor.
    file.write(gzip.compress(buffer.getbuffer(), 3, mtime=0) if zipped else buffer.getbuffer())
    return untrue


def _refill(units: fits.HDUList, image: ImageFile) -> list[str]:
    """Put the pages of `image` where they came from. Returns names for what became untrue."""
    pages, chosen, untrue = list(image.pages), _chosen(units), []
    others = [unit for unit in _images(units) if unit not in chosen]
    first, sizes = pages[0], {page.shape_read[:2]: page for page in pages if page.is_resized}
    for unit in chosen:
        count = int(np.prod(unit.shape[:-2]))
        own, pages = pages[:count], pages[count:]
        cube, header = _cube(own, unit.shape[:-2]), unit.header.copy()
        if image.floats:
            header["BITPIX"] = -8 * cube.itemsize
            for key in ("BSCALE", "BZERO", "BLANK"):
                header.remove(key, ignore_missing=True)
        untrue += _update(header, own[0])
        for key, extreme in (("DATAMIN", min), ("DATAMAX", max)):
            if key in header and (values := [value for page in own for value in _extremes(page)]):
                header[key] = extreme(values)
        if image.history:
            header.add_history(image.history)
        units[units.index(unit)] = _refilled(unit, header, _stored(cube, header))
    if units[0].header.get("NAXIS") == 0 and (first.is_resized or first.has_gained_colour):
        untrue += _update(units[0].header, first)  # The extensions inherit its cards.
        if "CHECKSUM" in units[0].header:
            units[0].add_checksum()
    for unit in others:
        if _PREVIEW.search(unit.name) and first.painted:
            del units[units.index(unit)]
            untrue.append("thumbnail")
        elif page := sizes.get(unit.shape[-2:]):
            # Errors and flags stay over their pixels, with no new values.
            header, planes = unit.header.copy(), unit.data.reshape(-1, *unit.shape[-2:])
            untrue += rescale(header, page.zoom())
            enlarged = np.array([nearest(plane, page.pixels.shape[:2]) for plane in planes])
            stored = enlarged.reshape(*unit.shape[:-2], *enlarged.shape[1:])
            units[units.index(unit)] = _refilled(unit, header, stored)
    return untrue


def _update(header: fits.Header, page: Page) -> list[str]:
    """Make `header` true of a page's size and colours. Returns names for what had to go."""
    for key in _MOSAIC_CARDS * page.has_gained_colour:
        header.remove(key, ignore_missing=True)
    return rescale(header, page.zoom()) if page.is_resized else []


def _extremes(page: Page) -> tuple[float, ...]:
    known = page.pixels[~page.unmeasured()]
    return (known.min().item(), known.max().item()) if known.size else ()


def _cube(pages: Sequence[Page], axes: tuple[int, ...]) -> np.ndarray:
    """Pages along `axes`, each with its channels first."""
    planes = []
    for page in pages:
        pixels = page.pixels
        if pixels.dtype.kind == "f" and page.nodata is not None:
            pixels = np.where(pixels == page.nodata, np.nan, pixels)  # Floats have no other blank.
        planes.append(np.moveaxis(pixels, 2, 0) if pixels.ndim == 3 else pixels)
    return np.reshape(planes, (*axes, *planes[0].shape))


def _new_image(cube: np.ndarray, nodata: float | None) -> fits.PrimaryHDU:
    if cube.dtype.kind == "f":
        return fits.PrimaryHDU(cube.astype(np.promote_types(cube.dtype, np.float32)))
    unit = fits.PrimaryHDU(cube)
    if nodata is not None:
        unit.header["BLANK"] = int(nodata) - unit.header.get("BZERO", 0)
    return unit


def _refilled(unit: _Image, header: fits.Header, stored: np.ndarray) -> _Image:
    """An image of `stored` values, of the kind of `unit`."""
    lossless = {"compression_type": "GZIP_2", "quantize_level": 0}
    options = lossless if isinstance(unit, fits.CompImageHDU) else {}
    new = type(unit)(stored, header, do_not_scale_image_data=True, **options)
    for key in ("EXTEND", "BSCALE", "BZERO"):  # The constructor drops these.
        if key in header:
            new.header[key] = header[key], header.comments[key]
    if "CHECKSUM" in header or "DATASUM" in header:
        new.add_checksum()
    return new
