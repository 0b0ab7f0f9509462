"""Writing pages as TIFF, without loss and with the tags that they were read with."""

import os
import struct
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import tifffile

from mixtura.io.images.lazy import LazyPages
from mixtura.io.images.metadata import exif
from mixtura.io.images.page import ImageFile, Page, is_bilevel, join_channels
from mixtura.io.images.tiff.details import (
    BYTE,
    COLOUR_MAP,
    DESCRIPTION,
    IPTC,
    LONG,
    LONG8,
    NODATA,
    ORIENTATION,
    PALETTE,
    PHOTOMETRIC,
    PHOTOSHOP,
    SHORT,
    STRAIGHT_ALPHA,
    TEXT,
    UNDEFINED,
    XMP,
    Details,
    Tag,
    flip_lab_signs,
)
from mixtura.io.images.tiff.update import still_true

# The format's limit is 4 GiB, tags included. ImageJ does not read BigTIFF.
_MOST_CLASSIC_BYTES = 4_000_000_000


def write_tiff(file: BinaryIO, image: ImageFile, name: str) -> list[str]:
    """Write `image` to a file called `name`, and return names for the tags that became untrue."""
    pages = image.pages
    first, block = pages[0].tiff, pages[0].exif
    # EXIF's bytes are copied as they are, so the file takes their order.
    first = first or Details(byteorder=exif.Exif.parse(block).order if block else "<")
    if image.attachments:
        pages = list(pages)
        for place, attachment in sorted(image.attachments.items()):
            pages.insert(place, attachment)
    sized = [pages[0]] * len(pages) if isinstance(pages, LazyPages) else pages
    size = sum(page.pixels.nbytes + getattr(page.alpha, "nbytes", 0) for page in sized)
    in_one_run = first.contiguous and not image.attachments
    untrue: list[str] = []
    with tifffile.TiffWriter(
        file, bigtiff=size > _MOST_CLASSIC_BYTES, byteorder=first.byteorder, ome=False
    ) as tiff:
        for index, page in enumerate(pages):
            details = still_true(page, image.name not in (None, name), untrue)
            is_run = in_one_run and not details.compressed
            # The pages of a run share the tags of the first, and nothing may come between them.
            tags = _exif_tags(tiff, page) if page.exif and not (is_run and index) else []
            _write_page(tiff, page, details, tags, is_run)
    return untrue


def _exif_tags(tiff: tifffile.TiffWriter, page: Page) -> list[Tag]:
    """Write a page's EXIF and GPS directories, and return the tags that its own then needs."""
    found, file = exif.Exif.parse(page.exif or b""), tiff.filehandle
    file.seek(0, os.SEEK_END)
    writer, tags = exif.Writer(found, file.tell(), tiff.tiff.is_bigtiff), []
    for code, entry in found.tags.items():
        if isinstance(entry, dict):
            datatype = LONG8 if tiff.tiff.is_bigtiff else LONG
            tags.append(Tag(code, datatype, 1, (writer.directory(entry),), True))
        elif code in exif.DESCRIPTIVE and page.tiff is None and entry.datatype <= LONG:
            tags.append(Tag(code, entry.datatype, entry.length, entry.value))
    file.write(writer.data + bytes(len(writer.data) % 2))
    return tags


def _write_page(
    tiff: tifffile.TiffWriter, page: Page, details: Details, exif_tags: list[Tag], in_one_run: bool
) -> None:
    details = replace(details, tags=(*details.tags, *exif_tags))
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


def _tags(page: Page, details: Details, photometric: int) -> list[tuple[object, ...]]:
    tags = [tag for tag in details.tags if not (tag.code == COLOUR_MAP and photometric == PALETTE)]
    if page.orientation != 1:
        tags.append(Tag(ORIENTATION, SHORT, 1, (page.orientation,)))
    if page.nodata is not None and all(tag.code != NODATA for tag in tags):
        tags.append(Tag(NODATA, TEXT, 0, str(page.nodata).encode()))
    if page.comments:  # A tag of text may hold several strings.
        texts = filter(None, (details.raw(DESCRIPTION), *page.comments))
        tags = _with(tags, DESCRIPTION, TEXT, b"\0".join(text.rstrip(b"\0") for text in texts))
    tags = _with(tags, XMP, BYTE, page.xmp)
    tags = _with(tags, PHOTOSHOP, BYTE, page.photoshop)
    if page.tiff is None or details.raw(IPTC):
        tags = _with(tags, IPTC, UNDEFINED, page.iptc)
    # tifffile writes a pointer to a directory only if it is given by name.
    names = {exif.EXIF: "ExifTag", exif.GPS: "GPSTag"}
    return [(names.get(tag.code, tag.code), *tag[1:]) for tag in tags]


def _with(tags: list[Tag], code: int, datatype: int, value: bytes | None) -> list[Tag]:
    """`tags` with a new `value` for one, or without it. A tag that was there keeps its type."""
    datatype = next((tag.datatype for tag in tags if tag.code == code), datatype)
    others = [tag for tag in tags if tag.code != code]
    if not value:
        return others
    padding = bytes(-len(value) % struct.calcsize(tifffile.TIFF.DATA_FORMATS[datatype]))
    return [*others, Tag(code, datatype, len(value), value + padding)]
