"""Reading a TIFF file's pages."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from decimal import Decimal
from typing import BinaryIO, cast

import numpy as np
import tifffile

from mixtura.io.images.lazy import LazyPages
from mixtura.io.images.metadata.photoshop import iptc_in
from mixtura.io.images.page import (
    GREYS,
    Colour,
    ImageFile,
    Page,
    check_size,
    split_channels,
    stretch,
)
from mixtura.io.images.tiff.details import (
    COLOUR_MAP,
    ICC_PROFILE,
    IPTC,
    MOSAIC_TAGS,
    NODATA,
    ORIENTATION,
    PALETTE,
    PHOTOMETRIC,
    PHOTOSHOP,
    PREMULTIPLIED_ALPHA,
    STRAIGHT_ALPHA,
    XMP,
    YCBCR,
    YCBCR_TAGS,
    Details,
    flip_lab_signs,
    kept_tags,
    names_of_lost_tags,
    read_exif,
)

_COLOURS = {code: cast(Colour, colour) for colour, code in PHOTOMETRIC.items()}
_JPEG_COMPRESSIONS, _LERC = (6, 7, 33007, 34892), 34887
_MOSAIC = 32803
# What is missed of the tags that are not kept, where a tag's own name does not say.
_LEFT_OUT = {"tag ImageSourceData": "Photoshop layers"}
# With these, tifffile would gather pages from other files, or make them up without their tags.
_THIS_FILE_ONLY = dict.fromkeys(("is_ome", "is_mmstack", "is_ndtiff", "is_scanimage"), False)
#: A stack of more values than this is read a page at a time, by `open_large_stack`.
LARGE_STACK = 1 << 24


def read_tiff(file: BinaryIO) -> ImageFile:
    """Every picture of an open TIFF file, and of no other file."""
    with tifffile.TiffFile(file, **_THIS_FILE_ONLY) as tiff:
        sources, values = _sources(tiff), 0
        for source in sources:
            values += source.size
            check_size(source.imagelength, source.imagewidth, values)
        left_out = _left_out(sources)
        if len(sources) == 1 and _stack_size(tiff) > values:
            check_size(1, 1, _stack_size(tiff))
            pages = _pages(sources[0], tiff.series[0].asarray(maxworkers=1))
            return ImageFile(tuple(pages), "TIFF", left_out=left_out)
        pages = []
        attachments: dict[int, Page] = {}
        has_pages = not all(map(_is_attachment, sources))
        for source in sources:
            for page in _pages(source, _decoded(source)):
                if has_pages and _is_attachment(source):
                    attachments[len(pages) + len(attachments)] = page
                else:
                    pages.append(page)
                if source.is_mask and pages and page.pixels.shape == pages[-1].pixels.shape[:2]:
                    pages[-1] = replace(pages[-1], hidden=page.pixels == 0)
        return ImageFile(tuple(pages), "TIFF", attachments=attachments, left_out=left_out)


def open_large_stack(
    file: BinaryIO, decoding: Callable[[], AbstractContextManager[None]]
) -> ImageFile | None:
    """A file of many like pages, which must stay open to read them. None for any other TIFF."""
    tiff = tifffile.TiffFile(file, **_THIS_FILE_ONLY)

    def read(index: int) -> Page:
        with decoding():
            if len(sources) > 1:
                return _pages(sources[index], _decoded(sources[index]))[0]
            tiff.filehandle.seek(first.dataoffsets[0] + index * first.nbytes)
            data = tiff.filehandle.read_array(tiff.byteorder + first.dtype.char, first.size)
            return _pages(first, data, is_first=index == 0)[0]

    sources = _sources(tiff)
    first = sources[0]
    count = len(sources) if len(sources) > 1 else _stack_size(tiff) // first.size
    is_even = all(own.hash == first.hash and not _is_attachment(own) for own in sources)
    if count == 1 or count * first.size <= LARGE_STACK or not is_even or first.imagedepth > 1:
        return None
    if len(sources) == 1 and first.dataoffsets[0] + count * first.nbytes > tiff.filehandle.size:
        raise ValueError("it is truncated")
    return ImageFile(LazyPages(count, read), "TIFF", left_out=_left_out(sources))


def _sources(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """The pages of a file that is whole."""
    sources = [source.aspage() for source in tiff.pages]
    ends = (np.add(own.dataoffsets, own.databytecounts).max(initial=0) for own in sources)
    if not sources or _chain_is_cut(tiff):
        raise ValueError("it is truncated")
    if _is_raw(tiff, sources):
        raise ValueError("it is a camera's raw file, so give it its own suffix, such as .dng")
    for source in sources:
        check_size(source.imagelength, source.imagewidth)
    if max(ends) > tiff.filehandle.size:
        raise ValueError("it is truncated")
    return sources


def _left_out(sources: list[tifffile.TiffPage]) -> tuple[str, ...]:
    names = ["pyramid or other sub-pictures" for source in sources if source.subifds]
    names += [name for source in sources for name in names_of_lost_tags(source)]
    return tuple(_LEFT_OUT.get(name, name) for name in dict.fromkeys(names))


def _decoded(source: tifffile.TiffPage) -> np.ndarray:
    if source.dtype is not None:  # This is what the tiles that a sparse file omits are filled with.
        source.nodata = _nodata(source, source.dtype) or 0
    # Under a memory limit, a thread that cannot start would look like damage.
    data = source.asarray(maxworkers=1)
    if source.compression == _LERC and data.dtype.kind == "f" and not data.all():
        raise ValueError("LERC floats that hold 0 or NaN are not supported: both are decoded as 0")
    return data


def _chain_is_cut(tiff: tifffile.TiffFile) -> bool:
    """Whether the last page points to another, which tifffile would drop without an error."""
    if tiff.pages.next_page_offset is None:
        return False
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _is_raw(tiff: tifffile.TiffFile, sources: list[tifffile.TiffPage]) -> bool:
    """Whether the pages are only previews: of a sub-picture, or in Canon's format."""
    tiff.filehandle.seek(8)
    previews = sources[0].subifds and all(source.is_reduced for source in sources)
    return bool(previews) or tiff.filehandle.read(4) == b"CR\x02\0"


