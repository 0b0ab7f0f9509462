"""Writing image files. A format that would lose depth, alpha or pages is refused."""

from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from mixtura._files import PathLike, atomic_write
from mixtura.io.images.page import ImageFile, Page, is_bilevel, join_channels
from mixtura.io.images.png import write_png
from mixtura.io.images.reader import FORMATS

_WITH_METADATA = ("JPEG", "PNG", "WEBP")
_WITH_ALPHA = ("PNG", "WEBP", "GIF")
_ANIMATED = ("PNG", "WEBP", "GIF")
_LONGEST_SIDE = {"JPEG": 65500, "WEBP": 16383, "GIF": 65535}
_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 97, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}


def format_of(path: PathLike) -> str:
    """The format that a name asks for."""
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(f"cannot tell a format from the name {path}: end it in .png, .tif or .jpg")
    return FORMATS[suffix]


def check_writable(path: PathLike, image: ImageFile) -> None:
    """Raise a ValueError if the format that `path` asks for cannot hold `image`."""
    kind = format_of(path)
    if kind == "TIFF":
        return
    if len(image.pages) > 1 and not (kind in _ANIMATED and image.format in _ANIMATED):
        raise ValueError(f"{path} cannot hold {len(image.pages)} pages: write a .tif")
    for page in image.pages:
        if loss := _loss(page, kind):
            better = ".tif" if _loss(page, "PNG") else ".png or a .tif"
            raise ValueError(f"{path} cannot hold {loss}: write a {better}")


def _loss(page: Page, kind: str) -> str | None:
    dtype = page.pixels.dtype
    if dtype != np.uint8 and not (dtype == np.uint16 and kind in ("PNG", "PPM")):
        return f"{dtype} pixels"
    if page.colour == "other" or (page.colour == "cmyk" and kind != "JPEG"):
        return "CMYK" if page.colour == "cmyk" else "this image's channels"
    if page.alpha is not None and kind not in _WITH_ALPHA:
        return "transparency"
    if max(page.pixels.shape[:2]) > _LONGEST_SIDE.get(kind, 2**31):
        return f"a side of over {_LONGEST_SIDE[kind]:,} pixels"
    return None


def write_image(path: PathLike, image: ImageFile) -> None:
    """Write `image` whole or not at all, in the format that the name asks for."""
    check_writable(path, image)
    kind = format_of(path)
    with atomic_write(path) as file:
        if kind == "TIFF":
            from mixtura.io.images.tiff import write_tiff

            write_tiff(file, image.pages)
            return
        pages = [_adapted(page, kind) for page in image.pages]
        if kind == "PNG" and len(pages) == 1:
            write_png(file, pages[0])
        elif kind == "PPM" and pages[0].pixels.dtype == np.uint16:
            _write_deep_pnm(file, pages[0].pixels)
        else:
            _write_with_pillow(file, pages, kind)


def _adapted(page: Page, kind: str) -> Page:
    """`page` with black at zero, and its orientation in EXIF or else in its pixels."""
    if page.colour == "negative":
        page = replace(page, pixels=~page.pixels, colour="grey")
    if kind not in _WITH_METADATA:
        return replace(page, orientation=1)
    if page.orientation != 1 and not page.exif:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = page.orientation
        return replace(page, exif=exif.tobytes())
    return page


def _write_deep_pnm(file: BinaryIO, pixels: np.ndarray) -> None:
    height, width = pixels.shape[:2]
    file.write(f"P{5 if pixels.ndim == 2 else 6}\n{width} {height}\n65535\n".encode())
    file.write(pixels.astype(">u2").tobytes())


def _frame(page: Page, kind: str) -> Image.Image:
    stored = join_channels(page, page.orientation)
    if page.colour == "cmyk":
        return Image.frombytes("CMYK", stored.shape[1::-1], stored.tobytes())
    return Image.fromarray(stored > 0 if kind in ("BMP", "PPM") and is_bilevel(page) else stored)


def _write_with_pillow(file: BinaryIO, pages: list[Page], kind: str) -> None:
    first, *others = (_frame(page, kind) for page in pages)
    options = dict(_OPTIONS.get(kind, {}))
    names = ("icc_profile", "exif", "xmp", "dpi") if kind in _WITH_METADATA else ("dpi",)
    options.update({name: value for name in names if (value := getattr(pages[0], name))})
    if others:
        durations = [page.details.get("duration", 100) for page in pages]
        options.update(save_all=True, append_images=others, duration=durations)
        if "loop" in pages[0].details:
            options["loop"] = pages[0].details["loop"]
    first.save(file, kind, **options)
