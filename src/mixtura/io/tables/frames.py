"""Arrays, tensors and data frames in memory, as chunks."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from mixtura.core.columns import unmasked
from mixtura.core.frames import as_frame
from mixtura.core.schema import Roles, Schema, require_numbers
from mixtura.io.tables.chunks import Chunk, Weights, checked


def is_lazy(data: object) -> bool:
    """Whether this is a query, such as a polars LazyFrame, that `collect` turns into a frame."""
    return hasattr(type(data), "collect_schema") and hasattr(type(data), "collect")


def is_tensor(data: object) -> bool:
    """Whether this is a PyTorch tensor. If PyTorch has not been imported, nothing is."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def off_device(data: Any) -> Any:
    """A tensor as an array, whatever its device, gradient and precision."""
    if not is_tensor(data):
        return data
    narrow = data.is_floating_point() and data.element_size() < 4  # NumPy has no bfloat16.
    return (data.float() if narrow else data).numpy(force=True)


def _as_array(data: Any) -> np.ndarray:
    """A 2-D array of numbers, with NaN for masked cells. It is a view where it can be."""
    if hasattr(data, "toarray"):
        raise ValueError("sparse matrices are not supported: pass dense chunks of rows")
    rows = np.asarray(off_device(data))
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


def weighted(roles: Roles, weights: Weights) -> Roles:
    """`roles`, with the column that `weights` may name."""
    return replace(roles, weight=weights) if isinstance(weights, str) else roles


def arrange(data: Any, weights: Weights, roles: Roles) -> tuple[Schema, np.ndarray, Weights]:
    """The schema of an array or a frame under `roles`, its cells, and its weights, unchecked."""
    roles, frame = weighted(roles, weights), as_frame(data, roles)
    if frame is None:
        rows = _as_array(data)
        schema = Schema.of(None, rows.shape[1])
        schema.assign(roles)  # An array has nothing to arrange, but may lack what is asked.
        if roles.features is not None:
            schema = schema.with_levels(range(len(schema)), roles.features)
        return schema, rows, off_device(weights)
    schema, cells, weight = frame.assign(roles)
    if not schema.features:
        raise ValueError("no column is left to use")
    rows = frame.rows(cells, schema)
    return schema, rows, weights if weight is None else frame.rows([weight])[:, 0]


def is_blank(data: Any) -> bool:
    """Whether this is an empty list or array, which does not even tell its columns."""
    return isinstance(data, list | tuple | np.ndarray) and np.shape(data) == (0,)


def as_chunk(data: Any, weights: Weights, roles: Roles) -> tuple[Schema, Chunk]:
    """The schema of an array or a frame under `roles`, and its checked chunk."""
    if roles.features is not None and is_blank(data):
        return roles.features, (np.empty((0, len(roles.features.cells))), None)
    schema, rows, weights = arrange(data, weights, roles)
    return schema, checked(rows, weights, schema)


def side_cells(side: Any, n: int, role: str, features: Schema, in_order: bool = True) -> np.ndarray:
    """The labels or errors of n rows, as (n, s). A frame of errors is matched to the `features`.

    Errors that cannot be matched need features that the table had `in_order`.
    """
    if role == "error" and isinstance(side, Real):
        return np.full((n, len(features)), float(side))
    frame, order = as_frame(side), None
    if frame is not None and role == "error":
        order = frame.schema.paired_with(features)
    if role == "error" and order is None and not in_order:
        raise ValueError(
            "the columns are in another order than the model's, so name the errors after them"
        )
    try:
        if frame is None:
            cells = np.asarray(unmasked(off_device(side)))
        else:
            order = order or list(range(len(frame.schema)))
            require_numbers(c for c in frame.schema.at(order).columns if c.type != "empty")
            cells = frame.rows(order)
        cells = cells.astype(np.float32 if cells.dtype == np.float32 else np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the {role}s must be numbers ({error})") from error
    if cells.ndim == 0 or len(cells) != n:
        raise ValueError(f"there are {n} rows, but the {role}s have the shape {cells.shape}")
    return cells.reshape(n, math.prod(cells.shape[1:]))


def with_side(rows: np.ndarray, beside: np.ndarray, role: str, d: int) -> np.ndarray:
    """Rows of d features, with labels or errors in their place: labels first, and errors last."""
    if role == "error":
        return np.hstack([rows, beside])
    # Labels are small integers, so they need not widen float32 rows.
    return np.hstack([rows[:, :d], beside.astype(rows.dtype), rows[:, d:]])


def with_cells(data: Any, schema: Schema | None, complete: Callable[[Any], np.ndarray]) -> Any:
    """A frame with the gaps in the columns of `schema` filled in, and all else as it was.

    `complete` gives those columns of a table without gaps. Anything but a frame gives its result.
    """
    roles = Roles(schema)
    frame = as_frame(data, roles)
    if frame is None:
        return complete(data)
    found = frame.assign(roles)
    # A query has been run by now. A second run might give the rows in another order.
    return frame.filled(found, complete(frame.table.to_native() if frame.schema.named else data))
