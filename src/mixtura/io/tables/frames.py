"""Arrays and data frames in memory, as chunks."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixtura.io.tables.chunks import Chunk, Weights, checked
from mixtura.io.tables.reader import Column, require_numbers


def is_lazy(data: object) -> bool:
    """Whether this is a query, such as a polars LazyFrame, that `collect` turns into a frame."""
    return hasattr(type(data), "collect_schema") and hasattr(type(data), "collect")


def is_tensor(data: object) -> bool:
    """Whether this is a PyTorch tensor. If PyTorch has not been imported, nothing is."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def _off_device(data: Any) -> Any:
    """A tensor as an array, whatever its device, gradient and precision."""
    if not is_tensor(data):
        return data
    narrow = data.is_floating_point() and data.element_size() < 4  # NumPy has no bfloat16.
    return (data.float() if narrow else data).numpy(force=True)


def column_names(data: Any) -> tuple[str, ...] | None:
    """A frame's column names, if they are all strings."""
    if is_lazy(data):
        return tuple(data.collect_schema().names())
    names = data.column_names if _is_arrow(data) else getattr(data, "columns", None)
    if names is None or not all(isinstance(name, str) for name in names):
        return None
    return tuple(names)


def _is_arrow(data: object) -> bool:
    return hasattr(type(data), "column_names")


def feature_names(data: Any, weights: Weights) -> tuple[str, ...] | None:
    """The names of a frame's columns, less the one that `weights` may name."""
    names = column_names(data)
    if not isinstance(weights, str):
        return names
    if names is None or weights not in names:
        raise ValueError(f"there is no column {weights!r} to take the weights from")
    return tuple(name for name in names if name != weights)


def as_rows(data: Any) -> np.ndarray:
    """A 2-D array of numbers, with NaN for masked and null cells. It is a view where it can be."""
    data = data.collect() if is_lazy(data) else _off_device(data)
    if hasattr(data, "iloc") and data.ndim == 2:
        require_numbers(
            Column(str(name), None if kind.kind in "biuf" else f"values of type {kind}")
            for name, kind in data.dtypes.items()
        )
        single = all(kind == np.float32 for kind in data.dtypes)
        return data.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return _from_arrow(data)
    if hasattr(data, "toarray"):
        raise ValueError("sparse matrices are not supported: pass dense chunks of rows")
    rows = np.asarray(data)
    if rows.ndim != 2 or not rows.shape[1]:
        raise ValueError(f"expected a 2-D array of (rows, columns), not the shape {rows.shape}")
    if rows.dtype.kind == "O":
        try:
            rows = rows.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the rows hold something other than numbers: {error}") from error
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"the rows hold values of type {rows.dtype}, not real numbers")
    return np.where(data.mask, np.nan, rows) if np.ma.is_masked(data) else rows


def _from_arrow(data: Any) -> np.ndarray:
    import pyarrow as pa

    from mixtura.io.tables.binary import arrow_holds, arrow_rows

    table = pa.table(data)
    require_numbers(Column(field.name, arrow_holds(field.type)) for field in table.schema)
    return arrow_rows(table)


def with_cells(data: Any, complete: Callable[[Any], np.ndarray]) -> Any:
    """``complete(data)``, which fills in the missing cells, in the type of frame that `data` has.

    Columns with nothing missing are left as they are. Anything but a frame gives the array.
    """
    if is_lazy(data):
        # A query is run once, since a second run may give the rows in another order.
        return with_cells(data.collect(), complete).lazy()
    rows = complete(data)
    in_pandas = hasattr(data, "isetitem")
    if not (in_pandas or hasattr(data, "replace_column") or hasattr(data, "set_column")):
        return rows
    frame = data.copy() if in_pandas else data if _is_arrow(data) else data.clone()
    for j in np.flatnonzero(np.isnan(as_rows(data)).any(0)).tolist():
        if in_pandas:
            kind = data.dtypes.iloc[j]
            frame.isetitem(j, rows[:, j])
            if kind.kind == "f":
                frame.isetitem(j, frame.iloc[:, j].astype(kind))
        elif _is_arrow(data):
            import pyarrow as pa

            kind = data.field(j).type
            cells = pa.array(rows[:, j]).cast(kind if pa.types.is_floating(kind) else pa.float64())
            frame = frame.set_column(j, data.column_names[j], cells)
        else:
            old = data.to_series(j)
            new = type(old)(old.name, rows[:, j])
            frame.replace_column(j, new.cast(old.dtype) if old.dtype.is_float() else new)
    return frame


def arrange(data: Any, weights: Weights, names: Sequence[str] | None) -> tuple[np.ndarray, Weights]:
    """Rows with their columns in the order of `names`, and their weights, neither yet checked."""
    rows, own = as_rows(data), feature_names(data, weights)
    if names is not None and own is not None and sorted(own) != sorted(names):
        raise ValueError(f"its columns are {list(own)}, but they were {list(names)} at first")
    given, wanted = column_names(data), own if names is None else tuple(names)
    if given is None or wanted is None or given == wanted:
        return rows, weights
    if isinstance(weights, str):
        weights = rows[:, given.index(weights)]
    position = {name: j for j, name in enumerate(given)}
    return rows[:, [position[name] for name in wanted]], weights


def as_chunk(data: Any, weights: Weights, names: Sequence[str] | None, width: int | None) -> Chunk:
    """A checked chunk of a source that has these `names` and this `width`, where known."""
    if width is not None and np.shape(data) == (0,):
        return np.empty((0, width)), None
    rows, weights = arrange(data, weights, names)
    if width is not None and rows.shape[1] != width:
        raise ValueError(f"it has {rows.shape[1]} columns, but there were {width} at first")
    return checked(rows, _off_device(weights), names)
