"""From what a user passes to an estimator to checked rows and weights."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from mixtura.core.columns import check_weights, unmasked
from mixtura.core.frames import as_frame
from mixtura.core.held import held
from mixtura.core.schema import Column, Roles, Schema
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.frames import off_device, side_cells, weighted, with_side
from mixtura.io.tables.sources import as_source, is_source
from mixtura.models.base import Estimator
from mixtura.models.intake.sides import Sides, side_names, side_values

_CHECKED_ROWS = 1 << 14


def roles_for(model: Estimator, *, reset: bool, sides: Sides | None = None) -> Roles:
    """What `model` asks of a table. Unless it is `reset`, that is the columns that it has."""
    # A warm start goes on from parameters that belong to named columns.
    warm = getattr(model, "warm_start", False) and hasattr(model, "feature_names_in_")
    features = model.schema if warm or not reset else None
    sides = sides or {}
    labels, errors = side_names(sides.get("label")), side_names(sides.get("error"))
    return Roles(features, None, labels, errors, None if features else model.wanted_categories)


def checked_rows(
    model: Estimator,
    X: Data,
    sample_weight: Weights,
    *,
    reset: bool,
    min_rows: int = 1,
    sides: Sides | None = None,
    learn: bool = False,
) -> tuple[np.ndarray, np.ndarray | None]:
    """A table in memory as floats, and its weights. With `reset`, its columns become the model's.

    Each row ends with any label and errors: the values or the columns in `sides`. With
    `learn`, the model's columns of words gain any new ones.
    """
    if not reset and not sides and sample_weight is None and _is_ready(model, X):
        return _as_floats(model, X, min_rows), None
    X, sample_weight = off_device(X), off_device(sample_weight)
    roles = weighted(roles_for(model, reset=reset, sides=sides), sample_weight)
    roles = replace(roles, categories=model.wanted_categories) if learn else roles
    frame, in_order = as_frame(X, roles), True
    if frame is None:
        rows = _as_floats(model, unmasked(X), min_rows)
        schema = Schema.of(None, rows.shape[1])
        if roles.weight or roles.side:
            schema.assign(roles)  # Which says that there is no such column.
    else:
        schema, cells, weight = frame.assign(roles)
        rows = _as_floats(model, frame.rows(cells, schema), min_rows)
        sample_weight = sample_weight if weight is None else frame.rows([weight])[:, 0]
        in_order = cells == sorted(cells)
    for role, side in side_values(sides).items():
        beside = side_cells(side, len(rows), role, schema.features, in_order)
        schema = schema.plus([Column("", role=role)] * beside.shape[1])
        rows = with_side(rows, beside, role, len(schema.features))
    if reset:
        model.set_schema(schema)
    elif roles.features is not None:
        _compare(type(model).__name__, roles.features, schema)
        if learn and schema.worded:
            model.set_schema(roles.features.with_levels(range(len(schema.features)), schema))
    return rows, check_weights(sample_weight, len(rows))


def _is_ready(model: Estimator, X: Data) -> bool:
    """Whether X is an array with nothing to match. Matching takes as long as scoring few rows."""
    width = getattr(model, "n_features_in_", None)
    plain = type(X) is np.ndarray and X.shape[1:] == (width,) and X.dtype.kind not in "OU"
    return plain and not hasattr(model, "feature_names_in_")


def _as_floats(model: Estimator, X: Any, min_rows: int) -> np.ndarray:
    """X as scikit-learn's `check_array` gives it, which is left to word what is wrong.

    That function takes longer than scoring a few rows, and edits every thread's warning filters.
    """
    if (on_gpu := held(X)) is not None:
        if len(X) < min_rows or not X.shape[1]:
            raise ValueError(f"X has the shape {X.shape}: it needs a column, and {min_rows} row(s)")
        if on_gpu.has_infinity():
            raise ValueError("Input X contains infinity; mark a missing value with NaN")
        return X
    rows = np.asarray(X) if isinstance(X, np.ndarray | list | tuple) else np.empty(0)
    if rows.ndim == 2 and rows.dtype.kind in "biuf" and len(rows) >= min_rows and rows.shape[1]:
        rows = rows if rows.dtype == np.float32 else rows.astype(np.float64, copy=False)
        blocks = range(0, len(rows), _CHECKED_ROWS)
        if not any(np.isinf(rows[start : start + _CHECKED_ROWS]).any() for start in blocks):
            return rows
    return check_array(
        X,
        dtype=[np.float64, np.float32],
        ensure_all_finite="allow-nan",
        ensure_min_samples=min_rows,
        estimator=model,
        input_name="X",
    )


def _compare(kind: str, fitted: Schema, given: Schema) -> None:
    """Say, in scikit-learn's words, where columns could only be matched by position."""
    if given.named and not fitted.named:
        warnings.warn(
            f"X has feature names, but {kind} was fitted without feature names", stacklevel=2
        )
    if fitted.named and not given.named:
        warnings.warn(
            f"X does not have valid feature names, but {kind} was fitted with feature names",
            stacklevel=2,
        )
    if len(given.features) != len(fitted.features):
        raise ValueError(
            f"X has {len(given.features)} features, but {kind} is expecting "
            f"{len(fitted.features)} features as input."
        )


def chunks_for(
    model: Estimator, X: Data, sample_weight: Weights = None, sides: Sides | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Rows with the columns of a fitted model and then any `sides`, and their weights."""
    if not is_source(X):
        yield checked_rows(model, X, sample_weight, reset=False, sides=sides)
        return
    empty = True
    roles = roles_for(model, reset=False, sides=sides)
    for chunk in as_source(X, sample_weight, roles=roles, sides=side_values(sides)).chunks():
        empty = False
        yield chunk
    if empty:
        raise ValueError("the data has no rows")
