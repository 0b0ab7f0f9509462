"""Rows, with all that is known of them."""

from dataclasses import dataclass, field, replace

import numpy as np

from mixtura.core.backend import Backend, cpu_backend


@dataclass(frozen=True, eq=False)
class Rows:
    """What an E-step reads.

    Attributes
    ----------
    X : array of shape (n, d)
        A NaN cell is missing. For a GPU it is `HeldRows`, and there are no labels or errors.
    weights : array of shape (n,), optional
    labels : array of shape (n,), optional
        Each row's component, or -1 where it is not known.
    errors : array of shape (n, d) or (n, d, d), optional
        The variances or covariances of Gaussian errors of measurement.
    backend : Backend
        What computes on them.
    """

    X: np.ndarray
    weights: np.ndarray | None = None
    labels: np.ndarray | None = None
    errors: np.ndarray | None = None
    backend: Backend = field(default_factory=cpu_backend)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, at: slice | np.ndarray) -> "Rows":
        return Rows(
            self.X[at],
            None if self.weights is None else self.weights[at],
            None if self.labels is None else self.labels[at],
            None if self.errors is None else self.errors[at],
            self.backend,
        )

    @property
    def masses(self) -> np.ndarray:
        """The weights, which are 1 if none were given."""
        return np.ones(len(self.X)) if self.weights is None else self.weights

    @property
    def uncorrelated(self) -> bool:
        """Whether any errors are only variances."""
        return self.errors is None or self.errors.ndim == 2

    def with_weights(self, weights: np.ndarray | None) -> "Rows":
        """The same rows with other weights."""
        return replace(self, weights=weights)

    def positive(self) -> "Rows":
        """The rows that have any weight. The others may hold anything, and must not be scored."""
        return self if self.weights is None or self.weights.all() else self[self.weights > 0]
