"""Redrawing a TIFF's thumbnails and overviews, which viewers show in place of its pages."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixtura.io.images.gaps import nearest, observed, with_gaps
from mixtura.io.images.page import ImageFile, Page


def redrawn(before: ImageFile, pages: Sequence[Page]) -> tuple[dict[int, Page], tuple[str, ...]]:
    """The attachments of a file given its new `pages`, and a name for any that had to go."""
    attachments: dict[int, Page] = {}
    for count, (place, small) in enumerate(sorted(before.attachments.items())):
        index = max(place - count - 1, 0)  # The page that it follows.
        if (new := _redrawn(small, before.pages[index], pages[index])) is not None:
            attachments[place - count + len(attachments)] = new
    return attachments, ("thumbnail",) * (len(attachments) < len(before.attachments))


def _redrawn(small: Page, old: Page, new: Page) -> Page | None:
    if small.tiff and small.tiff.is_mask:
        is_whole = small.pixels.shape[:2] == old.pixels.shape[:2]
        size = new.pixels.shape[:2] + small.pixels.shape[2:]
        return replace(small, pixels=nearest(small.pixels, size)) if is_whole else small
    if np.array_equal(old.pixels, new.pixels, equal_nan=True):
        return small
    if not _is_reduction(small, old):
        # The label of a slide, or a thumbnail between black bars.
        return None if new.painted else small
    kinds = {(p.colour, p.pixels.dtype, p.pixels.shape[2:], p.bits) for p in (small, new)}
    if len(kinds) > 1:
        return None
    # What is hidden in the thumbnail may have been painted out of the page.
    filled = ~small.unmeasured() & new.painted
    return replace(
        small, pixels=with_gaps(small, _reduced(new, small), filled), painted=new.painted
    )


def _is_reduction(small: Page, page: Page) -> bool:
    (rows, columns), (height, width) = small.pixels.shape[:2], page.pixels.shape[:2]
    in_proportion = abs(rows * width - columns * height) <= height + width
    return in_proportion and rows <= height and columns <= width


def _reduced(page: Page, small: Page) -> np.ndarray:
    """The mean of the known pixels under each of `small`, or the nearest if there are none."""

    def sums(values: np.ndarray) -> np.ndarray:
        for axis, side in enumerate(small.pixels.shape[:2]):
            starts = np.arange(side) * values.shape[axis] // side
            values = np.add.reduceat(values, starts, axis, np.float64)
        return values

    known = observed(page)
    counts = sums(~np.ma.getmaskarray(known))
    unknown = nearest(page.pixels, small.pixels.shape)
    means = np.where(counts, sums(known.filled(0)) / np.maximum(counts, 1), unknown)
    return (means if small.pixels.dtype.kind == "f" else np.rint(means)).astype(small.pixels.dtype)
