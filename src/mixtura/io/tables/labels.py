"""Rows with their classes, which may be text, as a source whose last column numbers them."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from mixtura.core.frames import as_frame
from mixtura.core.schema import Column, Roles, Schema
from mixtura.io.tables.chunks import Chunk, Source, Weights
from mixtura.io.tables.sources import as_source, is_dask, is_paths, rereadable

if TYPE_CHECKING:
    from mixtura.io.tables.file_source import Table


def labelled(
    data: Any, y: Any, weights: Weights, roles: Roles, check: Callable[[Any], np.ndarray]
) -> tuple[Source, np.ndarray]:
    """A source of the features and then each row's place among the classes, and the classes.

    `y` is the labels, or their column. `check` turns all the labels into an array.
    """
    name = y if isinstance(y, str) else ""
    if name:
        data, y, weights = _split(data, name, weights, roles)
    classes, codes = np.unique(check(y.compute() if is_dask(y) else y), return_inverse=True)
    column = Column(name, "category" if classes.dtype.kind in "biuf" else "text", "label")
    if is_dask(data):
        from mixtura.io.tables.dask_source import DaskSource, map_values

        # Dask may give the rows in another order each time, so `codes` would not follow them.
        side = map_values(classes.searchsorted, y) if is_dask(y) else codes
        source: Source = DaskSource(data, weights, roles, {"label": side})
        source.schema = _with_label(source.schema, column)
        return source, classes
    source = rereadable(as_source(data, weights, roles=roles))
    if source.schema.worded and roles.features is None:
        deque(source.chunks(), 0)  # Which learns all the words.
    return _Coded(source, codes, column), classes


def _with_label(schema: Schema, label: Column) -> Schema:
    others = (c for c in schema.columns if c.role != "label" and (c.name or "-") != label.name)
    return Schema(tuple(others), schema.named).plus([label])


class _Coded(Source):
    """A source that gives its rows in one order, with a code after each."""

    def __init__(self, source: Source, codes: np.ndarray, column: Column) -> None:
        self._source, self._codes = source, codes
        self.schema, self.n_rows = _with_label(source.schema, column), source.n_rows

    def _read(self) -> Iterator[Chunk]:
        count = 0
        for rows, weights in self._source.chunks():
            own, count = self._codes[count : count + len(rows)], count + len(rows)
            if count <= len(self._codes):
                yield np.column_stack([rows, own.astype(rows.dtype)]), weights
        if count != len(self._codes):
            raise ValueError(f"there are {count:,} rows but {len(self._codes):,} labels")


def _split(data: Any, name: str, weights: Weights, roles: Roles) -> tuple[Any, Any, Weights]:
    """The data without the column `name`, that column, and the weights."""
    if is_paths(data) or isinstance(data, Source):
        from mixtura.io.tables.file_source import Table, open_paths

        if is_paths(data):
            data, weights = open_paths(data, weights, roles, exclude=[name]), None
        if isinstance(data, Table):
            data = data.keeping(name)
            return data, _cells(data), weights
    frame = as_frame(getattr(data, "_meta", data))
    try:
        [position] = (frame.schema if frame else Schema(())).find([name])
    except ValueError:
        raise ValueError(f"there is no column {name!r} to take the labels from") from None
    assert frame is not None
    if is_dask(data):
        own = data.columns[position]
        return data.drop(columns=own), data[own], weights
    labels = frame.table[:, position]
    if labels.null_count():
        raise ValueError(
            f"row {labels.is_null().arg_true()[0] + 1} has no label in column {name!r}"
        )
    return frame.table.drop(labels.name).to_native(), labels.to_numpy(), weights


def _cells(table: "Table") -> np.ndarray:
    import pyarrow as pa
    from pyarrow import compute

    cells = pa.chunked_array([kept[0] for _, kept in table.chunks_with_kept()])
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.null_count:
        row = compute.index(cells.is_null(), True).as_py() + 1
        raise ValueError(f"row {row} has no label in column {table.kept[0]!r}")
    if pa.types.is_string(cells.type):
        cells = compute.utf8_trim_whitespace(cells)
        # Text gives the integers that Parquet would, but 007 stays as it is.
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(pa.int64())
            return (numbers if numbers.cast(pa.string()).equals(cells) else cells).to_numpy()
        # Fractions are measurements, which the classifier refuses as it does those of a frame.
        with suppress(pa.ArrowInvalid):
            numbers = compute.replace_substring(cells, ",", ".").cast(pa.float64())
            if not compute.floor(numbers).equals(numbers):
                return numbers.to_numpy()
    return cells.to_numpy()
