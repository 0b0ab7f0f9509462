"""Redrawing a TIFF's thumbnails and overviews, which viewers show in place of its pages."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixtura.io.images.gaps import observed, with_gaps
from mixtura.io.images.page import ImageFile, Page


def redrawn(before: ImageFile, pages: Sequence[Page]) -> dict[int, Page]:
    """The attachments of a file, given its new `pages`."""
    attachments = dict(before.attachments)
    for count, (place, small) in enumerate(sorted(attachments.items())):
        index = max(place - count - 1, 0)  # The page that it follows.
        old, new = before.pages[index], pages[index]
        if _shows(small, new) and not np.array_equal(old.pixels, new.pixels, equal_nan=True):
            attachments[place] = replace(small, pixels=with_gaps(small, _reduced(new, small)))
    return attachments


def _shows(small: Page, page: Page) -> bool:
    """Whether `small` is a reduced `page`, and not a mask or the label of a slide."""
    (rows, columns), (height, width) = small.pixels.shape[:2], page.pixels.shape[:2]
    kinds = {(p.colour, p.pixels.dtype, p.pixels.shape[2:], p.bits) for p in (small, page)}
    in_proportion = abs(rows * width - columns * height) <= height + width
    return len(kinds) == 1 and in_proportion and rows <= height and columns <= width


def _reduced(page: Page, small: Page) -> np.ndarray:
    """The mean of the known pixels under each of `small`, or its own value if there are none."""

    def sums(values: np.ndarray) -> np.ndarray:
        for axis, side in enumerate(small.pixels.shape[:2]):
            starts = np.arange(side) * values.shape[axis] // side
            values = np.add.reduceat(values, starts, axis, np.float64)
        return values

    known = observed(page)
    counts = sums(~np.ma.getmaskarray(known))
    means = np.where(counts, sums(known.filled(0)) / np.maximum(counts, 1), small.pixels)
    return (means if small.pixels.dtype.kind == "f" else np.rint(means)).astype(small.pixels.dtype)