def _is_attachment(source: tifffile.TiffPage) -> bool:
    return source.is_reduced or source.is_mask


def _stack_size(tiff: tifffile.TiffFile) -> int:
    """The values in a file that lists one page. ImageJ lists only the first of a large stack."""
    stated = (tiff.imagej_metadata or {}).get("images", 1)
    if stated > 1 and tiff.series[0].kind != "imagej":  # tifffile has given up on the rest.
        raise ValueError("it is truncated")
    return tiff.series[0].size


def _pages(source: tifffile.TiffPage, data: np.ndarray, is_first: bool = True) -> list[Page]:
    if data.dtype.kind not in "buif":
        raise ValueError(f"its pixels are {data.dtype}, not real numbers")
    if data.dtype.kind == "u" and source.bitspersample == 24 and source.parent.byteorder == "<":
        # libtiff and tifffile read their bytes in opposite orders.
        raise ValueError("24-bit integers in a little-endian TIFF are not supported")
    planes, depth, height, width, interleaved = source.shaped
    data = np.moveaxis(data.reshape(-1, planes, depth, height, width, interleaved), 1, -1)
    data = data.reshape(-1, height, width, planes * interleaved)
    details = _details(source)
    # The description is of the whole stack.
    later = replace(details, tags=tuple(tag for tag in details.tags if not tag.first_page_only))
    details = details if is_first else later
    return [_page(source, stored, later if index else details) for index, stored in enumerate(data)]


def _details(source: tifffile.TiffPage) -> Details:
    photometric, extras = int(source.photometric), tuple(map(int, source.extrasamples))
    if photometric == YCBCR and source.compression in _JPEG_COMPRESSIONS:
        converted = source.planarconfig == 1 and not extras  # By the JPEG decoder.
        photometric = PHOTOMETRIC["rgb"] if converted else YCBCR
    if photometric == PHOTOMETRIC["rgb"] and source.samplesperpixel == 4 and not extras:
        extras = (STRAIGHT_ALPHA,)  # As libtiff and Pillow take it.
    tags = [tag for tag in kept_tags(source) if photometric == YCBCR or tag.code not in YCBCR_TAGS]
    in_one_run = source.description.startswith("ImageJ=") or '"truncated"' in source.description
    return Details(
        byteorder=source.parent.byteorder,
        photometric=photometric,
        extrasamples=extras,
        planar=source.shaped[0] > 1,
        compressed=source.compression != 1,
        contiguous=in_one_run and source.is_final,
        subfiletype=int(source.subfiletype),
        resolution=source.resolution if "XResolution" in source.tags else None,
        resolutionunit=int(source.resolutionunit) if "XResolution" in source.tags else None,
        tags=tuple(tags),
    )


