"""Bringing the tags that only TIFF has up to date, by the rules of `metadata.update`."""

import json
import math
import re
import struct
from dataclasses import replace

import numpy as np

from mixtura.io.images.metadata.update import holds_a_picture
from mixtura.io.images.page import Page
from mixtura.io.images.tiff import geotiff, ome
from mixtura.io.images.tiff.details import (
    COLOUR_MAP,
    DESCRIPTION,
    IMAGEJ_TAGS,
    MOSAIC_TAGS,
    TEXT,
    Details,
    Tag,
    is_private,
)

_GDAL_METADATA, _DOUBLE = 42112, 12
# Reports in which microscopes state a pixel's size: Zeiss, FEI, OlympusSIS and Micro-Manager.
_INSTRUMENT_TAGS = (34118, 34119, 34680, 34682, 34683, 51123)
_STATISTICS = re.compile(rb'\s*<Item name="STATISTICS_[^<]*</Item>')
_IMAGEJ_ORIGIN = re.compile(rb"(?m)^([xy])origin=(-?[\d.]+)$")


def still_true(page: Page, is_renamed: bool, dropped: list[str]) -> Details:
    """The details that hold for a page as it is now. What is missed is added to `dropped`."""
    if (details := page.tiff) is None:
        return Details(resolution=page.dpi)
    tags = list(details.tags)
    if page.is_resized:
        (across, down), old = page.zoom(), details.resolution
        details = replace(details, resolution=old and (old[0] * across, old[1] * down))
        tags = _placed(tags, details.byteorder, (across, down), dropped)
    if page.is_resized or page.painted:
        kept = [tag for tag in tags if not _may_be_untrue(tag, page.is_resized)]
        dropped += ["private data, which may be of the old pixels"] * (kept != tags)
        tags = _without_overlays(kept, details.byteorder, dropped) if page.is_resized else kept
    if page.has_gained_colour:
        details = replace(details, photometric=None)
        tags = [tag for tag in tags if tag.code not in (*MOSAIC_TAGS, COLOUR_MAP)]
    updated = []
    for tag in tags:
        value: bytes | tuple[int, ...] | None = tag.value
        if isinstance(value, bytes) and tag.code == DESCRIPTION:
            value = _description(value, page, details, is_renamed, dropped)
        elif isinstance(value, bytes) and tag.code == _GDAL_METADATA:
            value = _STATISTICS.sub(b"", value)
        if value is not None:
            updated.append(tag._replace(value=value))
    return replace(details, tags=tuple(updated))


def _may_be_untrue(tag: Tag, is_resized: bool) -> bool:
    if tag.datatype == TEXT and isinstance(tag.value, bytes):
        is_sized = is_resized and tag.code in _INSTRUMENT_TAGS
        return is_sized or (tag.code != DESCRIPTION and holds_a_picture(tag.value))
    return is_private(tag.code) and tag.length > 16


def _placed(
    tags: list[Tag], order: str, zoom: tuple[float, float], dropped: list[str]
) -> list[Tag]:
    """`tags` with GeoTIFF's rescaled."""
    raw = {tag.code: tag.value for tag in tags if isinstance(tag.value, bytes)}
    keys = np.frombuffer(raw.get(geotiff.KEYS, b""), f"{order}u2")
    placed = [tag for tag in tags if tag.code not in geotiff.GEO_TAGS]
    for tag in tags:
        if tag.code not in geotiff.GEO_TAGS:
            continue
        try:
            values = np.frombuffer(raw[tag.code], f"{order}f{8 if tag.datatype == _DOUBLE else 4}")
            new = geotiff.rescaled(tag.code, values, zoom, geotiff.counts_from_centres(keys))
            placed.append(tag._replace(value=new.astype(values.dtype).tobytes()))
        except (KeyError, ValueError):
            dropped.append("damaged GeoTIFF tags")
    return placed


def _without_overlays(tags: list[Tag], order: str, dropped: list[str]) -> list[Tag]:
    """`tags` without ImageJ's selections, which are in pixels.

    One tag has a header of kinds with their counts, and then the items. The other has the lengths.
    """
    found = {tag.code: tag for tag in tags if tag.code in IMAGEJ_TAGS}
    if len(found) < 2:
        return tags
    lengths, data = (bytes(found[code].value) for code in IMAGEJ_TAGS)
    ends = np.cumsum(np.frombuffer(lengths, f"{order}u4")).tolist()
    header, *items = (data[start:end] for start, end in zip([0, *ends], ends, strict=False))
    kept, pair = [header[:4]], struct.Struct(f"{order}II")
    for kind, count in pair.iter_unpack(header[4 : 4 + (len(header) - 4) // 8 * 8]):
        own, items = items[:count], items[count:]
        if kind.to_bytes(4) in (b"roi ", b"over"):
            dropped.append("regions of interest, which hold only at the old size")
        else:
            kept[0] += pair.pack(kind, count)
            kept += own
    values = np.array(list(map(len, kept)), f"{order}u4").tobytes(), b"".join(kept)
    pairs = zip(IMAGEJ_TAGS, values, strict=True)
    new = [found[code]._replace(value=value) for code, value in pairs] * (len(kept) > 1)
    return [tag for tag in tags if tag.code not in found] + new


def _description(
    text: bytes, page: Page, details: Details, is_renamed: bool, dropped: list[str]
) -> bytes | None:
    if b"OME>" in text:
        return ome.up_to_date(text, page, is_renamed, dropped)
    if text.startswith(b"ImageJ=") and page.is_resized:
        zoom = dict(zip((b"x", b"y"), page.zoom(), strict=True))
        return _IMAGEJ_ORIGIN.sub(
            lambda own: b"%sorigin=%r" % (own[1], float(own[2]) * zoom[own[1]]), text
        )
    if text.startswith(b"{") and b'"shape"' in text:  # By tifffile. Every page is now listed.
        text = text.replace(b'"truncated": true', b'"truncated": false')
        if page.is_resized or page.has_gained_colour:
            return _reshaped(text, page, details)
    return text


def _reshaped(text: bytes, page: Page, details: Details) -> bytes | None:
    """tifffile's note of a series' shape and axes, for pages of a new shape."""
    size, zoom = page.stored_size(), page.zoom()
    old = [round(side / factor) for side, factor in zip(size, zoom, strict=True)][::-1]
    samples = math.prod(page.shape_read[2:]) + (page.alpha is not None)
    try:
        note = json.loads(text.rstrip(b"\0"))
        shape = note["shape"]
        at = max(
            index
            for index in range(len(shape))
            if shape[index : index + 2] == old
            and math.prod(shape[index + 2 :]) == (1 if details.planar else samples)
        )
    except (KeyError, TypeError, ValueError):
        return None
    shape[at : at + 2] = size[::-1]
    if page.has_gained_colour:
        shape[at + 2 :] = [3 + (page.alpha is not None)]
        note |= {"axes": note["axes"][: at + 2] + "S"} if "axes" in note else {}
    return json.dumps(note).encode()
