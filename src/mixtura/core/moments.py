"""The sufficient statistics of a mixture, which add up over any division of the rows."""

from dataclasses import dataclass

import numpy as np

from mixtura.core import covariance
from mixtura.core.mixture import Mixture

# Tried in turn, as shares of each variance, on a matrix that rounding has left indefinite.
_JITTERS = (0.0, 1e-12, 1e-9, 1e-6, 1e-3, 1.0, 1e3)


@dataclass(frozen=True, eq=False)
class Moments:
    """What the E-step gives. Scatters are about `means`, so adding them cancels nothing.

    Attributes
    ----------
    counts : array of shape (K,)
        Each component's share of the rows' weight.
    means : array of shape (K, d)
    scatters : array of shape (K, d, d), or (K, d) for the diagonals alone
    log_likelihood : float
        The weighted sum over the rows.
    """

    counts: np.ndarray
    means: np.ndarray
    scatters: np.ndarray
    log_likelihood: float = 0.0

    @classmethod
    def about(
        cls,
        anchors: np.ndarray,
        counts: np.ndarray,
        sums: np.ndarray,
        squares: np.ndarray,
        log_likelihood: float = 0.0,
    ) -> "Moments":
        """From the sums and the products of rows less each component's anchor."""
        shifts = sums / _safe(counts)[:, None]
        scatters = squares - _products(shifts, counts, squares.ndim)
        return cls(counts, anchors + shifts, scatters, log_likelihood)

    @classmethod
    def of(cls, mixture: Mixture) -> "Moments":
        """The moments, of weight 1, that `maximize` turns back into this mixture."""
        stack = mixture._each(mixture._stack)
        return cls(mixture.weights, mixture.means, _scaled(stack, mixture.weights))

    @property
    def weight(self) -> float:
        """The total weight of the rows."""
        return float(self.counts.sum())

    @property
    def mean_log_likelihood(self) -> float:
        """The log-likelihood for a unit of weight."""
        return self.log_likelihood / self.weight

    @property
    def variances(self) -> np.ndarray:
        """Each component's variance in each column, without a floor, (K, d)."""
        return covariance.diagonals(self.scatters) / _safe(self.counts)[:, None]

    def __add__(self, other: "Moments") -> "Moments":
        counts = self.counts + other.counts
        share = other.counts / _safe(counts)
        gaps = other.means - self.means
        scatters = _products(gaps, self.counts * share, self.scatters.ndim)
        scatters += self.scatters
        scatters += other.scatters
        # From the heavier side, so that the arbitrary mean of an empty one leaves no rounding.
        means = np.where(
            (share > 0.5)[:, None],
            other.means - (1 - share)[:, None] * gaps,
            self.means + share[:, None] * gaps,
        )
        return Moments(counts, means, scatters, self.log_likelihood + other.log_likelihood)

    def __mul__(self, factor: float) -> "Moments":
        return Moments(
            factor * self.counts, self.means, factor * self.scatters, factor * self.log_likelihood
        )

    __rmul__ = __mul__

    def maximize(
        self,
        covariance_type: str = "full",
        floor: float | np.ndarray = 0.0,
        zero_means: bool = False,
    ) -> Mixture:
        """The M-step. `floor`, a number or one for each column, is added to the variances."""
        weights, means = self.counts / self.weight, self.means
        stack = _scaled(self.scatters, 1 / _safe(self.counts))
        if zero_means:
            stack += _products(means, np.ones(len(means)), stack.ndim)
            means = np.zeros_like(means)
        variances = covariance.diagonals(stack)
        variances[:] = np.maximum(variances, 0) + floor
        stack = covariance.constrained(stack, weights, covariance_type)
        roots = _repaired_roots(stack)
        covariances = covariance.unstacked(stack, covariance_type)
        return Mixture._unchecked(weights, means, covariances, covariance_type, roots)


def _safe(counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, counts, 1.0)


def _scaled(stack: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return stack * factors.reshape(-1, *[1] * (stack.ndim - 1))


def _products(vectors: np.ndarray, factors: np.ndarray, ndim: int) -> np.ndarray:
    """Each vector's outer product with itself, or its diagonal, times a factor of at least 0."""
    scaled = vectors * np.sqrt(factors)[:, None]
    return scaled**2 if ndim == 2 else np.einsum("ki,kj->kij", scaled, scaled)


def _repaired_roots(stack: np.ndarray, first: int = 0) -> np.ndarray:
    """The roots of a stack. Halving finds its few singular entries without a call for each."""
    try:
        return covariance.roots(stack)
    except ValueError:
        pass
    if not (half := len(stack) // 2):
        return _repair(stack[0], first)[None]
    parts = _repaired_roots(stack[:half], first), _repaired_roots(stack[half:], first + half)
    return np.concatenate(parts)


def _repair(entry: np.ndarray, k: int) -> np.ndarray:
    """The root of one entry of a stack, which is changed in place as far as that needs."""
    variances = covariance.diagonals(entry[None])
    if entry.ndim == 2:
        # When a component collapses in one step, its covariances are all rounding error.
        bounds = np.sqrt(variances.T) * np.sqrt(variances)
        np.clip(entry, -bounds, bounds, out=entry)
    for jitter in _JITTERS:
        variances *= 1 + jitter
        try:
            return covariance.roots(entry[None])[0]
        except ValueError:
            continue
    raise ValueError(
        f"component {k} has no variance left in some column: raise reg_covar, or leave it as "
        "'auto', or fit fewer components"
    )
