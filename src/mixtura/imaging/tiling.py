"""Cutting an image into overlapping tiles, so that memory does not grow with its size."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

#: The longest side of the part of a tile that is kept.
TILE_SIDE = 1024
# With channels it is this part of that, since their patches take more memory.
_WITH_CHANNELS = 0.8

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


def bounding_window(marked: np.ndarray, margin: int) -> Window:
    """The least window that holds every marked pixel with `margin` around it."""
    rows, columns = (np.flatnonzero(np.atleast_3d(marked).any((axis, 2))) for axis in (1, 0))
    return (
        slice(max(0, rows[0] - margin), rows[-1] + 1 + margin),
        slice(max(0, columns[0] - margin), columns[-1] + 1 + margin),
    )


def _spans(length: int, margin: int, period: int, side: int) -> list[tuple[slice, slice, slice]]:
    count = math.ceil(length / side)
    spans = []
    for start, stop in pairwise(length * index // count for index in range(count + 1)):
        first = max(0, start - margin) // period * period
        read = slice(first, min(length, stop + margin))
        spans.append((read, slice(start, stop), slice(start - first, stop - first)))
    return spans
