"""Data frames of any library, through narwhals: their schema, their numbers, and their gaps."""

from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from mixtura.core.categories import Words, grown, with_categories, words_for
from mixtura.core.schema import Assignment, Column, Roles, Schema, distinct_names

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    import pyarrow as pa

#: float64 holds every integer up to this.
EXACT_INTEGERS = 2**53


def as_frame(data: Any, roles: Roles | None = None) -> "Frame | None":
    """A frame, a series or an array of records as a `Frame`. Anything else gives None.

    If `roles` take words, rows that hold any are a frame too.
    """
    if data is None:
        return None
    fields = getattr(getattr(data, "dtype", None), "names", None)
    if not fields and isinstance(data, np.ndarray | list | tuple):
        fitted = roles.features.columns if roles and roles.features else ()
        worded = any(c.type == "text" and c.role in ("feature", "kept") for c in fitted)
        learns = roles is not None and roles.categories is not None
        return _from_objects(data, worded) if worded or learns else None
    import narwhals.stable.v2 as nw

    native = _from_records(data, fields) if fields else data
    if nw.dependencies.is_pandas_like_series(native):
        native = native.to_frame()
    elif type(native).__module__.startswith("pyarrow") and hasattr(native, "schema"):
        import pyarrow as pa

        native = pa.table(native)
    labels = None
    # narwhals wants distinct strings, which pandas and Arrow do not promise.
    if nw.dependencies.is_pandas_like_dataframe(native):
        labels = native.columns.tolist()
        if (names := distinct_names(list(map(str, labels)))) != labels:
            native = native.set_axis(names, axis=1)
    elif nw.dependencies.is_pyarrow_table(native):
        native = native.rename_columns(distinct_names(native.column_names))
    table = nw.from_native(native, pass_through=True, allow_series=True)
    if isinstance(table, nw.Series):
        return Frame(table.rename(table.name or "0").to_frame(), [table.name or 0], data)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    return Frame(table, labels or table.columns, data) if isinstance(table, nw.DataFrame) else None


def matched(X: Any, schema: Schema) -> tuple[Any, list[int] | None]:
    """The features of `schema` in a frame, and where they were. Anything else is left as it is."""
    roles = Roles(schema)
    frame = as_frame(X, roles)
    if frame is None:
        return X, None
    found = frame.assign(roles)
    return frame.rows(found.cells, found.schema), found.cells


def _from_objects(data: Any, expected: bool) -> "Frame | None":
    """Rows of words and numbers. Unless words are `expected`, there must be some."""
    if isinstance(data, np.ndarray) and data.dtype.kind not in "OU":
        return None
    cells = np.asarray(data, object)
    if cells.ndim != 2 or not (expected or any(isinstance(cell, str) for cell in cells.flat)):
        return None
    import narwhals.stable.v2 as nw
    import pyarrow as pa

    table = pa.table({str(j): _as_arrow(column) for j, column in enumerate(cells.T)})
    return Frame(nw.from_native(table, eager_only=True), range(cells.shape[1]), cells)


def _as_arrow(cells: np.ndarray) -> "pa.Array":
    """Objects as their common type, or else as text."""
    import pyarrow as pa

    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        gaps = [cell is None or cell != cell for cell in cells]  # NaN is unlike itself.
        return pa.array(cells.astype(str), mask=np.array(gaps, bool))


def _from_records(data: Any, fields: Sequence[str]) -> Any:
    """NumPy's records, or an astropy table, as an Arrow table."""
    import pyarrow as pa

    columns = {}
    for name in fields:
        values = np.asarray(data[name])
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if values.ndim == 1 and values.dtype.kind in "biufUS":
            columns[name] = pa.array(values, mask=np.ma.getmaskarray(data[name]))
        else:
            columns[name] = pa.array(map(str, values), pa.string())
    return pa.table(columns)


