"""Columns that go with the rows but are not features: known labels, or measurement errors.

They travel as the last columns of each row, so coresets, files and clusters carry them unawares.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mixtura.core.columns import unmasked
from mixtura.io.tables import frames
from mixtura.io.tables.chunks import Data, Source, Weights
from mixtura.io.tables.sources import as_source, is_dask

if TYPE_CHECKING:
    from distributed import Client

#: Values for each row, as an array, a frame or a Dask array; or the names of their columns.
Side = Any


def split_frame(X: Data, side: Side, what: str) -> tuple[Data, Side]:
    """A table in memory without the columns that `side` names, and those columns."""
    if not (wanted := _names(side)):
        return X, side
    names = frames.feature_names(X, None) if hasattr(X, "columns") else None
    _places(wanted, names, what)
    return X[[name for name in names or () if name not in wanted]], X[wanted]


def split_source(
    X: Data, sample_weight: Weights, side: Side, what: str, client: "Client | None" = None
) -> tuple[Source, list[int], list[int]]:
    """The source of features and side columns together, and where each of the two are in it."""
    wanted, appended = _names(side), 0
    if side is not None and not wanted:
        if not (is_dask(X) and hasattr(X, "rechunk")):
            raise ValueError(
                f"with files, chunks or lazy frames, name the columns that hold {what}"
            )
        cells = side.reshape(len(X), -1) if is_dask(side) else side_cells(side, len(X), what)
        X, appended = np.concatenate([X, cells], axis=1), cells.shape[1]
        X = X.rechunk({1: -1})
    source = as_source(X, sample_weight, client=client)
    columns = range(source.n_features)
    others = _places(wanted, source.names, what) or list(columns[len(columns) - appended :])
    return source, [j for j in columns if j not in others], others


def side_cells(side: Side, n: int, what: str) -> np.ndarray:
    """The values as (n, s)."""
    try:
        cells = frames.as_rows(side) if hasattr(side, "columns") else np.asarray(unmasked(side))
        cells = cells.astype(np.float32 if cells.dtype == np.float32 else np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers ({error})") from error
    if cells.ndim == 0 or len(cells) != n:
        raise ValueError(f"there are {n} rows, but {what} have the shape {cells.shape}")
    return cells.reshape(n, -1)


def _names(side: Side) -> list[str]:
    """The columns that `side` names, if it is names."""
    if isinstance(side, str):
        return [side]
    named = isinstance(side, list | tuple) and all(isinstance(name, str) for name in side)
    return list(side) if named else []


def _places(wanted: Sequence[str], names: Sequence[str] | None, what: str) -> list[int]:
    known = list(names or ())
    if absent := [name for name in wanted if name not in known]:
        raise ValueError(f"the data has no numeric column {absent[0]!r} to take {what} from")
    return [known.index(name) for name in wanted]
