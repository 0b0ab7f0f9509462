"""Telling light on a ground, such as stars or stained cells, from a scene with shadows too."""

from typing import NamedTuple

import numpy as np
import scipy

# A cell is the mean of so many values a side, and is compared with so many cells along each axis.
_CELL, _CELLS_AROUND = 4, 5
# Deblurred, a dark detail may be this many times as deep as its cell shows.
_SLACK = 4
# No dip counts as deeper than this many times the range of this share of the darkest cells.
_DEEPEST, _DARK_SHARE = 6, 0.3
# Of blurred photographs from open/train, 96% rise less than this many times as far as they dip.
_LOPSIDED = 2.5


class Swing(NamedTuple):
    """How far a picture's cells rise above the median of those around them, and dip below it."""

    rise: float
    dip: float

    @classmethod
    def of(cls, values: np.ndarray, axes: int) -> "Swing":
        """Any axis after the first `axes` is the channels'."""
        cells = values
        for axis in range(axes):
            side = min(_CELL, cells.shape[axis])
            lines = np.moveaxis(cells, axis, 0)[: cells.shape[axis] // side * side]
            means = lines.reshape(-1, side, *lines.shape[1:]).mean(1, np.float64)
            cells = np.moveaxis(means, 0, axis)
        cells = around = cells.mean(tuple(range(axes, cells.ndim)))
        for axis in range(axes):  # Axis by axis is nearly the same, and much quicker.
            around = scipy.ndimage.median_filter(around, _CELLS_AROUND, mode="mirror", axes=axis)
        # The gaps in a crowd of stars dip too, but only to the sky, which much else is as dark as.
        darkest, dark = np.quantile(cells, (0, _DARK_SHARE))
        dip = np.clip(np.max(around - cells), 0, _DEEPEST * (dark - darkest))
        return cls(float(np.max(cells - around)), float(dip))

    @property
    def slack(self) -> float:
        """How far below the ground dark details may reach. Among stars there are none."""
        return _SLACK * max(self.dip - self.rise / _LOPSIDED, 0.0)


def is_light_on_a_ground(frame: np.ndarray, missing: np.ndarray | None, times: float = 1) -> bool:
    """Whether a picture has sources that stand far above all its other contrast, `times` over."""
    if missing is not None:
        frame = np.where(missing, np.median(frame[~missing]), frame)
    swing = Swing.of(frame, 2)
    return swing.rise > times * _LOPSIDED * swing.dip