class Frame:
    """A table in memory. `labels` are what `original` calls its columns."""

    def __init__(self, table: "nw.DataFrame[Any]", labels: Sequence[object], original: Any) -> None:
        self.table, self._original = table, original
        self._dtypes = list(table.schema.values())
        names = table.columns
        # As in scikit-learn, numbers are not names. Those that pandas makes up mean nothing at all.
        named = any(isinstance(label, str) for label in labels)
        made_up = not named and list(labels) == list(range(len(labels)))
        columns = []
        for name, dtype in zip(names, self._dtypes, strict=True):
            kind = self._type(name, dtype)
            detail = f"values of type {dtype}" if kind == "other" else ""
            columns.append(Column("" if made_up else name, kind, detail=detail))
        self.schema = Schema(tuple(columns), named)
        self._words: dict[int, Words] = {}

    def words(self, position: int) -> Words:
        """A column's cells as text."""
        if position not in self._words:
            import narwhals.stable.v2 as nw

            series = self.table[:, position]
            if self._dtypes[position] in (nw.Object, nw.Unknown):
                objects = series.to_numpy().astype(object)
                objects[series.is_null().to_numpy()] = None
                cells = _as_arrow(objects)
            else:
                cells = series.to_arrow()
            self._words[position] = Words.of(cells)
        return self._words[position]

    def assign(self, roles: Roles) -> Assignment:
        """`Schema.assign`, with any words that `roles` are to learn."""
        if roles.categories is None:
            return self.schema.assign(roles)
        if roles.features is None:
            text = [j for j, column in enumerate(self.schema.columns) if column.type == "text"]
            counts = {j: self.words(j).counts() for j in text}
            return with_categories(self.schema, counts, roles.categories).assign(roles)
        schema, cells, weight = self.schema.assign(roles)
        changes = {
            j: grown(schema.columns[j], self.words(cells[j]).counts()) for j in schema.worded
        }
        return Assignment(schema.changed(changes), cells, weight)

    def rows(self, positions: Sequence[int], schema: Schema | None = None) -> np.ndarray:
        """These columns, with NaN for nulls, in float32 or float64 as NumPy would join them.

        They are numeric, but for those whose words are numbered in the `schema` that they make.
        """
        import narwhals.stable.v2 as nw

        levels = {positions[j]: schema.columns[j].levels for j in schema.worded} if schema else {}
        dtypes = [nw.String if j in levels else self._dtypes[j] for j in positions]
        exact = (nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16)
        single = nw.Float32 in dtypes and all(dtype in exact for dtype in dtypes)
        if set(dtypes) in ({nw.Float32()}, {nw.Float64()}):
            every = list(positions) == list(range(len(self._dtypes)))
            rows = (self.table if every else self.table[:, list(positions)]).to_numpy()
            if rows.dtype.kind == "f":  # Often a view.
                return rows
        columns = np.empty((len(dtypes), len(self.table)), np.float32 if single else np.float64)
        for column, j in zip(columns, positions, strict=True):
            if j in levels:
                column[:] = self.words(j).coded(levels[j] or ())
                continue
            series = self.table[:, j]
            values = series.to_numpy()
            if values.dtype.kind not in "biuf" or series.null_count():
                values = np.where(series.is_null().to_numpy(), np.nan, values.astype(object))
            column[:] = values
        return columns.T

    def filled(self, found: Assignment, after: np.ndarray) -> Any:
        """A frame like the original, with the gaps in the `found` columns taken from `after`."""
        import narwhals.stable.v2 as nw

        original, positions, own = self._original, found.cells, found.schema.columns
        missing = np.isnan(self.rows(positions, found.schema))
        fills = {
            j: after[:, j] if own[j].levels is None else words_for(after[:, j], own[j])
            for j in np.flatnonzero(missing.any(0)).tolist()
        }
        if getattr(getattr(original, "dtype", None), "names", None):
            gaps = {original.dtype.names[positions[j]]: (missing[:, j], fills[j]) for j in fills}
            return _filled_records(original, gaps)
        if isinstance(original, np.ndarray):
            cells = original.copy()
            for j, values in fills.items():
                cells[missing[:, j], positions[j]] = values[missing[:, j]]
            return cells
        columns = [
            _filled(self.table[:, positions[j]], np.flatnonzero(missing[:, j]), values)
            for j, values in fills.items()
        ]
        table = self.table.clone()
        native = (table.with_columns(*columns) if columns else table).to_native()
        if nw.dependencies.is_into_series(original):
            series = nw.from_native(native, eager_only=True)[:, 0]
            return series.rename(getattr(original, "name", "")).to_native()
        if nw.dependencies.is_pandas_like_dataframe(original):
            return native.set_axis(original.columns, axis=1)
        if nw.dependencies.is_pyarrow_table(native) and hasattr(original, "column_names"):
            whole = nw.dependencies.is_pyarrow_table(original)
            arrays = [column if whole else column.combine_chunks() for column in native.columns]
            metadata = original.schema.metadata
            return type(original).from_arrays(arrays, original.column_names, metadata=metadata)
        return native.lazy() if nw.dependencies.is_polars_lazyframe(original) else native

    def _type(self, name: str, dtype: "nw.dtypes.DType") -> str:
        import narwhals.stable.v2 as nw

        if dtype.is_numeric():
            return "integer" if dtype.is_integer() else "real"
        if dtype == nw.Boolean:
            return "boolean"
        series = self.table[name]
        if 0 < series.null_count() == len(series):
            return "empty"
        if dtype.is_temporal():
            return "time"
        if dtype in (nw.String, nw.Enum) and not _is_pandas_category(series):
            return "text"
        if dtype in (nw.Categorical, nw.Enum):
            return "text" if _type_of(series.cat.get_categories()) == "text" else "category"
        return _type_of(series.drop_nulls()) if dtype in (nw.Object, nw.Unknown) else "other"


