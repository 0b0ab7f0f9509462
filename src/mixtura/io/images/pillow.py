"""Reading PNG, JPEG, WebP, BMP, GIF and PNM, through Pillow wherever it is faithful."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import PIL.ImageFile
from PIL import ExifTags, Image

from mixtura.io.images import png
from mixtura.io.images.metadata.exif import PREFIX
from mixtura.io.images.metadata.segments import with_segments
from mixtura.io.images.metadata.xmp import without_pointers
from mixtura.io.images.page import (
    GREYS,
    Colour,
    ImageFile,
    Page,
    check_size,
    split_channels,
)
from mixtura.io.images.pnm import read_pnm

# Pillow reads many more, some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP")
_COLOURS: dict[int, Colour] = {2: "grey", 3: "rgb"}
# What libjpeg and libwebp may ask for beside the picture itself.
_WORKING_BYTES_PER_PIXEL = 12
_MP_ENTRIES = 0xB002


def read_with_pillow(file: BinaryIO) -> ImageFile:
    """Every frame of an open file."""
    with _room_for(_webp_area(file.read(30))):
        image = Image.open(file, formats=_FORMATS)
    # The further pictures in a camera's JPEG are previews and depth maps, not pages.
    kind = "JPEG" if image.format == "MPO" else str(image.format)
    count = 1 if kind == "JPEG" else getattr(image, "n_frames", 1)
    check_size(image.height, image.width, count * image.height * image.width * 3)
    data = b""
    if kind in ("PNG", "PPM"):
        position = file.tell()
        file.seek(0)
        data = file.read()
        file.seek(position)
    if kind == "PNG" and count > 1 and png.loses_depth(data, image):
        raise ValueError("an animated PNG with 16-bit colour or alpha is not supported")
    loop, has_cover = image.info.get("loop"), count > 1 and image.info.get("default_image")
    pages = []
    with _room_for(image.height * image.width):
        for index in range(count):
            image.seek(index)
            pages.append(_still(image, data) if count == 1 else _page(image, _pixels(image)))
    if kind == "PNG":
        pages[0] = png.with_chunks(pages[0], data)
    elif kind == "JPEG":
        pages[0] = with_segments(pages[0], getattr(image, "applist", ()))
    xmp, pointed_to = without_pointers(pages[0].xmp)
    pages[0] = replace(pages[0], xmp=xmp)
    cover = pages.pop(0) if has_cover else None
    left_out = pointed_to or ("further pictures",) * _has_further_pictures(image)
    return ImageFile(tuple(pages), kind, cover, loop=loop, left_out=left_out)


@contextmanager
def _room_for(area: int) -> Iterator[None]:
    """libjpeg and libwebp report too little memory as they do damage, so find which it was."""
    try:
        yield
    except OSError:
        np.empty(area * _WORKING_BYTES_PER_PIXEL, np.uint8)
        raise


def _webp_area(header: bytes) -> int:
    """The pixels of a WebP file, for which opening it allocates. 0 for any other format."""
    sizes = {b"VP8 ": (26, 14, 16), b"VP8L": (21, 14, 14), b"VP8X": (24, 24, 24)}
    if header[8:12] != b"WEBP" or header[12:16] not in sizes:
        return 0
    start, bits, stride = sizes[header[12:16]]
    both = int.from_bytes(header[start:], "little")
    width, height = both % 2**bits + 1, (both >> stride) % 2**bits + 1
    check_size(height, width)
    return height * width


def _has_further_pictures(image: Image.Image) -> bool:
    """Whether a JPEG has a second view, a depth map or the like. Previews are not missed."""
    entries = getattr(image, "mpinfo", {}).get(_MP_ENTRIES, ())
    return any("Thumbnail" not in entry["Attribute"]["MPType"] for entry in entries[1:])


def _still(image: PIL.ImageFile.ImageFile, data: bytes) -> Page:
    """The page of a file that has only one."""
    if image.format == "PNG" and png.needs_libpng(data, image):
        return _page(image, png.decode_png(data))
    if image.format == "PPM" and (page := read_pnm(data)):
        return page
    if (
        image.mode == "P"
        and not np.ptp(np.reshape(image.getpalette() or (), (-1, 3)), axis=1).any()
    ):
        stored = _pixels(image)
        return replace(_page(image, np.delete(stored, (1, 2), axis=2)), palette=GREYS)
    return _page(image, _pixels(image))


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode in ("P", "PA"):
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    if image.mode in ("1", "L", "RGB") and "transparency" in image.info:
        return np.asarray(image.convert("RGBA" if image.mode == "RGB" else "LA"))
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    pixels = np.asarray(image)
    return pixels.astype(np.uint16) if image.mode.startswith("I") else pixels


def _page(image: Image.Image, stored: np.ndarray) -> Page:
    stated = image.getexif().get(ExifTags.Base.Orientation, 1)
    orientation = int(stated) if stated in range(1, 9) else 1
    cmyk = image.mode == "CMYK"
    has_alpha = not cmyk and stored.ndim == 3 and stored.shape[2] in (2, 4)
    pixels, alpha = split_channels(stored, has_alpha, orientation)
    info, tables = image.info, getattr(image, "quantization", None)
    across, down = map(float, info.get("dpi", (0, 0)))
    exif, xmp, comment = info.get("exif"), info.get("xmp"), info.get("comment")
    return Page(
        pixels,
        "cmyk" if cmyk else _COLOURS[pixels.ndim],
        alpha,
        orientation,
        bilevel=image.mode == "1",
        icc_profile=info.get("icc_profile"),
        exif=PREFIX + exif.removeprefix(PREFIX) if isinstance(exif, bytes) else None,
        xmp=xmp.encode() if isinstance(xmp, str) else xmp,
        comments=(comment,) if isinstance(comment, bytes) else (),
        dpi=(across, down) if 0 < across < math.inf and 0 < down < math.inf else None,
        duration=info.get("duration", Page.duration),
        jpeg_steps=np.reshape(tables[min(tables)], (8, 8)) if tables else None,
    )
