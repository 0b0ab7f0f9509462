"""Writing pages as TIFF, without loss and with the tags that they were read with."""

import re
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import tifffile

from mixtura.io.images.lazy import LazyPages
from mixtura.io.images.page import ImageFile, Page, is_bilevel, join_channels
from mixtura.io.images.tiff.details import (
    COLOUR_MAP,
    DESCRIPTION,
    NODATA,
    ORIENTATION,
    PALETTE,
    PHOTOMETRIC,
    SIZED_TAGS,
    STRAIGHT_ALPHA,
    XMP,
    Details,
    Tag,
    flip_lab_signs,
)

# The format's limit is 4 GiB, tags included. ImageJ does not read BigTIFF.
_MOST_CLASSIC_BYTES = 4_000_000_000
_BYTE, _TEXT, _SHORT = 1, 2, 3


def write_tiff(file: BinaryIO, image: ImageFile, name: str) -> list[str]:
    """Write `image` to a file called `name`, and return names for the tags that became untrue."""
    pages = image.pages
    first, untrue = pages[0].tiff or Details(), []
    if image.attachments and first.size == pages[0].pixels.shape[:2]:
        pages = list(pages)
        for place, attachment in sorted(image.attachments.items()):
            pages.insert(place, attachment)
    elif image.attachments:
        untrue.append("thumbnails or masks")
    sized = [pages[0]] * len(pages) if isinstance(pages, LazyPages) else pages
    size = sum(page.pixels.nbytes + getattr(page.alpha, "nbytes", 0) for page in sized)
    in_one_run = first.contiguous and not image.attachments
    with tifffile.TiffWriter(
        file, bigtiff=size > _MOST_CLASSIC_BYTES, byteorder=first.byteorder, ome=False
    ) as tiff:
        for page in pages:
            details, dropped = _still_true(page, name)
            _write_page(tiff, page, details, in_one_run and not details.compressed)
            untrue += dropped
    return untrue


def _still_true(page: Page, name: str) -> tuple[Details, list[str]]:
    """The details that hold for a page as it is now, and names for the tags that do not."""
    details, size = page.tiff or Details(resolution=page.dpi), page.pixels.shape[:2]
    resized = details.size not in (None, size)
    if details.size and details.resolution and resized:
        factor, (across, down) = max(size) / max(details.size), details.resolution
        details = replace(details, resolution=(across * factor, down * factor))
    tags, dropped = [], []
    for tag in details.tags:
        text = tag.value if tag.code == DESCRIPTION and isinstance(tag.value, bytes) else b""
        files = set(re.findall(rb'<(?:\w+:)?UUID[^>]* FileName="([^"]*)"', text))
        if len(files) > 1 and name.encode(errors="replace") not in files:
            # A reader would follow it to the rest of the set, which this file is no part of.
            dropped.append("OME description, which is of a set of files with other names")
        elif resized and (tag.code in SIZED_TAGS or b"OME>" in text):
            dropped.append("tags that hold only at the old size")
        elif not (resized and text.startswith(b'{"shape"')):  # tifffile's note of the shape.
            tags.append(tag._replace(value=_updated(text, page)) if text else tag)
    return replace(details, tags=tuple(tags)), dropped


def _updated(description: bytes, page: Page) -> bytes:
    """A description for a file that lists every page, and whose integers may now be floats."""
    if page.pixels.dtype.kind == "f" and b"OME>" in description:
        name = b"double" if page.pixels.itemsize == 8 else b"float"
        description, count = re.subn(rb'(?<=Type=")u?int\d+(?=")', name, description)
        description = re.sub(rb' SignificantBits="\d+"', b"", description) if count else description
    return description.replace(b'"truncated": true', b'"truncated": false')


def _write_page(tiff: tifffile.TiffWriter, page: Page, details: Details, in_one_run: bool) -> None:
    stored, extras = _samples(page, details)
    planar = details.planar and stored.ndim == 3
    layout = None if stored.ndim == 2 else "separate" if planar else "contig"
    stored = np.moveaxis(stored, -1, 0) if planar else stored
    photometric, colour_map = details.photometric, None
    if page.palette is not None and page.alpha is None and not is_bilevel(page):
        photometric, colour_map = PALETTE, _colour_map(page.palette, details)
    elif photometric in (None, PALETTE):
        photometric = PHOTOMETRIC.get(page.colour, PHOTOMETRIC["grey"])
    tiff.write(
        iter(_packed(stored, page.bits, planar)) if page.bits else stored,
        shape=stored.shape,
        dtype=stored.dtype.newbyteorder(tiff.tiff.byteorder),
        bitspersample=page.bits,
        rowsperstrip=stored.shape[planar] if page.bits else None,
        compression="zlib" if details.compressed and not page.bits else None,
        contiguous=in_one_run,
        photometric=photometric,
        planarconfig=layout,
        extrasamples=extras or None,
        colormap=colour_map,
        subfiletype=details.subfiletype or None,
        resolution=details.resolution,
        resolutionunit=details.resolutionunit,
        iccprofile=page.icc_profile,
        extratags=_tags(page, details, photometric),
        metadata=None,
        software=False,
    )


def _samples(page: Page, details: Details) -> tuple[np.ndarray, tuple[int, ...]]:
    """The array to store, with alpha where it came, and the kinds of its extra channels."""
    stored, extras = join_channels(page), details.extrasamples
    if is_bilevel(page):
        return stored > 0, extras
    if page.colour == "lab":
        stored = flip_lab_signs(stored)
    if page.alpha is None:
        return stored, extras
    if not any(extras):
        return stored, (*extras, STRAIGHT_ALPHA)
    if after := len(extras) - 1 - int(np.flatnonzero(extras)[0]):
        stored = np.insert(stored[..., :-1], -after, stored[..., -1], axis=2)
    return stored, extras


def _colour_map(palette: np.ndarray, details: Details) -> np.ndarray:
    """The file's own 16-bit table if it had this one, since writers differ in the low bytes."""
    for tag in details.tags:
        if tag.code == COLOUR_MAP and isinstance(tag.value, bytes):
            return np.frombuffer(tag.value, f"{details.byteorder}u2").reshape(3, -1)
    return palette.T * np.uint16(257)


def _packed(stored: np.ndarray, bits: int, planar: bool) -> list[bytes]:
    """One strip a plane. tifffile's own packing is wrong in a big-endian file."""

    def packed(row: np.ndarray) -> bytes:
        octets = row.clip(0, 2**bits - 1).astype(">u4").reshape(-1, 1).view(np.uint8)
        return np.packbits(np.unpackbits(octets, axis=1)[:, -bits:]).tobytes()

    return [b"".join(map(packed, plane)) for plane in (stored if planar else [stored])]


def _tags(page: Page, details: Details, photometric: int) -> list[Tag]:
    tags = [tag for tag in details.tags if not (tag.code == COLOUR_MAP and photometric == PALETTE)]
    if page.orientation != 1:
        tags.append(Tag(ORIENTATION, _SHORT, 1, (page.orientation,)))
    if page.xmp:
        tags.append(Tag(XMP, _BYTE, len(page.xmp), page.xmp))
    if page.nodata is not None and all(tag.code != NODATA for tag in tags):
        tags.append(Tag(NODATA, _TEXT, 0, str(page.nodata).encode()))
    return tags
