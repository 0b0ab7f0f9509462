"""Reading Parquet and ``.npy`` files."""

import json
import tokenize
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from mixtura.core.schema import Column, distinct_names
from mixtura.io.tables.reader import HEAD_ROWS, Batch, Style, TableFile, check_width, chunk_rows

#: A file is cut into pieces of about this many cells, so that a cluster can share one file.
SPAN_CELLS = 1 << 24
_NUMPY_TYPES = {"b": "boolean", "i": "integer", "u": "integer", "f": "real", "U": "text"}

_SINGLE = {pa.float16(), pa.float32()}
# float32 holds every value of these, and so a flag or a label does not double a table's cost.
_SHORT = {pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16()}


def arrow_column(name: str, kind: pa.DataType, role: str = "feature") -> Column:
    """The column of an Arrow type."""
    if pa.types.is_dictionary(kind):
        column = arrow_column(name, kind.value_type, role)
        return column if column.holds else Column(name, "category", role)
    tests = {
        "integer": pa.types.is_integer(kind),
        "real": pa.types.is_floating(kind) or pa.types.is_decimal(kind),
        "boolean": pa.types.is_boolean(kind),
        "empty": pa.types.is_null(kind),
        "time": pa.types.is_temporal(kind),
        "text": str(kind) in ("string", "large_string", "string_view"),
    }
    found = next((found for found, holds in tests.items() if holds), None)
    return (
        Column(name, found, role)
        if found
        else Column(name, "other", role, f"values of type {kind}")
    )


def arrow_rows(table: pa.Table | pa.RecordBatch) -> np.ndarray:
    """An Arrow table or batch of numbers as rows: float32 or float64, as NumPy would join them."""
    kinds = set(table.schema.types)
    single = kinds <= _SINGLE | _SHORT and not kinds.isdisjoint(_SINGLE)
    kind, dtype = (pa.float32(), np.float32) if single else (pa.float64(), np.float64)
    columns = np.empty((table.num_columns, table.num_rows), dtype)
    for i, column in enumerate(table.columns):
        columns[i] = column.cast(kind, safe=False).to_numpy(zero_copy_only=False)
    return np.ascontiguousarray(columns.T)


