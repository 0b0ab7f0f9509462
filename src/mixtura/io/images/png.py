"""The parts of PNG that Pillow loses: 16-bit colour, and the chunks that describe the pixels."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL import Image

from mixtura.io.images.metadata import exif, photoshop
from mixtura.io.images.page import Page

_SIGNATURE_BYTES = 8
_HEADER_END = 33
_BIT_DEPTH = 24
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
#: What the values mean.
VALUE_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"pCAL")
#: A pixel's size, and the picture's place on a page.
SIZED_CHUNKS = (b"sCAL", b"oFFs")
_REWRITTEN = (b"eXIf", b"pHYs")
# ImageMagick, GIMP and ExifTool spell out in hexadecimal what has no chunk of its own.
_RAW_PROFILE = re.compile(rb"Raw profile type (exif|app1|xmp|iptc|8bim)\0", re.IGNORECASE)
_MOST_TEXT = 1 << 26
_XMP_PREFIX = b"XML:com.adobe.xmp\0\0\0\0\0"
_INCHES_PER_METRE = 1 / 0.0254


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """All but those of the pixels."""
    start = _SIGNATURE_BYTES
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        if kind not in (b"IDAT", b"fdAT"):
            yield kind, data[start + 8 : start + 8 + length]
        start += length + 12


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_chunks(page: Page, data: bytes) -> Page:
    """`page` with what the chunks of the file `data` say of it."""
    kept, comments = [], []
    for kind, body in _chunks(data):
        # A last letter in lower case marks a chunk that an editor may copy without knowing it.
        is_safe = kind[3:].islower() and kind not in _REWRITTEN
        if kind in TEXT_CHUNKS and (found := _RAW_PROFILE.match(body)):
            with suppress(ValueError, IndexError):
                digits = text_of(kind, body).split(maxsplit=2)[2]
                page = _with_profile(page, found[1].lower(), bytes.fromhex(digits.decode()))
        elif (is_safe or kind in VALUE_CHUNKS + SIZED_CHUNKS) and body[:18] != _XMP_PREFIX[:18]:
            kept.append((kind, body))
            comments += [text_of(kind, body)] if _is_comment(kind, body) else []
    return replace(page, png_chunks=tuple(kept), comments=tuple(comments))


def text_of(kind: bytes, body: bytes) -> bytes:
    """The text of one of `TEXT_CHUNKS`, without its keyword. Empty if it is damaged."""
    text = body.partition(b"\0")[2]
    is_packed = kind == b"zTXt" or (kind == b"iTXt" and text.startswith(b"\1"))
    if kind != b"tEXt":  # A method, or a flag, a method, a language and a translated keyword.
        text = text[1:] if kind == b"zTXt" else text[2:].split(b"\0", 2)[-1]
    try:
        return zlib.decompressobj().decompress(text, _MOST_TEXT) if is_packed else text
    except zlib.error:
        return b""


def has_other_text(page: Page) -> bool:
    """Whether a page has text under a keyword that only PNG can hold."""
    return any(
        kind in TEXT_CHUNKS and not _is_comment(kind, body) for kind, body in page.png_chunks
    )


def _is_comment(kind: bytes, body: bytes) -> bool:
    return kind in TEXT_CHUNKS and body[:8].lower() == b"comment\0"


def _with_profile(page: Page, name: bytes, data: bytes) -> Page:
    if name == b"xmp" or data.startswith(b"http://ns.adobe.com/xap/"):
        return replace(page, xmp=page.xmp or data[data.find(b"<") :])
    if name in (b"exif", b"app1"):
        return replace(page, exif=page.exif or exif.PREFIX + data.removeprefix(exif.PREFIX))
    if data.startswith(b"\x1c"):
        return replace(page, iptc=data)
    resources = data.removeprefix(photoshop.PREFIX)
    return replace(page, photoshop=resources, iptc=page.iptc or photoshop.iptc_in(resources))


def _raw_profile(name: bytes, data: bytes) -> tuple[bytes, bytes]:
    text = b"\n%s\n%8d\n%s\n" % (name, len(data), data.hex("\n", -36).encode())
    return b"zTXt", b"Raw profile type %s\0\0%s" % (name, zlib.compress(text))


def _comment(text: bytes) -> tuple[bytes, bytes]:
    """As Latin-1, unless it is UTF-8 that needs more than ASCII."""
    text = text.replace(b"\0", b"")
    if not text.isascii() and text.decode(errors="ignore").encode() == text:
        return b"iTXt", b"Comment\0\0\0\0\0" + text
    return b"tEXt", b"Comment\0" + text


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
    if not any(_is_comment(*chunk) for chunk in chunks):
        chunks += map(_comment, page.comments)
    profiles = {b"8bim": page.photoshop, b"iptc": page.iptc}
    chunks += [_raw_profile(name, profile) for name, profile in profiles.items() if profile]
    if page.icc_profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(page.icc_profile)))
    if page.exif:
        chunks.append((b"eXIf", page.exif.removeprefix(exif.PREFIX)))
    if page.xmp:
        chunks.append((b"iTXt", _XMP_PREFIX + page.xmp))
    if page.dpi:
        per_metre = (min(round(dots * _INCHES_PER_METRE), 2**31 - 1) for dots in page.dpi)
        chunks.append((b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    file.write(data[:_HEADER_END])
    file.writelines(_chunk(kind, body) for kind, body in chunks)
    file.write(memoryview(data)[_HEADER_END:])
