"""The parts of PNG that Pillow loses: 16-bit colour, and the chunks that describe the pixels."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image

from mixtura.io.images.page import Page, is_bilevel, join_channels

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


def kept_chunks(data: bytes) -> list[tuple[bytes, bytes]]:
    """The colour-space and text chunks of a file, other than XMP."""
    found = [(kind, body) for kind, body in _chunks(data) if kind in _KEPT_CHUNKS]
    return [(kind, body) for kind, body in found if not body.startswith(_XMP_PREFIX[:18])]


def needs_libpng(data: bytes, image: Image.Image) -> bool:
    """Whether Pillow would cut the file's depth, or misread its transparent value."""
    keyed = "transparency" in image.info and image.mode != "P"
    return keyed or (data[_BIT_DEPTH] == 16 and image.mode != "I;16")


def decode_png(data: bytes) -> np.ndarray:
    """All the bits of a PNG, with any transparency as a last channel."""
    import imagecodecs

    return imagecodecs.png_decode(data)


def write_png(file: BinaryIO, page: Page) -> None:
    """Write one page of uint8 or uint16 with its metadata."""
    stored = join_channels(page, page.orientation)
    if stored.dtype == np.uint16 and stored.ndim == 3:
        import imagecodecs

        data = imagecodecs.png_encode(stored, level=3)
    else:
        buffer = io.BytesIO()
        image = Image.fromarray(stored > 0 if is_bilevel(page) else stored)
        image.save(buffer, "PNG", compress_level=3)
        data = buffer.getvalue()
    chunks = list(page.details.get("chunks", ()))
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
