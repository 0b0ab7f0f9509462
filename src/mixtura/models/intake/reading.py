"""Reading the table to fit on: whole, or as a coreset if it is large or on a cluster."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mixtura._progress import Progress
from mixtura.core.coreset.value import Coreset
from mixtura.core.em.expectation import expect
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.io.tables.chunks import Source
from mixtura.io.tables.sources import as_source, is_source
from mixtura.models.coresets import build_coreset, default_size
from mixtura.models.intake.rows import checked_rows, set_features
from mixtura.models.intake.table import Table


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
        set_features(model, table.rows.shape[1], table.names)
    return table


def _summarise(
    X: Any,
    sample_weight: Any,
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
        return replace(table, e_step=partial(_expect, source, n_jobs))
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


def _expect(source: Source, n_jobs: int | None, mixture: Mixture) -> Moments:
    return source.total(partial(expect, mixture, n_jobs=n_jobs), n_jobs=n_jobs)
