"""Reading the table to fit on: whole, or as a coreset if it is large or on a cluster."""

import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mixtura._progress import Progress
from mixtura.core.coreset.value import Coreset
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.sources import as_source, is_source
from mixtura.models.coresets import build_coreset, default_size
from mixtura.models.intake.rows import checked_rows, column_order, set_features
from mixtura.models.intake.sides import Side, side_cells, split_frame, split_source
from mixtura.models.intake.table import Table

if TYPE_CHECKING:
    from distributed import Client

    from mixtura.models.gaussian.base import FlatMixture


def read_table(
    model: "FlatMixture",
    X: Data,
    sample_weight: Weights,
    rng: np.random.Generator,
    progress: Progress,
    *,
    reset: bool = True,
    side: Side = None,
    what: str = "",
) -> Table:
    """The table to fit `model` on. Its columns become the model's, or must match them.

    `side` is the values, or the names of the columns, that hold `what`: labels or errors.
    """
    summarise = partial(
        _summarise,
        n_components=model.n_components,
        coreset_size=model.coreset_size,
        rng=rng,
        n_jobs=model.n_jobs,
        client=model.client,
        progress=progress,
    )
    if not is_source(X):
        X, side = split_frame(X, side, what)
        rows, weights = checked_rows(model, X, sample_weight, reset=reset, min_rows=2)
        cells = rows if side is None else np.hstack([rows, side_cells(side, len(rows), what)])
        whole = model.coreset_size is None and model.client is None
        table = Table(cells, weights) if whole else summarise(cells, weights)
        names = tuple(getattr(model, "feature_names_in_", ())) or None
        return _divided(table, list(range(cells.shape[1])), rows.shape[1], names)
    source, own, others = split_source(X, sample_weight, side, what, model.client)
    table = summarise(X if isinstance(X, Coreset) else source, None)
    names = tuple(source.names[j] for j in own) if source.names else None
    if reset:
        set_features(model, len(own), names)
    else:
        own, names = np.array(own)[column_order(model, names)].tolist(), None
    return _divided(table, own + others, len(own), names)


def _divided(table: Table, order: list[int], d: int, names: tuple[str, ...] | None) -> Table:
    """With the columns in this order, of which the first d are the features."""
    if order != list(range(table.rows.shape[1])):
        table = replace(table, rows=np.ascontiguousarray(table.rows[:, order]), order=order)
    if len(order) > d:
        table = replace(table, rows=np.ascontiguousarray(table.rows[:, :d]), extended=table.rows)
    return replace(table, names=names)


def _summarise(
    X: Data,
    sample_weight: Weights,
    *,
    n_components: int,
    coreset_size: int | None,
    rng: np.random.Generator,
    n_jobs: int | None,
    client: "Client | None",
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
