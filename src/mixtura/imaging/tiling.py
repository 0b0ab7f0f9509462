"""Cutting an image into overlapping tiles, so that memory does not grow with its size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from mixtura._parallel import split_range

#: The longest side of the part of a tile that is kept.
TILE_SIDE = 1024
# With channels it is this part of that, since their patches take more memory.
_WITH_CHANNELS = 0.8

#: Frames are restored side by side up to this `weight_of` in all, which takes about 500 MB.
VALUES_AT_ONCE = 1 << 23
# The values in a band of `in_bands`. Fewer would spend the time in Python, which holds its lock,
# and more would leave the cache.
_BAND_VALUES = 1 << 16

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    """``result[kept] = process(image[read])[inner]``."""

    read: Window
    kept: Window
    inner: Window


def tiles(shape: tuple[int, ...], margin: int, period: int, side: int | None = None) -> list[Tile]:
    """Tiles that cover an image once, each read with `margin` more pixels on every side.

    Every tile is read from a multiple of `period`, so that it has the whole image's patch grid.
    """
    side = side or round(TILE_SIDE * (_WITH_CHANNELS if math.prod(shape[2:]) > 1 else 1))
    down, across = (_spans(length, margin, period, side) for length in shape[:2])
    return [Tile(*zip(rows, columns, strict=True)) for rows, columns in product(down, across)]


def in_bands(function: Callable[[slice], None], height: int, row_size: int) -> None:
    """Call `function` on bands that cover `height` rows of `row_size` values, on any free threads.

    The bands do not depend on the threads.
    """
    errors = np.geterr()  # The caller's, which other threads do not inherit.
    step = max(1, _BAND_VALUES // max(row_size, 1))

    def run(first: int, last: int) -> None:
        with np.errstate(**errors):
            for start in range(first * step, last * step, step):
                function(slice(start, min(start + step, height)))

    split_range(run, math.ceil(height / step))


def frames_at_once(shape: tuple[int, ...]) -> int:
    """How many frames of this shape may be restored side by side."""
    return max(1, VALUES_AT_ONCE // weight_of(shape))


def weight_of(shape: tuple[int, ...]) -> int:
    """A frame's values, and one for each pixel, since its patches' features take as much memory."""
    return math.prod(shape) + math.prod(shape[:2])


def bounding_windows(marked: np.ndarray, margin: int) -> list[Window]:
    """Windows that do not overlap, and hold every marked pixel with `margin` around it.

    Marks that lie far apart get a window each.
    """
    flat = np.asarray(np.atleast_3d(marked).any(2))
    pending: list[Window] = [(slice(0, flat.shape[0]), slice(0, flat.shape[1]))]
    windows = []
    while pending:
        window = pending.pop()
        down, across = (_runs(flat[window].max(1 - axis), window[axis], margin) for axis in (0, 1))
        if len(down) == len(across) == 1:
            windows.append((down[0], across[0]))
        else:
            pending += product(down, across)
    return windows


def tiles_around(marked: np.ndarray, margin: int, side: int) -> list[Tile]:
    """The `bounding_windows` cut into tiles, without those that are far from every mark."""
    found = []
    for window in bounding_windows(marked, margin):
        for tile in tiles(marked[window].shape, margin, 1, side):
            read, kept = (_moved(own, window) for own in (tile.read, tile.kept))
            if marked[read].any():
                found.append(Tile(read, kept, tile.inner))
    return found


def _moved(part: Window, window: Window) -> Window:
    """A `part` of `window`, as a part of the whole image."""
    down, across = (
        slice(at.start + own.start, at.start + own.stop)
        for own, at in zip(part, window, strict=True)
    )
    return down, across


def _runs(marked: np.ndarray, span: slice, margin: int) -> list[slice]:
    """The stretches of `span` that are within `margin` of a marked line."""
    lines = span.start + np.flatnonzero(marked)
    groups = np.split(lines, np.flatnonzero(np.diff(lines) > 2 * margin) + 1)
    return [
        slice(max(span.start, int(own[0]) - margin), min(span.stop, int(own[-1]) + 1 + margin))
        for own in groups
        if own.size
    ]


def _spans(length: int, margin: int, period: int, side: int) -> list[tuple[slice, slice, slice]]:
    count = math.ceil(length / side)
    spans = []
    for start, stop in pairwise(length * index // count for index in range(count + 1)):
        first = max(0, start - margin) // period * period
        read = slice(first, min(length, stop + margin))
        spans.append((read, slice(start, stop), slice(start - first, stop - first)))
    return spans
