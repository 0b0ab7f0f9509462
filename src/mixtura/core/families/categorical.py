"""Categorical columns that are independent given the component (Lazarsfeld and Henry, 1968)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from mixtura._checks import finite_array
from mixtura.core.buffers import read_only
from mixtura.core.families.base import Evaluation, Family
from mixtura.core.rows.base import Rows


class Categories:
    """The sorted values of each of some columns, end to end: L in all."""

    def __init__(self, columns: Sequence[Sequence[float]]) -> None:
        self.sizes = np.array([len(values) for values in columns])
        self.starts = np.r_[0, self.sizes.cumsum()]
        self.values = np.concatenate(columns, dtype=np.float64)
        # 0.1 must be the same category in a file of float32 and in one of float64.
        with np.errstate(over="ignore", invalid="ignore"):
            steps = np.diff(self.values.astype(np.float32))
        distinct = np.array_equal(np.sign(steps), np.sign(np.diff(self.values)))
        self._precision = np.float32 if distinct and (self.values % 1).any() else np.float64
        self._keys = self.values.astype(self._precision).astype(np.float64)

    def spans(self) -> list[slice]:
        """Where each column's values are."""
        return list(map(slice, self.starts[:-1], self.starts[1:]))

    def places(self, X: np.ndarray) -> np.ndarray:
        """Where each cell of X (n, d) is among the values, or L if it is missing or unseen."""
        # Imported here so that opening a model does not load the compiler.
        from mixtura._kernels.em.categories import find_places

        if X.shape[1] != len(self.sizes):  # The kernels check no bounds.
            raise ValueError(f"X must have the shape (n, {len(self.sizes)}), not {X.shape}")
        places = np.empty(X.shape, np.uint32)
        with np.errstate(over="ignore"):
            cells = read_only(X.astype(self._precision, copy=False), np.float64)
        find_places(cells, read_only(self._keys), read_only(self.starts), places)
        return places

    def totals(self, table: np.ndarray) -> np.ndarray:
        """The sum of each column's entries in a table (K, L), repeated for each of them."""
        return np.add.reduceat(table, self.starts[:-1], axis=1).repeat(self.sizes, axis=1)

    def summed(self, places: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Each row's sum of the entries in a table (K, L), as (n, K). A missing cell adds 0."""
        from mixtura._kernels.em.categories import sum_entries

        padded = np.zeros((len(table), len(self.values) + 1))
        padded[:, :-1] = table
        sums = np.empty((len(table), len(places)))
        sum_entries(places, padded, sums)
        return sums.T

    def counted(self, places: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        """The sum of the `responsibilities` (n, K) in each category, (K, L)."""
        from mixtura._kernels.em.categories import add_shares

        table = np.zeros((responsibilities.shape[1], len(self.values) + 1))
        add_shares(places, read_only(responsibilities.T, np.float64), table)
        return table[:, :-1]


@dataclass(frozen=True, eq=False)
class Categorical(Family):
    """Each component has its own `shares` (K, L) of the `categories`.

    It also holds one imagined row among the table's `n_rows`, spread evenly over each column's
    categories (Perks, 1947). So no category is impossible, and EM can leave a share of 0.
    """

    categories: Categories
    n_rows: float = 1.0
    shares: np.ndarray | None = None

    takes_missing = True

    @property
    def fitted(self) -> np.ndarray:
        """`shares`, where there must be some."""
        assert self.shares is not None
        return self.shares

    def evaluate(self, rows: Rows) -> Evaluation:
        places = self.categories.places(rows.X)
        densities = self.categories.summed(places, self._logs)
        return Evaluation(densities, partial(self.categories.counted, places))

    def log_density(self, X: np.ndarray) -> np.ndarray:
        return self.evaluate(Rows(X)).log_densities

    def statistics(self, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return self.categories.counted(self.categories.places(X), responsibilities)

    def maximise(self, statistics: np.ndarray, counts: np.ndarray) -> Self:
        sums = statistics + self._even * (counts.sum() / self.n_rows)
        return replace(self, shares=sums / self.categories.totals(sums))

    def log_prior(self) -> float:
        """For a unit of the table's weight. It is 0 at its mode."""
        return float(((self._logs - np.log(self._even)) @ self._even).sum() / self.n_rows)

    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        X = np.empty((len(labels), len(self.categories.sizes)))
        for k, shares in enumerate(self.fitted):
            rows = np.flatnonzero(labels == k)
            for j, span in enumerate(self.categories.spans()):
                X[rows, j] = rng.choice(self.categories.values[span], len(rows), p=shares[span])
        return X

    def impute(self, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        """The likeliest category, since a mean of categories is none."""
        modes = [
            self.categories.values[span][(responsibilities @ self.fitted[:, span]).argmax(1)]
            for span in self.categories.spans()
        ]
        return np.column_stack(modes)

    def n_parameters(self) -> int:
        return len(self.fitted) * int((self.categories.sizes - 1).sum())

    def arrays(self) -> dict[str, np.ndarray]:
        return {"category_shares": self.fitted}

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        return replace(self, shares=finite_array(arrays["category_shares"], "category_shares"))

    def check_shape(self, k: int, d: int) -> None:
        shares, shape = self.fitted, (k, len(self.categories.values))
        if shares.shape != shape:
            raise ValueError(f"category_shares must have the shape {shape}, not {shares.shape}")
        if shares.min() <= 0 or np.abs(self.categories.totals(shares) - 1).max() > 1e-8:
            raise ValueError("category_shares must be positive, and sum to 1 in each column")

    @cached_property
    def _logs(self) -> np.ndarray:
        return np.log(self.fitted)

    @property
    def _even(self) -> np.ndarray:
        sizes = self.categories.sizes
        return (1 / sizes).repeat(sizes)
