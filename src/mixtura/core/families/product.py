"""A product of families, each over its own columns: the components of a mixed table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import Any, Self

import numpy as np

from mixtura.core.em.acceleration import leaps
from mixtura.core.expectation import Expectation
from mixtura.core.families.base import Evaluation, Family
from mixtura.core.families.categorical import Categorical
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.poisson import PoissonCounts
from mixtura.core.gaussians import Gaussians
from mixtura.core.marginals import Marginal, Shares, Spread, spreads
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows
from mixtura.core.variables import Variables


class Sums(dict[str, Any]):
    """Each part's statistics, by the part's name."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(zip(self, map(add, self.values(), other.values()), strict=True))


@dataclass(frozen=True, eq=False)
class Product(Family):
    """Given the component, the three parts are independent. A part without columns is None.

    Each is named after the method of `variables` that gives its cells. `axes` (m, L) are what each
    category adds to a row's `coordinates`.
    """

    variables: Variables
    numbers: Elliptical | None = None
    choices: Categorical | None = None
    tallies: PoissonCounts | None = None
    axes: np.ndarray | None = None

    takes_missing = True

    @classmethod
    def over(cls, variables: Variables, numbers: Elliptical | None, n_rows: float = 1.0) -> Self:
        """The parts that these variables need, for a table that is worth `n_rows`."""
        categories = variables.categories
        return cls(
            variables,
            numbers if len(variables.numeric) else None,
            None if categories is None else Categorical(categories, n_rows),
            # A tenth of one count in the whole table.
            PoissonCounts(0.1 / n_rows) if len(variables.counts) else None,
        )

    @property
    def parts(self) -> dict[str, Family]:
        """Those that have columns."""
        parts = {"numbers": self.numbers, "choices": self.choices, "tallies": self.tallies}
        return {name: part for name, part in parts.items() if part is not None}

    @property
    def scoring(self) -> Self:
        if self.numbers is None or self.numbers.resolution is None:
            return self
        return replace(self, numbers=self.numbers.scoring)

    def with_floors(self, least: np.ndarray, resolution: np.ndarray | None) -> Self:
        """See `Elliptical.with_floors`."""
        assert self.numbers is not None
        return replace(self, numbers=self.numbers.with_floors(least, resolution))

    def evaluate(self, rows: Rows) -> Evaluation:
        found = {name: part.evaluate(self._rows(name, rows)) for name, part in self.parts.items()}
        first, *others = (each.log_densities for each in found.values())
        return Evaluation(
            sum(others, first),
            lambda shares: Sums({name: each.statistics(shares) for name, each in found.items()}),
        )

    def log_density(self, X: np.ndarray) -> np.ndarray:
        return self.evaluate(Rows(X)).log_densities

    def statistics(self, X: np.ndarray, responsibilities: np.ndarray) -> Sums:
        return self.evaluate(Rows(X)).statistics(responsibilities)

    def maximise(self, statistics: Sums, counts: np.ndarray) -> Self:
        return self._with({n: p.maximise(statistics[n], counts) for n, p in self.parts.items()})

    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        parts = {name: part.sample(labels, rng) for name, part in self.parts.items()}
        return self.variables.joined(len(labels), parts)

    def impute(self, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        """Values that the columns can hold."""
        parts = {
            name: part.impute(self._cells(name, X), responsibilities)
            for name, part in self.parts.items()
        }
        return self.variables.joined(len(X), parts)

    def marginals(self, k: int) -> list[Marginal]:
        variables = self.variables
        found: dict[int, Any] = {}
        if self.numbers:
            found |= zip(variables.numeric, self.numbers.marginals(k), strict=True)
        if self.tallies:
            rates = self.tallies.fitted
            found |= zip(variables.counts, spreads(rates, rates), strict=True)
        if self.choices:
            spans = self.choices.categories.spans()
            for j, span in zip([*variables.categorical, *variables.inflated], spans, strict=True):
                values, shares = variables.each[j].values, self.choices.fitted[:, span]
                if j not in found:
                    found[j] = Shares(values, shares)
                    continue
                # An inflated column is a mixture of its Gaussian and its special value.
                (rest, special), gaps = shares.T, values[0] - found[j].means
                variances = rest * (found[j].variances + special * gaps**2)
                found[j] = Spread(found[j].means + special * gaps, variances)
        return [found[j] for j in range(len(found))]

    def usual_shares(self, k: int) -> np.ndarray:
        """The chance that each Gaussian or inflated column does not take a special value."""
        variables = self.variables
        shares = np.ones((k, len(variables.numeric)))
        if self.choices and len(variables.inflated):
            firsts = self.choices.categories.starts[len(variables.categorical) : -1]
            at = variables.numeric.searchsorted(variables.inflated)
            shares[:, at] = self.choices.fitted[:, firsts]
        return shares

    def elliptical_columns(self, d: int) -> list[int]:
        return self.variables.numeric.tolist()

    def marginal(self, columns: np.ndarray) -> Family:
        """Of Gaussian columns. An inflated one is given without its special value."""
        if self.numbers is None or not np.isin(columns, self.variables.numeric).all():
            raise ValueError("only Gaussian columns have a marginal mixture")
        return self.numbers.marginal(self.variables.numeric.searchsorted(columns))

    def n_parameters(self) -> int:
        return sum(part.n_parameters() for part in self.parts.values())

    def arrays(self) -> dict[str, np.ndarray]:
        return {n: array for part in self.parts.values() for n, array in part.arrays().items()}

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        return self._with({name: part.with_arrays(arrays) for name, part in self.parts.items()})

    def check_shape(self, k: int, d: int) -> None:
        if d != len(self.variables.each):
            raise ValueError(f"the kinds of {len(self.variables.each)} columns are given, for {d}")
        for name, part in self.parts.items():
            part.check_shape(k, self._cells(name, np.empty((0, d))).shape[1])

    def continues(self, earlier: Family) -> bool:
        if not isinstance(earlier, Product) or earlier.variables.each != self.variables.each:
            return False
        return all(part.continues(earlier.parts[name]) for name, part in self.parts.items())

    def objective(self, expectation: Expectation, after: Self) -> float:
        objective = expectation.mean_log_likelihood
        if self.numbers and self.numbers.shrinkage:
            objective += self.numbers.shrinkage.log_prior(self.numbers.gaussians)
        return objective + (self.choices.log_prior() if self.choices else 0.0)

    def coordinates(self, X: np.ndarray) -> np.ndarray:
        """The numbers; the counts' roots, whose spread is even; and the places on the `axes`."""
        variables = self.variables
        parts = [variables.numbers(X), np.sqrt(variables.tallies(X) + 3 / 8)]
        if variables.categories is not None and self.axes is not None:
            places = variables.categories.places(variables.choices(X))
            parts.append(variables.categories.summed(places, self.axes))
        return np.hstack(parts, dtype=np.float64)

    def start(
        self, weights: np.ndarray, gaussians: Gaussians, rows: Rows
    ) -> tuple[np.ndarray, Self]:
        shares = self.first_shares(weights, gaussians, rows)
        counts = shares.sum(0)
        parts: dict[str, Family] = {}
        for name, part in self.parts.items():
            if isinstance(part, Elliptical):  # The clusters' first coordinates are its own.
                own = gaussians.marginal(np.arange(len(self.variables.numeric)))
                own = part.turned_into(Gaussian).estimate(Moments.of(weights, own))
                parts[name] = part.start(weights, own, rows)[1]
            else:
                statistics = part.statistics(self._cells(name, rows.X), shares)
                parts[name] = part.maximise(statistics, counts)
        return counts / counts.sum(), self._with(parts)

    def leap(
        self, path: Sequence[tuple[Expectation, Self]], reach: float
    ) -> tuple[np.ndarray, Self, float] | None:
        """In the moments, and in the roots of the other sums for a row, which keeps those positive.

        Twice such a root has a Fisher information of about 1.
        """
        numbers = self.numbers
        if numbers is not None and not isinstance(numbers, Gaussian):
            return None
        names = [name for name in self.parts if name != "numbers"]
        points = []
        for expectation, _ in path:
            counts, sums = expectation.counts, expectation.statistics
            point = [np.log(counts), *(np.sqrt(sums[name] / counts[:, None]) for name in names)]
            moments = [sums["numbers"].means, sums["numbers"].spreads] if numbers else []
            points.append(point + moments)

        def size(change: list[np.ndarray]) -> float:
            lengths = numbers.fisher_lengths(change[0], *change[-2:]) if numbers else change[0] ** 2
            lengths += sum(4 * np.vecdot(each, each) for each in change[1 : 1 + len(names)])
            return float(path[-1][0].counts @ lengths)

        for length, (log_counts, *rest) in leaps(points, size, reach):
            counts = np.exp(log_counts)
            sums = Sums(
                {n: root**2 * counts[:, None] for n, root in zip(names, rest, strict=False)}
            )
            if numbers:
                sums["numbers"] = numbers.moments_at(counts, *rest[-2:])
                if sums["numbers"] is None:
                    continue
            return counts, self.maximise(sums, counts), length
        return None

    def lost(self, expectation: Expectation, row_weights: np.ndarray) -> np.ndarray:
        if self.numbers is None:
            return super().lost(expectation, row_weights)
        own = replace(expectation, statistics=expectation.statistics["numbers"])
        return self.numbers.lost(own, row_weights)

    def reseed(self, expectation: Expectation, lost: np.ndarray) -> Expectation:
        assert self.numbers is not None
        moments = self.numbers.split_for(expectation.statistics["numbers"], lost)
        sums = Sums(expectation.statistics, numbers=moments)
        for name in sums.keys() - {"numbers"}:
            per_row = sums[name] / expectation.counts[:, None]
            per_row[lost] = sums[name].sum(0) / expectation.weight
            sums[name] = per_row * moments.counts[:, None]
        return replace(expectation, counts=moments.counts, statistics=sums)

    def _cells(self, name: str, X: np.ndarray) -> np.ndarray:
        return getattr(self.variables, name)(X)

    def _rows(self, name: str, rows: Rows) -> Rows:
        return Rows(self._cells(name, rows.X), rows.weights, backend=rows.backend)

    def _with(self, parts: Mapping[str, Any]) -> Self:
        return replace(self, **parts)
