"""The distribution function, quantiles and thresholds of Gaussians on one column."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from mixtura.core.gaussians import Gaussians

# Each halves a bracket that starts as wide as the components are apart.
_BISECTIONS = 100


class Univariate:
    """A Gaussian mixture of one column."""

    def __init__(self, weights: np.ndarray, gaussians: Gaussians) -> None:
        if gaussians.n_features != 1:
            raise ValueError(
                f"this needs a mixture of one column, not {gaussians.n_features}: take its "
                "marginal([column]) first"
            )
        used = weights > 0
        self.weights = weights[used]
        self.means = gaussians.means[used, 0]
        self.deviations = np.sqrt(gaussians.variances[used, 0])

    def cdf(self, x: ArrayLike, side: float | np.ndarray = 1.0) -> np.ndarray:
        """The probability below each value, or above it where `side` is -1."""
        from scipy.special import ndtr  # Here, so that opening a model does not load SciPy.

        z = (np.asarray(x, np.float64)[..., None] - self.means) / self.deviations
        return np.minimum(ndtr(z * np.asarray(side)[..., None]) @ self.weights, 1)

    def quantile(self, p: ArrayLike) -> np.ndarray:
        """The inverse of `cdf`."""
        from scipy.special import ndtri

        p = np.asarray(p, np.float64)
        if not ((p >= 0) & (p <= 1)).all():
            raise ValueError("a probability must be from 0 to 1")
        # The mixture's quantile lies between those of its components.
        own = self.means + self.deviations * ndtri(p)[..., None]
        low, high = own.min(-1), own.max(-1)
        # The upper tail keeps the digits that a probability near 1 would lose.
        side = np.where(p > 0.5, -1.0, 1.0)
        tail = np.minimum(p, 1 - p)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            short = side * self.cdf(middle, side) < side * tail
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return (low + high) / 2

    def thresholds(self) -> np.ndarray:
        """Where each component hands over to the next, in the order of their means, (K - 1,)."""
        return np.array([self._crossing(*pair) for pair in pairwise(np.argsort(self.means))])

    def _crossing(self, i: int, j: int) -> float:
        """Where the log-odds of j against i, a parabola in i's standard units, rise through 0."""
        ratio = self.deviations[i] / self.deviations[j]
        gap = (self.means[j] - self.means[i]) / self.deviations[j]
        a, b = (1 - ratio**2) / 2, ratio * gap
        c = np.log(ratio * self.weights[j] / self.weights[i]) - gap**2 / 2
        with np.errstate(invalid="ignore", divide="ignore"):
            z = -2 * c / (b + np.sqrt(b**2 - 4 * a * c))
        return float(self.means[i] + self.deviations[i] * z) if np.isfinite(z) else np.nan
