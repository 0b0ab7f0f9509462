"""Enlarging a clean frame by any factor, with gates that know only a few."""

import numpy as np

from mixtura._progress import Progress
from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.layout import cast
from mixtura.imaging.operators.sampling import enlarged_sides, resampled
from mixtura.imaging.priors.enlarger import BLOCKS, Enlarger
from mixtura.imaging.tiling import tiles

# In ranges of the picture. Sums of larger values could overflow in float32.
_LARGEST = 1e30


def enlarged(
    frame: np.ndarray,
    factor: float,
    enlarger: Enlarger,
    channels: int,
    dtype: np.dtype,
    progress: Progress,
) -> np.ndarray:
    """A finite frame, enlarged so many `channels` at a time, in its own units and as `dtype`."""
    sides = enlarged_sides(frame.shape, factor)
    if sides == frame.shape[:2]:
        return cast(frame.astype(np.float64), dtype)
    groups = np.atleast_3d(frame)
    result = np.empty((*sides, groups.shape[2]), dtype)
    for first in range(0, groups.shape[2], channels):
        group = np.s_[..., first : first + channels]
        # The gates take any scale. This one only keeps the detail within float32's digits.
        intensity = IntensityMap.fit(sorted_sample(groups[group]), 0.0)
        with np.errstate(over="ignore"):
            scene = intensity.forward(groups[group]).clip(-_LARGEST, _LARGEST)
        for step in _steps(factor):
            scene = enlarger.enlarge(scene, step)
        if scene.shape[:2] != sides:
            scene = resampled(scene, sides)
        for tile in tiles(sides, 0, 1):
            result[group][tile.kept] = cast(intensity.backward(scene[tile.kept]), dtype)
        progress("restoring", first + channels, groups.shape[2])
    return result.reshape(sides + frame.shape[2:])


def _steps(factor: float) -> list[int]:
    """The gates' factors, in turn. Their result is then resampled to the size that is wanted.

    The first gate overshoots if it can. Its result is smooth, so that a second gains little over
    interpolation, and is used only where it does not overshoot.
    """
    first = min((own for own in BLOCKS if own >= factor), default=max(BLOCKS))
    second = [own for own in BLOCKS if first * own <= factor]
    return [first, *second[-1:]]
