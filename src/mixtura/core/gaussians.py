"""The means and covariances of K Gaussians, and the factors of them that scoring needs."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import finite_array
from mixtura.core import covariance
from mixtura.core.buffers import read_only

_CACHED_CELLS = 1 << 15


class Gaussians:
    """K Gaussian components without weights, read-only.

    Attributes
    ----------
    means : array of shape (K, d)
    covariances : array
        In scikit-learn's shape for `covariance_type`.
    roots : array
        The stack's lower Cholesky factors, or its standard deviations.
    """

    def __init__(
        self, means: np.ndarray, covariances: np.ndarray, covariance_type: str, roots: np.ndarray
    ) -> None:
        self.means = read_only(means)
        self.covariances = read_only(covariances)
        self.covariance_type = covariance_type
        self.roots = read_only(roots)
        self.n_components, self.n_features = means.shape
        self.diagonal = roots.ndim == 2

    @classmethod
    def checked(cls, means: ArrayLike, covariances: ArrayLike, covariance_type: str | None) -> Self:
        """From values of any shape, which are copied. The kernels check no bounds themselves."""
        means = finite_array(means, "means")
        covariances = finite_array(covariances, "covariances")
        if means.ndim != 2 or means.size == 0:
            raise ValueError(f"means must have the shape (K, d), not {means.shape}")
        kind = covariance.check(covariances, covariance_type, *means.shape)
        roots = covariance.roots(covariance.stacked(covariances, kind, means.shape[1]))
        return cls(means, covariances, kind, roots)

    @classmethod
    def repaired(cls, means: np.ndarray, stack: np.ndarray, covariance_type: str) -> Self:
        """From an M-step's estimates, which are valid but for rounding. `stack` may be changed."""
        roots = covariance.repaired_roots(stack)
        return cls(means, covariance.unstacked(stack, covariance_type), covariance_type, roots)

    @property
    def n_parameters(self) -> int:
        """The free numbers in the means and the covariances."""
        return self.means.size + covariance.n_parameters(self.covariance_type, *self.means.shape)

    @property
    def stack(self) -> np.ndarray:
        """The covariances as (K, d, d), as (1, d, d) if they are tied, or as diagonals (K, d)."""
        return covariance.stacked(self.covariances, self.covariance_type, self.n_features)

    @property
    def full_covariances(self) -> np.ndarray:
        """The covariances as (K, d, d), whatever their type."""
        stack = self.stack
        matrices = stack[:, :, None] * np.eye(self.n_features) if self.diagonal else stack
        return np.broadcast_to(matrices, (self.n_components, *matrices.shape[1:]))

    @property
    def variances(self) -> np.ndarray:
        """The diagonal of each component's covariance, (K, d)."""
        return self.each(covariance.diagonals(self.stack))

    @cached_property
    def whiteners(self) -> np.ndarray:
        """The inverses of `roots`."""
        return read_only(covariance.inverse_roots(self.roots))

    @cached_property
    def precision_diagonals(self) -> np.ndarray:
        """The diagonal of each component's inverse covariance, (K, d)."""
        whiteners = self.whiteners
        if self.diagonal:
            return self.each(whiteners**2)
        return self.each(np.einsum("kij,kij->kj", whiteners, whiteners))

    @cached_property
    def log_peaks(self) -> np.ndarray:
        """Each component's log-density at its own mean, (K,), or (1,) if they are tied."""
        half_log_determinants = np.log(covariance.diagonals(self.roots)).sum(1)
        return -half_log_determinants - 0.5 * self.n_features * math.log(2 * math.pi)

    @cached_property
    def separations(self) -> np.ndarray:
        """The squared distance between two means, in the units of the wider of the two, (K, K)."""
        whiteners = self.each(self.whiteners)

        def from_some(some: slice) -> np.ndarray:
            gaps = self.means - self.means[some, None]
            z = gaps * whiteners[some, None] if self.diagonal else gaps @ whiteners[some].mT
            return np.vecdot(z, z)

        # A few components at a time stay in the cache.
        step = max(1, _CACHED_CELLS // self.means.size)
        starts = range(0, self.n_components, step)
        squares = np.concatenate([from_some(slice(start, start + step)) for start in starts])
        return np.minimum(squares, squares.T)

    def each(self, stack: np.ndarray) -> np.ndarray:
        """A stack with an entry for every component, even if they are tied."""
        count = self.n_components
        return stack if len(stack) == count else np.broadcast_to(stack, (count, *stack.shape[1:]))

    def like(self, means: np.ndarray, stack: np.ndarray) -> "Gaussians":
        """Other Gaussians of this covariance type."""
        covariances = covariance.unstacked(stack, self.covariance_type)
        return Gaussians.checked(means, covariances, self.covariance_type)

    def take(self, components: np.ndarray) -> "Gaussians":
        """These components, in this order."""
        at = slice(None) if self.covariance_type == "tied" else components
        means = self.means[components]
        return Gaussians(means, self.covariances[at], self.covariance_type, self.roots[at])

    def marginal(self, columns: np.ndarray) -> "Gaussians":
        """The components of these columns alone, in this order."""
        stack = self.stack
        stack = stack[:, columns] if self.diagonal else stack[:, columns[:, None], columns]
        return self.like(self.means[:, columns], stack)

    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw from component ``labels[i]`` for each i, (n, d)."""
        X = rng.standard_normal((len(labels), self.n_features))
        roots = self.each(self.roots)
        ends = np.bincount(labels, minlength=self.n_components).cumsum()
        for k, rows in enumerate(np.split(np.argsort(labels, kind="stable"), ends[:-1])):
            spread = X[rows] * roots[k] if self.diagonal else X[rows] @ roots[k].T
            X[rows] = self.means[k] + spread
        return X

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, since unpickled arrays are writeable and would compile anew.
        return Gaussians, (self.means, self.covariances, self.covariance_type, self.roots)
