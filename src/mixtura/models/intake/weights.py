"""How many rows a table's weights are worth as evidence."""

from dataclasses import astuple, dataclass
from operator import add

import numpy as np

WEIGHT_TYPES = ("auto", "counts", "relative")


@dataclass(frozen=True)
class Tally:
    """Sums over the rows that have any weight, which add up over chunks."""

    rows: int = 0
    total: float = 0.0
    #: The Euclidean length of the weights, whose square may overflow.
    length: float = 0.0
    fractional: int = 0

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None) -> "Tally":
        """The tally of one chunk."""
        if weights is None:
            return cls(len(rows), len(rows), len(rows) ** 0.5)
        top = float(weights.max(initial=0)) or 1.0
        length = top * float(np.linalg.norm(weights / top))
        fractional = np.count_nonzero(weights != np.floor(weights))
        return cls(int(np.count_nonzero(weights)), float(weights.sum()), length, int(fractional))

    def __add__(self, other: "Tally") -> "Tally":
        rows, total, _, fractional = map(add, astuple(self), astuple(other))
        return Tally(rows, total, float(np.hypot(self.length, other.length)), fractional)

    def are_counts(self, weight_type: str) -> bool:
        """Whether a weight says how often its row occurs, and not only how much it matters."""
        return weight_type == "counts" or (weight_type == "auto" and not self.fractional)

    def evidence(self, weight_type: str) -> float:
        """The sum of counts, or else Kish's effective number of rows."""
        return self.total if self.are_counts(weight_type) else (self.total / self.length) ** 2
