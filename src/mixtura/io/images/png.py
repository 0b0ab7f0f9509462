"""The parts of PNG that Pillow loses: 16-bit colour, and the chunks that describe the pixels."""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image

from mixtura.io.images.page import Page

_SIGNATURE_BYTES = 8
_HEADER_END = 33
_BIT_DEPTH = 24
_KEPT_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"tEXt", b"zTXt", b"iTXt")
_XMP_PREFIX = b"XML:com.adobe.xmp\0\0\0\0\0"
_INCHES_PER_METRE = 1 / 0.0254


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = _SIGNATURE_BYTES
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, data[start + 8 : start + 8 + length]
        start += length + 12


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def kept_chunks(data: bytes) -> tuple[tuple[bytes, bytes], ...]:
    """The colour-space and text chunks of a file, other than XMP."""
    found = [(kind, body) for kind, body in _chunks(data) if kind in _KEPT_CHUNKS]
    return tuple((kind, body) for kind, body in found if not body.startswith(_XMP_PREFIX[:18]))


def loses_depth(data: bytes, image: Image.Image) -> bool:
    """Whether Pillow would cut the file to 8 bits."""
    return data[_BIT_DEPTH] == 16 and (image.mode != "I;16" or "transparency" in image.info)


def needs_libpng(data: bytes, image: Image.Image) -> bool:
    """Whether Pillow would cut the file's depth, or misread its transparent value."""
    return loses_depth(data, image) or ("transparency" in image.info and image.mode != "P")


def decode_png(data: bytes) -> np.ndarray:
    """All the bits of a PNG, with any transparency as a last channel."""
    import imagecodecs

    return imagecodecs.png_decode(data)


def encode_png(stored: np.ndarray) -> bytes:
    """A PNG of any depth and channels, without metadata."""
    import imagecodecs

    return imagecodecs.png_encode(stored, level=3)


def write_with_metadata(file: BinaryIO, data: bytes, page: Page) -> None:
    """Write the bare PNG `data` with the chunks that describe `page`."""
    chunks = list(page.png_chunks)
    if page.icc_profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(page.icc_profile)))
    if page.exif:
        chunks.append((b"eXIf", page.exif.removeprefix(b"Exif\0\0")))
    if page.xmp:
        chunks.append((b"iTXt", _XMP_PREFIX + page.xmp))
    if page.dpi:
        per_metre = (min(round(dots * _INCHES_PER_METRE), 2**31 - 1) for dots in page.dpi)
        chunks.append((b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    file.write(data[:_HEADER_END])
    file.writelines(_chunk(kind, body) for kind, body in chunks)
    file.write(memoryview(data)[_HEADER_END:])
