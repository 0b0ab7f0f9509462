"""Taking a column of labels, which may be text, out of a frame or files."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura.io.tables.chunks import Source, Weights
from mixtura.io.tables.frames import column_names, is_lazy
from mixtura.io.tables.sources import is_dask, is_paths

if TYPE_CHECKING:
    from mixtura.io.tables.file_source import Table


def split_labels(data: Any, y: ArrayLike | str, weights: Weights) -> tuple[Any, ArrayLike, Weights]:
    """The rows, their labels in memory, and their weights. `y` is labels, or their column."""
    if not isinstance(y, str):
        return data, np.asarray(y) if is_dask(y) else y, weights
    if is_paths(data) or isinstance(data, Source):
        from mixtura.io.tables.file_source import Table, open_table

        if is_paths(data):
            if not isinstance(weights, str | None):
                raise ValueError("with files, sample_weight must be the name of a column")
            data, weights = open_table(data, exclude=[y], weights=weights), None
        if isinstance(data, Table):
            data = data.keeping(y)
            return data, _cells(data), weights
    data = data.collect() if is_lazy(data) else data
    names = column_names(data)
    if names is None or y not in names:
        raise ValueError(f"there is no column {y!r} to take the labels from")
    others = [name for name in names if name != y]
    rows = data[others] if hasattr(data, "loc") else data.select(others)
    return rows, np.asarray(data[y]), weights


def _cells(table: "Table") -> np.ndarray:
    import pyarrow as pa
    from pyarrow import compute

    cells = pa.chunked_array([kept[0] for _, kept in table.chunks_with_kept()])
    if cells.null_count:
        row = compute.index(cells.is_null(), True).as_py() + 1
        raise ValueError(f"row {row} has no label in column {table.kept[0]!r}")
    if pa.types.is_string(cells.type):
        cells = compute.utf8_trim_whitespace(cells)
        # Text gives the integers that Parquet would, but 007 stays as it is.
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(pa.int64())
            cells = numbers if numbers.cast(pa.string()).equals(cells) else cells
    return cells.to_numpy()
