"""Photoshop's image resources, and the IPTC record that is usually one of them."""

import re
import struct
from collections.abc import Iterator

#: What precedes the resources in a JPEG file.
PREFIX = b"Photoshop 3.0\0"

_IPTC = 0x0404
# Two kinds of thumbnail, and further copies of EXIF and XMP, which may hold their own.
_PREVIEWS = (0x0409, 0x040C, 0x0422, 0x0423, 0x0424)
# Resolution, guides and slices. Paths are in shares of the picture, and so stay true.
_SIZED = (0x03ED, 0x0408, 0x041A)
_SIGNATURE = re.compile(rb"8BIM|MeSa|PHUT|AgHg|DCSR")
# The format, version and data of IPTC's preview.
_IPTC_PREVIEW = (b"\x02\xc8", b"\x02\xc9", b"\x02\xca")


def _resources(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each resource's number, its data, and all its bytes."""
    start = 0
    while _SIGNATURE.match(data, start) and start + 12 <= len(data):
        number, name_length = struct.unpack_from(">HB", data, start + 4)
        body = start + 12 + name_length - name_length % 2
        size = int.from_bytes(data[body - 4 : body])
        end = body + size + size % 2
        if body + size <= len(data):
            yield number, data[body : body + size], data[start:end].ljust(end - start, b"\0")
        start = end


def iptc_in(resources: bytes) -> bytes | None:
    """The IPTC record among some resources."""
    return next((body for number, body, _ in _resources(resources) if number == _IPTC), None)


def with_iptc(resources: bytes, iptc: bytes | None) -> bytes:
    """`resources` with this record, unless they have their own."""
    if not iptc or iptc_in(resources) is not None:
        return resources
    return resources + _resource(_IPTC, iptc)


def _resource(number: int, body: bytes) -> bytes:
    return b"8BIM" + struct.pack(">HxxI", number, len(body)) + body + bytes(len(body) % 2)


def up_to_date(resources: bytes, is_resized: bool) -> bytes:
    """`resources` without previews, or what holds only at another size."""
    untrue, kept = _PREVIEWS + _SIZED * is_resized, []
    for number, body, whole in _resources(resources):
        if number == _IPTC and (iptc := without_preview(body)) != body:
            kept.append(_resource(number, iptc))
        elif number not in untrue:
            kept.append(whole)
    return b"".join(kept)


def without_preview(iptc: bytes) -> bytes:
    """An IPTC record without its preview. Each dataset is 0x1C, two numbers, a length and data."""
    start, kept = 0, []
    while iptc.startswith(b"\x1c", start):
        body, size = start + 5, int.from_bytes(iptc[start + 3 : start + 5])
        if size >= 0x8000:  # The length is in so many further bytes.
            body += size - 0x8000
            size = int.from_bytes(iptc[start + 5 : body])
        if iptc[start + 1 : start + 3] not in _IPTC_PREVIEW:
            kept.append(iptc[start : body + size])
        start = body + size
    return b"".join(kept) + iptc[start:]
