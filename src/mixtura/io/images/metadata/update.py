"""Bringing a page's metadata up to date with its pixels. Every page is written through here.

Previews go, since they show the old pixels. What counts pixels is rescaled, or else it goes. Data
in a layout that only its maker knows may be either, so it goes once something has been painted out
or the size has changed. All else is copied.
"""

import re
import struct
from collections.abc import Callable
from dataclasses import replace

from mixtura.io.images import png
from mixtura.io.images.metadata import exif, photoshop, xmp
from mixtura.io.images.page import Page


def up_to_date(page: Page, dropped: list[str]) -> Page:
    """`page` with metadata that is true of it. Names for what is missed are added to `dropped`."""

    def edited(name: str, data: bytes | None, edit: Callable[[bytes], bytes]) -> bytes | None:
        try:
            return edit(data) if data else None
        except (ValueError, struct.error):  # There is no telling what it shows.
            dropped.append(f"damaged {name}")
            return None

    zoom = page.zoom()
    page = replace(
        page,
        exif=edited("EXIF", page.exif, lambda own: exif.up_to_date(own, page.stored_size(), zoom)),
        xmp=edited("XMP", page.xmp, lambda own: xmp.up_to_date(own, zoom)),
        photoshop=page.photoshop and photoshop.up_to_date(page.photoshop, page.is_resized),
        iptc=page.iptc and photoshop.without_preview(page.iptc),
        dpi=page.dpi and (page.dpi[0] * zoom[0], page.dpi[1] * zoom[1]),
    )
    if not (page.painted or page.is_resized):
        return page
    chunks = tuple(chunk for chunk in page.png_chunks if _stays_true(*chunk, page.is_resized))
    if page.jpeg_segments or chunks != page.png_chunks:
        dropped.append("private data, which may be of the old pixels")
    comments = tuple(comment for comment in page.comments if not holds_a_picture(comment))
    return replace(page, png_chunks=chunks, jpeg_segments=(), comments=comments)


def holds_a_picture(text: bytes) -> bool:
    """Whether a picture is spelled out in some text."""
    return bool(re.search(xmp.ENCODED_PICTURE.encode(), text))


def _stays_true(kind: bytes, body: bytes, is_resized: bool) -> bool:
    if kind in png.TEXT_CHUNKS:
        return not holds_a_picture(png.text_of(kind, body))
    return kind in png.VALUE_CHUNKS or (kind in png.SIZED_CHUNKS and not is_resized)
