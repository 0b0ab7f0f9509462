"""Finding collapsed Gaussians, and putting them back to work by splitting sound ones."""

from dataclasses import replace

import numpy as np

from mixtura.core.backend import cpu_backend
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments


def flat_columns(moments: Moments, floor: float | np.ndarray) -> np.ndarray:
    """Where the floor is all of a component's width, (K, d)."""
    return moments.variances <= 1e-3 * floor


def collapsed(
    moments: Moments,
    gaussians: Gaussians,
    floor: float | np.ndarray,
    row_weight: float,
    shrunk: bool = False,
) -> np.ndarray:
    """Which components are flat for want of rows, and lie inside a sound component, (K,).

    `row_weight` is an average row's weight. A heavy flat component is a value that the
    data repeats, and a distant one holds outliers that would distort any other. Both would only
    form again. A matrix that is `shrunk` needs no more rows than a diagonal one.
    """
    d = gaussians.n_features
    rows = moments.counts / row_weight
    flat = rows < (2.5 if gaussians.diagonal or shrunk else d + 1.5)
    if not flat.any():
        return flat
    if gaussians.diagonal:
        flat &= flat_columns(moments, floor).any(1)
    else:
        spreads = moments.spreads[flat]
        scales = np.sqrt(np.maximum(moments.variances[flat], 0) + floor)
        correlations = spreads / scales[:, :, None] / scales[:, None]
        flat[flat] = np.linalg.eigvalsh(correlations)[:, 0] < 1e-9
    if flat.any():
        distances = cpu_backend().half_distances(gaussians, moments.means[flat])
        flat[flat] = (distances[~flat] < d + 15).any(0)
    return flat


def reseed(moments: Moments, lost: np.ndarray, apart: bool = True) -> Moments:
    """Give each component that `lost` (K,) marks one half of the heaviest that has any width.

    The halves move `apart` along the longest axis, or else differ in size.
    """
    counts = moments.counts.copy()
    means = moments.means.copy()
    scatters = moments.scatters.copy()
    counts[lost] = 0
    variances = moments.variances
    wide = np.asarray((variances > 0).any(1))
    pooled = counts @ variances
    scale = np.sqrt(np.where(pooled > 0, pooled, 1.0))
    for k in np.flatnonzero(lost):
        donor = int(np.argmax(counts * wide if (counts * wide).any() else counts))
        counts[k] = counts[donor] = counts[donor] / 2
        half = scatters[donor] / 2
        wide[k] = wide[donor]
        if apart:
            step = 0.7 * _longest_axis(half / counts[k], scale)
            spent = np.square(step) if half.ndim == 1 else np.outer(step, step)
            means[k], means[donor] = means[donor] + step, means[donor] - step
            scatters[k] = scatters[donor] = half - counts[k] * spent
        else:
            means[k] = means[donor]
            scatters[k] = 1.3 * half
            scatters[donor] = 0.7 * half
    return replace(moments, counts=counts, means=means, scatters=scatters)


def _longest_axis(spread: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """One standard deviation along the axis that is longest in units of `scale`."""
    if spread.ndim == 1:
        longest = np.arange(len(spread)) == np.argmax(spread / scale**2)
        return np.sqrt(np.maximum(spread, 0)) * longest
    values, vectors = np.linalg.eigh(spread / np.outer(scale, scale))
    axis = vectors[:, -1] * np.copysign(1, vectors[:, -1] @ np.arange(1, len(scale) + 1))
    return np.sqrt(max(values[-1], 0)) * axis * scale
