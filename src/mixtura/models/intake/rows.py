"""From what a user passes to `GaussianMixture` to checked rows and weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from mixtura._progress import Progress
from mixtura.core.columns import check_weights, column_moments, unmasked
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.io.tables import frames
from mixtura.io.tables.sources import as_source, is_source

_FLOATS: dict[str, Any] = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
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


def checked_rows(
    model: Any, X: Any, sample_weight: Any, *, reset: bool, min_rows: int = 1
) -> tuple[np.ndarray, np.ndarray | None]:
    """An in-memory table as floats, and its weights, which may be named as one of its columns."""
    if isinstance(sample_weight, str):
        names = frames.feature_names(X, sample_weight) or ()
        X, sample_weight = X[list(names)], X[sample_weight]
    if hasattr(X, "columns"):
        rows = frames.as_rows(X)  # This names any column of text or dates.
        validate_data(model, X, reset=reset, skip_check_array=True)
        rows = check_array(rows, ensure_min_samples=min_rows, **_FLOATS)
    else:
        rows = validate_data(
            model, unmasked(X), reset=reset, ensure_min_samples=min_rows, **_FLOATS
        )
    return rows, check_weights(sample_weight, len(rows))


def read_table(
    model: Any, X: Any, sample_weight: Any, rng: np.random.Generator, progress: Progress
) -> Table:
    """The table to fit `model` on. Its `n_features_in_` and `feature_names_in_` are set."""
    in_memory = not is_source(X)
    if in_memory:
        X, sample_weight = checked_rows(model, X, sample_weight, reset=True, min_rows=2)
        names = tuple(getattr(model, "feature_names_in_", ())) or None
    if in_memory and model.coreset_size is None and model.client is None:
        table = Table(X, sample_weight, names)
    else:
        from mixtura.models.intake.large import summarise

        table = summarise(
            X,
            sample_weight,
            n_components=model.n_components,
            coreset_size=model.coreset_size,
            rng=rng,
            n_jobs=model.n_jobs,
            client=model.client,
            progress=progress,
        )
        table = replace(table, names=names if in_memory else tuple(table.names or ()) or None)
        set_features(model, table.rows.shape[1], table.names)
    return table


def set_features(model: Any, d: int, names: Any) -> None:
    """Record the columns that a model was fitted on."""
    model.n_features_in_ = d
    vars(model).pop("feature_names_in_", None)
    if names is not None:
        model.feature_names_in_ = np.array(names, dtype=object)


def chunks_for(
    model: Any, X: Any, sample_weight: Any = None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Rows for a fitted model, and their weights. A source's columns are matched by name."""
    if not is_source(X):
        yield checked_rows(model, X, sample_weight, reset=False)
        return
    source, order = as_source(X, sample_weight), slice(None)
    wanted = list(getattr(model, "feature_names_in_", ()))
    if wanted and source.names:
        if absent := [name for name in wanted if name not in source.names]:
            raise ValueError(f"the data lacks the columns {absent}, which the model was fitted on")
        order = [source.names.index(name) for name in wanted]  # type: ignore[assignment]
    empty = True
    for rows, weights in source.chunks():
        empty = False
        yield rows[:, order], weights
    if empty:
        raise ValueError("the data has no rows")
