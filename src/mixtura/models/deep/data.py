"""The rows that a deep mixture is fitted on: a table in memory, or a stream that stays one."""

import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from mixtura._progress import Progress
from mixtura.io.tables.chunks import Data as Readable
from mixtura.io.tables.chunks import Source, Weights, join, rechunk
from mixtura.io.tables.sources import as_source, is_source
from mixtura.models.base import Estimator
from mixtura.models.coresets import build_coreset
from mixtura.models.deep import options
from mixtura.models.diagnosis import collinear_columns
from mixtura.models.intake.rows import checked_rows, chunks_for, roles_for
from mixtura.models.intake.table import Table

#: Complete rows, and their weights, which are positive.
Rows = tuple[np.ndarray, np.ndarray]

_CORESET_CELLS = 1 << 24
_MAX_CORESET_ROWS = 1 << 20
# The default holds out this share of the rows, and no more than it takes to rank two models.
_HELD_SHARE = 0.2
_MOST_HELD = 2048


@dataclass
class Data:
    """`rows` are the whole table or, if there is a `source`, its beginning."""

    rows: np.ndarray
    weights: np.ndarray
    held_out: Rows | None = None
    source: Source | None = None
    _first_pass: Iterator[Any] | None = None
    #: `rows`, and any that were split from them to be held out.
    table: Table = field(init=False)
    #: Whether the fit must beat one Gaussian to be kept.
    on_trial: bool = False

    def batches(self, size: int) -> Iterator[Rows]:
        """One pass over the source."""
        assert self.source is not None
        chunks = self._first_pass or self.source.chunks()
        self._first_pass = None
        return rechunk(_usable(chunks), size)  # type: ignore[return-value]

    def fingerprint(self) -> int | None:
        """A checksum of a table. A stream has none, since it may bring new rows each pass."""
        if self.source is not None:
            return None
        return zlib.crc32(np.ascontiguousarray(self.rows).data, zlib.crc32(self.weights.data))


def read(
    model: Estimator,
    X: Readable,
    sample_weight: Weights,
    X_val: Readable,
    fraction: float | str | None,
    rng: np.random.Generator,
    progress: Progress,
) -> Data:
    """The data for `model`, whose `n_features_in_` and `feature_names_in_` are set.

    Without `X_val`, a `fraction` of the rows is held out.
    """
    if is_source(X):
        source = as_source(
            X, sample_weight, client=model.client, roles=roles_for(model, reset=True)
        )
        model.set_schema(source.schema)
        data = _stream(model, source) if model.m_step == "stochastic" else None
        data = data or Data(*_collect(model, source, rng, progress))
    else:
        data = Data(*positive(*checked_rows(model, X, sample_weight, reset=True, min_rows=2)))
    data.table = table = Table(data.rows, data.weights, model.schema)
    table.check()
    needed = max(2, *options.widths(model))
    if X_val is not None:
        held_out = list(_usable(chunks_for(model, X_val)))
        if not held_out:
            raise ValueError("X_val has no rows of positive weight")
        data.held_out = join(held_out)  # type: ignore[assignment]
    elif isinstance(fraction, str):
        data.on_trial = data.source is None
        count = min(round(_HELD_SHARE * table.n_rows), _MOST_HELD, table.n_rows - needed)
        if data.on_trial and count > 0:
            _hold_out(data, count, rng)
    elif fraction is not None:
        _hold_out(data, max(1, round(fraction * table.n_rows)), rng)
    if len(data.rows) < needed:
        raise ValueError(
            f"layers={options.widths(model)} needs at least {needed} rows of positive weight "
            f"to fit on, and there are {len(data.rows)}"
        )
    if cause := _degeneracy(table, options.free_widths(model)):
        warnings.warn(f"{cause}, so only reg_covar gives some paths a width", stacklevel=4)
    return data


def _degeneracy(table: Table, widths: tuple[int, ...]) -> str | None:
    rows = table.probe.rows
    constant = table.columns[1] == 0
    if (distinct := len(table.probe.row_repeats)) <= max(widths) and distinct < len(rows):
        return f"there are only {distinct} distinct rows"
    if constant.any():
        return f"the values are constant in {table.name(constant)}"
    if table.n_rows < 2 * rows.shape[1] * max(widths):
        return f"{table.n_rows} rows are too few for layers={widths} on {rows.shape[1]} columns"
    return f"{table.name(tied)} are collinear" if (tied := collinear_columns(rows)).any() else None


def require_complete(rows: np.ndarray) -> None:
    """Raise unless every cell has a value."""
    if np.isnan(rows.min(initial=0)):
        raise ValueError(
            "a deep mixture cannot take missing values (NaN): drop those rows, or fill them in "
            "with GaussianMixture.impute"
        )


def positive(rows: np.ndarray, weights: np.ndarray | None) -> Rows:
    """The rows that have any weight."""
    weights = np.ones(len(rows)) if weights is None else np.ascontiguousarray(weights)
    if not weights.all():
        rows, weights = rows[weights > 0], weights[weights > 0]
    require_complete(rows)
    return rows, weights


def _usable(chunks: Iterator[Any]) -> Iterator[Rows]:
    return (kept for chunk in chunks if len((kept := positive(*chunk))[0]))


def _collect(
    model: Estimator, source: Source, rng: np.random.Generator, progress: Progress
) -> Rows:
    chunk = source.collect(progress)
    if chunk is None:
        size = min(_MAX_CORESET_ROWS, _CORESET_CELLS // source.n_features)
        count = min(options.widths(model)[0], 100)
        coreset = build_coreset(
            source,
            size,
            n_components=count,
            random_state=rng,
            n_jobs=model.n_jobs,
            progress=progress,
        )
        chunk = coreset.points, coreset.weights
    if chunk[1] is not None and not chunk[1].any():
        raise ValueError("the weights are all zero: at least one must be positive")
    return positive(*chunk)


def _stream(model: Estimator, source: Source) -> Data:
    """A stream with its first two batches at hand, or a table if it has no more than that."""
    wanted = max(2 * options.batch_size(model, source.n_features), *options.widths(model))
    chunks = _usable(source.chunks())
    head = []
    count = 0
    for chunk in chunks:
        head.append(chunk)
        if (count := count + len(chunk[0])) > wanted:
            rows, weights = join(head)
            assert weights is not None
            return Data(rows[:wanted], weights[:wanted], None, source, chain(head, chunks))
    if not head:
        raise ValueError("the data has no rows of positive weight")
    return Data(*positive(*join(head)))


def _hold_out(data: Data, count: int, rng: np.random.Generator) -> None:
    if data.source is not None:
        raise ValueError("validation_fraction cannot split a stream: pass held-out rows as X_val")
    held, kept = np.split(rng.permutation(len(data.rows)), [count])
    data.held_out = data.rows[held], data.weights[held]
    data.rows, data.weights = data.rows[kept], data.weights[kept]
