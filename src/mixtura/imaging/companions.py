"""The files that go with a picture: its mask and its PSF."""

import os
from pathlib import Path

import numpy as np

from mixtura._files import atomic_write
from mixtura.imaging.layout import cast
from mixtura.imaging.operators.sampling import Mask
from mixtura.io.images.page import ImageFile, Page
from mixtura.io.images.reader import FORMATS, read_image, suffix_of
from mixtura.io.images.writer import write_image


def read_mask(path: Path) -> Mask:
    """The holes that a picture marks, top row first: as in an array, wherever it is not zero.

    Strokes on a clear layer, or holes that are cut in an opaque one, mark them by alpha instead.
    """
    image = read_image(path)
    page = image.pages[0].facing(bottom_up=False)
    if page.alpha is not None and page.alpha.min() < page.alpha.max():
        painted, erased = page.alpha > page.alpha.min(), page.alpha < page.alpha.max()
        return Mask(min(painted, erased, key=np.count_nonzero))
    values = page.rgb() if page.colour == "cmyk" else page.plain().pixels
    if image.format == "JPEG" or _is_lossy_webp(path, image):
        # Compression leaves faint ripples around every stroke.
        brightness = page.rgb().max(axis=2)
        return Mask(brightness > brightness.max() / 2)
    return Mask(np.atleast_3d(values).any(axis=2))


def _is_lossy_webp(path: Path, image: ImageFile) -> bool:
    return image.format == "WEBP" and b"VP8L" not in path.read_bytes()


def is_psf_bottom_up(source: str) -> bool | None:
    """The order of the rows of a PSF's file or name. An array has that of its picture: None."""
    if not os.path.exists(source):
        return False
    return read_image(source).pages[0].bottom_up if suffix_of(source) in FORMATS else None


def upside_down(psf: np.ndarray, axis: int) -> np.ndarray:
    """`psf` mirrored about its centre, which on an even side is past the middle."""
    padding = [(0, int(own == axis and side % 2 == 0)) for own, side in enumerate(psf.shape)]
    return np.flip(np.pad(psf, padding), axis)


def write_psf(path: Path, psf: np.ndarray, bottom_up: bool) -> None:
    """As a ``.npy`` file, or as a 16-bit picture whose peak is white."""
    if path.suffix.lower() == ".npy":
        with atomic_write(path) as file:
            np.save(file, psf)
    else:
        upright = upside_down(psf, 0) if bottom_up else psf
        pixels = cast(upright * (65535 / psf.max()), np.dtype(np.uint16))
        write_image(path, ImageFile((Page(pixels, "grey"),), "PNG"))
