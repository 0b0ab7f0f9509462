"""From what a user passes to an estimator to checked rows and weights."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from mixtura.core.columns import check_weights, unmasked
from mixtura.io.tables import frames
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.sources import as_source, is_source

_FLOATS: dict[str, Any] = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
_FEW_CELLS = 1 << 16


def checked_rows(
    model: BaseEstimator, X: Data, sample_weight: Weights, *, reset: bool, min_rows: int = 1
) -> tuple[np.ndarray, np.ndarray | None]:
    """An in-memory table as floats, and its weights, which may be named as one of its columns."""
    if isinstance(sample_weight, str):
        names = frames.feature_names(X, sample_weight) or ()
        X, sample_weight = X[list(names)], X[sample_weight]
    if hasattr(X, "columns"):
        rows = frames.as_rows(X)  # This names any column of text or dates.
        validate_data(model, X, reset=reset, skip_check_array=True)
        rows = check_array(rows, ensure_min_samples=min_rows, **_FLOATS)
    elif not reset and _is_ready(model, X) and len(X) >= min_rows:
        rows = X
    else:
        rows = validate_data(
            model, unmasked(X), reset=reset, ensure_min_samples=min_rows, **_FLOATS
        )
    return rows, check_weights(sample_weight, len(rows))


def _is_ready(model: BaseEstimator, X: Any) -> TypeGuard[np.ndarray]:
    """Whether X is a few rows that scikit-learn's checks, which take longer than scoring, pass."""
    return (
        type(X) is np.ndarray
        and X.dtype in _FLOATS["dtype"]
        and X.shape[1:] == (getattr(model, "n_features_in_", None),)
        and 0 < X.size <= _FEW_CELLS
        and not (hasattr(model, "feature_names_in_") or np.isinf(X).any())
    )


def set_features(model: BaseEstimator, d: int, names: Sequence[str] | None) -> None:
    """Record the columns that a model was fitted on."""
    model.n_features_in_ = d
    vars(model).pop("feature_names_in_", None)
    if names is not None:
        model.feature_names_in_ = np.array(names, dtype=object)


def chunks_for(
    model: BaseEstimator, X: Data, sample_weight: Weights = None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Rows for a fitted model, and their weights. A source's columns are matched by name."""
    if not is_source(X):
        yield checked_rows(model, X, sample_weight, reset=False)
        return
    source = as_source(X, sample_weight)
    order, empty = column_order(model, source.names), True
    for rows, weights in source.chunks():
        empty = False
        yield rows[:, order], weights
    if empty:
        raise ValueError("the data has no rows")


def column_order(model: BaseEstimator, names: Sequence[str] | None) -> list[int] | slice:
    """Where a fitted model's columns are among those with these names."""
    wanted = list(getattr(model, "feature_names_in_", ()))
    if not (wanted and names):
        return slice(None)
    places = {name: j for j, name in enumerate(names)}
    if absent := [name for name in wanted if name not in places]:
        raise ValueError(f"the data lacks the columns {absent}, which the model was fitted on")
    return [places[name] for name in wanted]
