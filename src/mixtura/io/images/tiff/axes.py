"""What a TIFF's pages are, by its ImageJ, OME or tifffile description."""

import math
from typing import BinaryIO, NamedTuple

import numpy as np
import tifffile


class Series(NamedTuple):
    """The places of some pages in a file, along `axes` such as "TZC"."""

    axes: str
    pages: np.ndarray


def read_series(file: BinaryIO, count: int) -> list[Series]:
    """The series of a file of `count` pages, or none if its description is not of those pages."""
    with tifffile.TiffFile(file, _multifile=False) as tiff:
        if not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped):
            return []
        found = []
        for series in tiff.series:
            sides = zip(series.axes, series.shape, strict=True)
            outer = {axis: side for axis, side in sides if axis not in "YXS"}
            if len(outer) != sum(axis not in "YXS" for axis in series.axes):
                return []
            pages = np.arange(math.prod(outer.values()))
            if series.kind == "ome" or len(tiff.series) > 1:
                pages = np.array([-1 if page is None else page.index for page in series])
            if pages.size != math.prod(outer.values()):
                return []
            found.append(Series("".join(outer), pages.reshape(tuple(outer.values()))))
    listed = np.sort(np.concatenate([series.pages.ravel() for series in found]))
    return found if np.array_equal(listed, np.arange(count)) else []
