"""Stripes: an offset of its own on each row or column, as a sensor's amplifiers leave."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

_FEWEST = 48
_FAINTEST = 0.003
_MAD = 0.6745
# Stripes must stand this far above their error, and be this nearly independent of their neighbours.
_CLEAR, _WHITE = 1.5, 0.7


def stripe_sigmas(frames: Sequence[np.ndarray], scale: float) -> tuple[float, float]:
    """The standard deviations of the rows' and the columns' offsets, in a range of `scale`."""
    planes = [plane for frame in frames[:2] for plane in np.moveaxis(np.atleast_3d(frame), 2, 0)]
    rows, columns = np.median([(_sigma(plane.T), _sigma(plane)) for plane in planes], axis=0)
    return float(rows * (rows > _FAINTEST * scale)), float(columns * (columns > _FAINTEST * scale))


def without_stripes(
    frame: np.ndarray, missing: np.ndarray | None, rows: float, columns: float
) -> np.ndarray:
    """`frame` as floats, less its likeliest offsets of these standard deviations."""
    if frame.ndim == 1:
        raise ValueError("stripes can be found only in an image, not in a vector of measurements")
    level = frame.astype(np.float64)
    if missing is not None:
        level[missing] = np.nan
    for plane in np.moveaxis(np.atleast_3d(level), 2, 0):
        plane -= _offsets(plane, columns)
        plane -= _offsets(plane.T, rows)[:, None]
    return level


def _steps(plane: np.ndarray, most_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The typical step from each column to the next, in four stretches of rows, and its scatter."""
    rows = plane[:: math.ceil(len(plane) / most_rows)].astype(np.float64)
    steps = np.diff(np.where(np.isfinite(rows), rows, np.nan))
    typical, scatter = [], []
    for part in np.array_split(steps, 4):
        # The mean of the middle half ignores edges, and unlike a median it is finer than a level.
        part, quarter = np.sort(part, axis=0), len(part) // 4
        typical.append(part[quarter : len(part) - quarter].mean(axis=0))
        scatter.append(part[-quarter // 2] - part[quarter // 2])
    return np.array(typical), np.mean(scatter, axis=0)


def _spread(values: np.ndarray) -> float:
    known = abs(values[np.isfinite(values)])
    return float(np.median(known)) / _MAD if known.size >= _FEWEST // 4 else math.nan


def _sigma(plane: np.ndarray) -> float:
    """The standard deviation of the columns' offsets, or 0 unless they are beyond doubt.

    Unlike a fence or a curtain, stripes run the whole height unchanged, and have no width.
    """
    if min(plane.shape) < _FEWEST:
        return 0.0
    steps, scatter = _steps(plane[:, :768], 192)
    # Lines of print make steps too, but not in the calm between them.
    scatter = scatter[1:] + scatter[:-1]
    calm = np.argsort(scatter)[: len(scatter) // 3]
    bends, steps = np.diff(steps)[:, calm], steps[:, calm]
    error = max(_spread(bends[0] - bends[3]), _spread(bends[1] - bends[2])) / math.sqrt(8)
    bend, step = _spread(bends.mean(axis=0)), _spread(steps.mean(axis=0))
    if not (bend > math.hypot(1, _CLEAR) * error and bend > _WHITE * math.sqrt(3) * step):
        return 0.0
    return math.sqrt((bend**2 - error**2) / 6)


def _offsets(plane: np.ndarray, sigma: float) -> np.ndarray:
    """The likeliest offset of each column, where they are independent and of this `sigma`."""
    if sigma == 0 or len(plane) < 16 or plane.shape[1] < 8:
        return np.zeros(plane.shape[1])
    steps = np.ma.masked_invalid(_steps(plane, 1024)[0] / sigma)
    # Where the stretches disagree, the scene has got into the step.
    doubts = steps.var(axis=0, ddof=1).filled(1e6) / len(steps)
    doubts = np.maximum(doubts, np.median(doubts)) + 1e-4
    step = np.ma.median(steps, axis=0).filled(0)
    # A step that is too large for stripes is an upright edge.
    weights = (abs(step) < 5 * np.sqrt(2 + doubts)) / doubts
    diagonal = 1 + np.append(weights, 0) + np.append(0, weights)
    pull = -np.diff(weights * step, prepend=0, append=0)
    return sigma * scipy.linalg.solveh_banded([np.append(0, -weights), diagonal], pull)
