"""What only TIFF knows of a page: how it is laid out, and its tags."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tifffile

from mixtura.io.images.metadata import exif
from mixtura.io.images.tiff.geotiff import GEO_TAGS

PALETTE, YCBCR = 3, 6
PHOTOMETRIC: dict[str, int] = {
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
#: The size and the colours of a mosaic's pattern.
MOSAIC_TAGS = (33421, 33422)
IPTC, PHOTOSHOP = 33723, 34377
BYTE, TEXT, SHORT, LONG, UNDEFINED, LONG8 = 1, 2, 3, 4, 7, 16

# Text is always kept. Of the binary tags that readers know, many hold offsets into the file, so
# these are listed: position, page number, colour space, inks, rating, GeoTIFF's keys, exposure,
# and Windows' captions.
_BINARY_TAGS = {286, 287, 297, 318, 319, 332, 334, 336, 18246, 18249, 34735, 34736, 33434, 33437}
_BINARY_TAGS |= {34850, 34855, *range(37377, 37387), *range(40091, 40096), COLOUR_MAP, IPTC}
_BINARY_TAGS |= {PHOTOSHOP, *IMAGEJ_TAGS, *YCBCR_TAGS, *MOSAIC_TAGS, *GEO_TAGS}
_RATIONALS, _DIRECTORIES = (5, 10), (13, 18)
_SOFTWARE, _FIRST_PRIVATE = 305, 32768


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

    def raw(self, code: int) -> bytes | None:
        """The bytes of a tag, if the page has it."""
        found = (tag.value for tag in self.tags if tag.code == code)
        return next((value for value in found if isinstance(value, bytes)), None)


def is_private(code: int) -> bool:
    """Whether a tag is one that only its maker knows."""
    return code >= _FIRST_PRIVATE and code not in _BINARY_TAGS and code not in tifffile.TIFF.TAGS


def _is_kept(tag: tifffile.TiffTag) -> bool:
    if tag.dtype == TEXT:
        return tag.code not in (XMP, ICC_PROFILE)
    return tag.code in _BINARY_TAGS or (is_private(tag.code) and tag.dtype not in _DIRECTORIES)


def names_of_lost_tags(source: tifffile.TiffPage) -> list[str]:
    """For the makers' own tags that are not kept."""
    elsewhere = (exif.EXIF, exif.GPS, ICC_PROFILE)
    own = (tag for tag in source.tags if tag.code >= _FIRST_PRIVATE and tag.code not in elsewhere)
    return [f"tag {tag.name}" for tag in own if not _is_kept(tag)]


def read_exif(source: tifffile.TiffPage) -> bytes | None:
    """As other formats hold them, a page's EXIF and GPS directories and its descriptive tags."""
    codes = {exif.EXIF, exif.GPS, ORIENTATION, *exif.DESCRIPTIVE}
    if source.is_imagej or source.is_ome or source.is_shaped:
        codes.remove(DESCRIPTION)
    if not any(code in source.tags for code in codes - {ORIENTATION, _SOFTWARE}):
        return None
    tiff = source.parent
    return exif.Exif.read(
        tiff.filehandle, source.offset, tiff.byteorder, tiff.is_bigtiff, codes
    ).block()


def kept_tags(source: tifffile.TiffPage) -> list[Tag]:
    """The tags of a page that stay true when its pixels are rewritten, as the file has them."""
    tags, file = [], source.parent.filehandle
    for tag in source.tags:
        if _is_kept(tag):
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
