"""Promising ways to cut one component's rows in two.

Gaussian rows look alike in every direction once they are whitened. Two clusters show as a direction
that is skewed, if they differ in size, or else flat-topped; two that cross, as one with heavy tails
(Peña and Prieto, 2001). Among many columns those signs are faint, so the longest axis is cut too.
A tight cluster inside a broad one shows in no direction, but as the place where rows lie closest.
"""

import numpy as np

from mixtura._kernels.em.neighbours import smallest_ball

# With more columns, a few neighbours say little of the density, and a tight cluster shows anyway.
_FEW_COLUMNS = 16
# The closest rows are looked for among this many, each with so many neighbours.
_PROBED = 256
_NEIGHBOURS = 4
# FastICA's steps. EM refines the halves afterwards, so a rough direction will do.
_REFINEMENTS = 3
# The thresholds that are tried along a direction.
_BINS = 64


def n_cuts(d: int) -> int:
    """The longest, the most skewed, the flattest and the heaviest-tailed direction; and a core."""
    return 4 + (d <= _FEW_COLUMNS)


def projections(
    z: np.ndarray, weights: np.ndarray, longest: np.ndarray, columns: np.ndarray | None
) -> np.ndarray:
    """Whitened rows (n, d) along each direction, (n_cuts, n). Heavy tails are folded together.

    `columns` (d, d) are the directions of the table's own columns, unless they are those of z.
    """
    weights = weights / weights.sum()
    pulls = weights * np.vecdot(z, z)
    if columns is None:  # There may be too many for a matrix of them.
        extremes = np.argsort(weights @ (z * z) ** 2)[[0, -1], None]
        flattest, heaviest = np.arange(z.shape[1]) == extremes
    else:
        flattest, heaviest = np.linalg.eigh((z.T * pulls) @ z)[1].T[[0, -1]]
        # Clusters often differ in one column, whose own moments show that far more surely.
        guesses = np.vstack([flattest, columns / np.linalg.norm(columns, axis=1)[:, None]])
        squares = np.square(guesses @ z.T)
        flattest = guesses[
            np.argmin(np.square(squares) @ weights / (squares @ weights + 1e-30) ** 2)
        ]
    directions = np.array([longest, pulls @ z, flattest, heaviest])
    # The fixed-point iterations of FastICA, on the third moment and then twice on the fourth.
    for left in range(_REFINEMENTS, -1, -1):
        directions /= np.sqrt(np.vecdot(directions, directions))[:, None] + 1e-30
        y = directions @ z.T
        if left:
            powers = y[1:] * y[1:] * weights
            powers[1:] *= y[2:]
            moved = powers @ z
            moved[1:] -= 3 * directions[2:]
            directions[1:] = moved
    np.abs(y[-1], out=y[-1])
    # The skew is towards high values. Cubed, they are cut in that tail, and not at their middle.
    y[1] = np.maximum(y[1], 0) ** 3
    return np.vstack([y, _in_core(z, weights)]) if z.shape[1] <= _FEW_COLUMNS else y


def _in_core(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which rows are in the smallest ball that holds about a fiftieth of the weight, (n,)."""
    picks = np.unique(weights.cumsum().searchsorted((np.arange(_PROBED) + 0.5) / _PROBED))
    count = min(_NEIGHBOURS + 1, len(picks))
    columns = np.array(z[picks].T, np.float64, order="C")
    centre, squared_radius = smallest_ball(columns, count, np.empty(len(picks)))
    offsets = z - z[picks[centre]]
    return np.vecdot(offsets, offsets) <= 1.001 * squared_radius


def upper_sides(values: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whether each value is above the 2-means threshold of its run. Runs have these `sizes`."""
    firsts = sizes.cumsum() - sizes
    runs = np.repeat(np.arange(len(sizes)), sizes)
    values = values - np.minimum.reduceat(values, firsts)[runs]
    spans = np.maximum.reduceat(values, firsts) + 1e-30
    bins = (values * ((_BINS - 0.5) / spans)[runs]).astype(np.intp)
    masses, sums = (
        np.bincount(runs * _BINS + bins, each, len(sizes) * _BINS).reshape(-1, _BINS).cumsum(1)
        for each in (weights, weights * values)
    )
    shares = (masses / masses[:, -1:]).clip(1e-12, 1 - 1e-12)
    between = (sums - shares * sums[:, -1:]) ** 2 / (shares * (1 - shares))
    return bins > between[:, :-1].argmax(1)[runs]
