"""What an E-step gives, for any family. It adds up over any division of the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Expectation:
    """Sums over weighted rows. Batch, threaded and distributed EM are orders of one ``+``.

    Attributes
    ----------
    counts : array of shape (K,)
        The sum of each component's responsibilities.
    statistics
        The family's sufficient statistics.
    log_likelihood : float
    background : float
        The sum of the background's responsibilities, if there is one.
    """

    counts: np.ndarray
    statistics: Any
    log_likelihood: float = 0.0
    background: float = 0.0

    @property
    def weight(self) -> float:
        """The total weight of the rows."""
        return float(self.counts.sum() + self.background)

    @property
    def mean_log_likelihood(self) -> float:
        """The log-likelihood for a unit of weight."""
        return self.log_likelihood / self.weight

    def __add__(self, other: "Expectation") -> "Expectation":
        return Expectation(
            self.counts + other.counts,
            self.statistics + other.statistics,
            self.log_likelihood + other.log_likelihood,
            self.background + other.background,
        )


def reject_unscored(X: np.ndarray, densities: np.ndarray) -> None:
    """Raise if even float64 gave some row no finite log-density."""
    if np.isinf(X).any():
        raise ValueError("X contains infinity; mark a missing value with NaN")
    if not np.isfinite(densities).all():
        raise ValueError(
            "X has a row that no component can give, or one too far from every component for "
            "float64 to hold its density"
        )
