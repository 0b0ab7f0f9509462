"""The rows in memory that a fit works on."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mixtura.core.backend import backend_for
from mixtura.core.columns import Probe, column_moments
from mixtura.core.em.steps import expect
from mixtura.core.expectation import Expectation
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.held import held, hold
from mixtura.core.rows.base import Rows
from mixtura.core.rows.errors import check_errors, shaped_errors
from mixtura.core.rows.labels import checked_labels
from mixtura.core.schema import Schema, listed
from mixtura.core.ties import resolution
from mixtura.core.variables import Variables
from mixtura.io.tables.chunks import Source
from mixtura.models.intake.weights import Tally

_MAX_WIDTH = 1e140
_CHECKED_ROWS = 1 << 16


@dataclass(frozen=True)
class Table:
    """The rows in memory that a mixture is seeded and fitted on.

    They are all the data, or a coreset that `stands_for` more rows. Then `source` is all the data,
    unless that could be read only once.
    """

    rows: np.ndarray
    weights: np.ndarray | None
    schema: Schema | None = None
    stands_for: int | None = None
    source: Source | None = None
    #: Each row's label, if they are `labelled`, and then any errors, (n, s).
    beside: np.ndarray | None = None
    labelled: bool = False
    #: The rows that have lost their weight because each would win a component.
    strays: tuple[int, ...] = ()

    @classmethod
    def of_cells(
        cls, cells: np.ndarray, weights: np.ndarray | None, schema: Schema, **others: Any
    ) -> "Table":
        """From rows that end with the labels or errors that the `schema` has."""
        d = len(schema.features)
        if cells.shape[1] == d:
            return cls(cells, weights, schema, **others)
        return cls(
            np.ascontiguousarray(cells[:, :d]), weights, schema, beside=cells[:, d:], **others
        )

    def on(self, gpu: str | None) -> "Table":
        """With its rows held for the GPU of this name, if any."""
        return self if gpu is None else replace(self, rows=hold(self.rows, gpu))

    def alike(self, X: np.ndarray) -> np.ndarray:
        """Other rows, held for a GPU if its own are."""
        own = held(self.rows)
        return X if own is None else own.holding(X)

    def described(self, k: int, n_jobs: int | None) -> Rows:
        """What the E-step of k components reads, with any labels or errors checked."""
        rows = _described(self.rows, self.weights, self.beside, self.labelled, k, n_jobs)
        if rows.errors is not None:
            check_errors(rows.X, rows.errors)
        return rows

    def numbers(self, variables: Variables) -> "Table":
        """The Gaussian columns alone. The candidates of a selection share it, and all it caches."""
        if variables.each not in self._numbers:
            schema = self.schema and self.schema.features.at(variables.numeric)
            cells = variables.numbers(self.rows)
            self._numbers[variables.each] = Table(cells, self.weights, schema, self.stands_for)
        return self._numbers[variables.each]

    @cached_property
    def _numbers(self) -> dict[object, "Table"]:
        return {}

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

    @cached_property
    def probe(self) -> Probe:
        """A few thousand of the rows."""
        return Probe(self.rows, self.weights)

    @cached_property
    def floor(self) -> np.ndarray:
        """The variances that are added when no others are given, (d,)."""
        return self.probe.floor(*self.columns)

    @cached_property
    def rounding(self) -> np.ndarray:
        """The variance of each column's rounding, (d,)."""
        return self.probe.rounding_steps**2 / 12

    @cached_property
    def resolution(self) -> np.ndarray:
        """The least variance of each column at which a spike on its tied values gains nothing."""
        n = self.stands_for or max(self.n_rows, self.weight if self.tally.whole else 0)
        return resolution(self.probe, self.columns[1], n)

    @cached_property
    def flat(self) -> np.ndarray:
        """The columns in which all but a few rows in many thousands have one value, (d,)."""
        columns = self.probe.columns
        return columns[:, 0] == np.fmax.reduce(columns, 1)

    @cached_property
    def complete_share(self) -> float:
        """About what share of the weight is in rows with no missing cell."""
        every = slice(None, None, 1 + len(self.rows) // _CHECKED_ROWS)
        complete = ~np.isnan(self.rows[every]).any(1)
        if self.weights is None or not self.weights[every].any():
            return float(complete.mean())
        return float(np.average(complete, weights=self.weights[every]))

    @cached_property
    def tally(self) -> Tally:
        """Of all the data's weights, if it can be read again, and else of these."""
        if self.source is None:
            return Tally.of(self.rows, self.weights)
        return self.source.total(Tally.of)

    def expect(self, mixture: FiniteMixture[Any], n_jobs: int | None) -> Expectation:
        """The E-step on all the data that can be had."""
        if self.source is None:
            return expect(mixture, self.described(mixture.n_components, n_jobs))
        if held(self.rows) is not None:

            def on_gpu(chunk: np.ndarray, weights: np.ndarray | None) -> Expectation:
                return expect(mixture, rows_of(self.alike(chunk), weights, chunk.shape[1], n_jobs))

            return self.source.total(on_gpu, n_jobs=n_jobs)
        return self.source.total(
            partial(_expect_chunk, mixture, self.labelled, n_jobs), n_jobs=n_jobs
        )

    def name(self, columns: np.ndarray) -> str:
        """The columns that a mask (d,) marks, for a message."""
        names = self.schema and self.schema.names
        found = [repr(names[j]) if names else str(j) for j in np.flatnonzero(columns)]
        return f"column{'s' * (len(found) > 1)} {listed(found)}"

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


def rows_of(cells: np.ndarray, weights: np.ndarray | None, d: int, n_jobs: int | None) -> Rows:
    """The rows of a chunk whose d features are followed by any errors."""
    if cells.shape[1] == d:
        return Rows(cells, weights, backend=backend_for(cells, n_jobs))
    return _described(cells[:, :d], weights, cells[:, d:], False, 1, n_jobs)


def _expect_chunk(
    mixture: FiniteMixture[Any],
    labelled: bool,
    n_jobs: int | None,
    cells: np.ndarray,
    weights: np.ndarray | None,
) -> Expectation:
    """The E-step on a source's chunk, whose last columns are any labels or errors."""
    X, beside = np.hsplit(cells, [mixture.n_features])
    return expect(mixture, _described(X, weights, beside, labelled, mixture.n_components, n_jobs))


def _described(
    X: np.ndarray,
    weights: np.ndarray | None,
    beside: np.ndarray | None,
    labelled: bool,
    k: int,
    n_jobs: int | None,
) -> Rows:
    labels = errors = None
    if beside is not None and labelled:
        # A row without weight may hold anything.
        labels = checked_labels(beside[:, 0] * (1 if weights is None else weights > 0), k)
        beside = beside[:, 1:]
    if beside is not None and beside.shape[1]:
        errors = shaped_errors(beside, X.shape[1])
    return Rows(X, weights, labels, errors, backend_for(X, n_jobs))
