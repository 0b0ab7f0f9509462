"""Reading the table to fit on: whole, or as a coreset if it is large or on a cluster."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from mixtura._progress import Progress
from mixtura.core.coreset.value import Coreset
from mixtura.io.tables.sources import as_source, is_source
from mixtura.models.coresets import build_coreset, default_size
from mixtura.models.intake.rows import Data, Weights, checked_rows, column_order, set_features
from mixtura.models.intake.table import Table


def read_table(
    model: Any,
    X: Data,
    sample_weight: Weights,
    rng: np.random.Generator,
    progress: Progress,
    reset: bool = True,
) -> Table:
    """The table to fit `model` on. Its columns become the model's, or must match them."""
    in_memory = not is_source(X)
    if in_memory:
        X, weights = checked_rows(model, X, sample_weight, reset=reset, min_rows=2)
        sample_weight = weights
        names = tuple(getattr(model, "feature_names_in_", ())) or None
    if in_memory and model.coreset_size is None and model.client is None:
        table = Table(X, weights, names)
    else:
        table = _summarise(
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
        if reset:
            set_features(model, table.rows.shape[1], table.names)
        else:
            table = replace(table, rows=table.rows[:, column_order(model, table.names)])
    return table


def _summarise(
    X: Data,
    sample_weight: Weights,
    *,
    n_components: int,
    coreset_size: int | None,
    rng: np.random.Generator,
    n_jobs: int | None,
    client: Any,
    progress: Progress,
) -> Table:
    """Read `X` whole if no coreset is asked for and it fits in memory, or else summarise it."""
    source = as_source(X, sample_weight, client=client)
    if isinstance(X, Coreset):
        if coreset_size is not None:
            X = X.compress(coreset_size, n_components=n_components, random_state=rng)
        return _table(X)
    if coreset_size is None and client is None and (data := source.collect(progress)) is not None:
        if data[1] is not None and not data[1].any():
            raise ValueError("the weights are all zero: at least one must be positive")
        return Table(*data, source.names)
    size = coreset_size or default_size(n_components, source.n_features)
    coreset = build_coreset(
        source, size, n_components=n_components, random_state=rng, n_jobs=n_jobs, progress=progress
    )
    table = replace(_table(coreset), names=source.names)
    if table.stands_for is None:
        return table
    if source.rereadable:
        return replace(table, source=source)
    if coreset_size is None:
        warnings.warn(
            f"the {coreset.n_rows:,} rows can be read only once, so the fit is on a coreset of "
            f"{size:,}; set the coreset's size to choose another",
            stacklevel=1,
        )
    return table


def _table(coreset: Coreset) -> Table:
    stands_for = None if len(coreset) == coreset.n_rows else coreset.n_rows
    return Table(coreset.points, coreset.weights, coreset.feature_names, stands_for)
