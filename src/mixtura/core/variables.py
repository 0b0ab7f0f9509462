"""What kind of variable each column of a mixed table is, and which family reads it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from mixtura.core.buffers import working_type
from mixtura.core.families.categorical import Categories

#: An "inflated" column takes one value, such as 0, with some probability, and is else Gaussian.
KINDS = ("gaussian", "categorical", "count", "inflated")


@dataclass(frozen=True)
class Variable:
    """`values` are a categorical column's, sorted, or the one of an inflated column.

    A Gaussian column may hold only `whole` numbers, and none that is `negative`.
    """

    kind: str = "gaussian"
    values: tuple[float, ...] = ()
    whole: bool = False
    negative: bool = True


class Variables:
    """The columns of a mixed table, divided among three families.

    The Gaussian one reads the columns at `numeric`, and the Poisson one those at `counts`. The
    categorical one reads those at `categorical`, and then whether each of the `inflated` ones has
    its special value.
    """

    def __init__(self, each: Sequence[Variable]) -> None:
        self.each = tuple(each)
        self.numeric = self._at("gaussian", "inflated")
        self.categorical = self._at("categorical")
        self.counts = self._at("count")
        self.inflated = self._at("inflated")
        self.specials = np.array([each[j].values[0] for j in self.inflated])
        values = [each[j].values for j in self.categorical] + [(0, 1)] * len(self.inflated)
        self.categories = Categories(values) if values else None

    @property
    def all_gaussian(self) -> bool:
        """Whether a Gaussian mixture is the same model."""
        return all(variable.kind == "gaussian" for variable in self.each)

    def numbers(self, X: np.ndarray) -> np.ndarray:
        """What the Gaussian family reads of X (n, d). A special value is missing there."""
        numbers = X[:, self.numeric].astype(working_type(X), copy=False)
        for j, special in zip(self.inflated, self._are_special(X).T, strict=True):
            numbers[special, self.numeric.searchsorted(j)] = np.nan
        return numbers

    def choices(self, X: np.ndarray) -> np.ndarray:
        """What the categorical family reads of X."""
        choices = X[:, self.categorical]
        if not len(self.inflated):
            return choices
        gaps = np.isnan(X[:, self.inflated])
        return np.hstack([choices, np.where(gaps, np.nan, self._are_special(X))])

    def tallies(self, X: np.ndarray) -> np.ndarray:
        """What the Poisson family reads of X."""
        return X[:, self.counts]

    def joined(self, n: int, parts: dict[str, np.ndarray]) -> np.ndarray:
        """The n rows that these results of the methods above make, by the methods' names."""
        X = np.empty((n, len(self.each)))
        if "numbers" in parts:
            X[:, self.numeric] = parts["numbers"]
        if "tallies" in parts:
            X[:, self.counts] = parts["tallies"]
        for j in self.numeric:
            if self.each[j].whole:
                X[:, j] = np.rint(X[:, j]) + 0.0  # No -0.
            if not self.each[j].negative:
                X[:, j] = np.maximum(X[:, j], 0)
        if "choices" in parts:
            X[:, self.categorical], special = np.hsplit(parts["choices"], [len(self.categorical)])
            X[:, self.inflated] = np.where(special, self.specials, X[:, self.inflated])
        return X

    def state(self) -> list[list[Any]]:
        """The entry of a model file's header."""
        return [[kind, list(values), *rest] for kind, values, *rest in map(astuple, self.each)]

    @classmethod
    def from_state(cls, saved: Sequence[Sequence[Any]]) -> "Variables":
        """The inverse of `state`, with checks."""
        each = [
            Variable(kind, tuple(map(float, values)), bool(whole), bool(negative))
            for kind, values, whole, negative in saved
        ]
        for variable in each:
            values = np.array(variable.values)
            listed = variable.kind in ("categorical", "inflated")
            ordered = np.isfinite(values).all() and (np.diff(values) > 0).all()
            if variable.kind not in KINDS or listed != bool(len(values)) or not ordered:
                raise ValueError("the kinds of its columns are malformed")
        return cls(each)

    def _are_special(self, X: np.ndarray) -> np.ndarray:
        return X[:, self.inflated] == self.specials.astype(working_type(X))

    def _at(self, *kinds: str) -> np.ndarray:
        return np.flatnonzero([variable.kind in kinds for variable in self.each])
