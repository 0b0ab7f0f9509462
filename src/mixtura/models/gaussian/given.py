"""The parameters `weights_init`, `means_init` and `precisions_init`."""

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import finite_array
from mixtura.core import covariance
from mixtura.core.families import decomposition
from mixtura.core.frames import as_frame
from mixtura.core.schema import Roles
from mixtura.core.start.given import GivenStart
from mixtura.io.tables.frames import off_device
from mixtura.models.base import Estimator

STARTS = ("weights_init", "means_init", "precisions_init")


def given_start(model: Estimator, d: int) -> GivenStart:
    """The checked values of a model that is to be fitted on d columns."""
    count = model.n_components
    kind = decomposition.parse(model.covariance_type)[0]
    weights = _shaped(model.weights_init, "weights_init", (count,))
    if weights is not None and (weights.min() < 0 or abs(weights.sum() - 1) > 1e-5):
        raise ValueError("weights_init must be non-negative and sum to 1")
    covariances = None
    if model.precisions_init is not None:
        precisions = finite_array(off_device(model.precisions_init), "precisions_init")
        covariance.check(precisions, kind, count, d, "precisions_init")
        roots = covariance.roots(covariance.stacked(precisions, kind, d), "precisions_init")
        stack = covariance.inverses(covariance.inverse_roots(roots))
        covariances = covariance.unstacked(stack, kind)
    means = _shaped(means_in_order(model), "means_init", (count, d))
    return GivenStart(weights, means, covariances, kind)


def means_in_order(model: Estimator) -> ArrayLike | None:
    """`means_init`. The columns of a frame are matched to the model's by name."""
    frame = as_frame(model.means_init)
    if frame is None or not hasattr(model, "feature_names_in_"):
        return model.means_init
    try:
        return frame.rows(frame.schema.assign(Roles(model.schema)).cells)
    except ValueError as error:
        raise ValueError(f"means_init does not match the table: {error}") from error


def _shaped(values: ArrayLike | None, name: str, shape: tuple[int, ...]) -> np.ndarray | None:
    if values is None:
        return None
    array = finite_array(off_device(values), name)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
    return array