def _page(source: tifffile.TiffPage, stored: np.ndarray, details: Details) -> Page:
    extras, samples = details.extrasamples, stored.shape[2]
    alpha_kind = next(filter(None, extras), None)
    if alpha_kind and (at := samples - len(extras) + extras.index(alpha_kind)) < samples - 1:
        stored = np.dstack([np.delete(stored, at, axis=2), stored[..., at]])
    colour: Colour = _COLOURS.get(int(details.photometric or 0), "other")
    if colour == "lab":
        if samples - bool(alpha_kind) != 3:
            raise ValueError("CIELab is supported only with three channels and alpha")
        stored = flip_lab_signs(stored)
    orientation = int(source.tags.valueof(ORIENTATION, 1))
    pixels, alpha = split_channels(stored, bool(alpha_kind), orientation)
    channels = {"rgb": 3, "lab": 3, "ycbcr": 3, "cmyk": 4}.get(colour, 1)
    # tifffile stretches unequal depths, as in RGB565, itself.
    bits = source.bitspersample if isinstance(source.bitspersample, int) else 8
    xmp = source.tags.valueof(XMP)
    per_inch = {2: 1.0, 3: 2.54}.get(details.resolutionunit or 1, 0)
    across, down = (per_inch * dots for dots in details.resolution or (0, 0))
    page = Page(
        pixels,
        colour if samples - bool(alpha_kind) == channels else "other",
        alpha,
        orientation,
        bits=bits if stored.dtype.kind == "u" and 8 < bits < 8 * stored.itemsize else None,
        premultiplied=alpha_kind == PREMULTIPLIED_ALPHA,
        nodata=_nodata(source, stored.dtype),
        icc_profile=source.tags.valueof(ICC_PROFILE),
        mosaic=_mosaic(source) if pixels.ndim == 2 else None,
        exif=read_exif(source),
        iptc=details.raw(IPTC) or iptc_in(details.raw(PHOTOSHOP) or b""),
        photoshop=details.raw(PHOTOSHOP),
        xmp=xmp.encode() if isinstance(xmp, str) else xmp,
        dpi=(across, down) if across and down else None,
        tiff=details,
    )
    if details.photometric == PALETTE:
        return _through_palette(source, page, details)
    if bits < 8:
        page = _remapped(page, details, stretch(pixels, 2**bits - 1, np.uint8), bits)
        return replace(page, bilevel=bits == 1 and pixels.ndim == 2)
    return page


def _mosaic(source: tifffile.TiffPage) -> tuple[int, int] | None:
    period = source.tags.valueof(MOSAIC_TAGS[0], (2, 2) if source.photometric == _MOSAIC else None)
    is_valid = isinstance(period, tuple) and len(period) == 2 and 0 < math.prod(period) <= 64
    return period if is_valid else None


def _nodata(source: tifffile.TiffPage, dtype: np.dtype) -> float | None:
    """GDAL's no-data value, if a pixel can have it. tifffile gives 0 for many that it can."""
    with suppress(ValueError, ArithmeticError):
        value = Decimal(str(source.tags.valueof(NODATA)).replace(",", "."))
        if dtype.kind != "f":
            return dtype.type(int(value)).item() if value == int(value) else None
        # The lowest float32 is a usual choice, and is often printed with too few digits.
        top = float(np.finfo(dtype).max)
        if math.isclose(abs(value), top, rel_tol=1e-5):
            return math.copysign(top, value)
        with np.errstate(over="raise"):
            return float(dtype.type(value))
    return None


def _through_palette(source: tifffile.TiffPage, page: Page, details: Details) -> Page:
    if page.pixels.ndim > 2:
        raise ValueError("a palette with further channels is not supported")
    colours = source.colormap.T
    colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    if page.alpha is None and np.array_equal(colours, GREYS):
        return replace(page, colour="grey", palette=GREYS)
    if page.alpha is None and source.parent.is_imagej and _is_ramp(colours):
        return replace(page, colour="tinted", palette=colours)
    is_grey = not np.ptp(colours, axis=1).any()
    shown = colours[page.pixels.astype(np.intp), 0 if is_grey else slice(None)]
    tags = tuple(tag for tag in details.tags if tag.code != COLOUR_MAP)
    details = replace(details, photometric=None, tags=tags)
    page = _remapped(page, details, shown, source.bitspersample)
    return replace(page, colour="grey", palette=GREYS) if is_grey else replace(page, colour="rgb")


def _is_ramp(colours: np.ndarray) -> bool:
    """Whether neighbouring indices look alike, so that they are intensities and not labels."""
    steps = abs(np.diff(colours.astype(int), axis=0)).max(axis=1)
    # A few jumps are allowed, since some tables mark the extremes in red and blue.
    return bool(len(colours) == 256 and np.sum(steps > 0) > 64 and np.sum(steps > 16) <= 8)


def _remapped(page: Page, details: Details, pixels: np.ndarray, bits: int) -> Page:
    """`page` with new 8-bit values. Its no-data value has no meaning in them, and becomes alpha."""
    alpha = None if page.alpha is None else stretch(page.alpha, 2**bits - 1, np.uint8)
    if page.nodata is not None and page.pixels.ndim == 2:
        alpha = np.where(page.unmeasured(), 0, 255 if alpha is None else alpha).astype(np.uint8)
    details = replace(details, tags=tuple(tag for tag in details.tags if tag.code != NODATA))
    return replace(page, pixels=pixels, alpha=alpha, bits=None, nodata=None, tiff=details)
