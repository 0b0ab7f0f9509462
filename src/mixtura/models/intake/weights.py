"""How many rows a table's weights are worth as evidence."""

import math
from dataclasses import dataclass

import numpy as np

WEIGHT_TYPES = ("auto", "counts", "relative")

ASK_FOR_TYPE = (
    "set weight_type (--weight-type) to 'counts' if a weight says how often its row occurs, or to "
    "'relative' if the weights are a survey's"
)

# Counts of equal rows have some that occur this seldom, and do not average more than this.
_RARE = 3
_LARGE = 20


@dataclass(frozen=True)
class Tally:
    """Sums over the rows that have any weight, which add up over chunks."""

    rows: int = 0
    total: float = 0.0
    #: The Euclidean length of the weights, whose square may overflow.
    length: float = 0.0
    fractional: int = 0
    least: float = math.inf

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None) -> "Tally":
        """The tally of one chunk."""
        if weights is None:
            return cls(len(rows), len(rows), len(rows) ** 0.5, least=1)
        top = float(weights.max(initial=0)) or 1.0
        length = top * float(np.linalg.norm(weights / top))
        fractional = np.count_nonzero(weights != np.floor(weights))
        least = float(weights.min(initial=math.inf, where=weights > 0))
        count = int(np.count_nonzero(weights))
        return cls(count, float(weights.sum()), length, int(fractional), least)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.total + other.total,
            float(np.hypot(self.length, other.length)),
            self.fractional + other.fractional,
            min(self.least, other.least),
        )

    @property
    def whole(self) -> bool:
        """Whether every weight is an integer."""
        return not self.fractional

    def is_ambiguous(self, weight_type: str) -> bool:
        """Whether the weights may be of either type, which nobody has said, and that matters."""
        return weight_type == "auto" and self.whole and self.total > 1.1 * self.evidence("relative")

    def is_doubtful(self, weight_type: str) -> bool:
        """Whether they are ambiguous, and not small integers either, which are taken as counts."""
        unlike_counts = self.least > _RARE or self.total > _LARGE * self.rows
        return unlike_counts and self.is_ambiguous(weight_type)

    def ask(self, answer: str) -> ValueError:
        """The error for an `answer` that depends on the weights' type."""
        return ValueError(
            f"{answer} depends on whether these {self.rows:,} rows count as {self.total:,.0f}: "
            + ASK_FOR_TYPE
        )

    def sure_evidence(self, weight_type: str, answer: str) -> float:
        """`evidence`, unless the weights' type is doubtful."""
        if self.is_doubtful(weight_type):
            raise self.ask(answer)
        return self.evidence(weight_type)

    def are_counts(self, weight_type: str) -> bool:
        """Whether a weight says how often its row occurs, and not only how much it matters."""
        return weight_type == "counts" or (weight_type == "auto" and self.whole)

    def evidence(self, weight_type: str) -> float:
        """The sum of counts, or else Kish's effective number of rows."""
        return self.total if self.are_counts(weight_type) else (self.total / self.length) ** 2
