"""TIFF files, page by page, through tifffile."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile

from mixtura.io.images.page import (
    Colour,
    Page,
    check_size,
    is_bilevel,
    join_channels,
    split_channels,
)

_PHOTOMETRIC: dict[Colour, int] = {"negative": 0, "grey": 1, "rgb": 2, "cmyk": 5}
_COLOURS = {code: colour for colour, code in _PHOTOMETRIC.items()}
_PALETTE, _YCBCR = 3, 6
_JPEG_COMPRESSIONS = (6, 7)
_UNASSOCIATED_ALPHA = 2
_ORIENTATION, _XMP, _ICC_PROFILE = 274, 700, 34675
# Names, the camera, the date, the author, the colour space, copyright, and GeoTIFF's placement.
_KEPT_TAGS = (269, 271, 272, 285, 306, 315, 318, 319, 33432, 34735, 34736, 34737, 42112, 42113)
_GEOMETRY_TAGS = (33550, 33922, 34264)


def read_tiff(file: BinaryIO) -> list[Page]:
    """Every page of an open TIFF file."""
    with tifffile.TiffFile(file) as tiff:
        sources = list(tiff.pages)
        if not sources or _chain_is_cut(tiff):
            raise ValueError("it is truncated")
        values = 0
        for source in sources:
            values += source.size
            check_size(source.imagelength, source.imagewidth, values)
            ends = np.add(source.dataoffsets, source.databytecounts)
            if ends.max(initial=0) > tiff.filehandle.size:
                raise ValueError("it is truncated")
        if len(sources) == 1 and tiff.series[0].size > values:
            # ImageJ writes a large stack with only its first page listed.
            check_size(1, 1, tiff.series[0].size)
            return _pages(sources[0], tiff.series[0].asarray())
        return [page for source in sources for page in _pages(source, source.asarray())]


def _chain_is_cut(tiff: Any) -> bool:
    """Whether the last page points to another, which tifffile would drop without an error."""
    if tiff.pages.next_page_offset is None:
        return False
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _pages(source: Any, data: np.ndarray) -> list[Page]:
    if data.dtype.kind not in "buif":
        raise ValueError(f"its pixels are {data.dtype}, not real numbers")
    planes, depth, height, width, interleaved = source.shaped
    data = np.moveaxis(data.reshape(-1, planes, depth, height, width, interleaved), 1, -1)
    data = data.reshape(-1, height, width, planes * interleaved)
    first = _page(source, data[0])
    rest = [_page(source, stored) for stored in data[1:]]
    return [first, *(replace(p, details={**p.details, "description": None}) for p in rest)]


def _page(source: Any, stored: np.ndarray) -> Page:
    photometric, bits = int(source.photometric), np.max(source.bitspersample)
    extras = tuple(int(kind) for kind in source.extrasamples)
    if photometric == _PALETTE:
        colours = source.colormap.T
        colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        stored = np.dstack([colours[stored[..., 0].astype(np.intp)], stored[..., 1:]])
        photometric = _PHOTOMETRIC["rgb"]
    elif bits < 8:
        stored = np.rint(stored * np.float32(255 / (2**bits - 1))).astype(np.uint8)
    if photometric == _YCBCR and source.compression in _JPEG_COMPRESSIONS:
        photometric = _PHOTOMETRIC["rgb"]  # The JPEG decoder has converted it.
    tags = source.tags
    orientation = int(tags.valueof(_ORIENTATION, 1))
    pixels, alpha = split_channels(stored, bool(extras and extras[-1]), orientation)
    colour = _COLOURS.get(photometric, "other")
    if len(extras) > (alpha is not None):
        colour = "other"
    xmp = tags.valueof(_XMP)
    per_inch = {2: 1.0, 3: 2.54}.get(int(source.resolutionunit))
    across, down = source.resolution
    return Page(
        pixels,
        colour,
        alpha,
        orientation,
        bilevel=bool(bits == 1) and pixels.ndim == 2,
        icc_profile=tags.valueof(_ICC_PROFILE),
        xmp=xmp.encode() if isinstance(xmp, str) else xmp,
        dpi=(across * per_inch, down * per_inch) if per_inch and "XResolution" in tags else None,
        details={
            "shape": pixels.shape,
            "photometric": photometric,
            "extrasamples": extras,
            "planar": source.shaped[0] > 1,
            "compressed": source.compression != 1,
            "subfiletype": int(source.subfiletype),
            "description": source.description or None,
            "resolution": (across, down),
            "resolutionunit": int(source.resolutionunit),
            "tags": [tags[code].astuple() for code in _KEPT_TAGS if code in tags],
            "geometry": [tags[code].astuple() for code in _GEOMETRY_TAGS if code in tags],
        },
    )


def write_tiff(file: BinaryIO, pages: Sequence[Page]) -> None:
    """Write pages without loss, with the tags that they were read with."""
    big = sum(page.pixels.nbytes for page in pages) > 2**31
    with tifffile.TiffWriter(file, bigtiff=big) as tiff:
        for page in pages:
            stored = join_channels(page, page.orientation)
            options = _options(page)
            if options.get("planarconfig") == "separate":
                stored = np.moveaxis(stored, -1, 0)
            tiff.write(stored > 0 if is_bilevel(page) else stored, **options)


def _options(page: Page) -> dict[str, Any]:
    details = page.details
    tags = list(details.get("tags", ()))
    if page.orientation != 1:
        tags.append((_ORIENTATION, "H", 1, page.orientation, True))
    if page.xmp:
        tags.append((_XMP, "B", len(page.xmp), page.xmp, True))
    options = {
        "photometric": details.get("photometric", _PHOTOMETRIC.get(page.colour, 1)),
        "compression": "zlib" if details.get("compressed", True) else None,
        "subfiletype": details.get("subfiletype", 0),
        "iccprofile": page.icc_profile,
        "extratags": tags,
        "metadata": None,
        "software": False,
    }
    if page.pixels.ndim == 3 or page.alpha is not None:
        options["planarconfig"] = "separate" if details.get("planar") else "contig"
        alpha = None if page.alpha is None else (_UNASSOCIATED_ALPHA,)
        options["extrasamples"] = details.get("extrasamples") or alpha
    if details.get("shape") == page.pixels.shape:
        # A description may state the shape, as ImageJ's and OME's do, so it goes if that changes.
        description = details["description"]
        options["description"] = description and description.encode()
        options["resolution"] = details["resolution"]
        options["resolutionunit"] = details["resolutionunit"]
        tags.extend(details["geometry"])
    elif page.dpi:
        options["resolution"] = page.dpi
    return options