class ParquetFile(TableFile):
    """A Parquet file, read a few pages at a time whatever the size of its row groups."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = parquet.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False)
        schema = self._file.schema_arrow
        check_width(len(schema))
        self._names = schema.names
        self._types, index = schema.types, _pandas_index(schema)
        index += [name for name in schema.names if name.startswith("__index_level_")]
        self.columns = [
            arrow_column(name, field.type, "kept" if field.name in index else "feature")
            for name, field in zip(distinct_names(schema.names), schema, strict=True)
        ]
        self.n_rows = self._file.metadata.num_rows
        self.empty = self.n_rows == 0
        self._width, implied = len(schema), None
        if found := _named_range(index, self.n_rows, schema.names):
            implied, self._range = found
            self.columns.append(Column(implied, "integer", "kept"))
            self._names.append(implied)
            self._types.append(pa.int64())
        self.style = Style(schema=schema, implied=implied)

    @property
    def width(self) -> int:
        return self._width

    def spans(self) -> list[range]:
        spans, start, cells = [], 0, 0
        for group in range(self._file.num_row_groups):
            cells += self._file.metadata.row_group(group).num_rows * len(self.columns)
            if cells >= SPAN_CELLS or group + 1 == self._file.num_row_groups:
                spans.append(range(start, group + 1))
                start, cells = group + 1, 0
        return spans

    def rows_before(self, span: range | None) -> int:
        groups = range(span.start if span else 0)
        return sum(self._file.metadata.row_group(group).num_rows for group in groups)

    def cell_type(self, position: int) -> pa.DataType:
        return self._types[position]

    def read(
        self, positions: Sequence[int], span: range | None, keep: Sequence[int] = ()
    ) -> Iterator[Batch]:
        for column in (self.columns[i] for i in positions):
            if column.holds and column.type != "empty":
                raise ValueError(f"column {column.name!r} holds {column.holds}, not numbers")
        names, kept = [self._names[i] for i in positions], [self._names[i] for i in keep]
        wanted, counts = list(dict.fromkeys(names + kept)), Counter(self._names)
        if repeated := [name for name in wanted if counts[name] > 1]:
            raise ValueError(f"it has several columns named {repeated[0]!r}")
        implied, start = self.style.implied, self.rows_before(span)
        stored = [name for name in wanted if name != implied]
        for group in range(self._file.num_row_groups) if span is None else span:
            for batch in self._file.iter_batches(chunk_rows(len(wanted)), [group], stored):
                if implied in wanted:
                    index = self._range[start : start + batch.num_rows]
                    batch = batch.append_column(implied, pa.array(index, pa.int64()))
                start += batch.num_rows
                yield arrow_rows(batch.select(names)), [batch[name] for name in kept]


def _pandas_index(schema: pa.Schema) -> list[Any]:
    """The index that pandas or Dask saved: the name of each column, or a mapping for a range."""
    try:
        return list(json.loads((schema.metadata or {})[b"pandas"])["index_columns"])
    except (KeyError, TypeError, ValueError):
        return []


def _named_range(index: list[Any], n_rows: int, taken: list[str]) -> tuple[str, range] | None:
    """An index of evenly spaced numbers, which pandas keeps in the metadata alone."""
    try:
        name, values = (
            index[0]["name"],
            range(*(index[0][key] for key in ("start", "stop", "step"))),
        )
        fits = isinstance(name, str) and name not in taken and len(values) == n_rows
    except (LookupError, OverflowError, TypeError, ValueError):
        return None
    return (name, values) if fits else None


class NumpyFile(TableFile):
    """A ``.npy`` file of rows, of one column, or of records with named fields."""

    def __init__(self, path: str) -> None:
        try:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        except (OverflowError, SyntaxError, TypeError, ValueError, tokenize.TokenError) as error:
            raise ValueError(f"it is a damaged NumPy file, or holds objects ({error})") from error
        fields = array.dtype.names
        if array.ndim not in ((1,) if fields else (1, 2)):
            raise ValueError(f"its array has the shape {array.shape}, not (rows, columns)")
        self._array = array if fields or array.ndim == 2 else array[:, None]
        check_width(len(fields) if fields else self._array.shape[1])
        self.named = bool(fields)
        kinds = [array.dtype[name] for name in fields] if fields else [array.dtype]
        kinds *= 1 if fields else self._array.shape[1]
        self.columns = [
            Column(name, _NUMPY_TYPES.get(kind.kind, "other"), detail=f"values of type {kind}")
            for name, kind in zip(distinct_names(fields or [""] * len(kinds)), kinds, strict=True)
        ]
        if array.dtype.kind == "f":  # One type holds all its columns, so only their values tell.
            head = self._array[:HEAD_ROWS]
            for i in np.flatnonzero((np.floor(head) == head).all(0)):
                self.columns[i] = Column(self.columns[i].name, "integer")
        self.n_rows = len(array)
        self.empty = array.size == 0

    def spans(self) -> list[range]:
        rows, step = range(len(self._array)), SPAN_CELLS // max(1, len(self.columns))
        return [] if self.empty else [rows[start : start + step] for start in rows[::step]]

    def cell_type(self, position: int) -> pa.DataType:
        return _cells(self._array[:0], position).type

    def read(
        self, positions: Sequence[int], span: range | None, keep: Sequence[int] = ()
    ) -> Iterator[Batch]:
        for column in (self.columns[i] for i in positions):
            if column.holds:
                raise ValueError(f"column {column.name!r} holds {column.holds}, not numbers")
        array = self._array if span is None else self._array[span.start : span.stop]
        fields, step = array.dtype.names, chunk_rows(len(self.columns))
        for start in range(0, len(array), step):
            part = np.asarray(array[start : start + step])
            if not positions:
                rows = np.empty((len(part), 0))
            elif fields:
                rows = np.column_stack([part[fields[i]] for i in positions])
            else:
                rows = np.take(part, positions, axis=1)
            yield rows, [_cells(part, i) for i in keep]


def _cells(array: np.ndarray, position: int) -> pa.Array:
    column = array[array.dtype.names[position]] if array.dtype.names else array[:, position]
    return pa.array(column.astype(column.dtype.newbyteorder("=")))
