"""What only TIFF knows of a page: how it is laid out, and its tags."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tifffile

from mixtura.io.images.page import Colour

PALETTE, YCBCR = 3, 6
PHOTOMETRIC: dict[Colour, int] = {
    "negative": 0,
    "grey": 1,
    "rgb": 2,
    "cmyk": 5,
    "ycbcr": YCBCR,
    "lab": 8,
}
PREMULTIPLIED_ALPHA, STRAIGHT_ALPHA = 1, 2
DESCRIPTION, ORIENTATION, COLOUR_MAP, XMP, ICC_PROFILE, NODATA = 270, 274, 320, 700, 34675, 42113
#: ImageJ's lookup tables, labels, ranges and notes.
IMAGEJ_TAGS = (50838, 50839)
#: The coefficients, siting and range of YCbCr.
YCBCR_TAGS = (529, 531, 532)
#: GeoTIFF's scale, tie points, matrix and rational polynomials.
GEO_TAGS = (33550, 33922, 34264, 50844)
#: Those, and Photoshop's paths and guides.
SIZED_TAGS = (*GEO_TAGS, 34377)

# Text is always kept. A private binary tag may hold offsets into the file, so these are listed:
# position, page number, colour space, inks, mosaic, IPTC, GeoTIFF's keys, and Windows' captions.
_BINARY_TAGS = {286, 287, 297, 318, 319, 332, 334, 336, 33421, 33422, 33723, 34735, 34736}
_BINARY_TAGS |= {*range(40091, 40096), COLOUR_MAP, *IMAGEJ_TAGS, *YCBCR_TAGS, *SIZED_TAGS}
_TEXT = 2
_RATIONALS = (5, 10)


class Tag(NamedTuple):
    """A tag as tifffile takes it. Bytes are in the file's byte order."""

    code: int
    datatype: int
    length: int
    value: bytes | tuple[int, ...]
    first_page_only: bool = False


@dataclass(frozen=True)
class Details:
    """The defaults are for a page that came from another format."""

    #: Kept on writing, since the tags' bytes are in it, and ImageJ's metadata too.
    byteorder: str = "<"
    #: The upright height and width that `tags` and `resolution` are true of.
    size: tuple[int, ...] | None = None
    photometric: int | None = None
    extrasamples: tuple[int, ...] = ()
    planar: bool = False
    compressed: bool = True
    #: Whether readers expect the pixels of all pages in one run, as ImageJ does.
    contiguous: bool = False
    subfiletype: int = 0
    resolution: tuple[float, float] | None = None
    resolutionunit: int | None = None
    tags: tuple[Tag, ...] = ()

    @property
    def is_mask(self) -> bool:
        return bool(self.subfiletype & tifffile.FILETYPE.MASK)

    @property
    def is_georeferenced(self) -> bool:
        return any(tag.code in GEO_TAGS for tag in self.tags)


def kept_tags(source: tifffile.TiffPage) -> list[Tag]:
    """The tags of a page that stay true when its pixels are rewritten, as the file has them."""
    tags, file = [], source.parent.filehandle
    for tag in source.tags:
        if tag.code in _BINARY_TAGS or (tag.dtype == _TEXT and tag.code not in (XMP, ICC_PROFILE)):
            file.seek(tag.valueoffset)
            value = file.read(tag.valuebytecount)
            if tag.dtype in _RATIONALS:  # Given bytes, tifffile would count each fraction twice.
                order, letter = source.parent.byteorder, tag.dataformat[-1]
                value = struct.unpack(f"{order}{2 * tag.count}{letter}", value)
            once = tag.code in (DESCRIPTION, *IMAGEJ_TAGS)
            tags.append(Tag(tag.code, int(tag.dtype), tag.count, value, once))
    return tags


def flip_lab_signs(stored: np.ndarray) -> np.ndarray:
    """Between CIELab as stored, with L* unsigned and a* and b* signed, and values in order."""
    if stored.dtype.kind not in "ui":
        return stored
    flipped = stored.copy()
    others = np.s_[1:3] if stored.dtype.kind == "u" else np.s_[:1]
    flipped[..., others] ^= stored.dtype.type(1) << (8 * stored.itemsize - 1)
    return flipped
