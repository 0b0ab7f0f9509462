"""The sample of square blocks in which an image's noise is measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mixtura.imaging.cosine import cosine_basis, cosine_transform
from mixtura.imaging.intensity import IntensityMap

# A sample stays between these sizes, by overlapping the blocks or by spacing them out.
_FEWEST_PIXELS = 50_000
_MOST_VALUES = 1_200_000
# With a smaller share of blocks that are not blank, an image is a drawing or a page of text.
_LEAST_USABLE = 0.2
_MOST_REPEATS = 0.6


def kurtosis(coefficients: np.ndarray, weights: np.ndarray) -> float:
    """Of the pixels within blocks, once `weights` has flattened their spectrum. Noise has 3."""
    squares = cosine_transform(coefficients * weights, inverse=True) ** 2
    # With only some of the frequencies, the variance is not the same all over a block.
    basis = cosine_basis(len(weights)) ** 2
    squares /= basis.T @ (weights > 0) @ basis
    squares /= squares.mean(axis=(1, 2), keepdims=True) + 1e-30
    return float(np.mean(squares**2))


@dataclass(frozen=True)
class Blocks:
    """A sample of the blocks that have no missing pixel, on the priors' scale."""

    #: (n, C, side, side)
    pixels: np.ndarray
    #: (n, C): False for a block that shows no noise because it is saturated or is padding.
    usable: np.ndarray
    #: The share of a block that its neighbours do not also hold.
    independence: float

    @property
    def complete(self) -> float:
        """How many separate blocks the sample is worth."""
        return len(self.pixels) * self.independence

    def look_drawn(self) -> bool:
        """Whether most neighbours are exactly equal, which is so in graphics and never in noise."""
        some = self.pixels[self.usable.any(axis=1)]
        some = some[:: len(some) // 256 + 1]
        if some.size == 0:
            return False
        # Clipping and low photon counts make equal neighbours too, but only at the extremes.
        inside = ((some != some.min()) & (some != some.max())).any(axis=1)
        for lines, counted in ((some, inside), (some.swapaxes(2, 3), inside.swapaxes(1, 2))):
            equal = (lines[..., 1:] == lines[..., :-1]).all(axis=1)[counted[..., 1:]]
            if equal.size and equal.mean() > _MOST_REPEATS:
                return True
        return False

    @classmethod
    def cut(
        cls, frames: Sequence[np.ndarray], side: int, intensity: IntensityMap, values: np.ndarray
    ) -> "Blocks":
        """Blocks of `side` from frames whose sorted sample is `values`."""
        frames = [np.atleast_3d(frame) for frame in frames]
        area = sum(frame.shape[0] * frame.shape[1] for frame in frames)
        wanted = max(_FEWEST_PIXELS, min(area, _MOST_VALUES // frames[0].shape[2]))
        step = max(side // 4, round(side * math.sqrt(area / wanted)))
        parts = [np.empty((0, frames[0].shape[2], side, side), np.float32)]
        for frame in frames:
            if min(frame.shape[:2]) >= side:
                windows = sliding_window_view(frame, (side, side), axis=(0, 1))[::step, ::step]
                parts.append(intensity.forward(windows).reshape(-1, *parts[0].shape[1:]))
        pixels = np.concatenate(parts)
        pixels = pixels[np.isfinite(pixels).all(axis=(1, 2, 3))]
        blanks = np.array([values[0], values[-1], *frames[0][0, 0], *frames[0][-1, -1]])
        usable = np.ones(pixels.shape[:2], bool)
        for blank in np.unique(intensity.forward(blanks)):
            equal = pixels == blank
            some = np.count_nonzero(equal.reshape(*usable.shape, side * side), axis=2) >= side
            rows, columns = equal[some].all(axis=2), equal[some].all(axis=1)
            usable[some] &= ~(rows.any(axis=1) | columns.any(axis=1))
        usable &= usable.sum(axis=0) >= _LEAST_USABLE * len(usable)
        return cls(pixels, usable, min(1.0, (step / side) ** 2))
