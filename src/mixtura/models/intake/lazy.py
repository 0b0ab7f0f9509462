"""Per-row results that are lazy when the rows are a Dask collection."""

import functools
from collections.abc import Callable
from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mixtura.core.schema import Roles
from mixtura.io.tables.sources import is_dask
from mixtura.models.base import Estimator
from mixtura.models.intake.sides import side_names


def lazy_on_dask(method: Callable[..., np.ndarray]) -> Callable[..., Any]:
    """Make a method with a result for each row return a Dask collection for a Dask collection."""

    @functools.wraps(method)
    def per_row(self: Estimator, X: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(self, X, **options)
        from mixtura.io.tables.dask_source import map_rows

        check_is_fitted(self)
        model = deepcopy(self)  # The result must not follow a later fit.
        if X.npartitions > 1:
            model.n_jobs = 1  # Dask runs the blocks side by side.
        schema = self.schema
        names = schema.names if method.__name__ == "transform" else None
        errors = options.get("errors")
        if errors is None:
            errors = [column.name for column in schema.having("error").columns if column.name]
        if not (side_names(errors) or isinstance(errors, Real) or len(errors) == 0):
            raise ValueError("for a lazy result, the errors must be named columns of a Dask frame")
        # The rows arrive as arrays, with their columns matched already.
        model.set_schema(schema.nameless())
        # A task is pickled with `per_row`, which is what the method's name leads to.
        task = functools.partial(_on_rows, per_row, model, options)
        return map_rows(task, X, Roles(schema, errors=side_names(errors)), names)

    return per_row


def _on_rows(
    method: Callable[..., np.ndarray], model: Estimator, options: dict[str, Any], cells: np.ndarray
) -> Any:
    rows, errors = np.hsplit(cells, [model.n_features_in_])
    return method(model, rows, **(options | {"errors": errors} if errors.shape[1] else options))
