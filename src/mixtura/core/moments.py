"""The sufficient statistics of Gaussians, which add up over any division of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from mixtura.core import covariance
from mixtura.core.gaussians import Gaussians


@dataclass(frozen=True, eq=False)
class Moments:
    """The moments of K sets of rows. Scatters are about `means`, so adding them cancels nothing.

    Attributes
    ----------
    counts : array of shape (K,)
        Each component's share of the rows' weight.
    means : array of shape (K, d)
    scatters : array of shape (K, d, d), or (K, d) for the diagonals alone
    extras : array or float
        Any further sums that a family needs, such as those of its hidden variables.
    """

    counts: np.ndarray
    means: np.ndarray
    scatters: np.ndarray
    extras: np.ndarray | float = 0.0

    @classmethod
    def about(
        cls,
        anchors: np.ndarray,
        counts: np.ndarray,
        sums: np.ndarray,
        squares: np.ndarray,
    ) -> "Moments":
        """From the sums and the products of rows less each component's anchor."""
        shifts = sums / _safe(counts)[:, None]
        scatters = outer_products(shifts, counts, squares.ndim)
        np.subtract(squares, scatters, out=scatters)
        return cls(counts, anchors + shifts, scatters)

    @classmethod
    def of(cls, weights: np.ndarray, gaussians: Gaussians) -> "Moments":
        """The moments that an M-step turns back into these weights and Gaussians."""
        return cls(weights, gaussians.means, scaled(gaussians.each(gaussians.stack), weights))

    @property
    def weight(self) -> float:
        """The sum of the counts."""
        return float(self.counts.sum())

    @property
    def variances(self) -> np.ndarray:
        """Each component's variance in each column, without a floor, (K, d)."""
        return covariance.diagonals(self.scatters) / _safe(self.counts)[:, None]

    @property
    def spreads(self) -> np.ndarray:
        """Each component's covariance, without a floor, as a new stack."""
        return scaled(self.scatters, 1 / _safe(self.counts))

    def centred(self, means: np.ndarray) -> "Moments":
        """With the scatters taken about other means."""
        offsets = outer_products(self.means - means, self.counts, self.scatters.ndim)
        return replace(self, means=means, scatters=self.scatters + offsets)

    def sums(self, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse of `about`. Unlike moments, these can be subtracted."""
        sums = self.counts[:, None] * (self.means - anchors)
        return self.counts, sums, self.centred(anchors).scatters

    def __getitem__(self, components: ArrayLike) -> "Moments":
        """Those of some components, with no extras."""
        at = np.asarray(components)
        return Moments(self.counts[at], self.means[at], self.scatters[at])

    def replaced(self, components: ArrayLike, others: "Moments") -> "Moments":
        """A copy in which these components have the `others`' moments."""
        order = np.arange(len(self.counts))
        order[np.asarray(components)] = len(order) + np.arange(len(others.counts))
        return Moments.joined([self, others])[order]

    @classmethod
    def joined(cls, parts: Sequence["Moments"]) -> "Moments":
        """The components of all the parts, in order."""
        arrays = zip(*((part.counts, part.means, part.scatters) for part in parts), strict=True)
        counts, means, scatters = map(np.concatenate, arrays)
        return cls(counts, means, scatters)

    def __add__(self, other: "Moments") -> "Moments":
        counts = self.counts + other.counts
        share = other.counts / _safe(counts)
        gaps = other.means - self.means
        scatters = outer_products(gaps, self.counts * share, self.scatters.ndim)
        scatters += self.scatters
        scatters += other.scatters
        # From the heavier side, so that the arbitrary mean of an empty one leaves no rounding.
        means = np.where(
            (share > 0.5)[:, None],
            other.means - (1 - share)[:, None] * gaps,
            self.means + share[:, None] * gaps,
        )
        return Moments(counts, means, scatters, self.extras + other.extras)

    def __mul__(self, factor: float) -> "Moments":
        scatters = factor * self.scatters
        return Moments(factor * self.counts, self.means, scatters, factor * self.extras)

    __rmul__ = __mul__


def _safe(counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, counts, 1.0)


def scaled(stack: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each entry of a stack times its factor."""
    return stack * factors.reshape(-1, *[1] * (stack.ndim - 1))


def outer_products(vectors: np.ndarray, factors: np.ndarray, ndim: int) -> np.ndarray:
    """Each vector's outer product with itself, or its diagonal, times a factor of at least 0."""
    lengthened = vectors * np.sqrt(factors)[:, None]
    return lengthened**2 if ndim == 2 else np.einsum("ki,kj->kij", lengthened, lengthened)
