"""A mixture's parameters, and the factors of them that the kernels work with."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from mixtura.core import covariance
from mixtura.core.buffers import frozen


class Gaussians:
    """Weighted Gaussian components, read-only. `Mixture` adds what they say about rows."""

    def _set(
        self,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        kind: str,
        roots: np.ndarray,
    ) -> Self:
        self._weights, self._means, self._covariances = map(frozen, (weights, means, covariances))
        self._kind, self._roots = kind, frozen(roots)
        return self

    @classmethod
    def _repaired(
        cls, weights: np.ndarray, means: np.ndarray, stack: np.ndarray, kind: str
    ) -> Self:
        """From an M-step's estimates, which are valid but for rounding. `stack` may be changed."""
        roots = covariance.repaired_roots(stack)
        return cls.__new__(cls)._set(weights, means, covariance.unstacked(stack, kind), kind, roots)

    @property
    def weights(self) -> np.ndarray:
        """The components' probabilities, (K,)."""
        return self._weights

    @property
    def means(self) -> np.ndarray:
        """The components' means, (K, d)."""
        return self._means

    @property
    def covariances(self) -> np.ndarray:
        """The covariances, in the shape that `covariance_type` gives them."""
        return self._covariances

    @property
    def covariance_type(self) -> str:
        """One of "full", "tied", "diag" and "spherical"."""
        return self._kind

    @property
    def full_covariances(self) -> np.ndarray:
        """The covariances as (K, d, d), whatever their type."""
        stack = self._stack
        matrices = stack if stack.ndim == 3 else stack[:, :, None] * np.eye(self.n_features)
        return np.broadcast_to(matrices, (self.n_components, *matrices.shape[1:]))

    @property
    def n_components(self) -> int:
        """K."""
        return self._means.shape[0]

    @property
    def n_features(self) -> int:
        """d."""
        return self._means.shape[1]

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        count, d = self._means.shape
        return count - 1 + count * d + covariance.n_parameters(self._kind, count, d)

    @property
    def _diagonal(self) -> bool:
        return self._roots.ndim == 2

    @property
    def _stack(self) -> np.ndarray:
        return covariance.stacked(self._covariances, self._kind, self.n_features)

    @property
    def _log_weights(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._weights)

    @cached_property
    def _whiteners(self) -> np.ndarray:
        """The inverses of `_roots`."""
        return frozen(covariance.inverse_roots(self._roots))

    @property
    def _log_peaks(self) -> np.ndarray:
        """Each component's log-density at its own mean."""
        half_log_determinants = np.log(covariance.diagonals(self._roots)).sum(1)
        return -half_log_determinants - 0.5 * self.n_features * math.log(2 * math.pi)

    @cached_property
    def _constants(self) -> np.ndarray:
        """`_log_peaks`, weighted."""
        return self._log_weights + self._log_peaks

    def _each(self, stack: np.ndarray) -> np.ndarray:
        """A stack with an entry for every component, even if they are tied."""
        count = self.n_components
        return stack if len(stack) == count else np.broadcast_to(stack, (count, *stack.shape[1:]))

    @cached_property
    def _precision_diagonals(self) -> np.ndarray:
        """The diagonal of each component's inverse covariance, (K, d)."""
        squares = self._whiteners**2
        return self._each(squares if self._diagonal else squares.sum(1))

    @property
    def _separations(self) -> np.ndarray:
        """The squared distance between two means, in the units of the wider of the two, (K, K)."""
        gaps, whiteners = self._means - self._means[:, None], self._each(self._whiteners)
        z = gaps * whiteners[:, None] if self._diagonal else gaps @ whiteners.mT
        return np.minimum(squares := np.vecdot(z, z), squares.T)

    def _of(self, components: np.ndarray) -> Self:
        """These components, with their weights as they are."""
        at = slice(None) if self._kind == "tied" else components
        parts = self._weights[components], self._means[components], self._covariances[at]
        return object.__new__(type(self))._set(*parts, self._kind, self._roots[at])

    def _tilted(self, log_factors: np.ndarray) -> tuple[Self, float]:
        """With the weights times factors (K,) and rescaled; and the log of their sum."""
        scores = self._log_weights + log_factors
        total = float(np.logaddexp.reduce(scores))
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._weights = frozen(np.exp(scores - total))
        other._constants = self._constants + (log_factors - total)
        return other, total
