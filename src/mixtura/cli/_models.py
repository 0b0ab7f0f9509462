"""One face for the models that the table commands work on."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mixtura.cli._console import UsageError
from mixtura.cli._tables import Reading, split_names
from mixtura.core.categories import words_for
from mixtura.core.finite_mixture import FiniteMixture, Result
from mixtura.core.schema import Roles, Schema
from mixtura.formats.kinds import load
from mixtura.io.tables.choice import EVERY, find_columns
from mixtura.io.tables.file_source import Table
from mixtura.io.tables.reader import TableFile
from mixtura.io.tables.writer import Cells
from mixtura.models.intake.table import rows_of

_FLAT = ("GaussianMixture", "BayesianGaussianMixture", "StudentMixture", "LatentClassMixture")
_DENSITIES = ("Mixture", *_FLAT, "DeepGaussianMixture", "MixtureImputer")
_NAME_ERRORS = "name their columns with --errors, or give --errors none if the rows are exact"
#: The models that say something of a row, but are no density of rows.
JUDGES = ("MixtureClassifier", "MixtureOutlierDetector")


class TableModel:
    """A saved mixture, flat or deep. `mixture` is None for a deep one, whose paths may be many.

    It may also be one of the `others`. `errors` is the option as it was typed. The rows that its
    methods take are those of `open`: the features, and then any errors.
    """

    def __init__(
        self, path: Path, others: Sequence[str] = (), errors: Sequence[str] | None = None
    ) -> None:
        self.saved: Any = load(path)
        self.kind = kind = type(self.saved).__name__
        if kind not in (*_DENSITIES, *others):
            raise ValueError(f"{path} holds a {kind}, not a mixture of a table's rows")
        flat = self.saved.mixture_ if kind == "MixtureImputer" else self.saved
        flat = self.saved.density_ if kind in _FLAT else flat
        self.mixture = flat if isinstance(flat, FiniteMixture) else None
        self.selection = self.saved.selection if kind in _FLAT else None
        self.n_features = self.mixture.n_features if self.mixture else self.saved.n_features_in_
        self.schema: Schema = self.saved.schema
        self.names = list(self.schema.names or ())
        if kind != "Mixture":  # The rows arrive as arrays, with their columns matched already.
            self.saved.set_schema(self.schema.nameless())
        self.errors = [column.name for column in self.schema.having("error").columns]
        if errors:
            if self.mixture is None or not self.mixture.family.takes_errors:
                raise UsageError(f"--errors cannot be combined with a {kind}")
            self.errors = [] if list(errors) == ["none"] else split_names(errors)
        self.labels = self.names or [f"x{j + 1}" for j in range(self.n_features)]

    @property
    def n_parameters(self) -> int | None:
        """The free parameters of a flat mixture."""
        if self.kind in _FLAT:
            return self.saved.count_parameters(self.mixture)
        return self.mixture.n_parameters if self.mixture else None

    def infer(self, rows: np.ndarray, what: Result) -> np.ndarray:
        """One result for each row. A deep mixture's labels are its paths."""
        if self.mixture is None and what in ("labels", "log_density"):
            return self.saved.predict(rows) if what == "labels" else self.saved.score_samples(rows)
        return self._flat.infer(rows_of(rows, None, self.n_features, None), what)

    @cached_property
    def _flat(self) -> FiniteMixture[Any]:
        return self.folded()

    def cells(self, rows: np.ndarray) -> list[Cells]:
        """The columns of some rows of features, with their words and truth values."""
        cells: list[Cells] = list(rows.T)
        for j, column in enumerate(self.schema.features.columns):
            if column.levels is not None:
                cells[j] = pa.array(words_for(rows[:, j], column), pa.string())
            elif column.type == "boolean" and np.isin(rows[:, j], (0, 1)).all():
                cells[j] = rows[:, j] == 1
        return cells

    def folded(self, most: int | None = None) -> FiniteMixture[Any]:
        """As a flat mixture; of a deep one, the `most` heaviest paths."""
        return self.mixture or self.saved.to_mixture(most)

    def sample(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their components."""
        if self.mixture:
            return self.mixture.sample(n, rng)
        return self.saved.set_params(random_state=int(rng.integers(2**31))).sample(n)

    def open(
        self,
        paths: Sequence[str],
        reading: Reading,
        weights: str | None = None,
        keep: Sequence[str] | None = None,
    ) -> Table:
        """Tables with the model's columns: by name if both have names, and else by position.

        `keep` is the option as it was typed.
        """
        kept = split_names(keep or [])

        if not all(self.errors):
            raise UsageError(f"the model was fitted with errors of measurement: {_NAME_ERRORS}")

        def with_errors(file: TableFile) -> tuple[list[int], int | None]:
            try:
                errors = find_columns(file, self.errors)
            except ValueError as error:
                raise ValueError(
                    f"{error}. For the errors of measurement, {_NAME_ERRORS}"
                ) from None
            chosen, weight = choose(file)
            order = errors and file.schema.at(errors).paired_with(file.schema.at(chosen))
            return chosen + ([errors[j] for j in order] if order else errors), weight

        def choose(file: TableFile) -> tuple[list[int], int | None]:
            if self.names and file.named and not reading.columns:
                weight = None if weights is None else find_columns(file, [weights])[0]
                return find_columns(file, self.names, by_position=False), weight
            named = [name for name in kept if name != EVERY]
            carried = dict(zip(find_columns(file, named), named, strict=True))
            text = [name for i, name in carried.items() if file.columns[i].holds]
            ignored = [*([] if reading.columns else text), *self.errors]
            categories = () if self.schema.worded else None
            chosen, weight = reading.chooser(weights, ignored, self.n_features, categories)(file)
            if len(chosen) > self.n_features and not reading.columns:
                chosen = [i for i in chosen if i not in carried]
            if len(chosen) != self.n_features:
                raise ValueError(
                    f"it has {len(chosen)} numeric columns, and the model has {self.n_features}: "
                    "choose them with --columns or --exclude"
                )
            given = [file.columns[i].name for i in chosen]
            if sorted(given) == sorted(self.names):
                chosen = find_columns(file, self.names)
            elif self.names and not reading.columns:
                order = ", ".join(self.names)
                warnings.warn(f"the table has no header: reading it as {order}", stacklevel=1)
            return chosen, weight

        return reading.open(paths, with_errors, kept, Roles(self.schema))