def _is_pandas_category(series: "nw.Series[Any]") -> bool:
    return str(getattr(series.to_native(), "dtype", "")) == "category"


def _type_of(series: "nw.Series[Any]") -> str:
    """The type of values that only they themselves can tell."""
    values = series.to_numpy()
    if values.dtype.kind in "biuf":
        return "real"
    numeric = all(issubclass(kind, Real | Decimal | np.bool_) for kind in set(map(type, values)))
    return "real" if numeric and values.dtype.kind == "O" else "text"


def _filled_records(data: Any, columns: dict[str, tuple[np.ndarray, np.ndarray]]) -> Any:
    """A copy of records, whose columns cannot change their types, with values in their gaps."""
    data = data.copy()
    for name, (gaps, column) in columns.items():
        fills = column[gaps].round() if data.dtype[name].kind in "biu" else column[gaps]
        data[name][gaps] = fills * data[name].unit if hasattr(data[name], "to_value") else fills
    return data


def _filled(series: "nw.Series[Any]", gaps: np.ndarray, values: np.ndarray) -> "nw.Series[Any]":
    """A column with `values` in its gaps. It becomes float64 only if no other cell changes."""
    import narwhals.stable.v2 as nw

    dtype, places = series.dtype, gaps.tolist()
    fills: Any = values[gaps]
    coded = values.dtype == object or dtype in (nw.Categorical, nw.Enum, nw.Boolean)
    if coded and (column := _with_categories(series, gaps, fills)) is not None:
        return column
    if dtype.is_float():
        return series.scatter(places, fills.astype(np.float32) if dtype == nw.Float32 else fills)
    if isinstance(dtype, nw.Decimal):
        fills = [Decimal(f"{fill:.{dtype.scale}f}") for fill in fills]
    elif dtype.is_integer() and np.abs(values).max() >= EXACT_INTEGERS:
        fills = list(map(round, fills.tolist()))
    elif dtype != nw.Object and values.dtype != object:
        return nw.new_series(series.name, values, nw.Float64, backend=series.implementation)
    return series.scatter(places, fills)


def _with_categories(
    series: "nw.Series[Any]", gaps: np.ndarray, fills: np.ndarray
) -> "nw.Series[Any] | None":
    """A column of words, codes or Booleans in its own type, unless that cannot hold the `fills`."""
    import narwhals.stable.v2 as nw

    dtype, places = series.dtype, gaps.tolist()
    if dtype == nw.Boolean:
        if not np.isin(fills, (0, 1)).all():
            return None
        # By way of integers, since Arrow up to release 24 spoils the Booleans that it scatters.
        return series.cast(nw.Int8).scatter(places, fills.astype(np.int8)).cast(nw.Boolean)
    if _is_pandas_category(series):
        native = series.to_native().copy()
        known = native.cat.categories.tolist()
        new = [fill for fill in dict.fromkeys(fills.tolist()) if fill not in known]
        if new and fills.dtype != object:
            return None
        native = native.cat.add_categories(new)
        native.iloc[gaps] = fills
        return nw.from_native(native, series_only=True)
    if fills.dtype != object:
        return None
    if series.implementation.is_pandas_like():  # Where a cast would change objects to strings.
        native = series.to_native()
        native = native.copy() if dtype == nw.String else native.astype(object)
        native.iloc[gaps] = fills
        return nw.from_native(native, series_only=True)
    words = series.cast(nw.String).scatter(places, fills.tolist())
    return words.cast(dtype) if dtype in (nw.Categorical, nw.Enum) else words
