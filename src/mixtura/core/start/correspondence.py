"""Axes on which rows of categories are points: multiple correspondence analysis (Benzécri, 1973).

Latent classes make the columns depend on each other, and K classes do so along K - 1 axes. So the
first few axes keep the classes apart, and average much of each column's own noise away.
"""

import numpy as np

from mixtura.core.families.categorical import Categories

# Rarer categories are left at the origin, which bounds the work.
_MOST_CATEGORIES = 256
_MOST_AXES = 16
# This is added to each category's share, or the rarest would each take an axis.
_DAMPING = 0.05


def correspondence_axes(categories: Categories, X: np.ndarray, k: int) -> np.ndarray:
    """What each category adds to a row's coordinates, (m, L), for k classes of the rows X."""
    places = categories.places(X)
    counts = categories.counted(places, np.ones((len(X), 1)))
    shares = (counts / np.maximum(categories.totals(counts), 1))[0]
    common = np.sort(np.argsort(-shares, kind="stable")[:_MOST_CATEGORIES])
    cells = places[:, categories.starts.searchsorted(common, "right") - 1]
    scales = np.sqrt(shares[common] + _DAMPING)
    offsets = ((cells == common) - shares[common] * (cells < len(shares))) / scales
    variances, vectors = np.linalg.eigh(offsets.T @ offsets)
    count = min(max(k, 2), _MOST_AXES, int((variances > 1e-9 * len(X)).sum()))
    axes = np.zeros((max(count, 1), len(shares)))
    axes[:count, common] = vectors.T[::-1][:count] / scales
    # About the mean, so that a missing cell, which adds nothing, is a typical one.
    return axes - categories.totals(axes * shares)
