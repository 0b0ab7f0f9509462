"""The segments of a JPEG file that Pillow reads but does not write."""

import struct
from collections.abc import Sequence
from dataclasses import replace

from mixtura.io.images.metadata import photoshop
from mixtura.io.images.page import Page

#: The most that one segment holds.
MOST_BYTES = 65533

_APP0, _PHOTOSHOP, _COMMENT = 0xE0, 0xED, 0xFE
# Pillow writes these anew, or they are of the old file's coded data: JFIF and its thumbnail,
# EXIF, XMP, the profile, further pictures, a signature of the content, and the colour transform.
_NOT_COPIED = {
    "APP0": (b"",),
    "APP1": (b"Exif\0", b"http://ns.adobe.com/"),
    "APP2": (b"ICC_PROFILE\0", b"MPF\0", b"urn:iso:"),
    "APP11": (b"JP",),
    "APP14": (b"Adobe",),
}


def with_segments(page: Page, found: Sequence[tuple[str, bytes]]) -> Page:
    """`page` with the segments that Pillow `found`, each by its name, such as "APP13"."""
    comments, resources, private = [], b"", []
    for name, body in found:
        if name == "COM":
            comments.append(body)
        elif name == "APP13" and body.startswith(photoshop.PREFIX):
            resources += body.removeprefix(photoshop.PREFIX)
        elif not body.startswith(_NOT_COPIED.get(name, ())):
            private.append((_APP0 + int(name.removeprefix("APP")), body))
    return replace(
        page,
        comments=tuple(comments),
        photoshop=resources or None,
        iptc=photoshop.iptc_in(resources),
        jpeg_segments=tuple(private),
    )


def segments_of(page: Page) -> bytes:
    """The inverse of `with_segments`, as a file holds them."""
    resources = photoshop.with_iptc(page.photoshop or b"", page.iptc)
    segments = [*page.jpeg_segments, *_cut(_PHOTOSHOP, photoshop.PREFIX, resources)]
    for comment in page.comments:
        segments += _cut(_COMMENT, b"", comment)
    return b"".join(struct.pack(">BBH", 0xFF, at, len(body) + 2) + body for at, body in segments)


def _cut(marker: int, prefix: bytes, data: bytes) -> list[tuple[int, bytes]]:
    room = MOST_BYTES - len(prefix)
    return [(marker, prefix + data[start : start + room]) for start in range(0, len(data), room)]
