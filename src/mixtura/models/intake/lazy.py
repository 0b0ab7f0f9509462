"""Per-row results that are lazy when the rows are a Dask collection."""

import functools
from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mixtura.io.tables.sources import is_dask
from mixtura.models.base import Estimator

Model = TypeVar("Model", bound=Estimator)


def lazy_on_dask(method: Callable[[Model, Any], np.ndarray]) -> Callable[[Model, Any], Any]:
    """Make a method with a result for each row return a Dask collection for a Dask collection."""

    @functools.wraps(method)
    def per_row(self: Model, X: Any) -> Any:
        if not is_dask(X):
            return method(self, X)
        from mixtura.io.tables.dask_source import map_rows

        check_is_fitted(self)
        model = deepcopy(self)  # The result must not follow a later fit.
        if X.npartitions > 1:
            model.n_jobs = 1  # Dask runs the blocks side by side.
        schema = self.schema
        names = schema.names if method.__name__ == "transform" else None
        # A task is pickled with `per_row`, which is what the method's name leads to.
        return map_rows(functools.partial(_on_rows, per_row, model), X, schema, names)

    return per_row


def _on_rows(method: Callable[..., np.ndarray], model: Estimator, rows: np.ndarray) -> Any:
    # As a list of chunks, rows whose columns are matched already need no names.
    return method(model, [rows])
