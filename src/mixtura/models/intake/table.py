"""The rows in memory that a fit works on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixtura.core.columns import column_moments
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments

_MAX_WIDTH = 1e140


@dataclass(frozen=True)
class Table:
    """The rows in memory that a mixture is seeded and fitted on.

    They are all the data, or a coreset that `stands_for` more rows. Then `e_step` is the exact
    E-step on all the data, unless that could be read only once.
    """

    rows: np.ndarray
    weights: np.ndarray | None
    names: tuple[str, ...] | None = None
    stands_for: int | None = None
    e_step: Callable[[Mixture], Moments] | None = None

    @cached_property
    def n_rows(self) -> int:
        """The number of rows that have any weight."""
        return len(self.rows) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def weight(self) -> float:
        """The total weight."""
        return float(len(self.rows) if self.weights is None else self.weights.sum())

    @cached_property
    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and variance."""
        return column_moments(self.rows, self.weights)

    def name(self, columns: np.ndarray) -> str:
        """The columns that a mask (d,) marks, for a message."""
        found = [repr(self.names[j]) if self.names else str(j) for j in np.flatnonzero(columns)]
        listed = ", ".join(found[:8]) + (f" and {len(found) - 8} more" if len(found) > 8 else "")
        return f"column{'s' * (len(found) > 1)} {listed}"

    def check(self, n_components: int = 1) -> None:
        """Raise unless there are enough rows, and each column has values that can be squared."""
        if self.stands_for is None and len(self.rows) < n_components:
            raise ValueError(
                "Expected n_samples >= n_components but got "
                f"n_components = {n_components}, n_samples = {len(self.rows)}"
            )
        means, variances = self.columns
        unobserved = np.isnan(means)
        if unobserved.any():
            raise ValueError(f"every value is missing in {self.name(unobserved)}")
        huge = ~(np.abs(means) + np.sqrt(variances) < _MAX_WIDTH)
        if huge.any():
            raise ValueError(f"values in {self.name(huge)} exceed {_MAX_WIDTH:g}: rescale them")
