"""A flat border that was put around a blurred picture. No blurred scene has so sharp an edge."""

import math

import numpy as np

from mixtura.imaging.intensity import sample_grid
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.tiling import Window

# A border is this much quieter than the picture's noise.
_QUIET = 0.25
# Shares of the step at its edge: the most that compression spills into it, and the least that the
# picture's first line has.
_SPILL, _ABRUPT = 0.1, 0.75
_LINES = 4
_MOST_SAMPLES = 256


def inside_border(frame: np.ndarray, missing: np.ndarray | None, noise: Noise) -> Window | None:
    """The picture within a border on any of its sides, or None if it has none."""
    grid = sample_grid(frame.shape)
    sampled = noise.cropped(frame.shape, grid).underlying()
    sigma = math.sqrt(np.mean(sampled.white_variance(np.nan_to_num(frame[grid], True, 0, 0, 0))))
    spans = []
    for axis in (0, 1):
        some = np.s_[:, :: frame.shape[1 - axis] // _MOST_SAMPLES + 1]
        lines = frame.swapaxes(0, axis)[some].astype(np.float64)
        if missing is not None:
            lines[missing.swapaxes(0, axis)[some]] = np.nan
        lines = np.atleast_3d(lines)
        spans.append(slice(_width(lines, sigma), len(lines) - _width(lines[::-1], sigma)))
    window = spans[0], spans[1]
    if frame[window].shape == frame.shape or min(frame[window].shape[:2]) < _LINES:
        return None
    return None if missing is not None and missing[window].all() else window


def _width(lines: np.ndarray, sigma: float) -> int:
    """How many of the first of (n, length, channels) lines are a border. Holes are not finite."""
    if len(lines) <= _LINES:
        return 0
    firsts = (values[np.isfinite(values)] for values in lines[0].T)
    gaps = abs(lines - [np.median(values) if values.size else np.nan for values in firsts])
    known = np.isfinite(gaps)
    sums, counts = np.where(known, gaps, 0).sum(axis=(1, 2)), np.count_nonzero(known, axis=(1, 2))
    distances = np.divide(sums, counts, out=np.full(len(lines), math.inf), where=counts > 0)
    beyond = np.lib.stride_tricks.sliding_window_view(distances[1:], _LINES)
    before = np.maximum.accumulate(distances)[: len(beyond)]
    edges = (before < _SPILL * beyond[:, 0]) & (beyond[:, 0] > _ABRUPT * beyond.max(axis=1))
    edges &= beyond[:, 0] > sigma
    width = int(edges.argmax()) + 1
    # Rounding may leave a constant a little uneven, even where there is no noise.
    quiet = _QUIET * sigma + 1e-6 * distances[width]
    return width if edges.any() and distances[:width].min() <= quiet else 0
