"""One face for the models that the table commands work on."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mixtura.cli._tables import Reading, split_names
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.formats.kinds import load
from mixtura.io.tables.choice import EVERY, find_columns
from mixtura.io.tables.file_source import Table
from mixtura.io.tables.reader import TableFile

_FLAT = ("GaussianMixture", "BayesianGaussianMixture", "StudentMixture")
_DENSITIES = ("Mixture", *_FLAT, "DeepGaussianMixture", "MixtureImputer")
#: The models that say something of a row, but are no density of rows.
JUDGES = ("MixtureClassifier", "MixtureOutlierDetector")


class TableModel:
    """A saved mixture, flat or deep. `mixture` is None for a deep one, whose paths may be many.

    It may also be one of the `others`.
    """

    def __init__(self, path: Path, others: Sequence[str] = ()) -> None:
        self.saved: Any = load(path)
        self.kind = kind = type(self.saved).__name__
        if kind not in (*_DENSITIES, *others):
            raise ValueError(f"{path} holds a {kind}, not a mixture of a table's rows")
        flat = self.saved.mixture_ if kind == "MixtureImputer" else self.saved
        flat = self.saved.density_ if kind in _FLAT else flat
        self.mixture = flat if isinstance(flat, FiniteMixture) else None
        self.selection = self.saved.selection if kind in _FLAT else None
        self.n_features = self.mixture.n_features if self.mixture else self.saved.n_features_in_
        # The rows arrive as arrays, with their columns matched already.
        self.names: list[str] = list(vars(self.saved).pop("feature_names_in_", ()))
        self.labels = self.names or [f"x{j + 1}" for j in range(self.n_features)]

    @property
    def n_parameters(self) -> int | None:
        """The free parameters of a flat mixture."""
        if self.kind in _FLAT:
            return self.saved.count_parameters(self.mixture)
        return self.mixture.n_parameters if self.mixture else None

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Each row's component, or path."""
        return (self.mixture or self.saved).predict(rows)

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        """Each row's log-density."""
        return self.mixture.log_density(rows) if self.mixture else self.saved.score_samples(rows)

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

        def choose(file: TableFile) -> tuple[list[int], int | None]:
            if self.names and file.named and not reading.columns:
                weight = None if weights is None else find_columns(file, [weights])[0]
                return find_columns(file, self.names, by_position=False), weight
            named = [name for name in kept if name != EVERY]
            carried = dict(zip(find_columns(file, named), named, strict=True))
            text = [name for i, name in carried.items() if file.columns[i].holds]
            ignored = () if reading.columns else text
            chosen, weight = reading.chooser(weights, ignored, self.n_features)(file)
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

        return reading.open(paths, choose, kept)
