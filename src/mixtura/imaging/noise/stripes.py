"""Stripes: an offset of its own on each row or column, as a sensor's amplifiers leave."""

import math

import numpy as np
import scipy

_MOST_ROWS = 1024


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


def _steps(plane: np.ndarray) -> np.ndarray:
    """The typical step from each column to the next, in four stretches of rows."""
    rows = plane[:: math.ceil(len(plane) / _MOST_ROWS)].astype(np.float64)
    steps = np.diff(np.where(np.isfinite(rows), rows, np.nan))
    typical = []
    for part in np.array_split(steps, 4):
        # The mean of the middle half ignores edges, and unlike a median it is finer than a level.
        quarter = len(part) // 4
        typical.append(np.sort(part, axis=0)[quarter : len(part) - quarter].mean(axis=0))
    return np.array(typical)


def _offsets(plane: np.ndarray, sigma: float) -> np.ndarray:
    """The likeliest offset of each column, where they are independent and of this `sigma`."""
    if sigma == 0 or len(plane) < 16 or plane.shape[1] < 8:
        return np.zeros(plane.shape[1])
    steps = np.ma.masked_invalid(_steps(plane) / sigma)
    # Where the stretches disagree, the scene has got into the step.
    doubts = steps.var(axis=0, ddof=1).filled(1e6) / len(steps)
    doubts = np.maximum(doubts, np.median(doubts)) + 1e-4
    step = np.ma.median(steps, axis=0).filled(0)
    # A step that is too large for stripes is an upright edge.
    weights = (abs(step) < 5 * np.sqrt(2 + doubts)) / doubts
    diagonal = 1 + np.append(weights, 0) + np.append(0, weights)
    pull = -np.diff(weights * step, prepend=0, append=0)
    return sigma * scipy.linalg.solveh_banded([np.append(0, -weights), diagonal], pull)
