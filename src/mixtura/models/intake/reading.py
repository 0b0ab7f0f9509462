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
from mixtura.models.base import Estimator
from mixtura.models.coresets import build_coreset, default_size
from mixtura.models.intake.rows import checked_rows, roles_for
from mixtura.models.intake.sides import Sides, side_values
from mixtura.models.intake.table import Table

if TYPE_CHECKING:
    from distributed import Client


def read_table(
    model: Estimator,
    X: Data,
    sample_weight: Weights,
    rng: np.random.Generator,
    progress: Progress,
    *,
    reset: bool = True,
    sides: Sides | None = None,
) -> Table:
    """The table to fit a flat mixture on. Its columns become the model's, or must match them."""
    summarise = partial(
        _summarise,
        n_components=model.n_components,
        coreset_size=model.coreset_size,
        rng=rng,
        n_jobs=model.n_jobs,
        client=model.client,
        progress=progress,
    )
    if isinstance(X, Table):  # Checked rows, with their schema.
        assert X.schema is not None
        model.set_schema(X.schema)
        table = X if model.coreset_size is None else summarise(X.rows, X.weights)
    elif is_source(X):
        roles = roles_for(model, reset=reset, sides=sides)
        values = side_values(sides)
        source = as_source(X, sample_weight, client=model.client, roles=roles, sides=values)
        table = summarise(X.assigned(roles) if isinstance(X, Coreset) else source, None)
        if reset:
            model.set_schema(table.schema or source.schema)
    else:
        rows = checked_rows(model, X, sample_weight, reset=reset, min_rows=2, sides=sides)
        whole = model.coreset_size is None and model.client is None
        table = Table(*rows) if whole else summarise(*rows)
    schema = model.schema
    labelled = "label" in (sides or {})
    n_labels = table.rows.shape[1] - len(schema.features)
    if labelled and "error" not in (sides or {}) and n_labels != 1:
        raise ValueError(f"y must hold one label a row, not {n_labels}")
    origin = {"stands_for": table.stands_for, "source": table.source}
    return Table.of_cells(table.rows, table.weights, schema, labelled=labelled, **origin)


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
        return Table(*data, source.schema)
    size = coreset_size or default_size(n_components, source.n_features)
    coreset = build_coreset(
        source, size, n_components=n_components, random_state=rng, n_jobs=n_jobs, progress=progress
    )
    table = _table(coreset)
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
    return Table(coreset.points, coreset.weights, coreset.schema, stands_for)
