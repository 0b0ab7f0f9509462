"""Checks on `GaussianMixture`'s parameters, and the parts of a start that a user gives."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.base import BaseEstimator

from mixtura._checks import check_count, finite_array, is_count
from mixtura._parallel import thread_count
from mixtura.core import covariance
from mixtura.core.em import families
from mixtura.core.mixture import Mixture
from mixtura.core.start.sample import METHODS
from mixtura.models.intake.weights import WEIGHT_TYPES

if TYPE_CHECKING:
    from mixtura.models.gaussian.base import FlatMixture

_LEAST = {
    "n_components": 1,
    "max_iter": 0,
    "n_init": 1,
    "verbose": 0,
    "verbose_interval": 1,
    "refine_passes": 0,
}
_CHOICES = {
    "init_params": METHODS,
    "algorithm": ("exact", "truncated"),
    "weight_type": WEIGHT_TYPES,
}


def check_parameters(model: "FlatMixture", covariance_types: Sequence[str]) -> None:
    """Raise a ValueError that names the first parameter with a value that it cannot take."""
    check_common(model, _LEAST, {"covariance_type": covariance_types, **_CHOICES})
    size = model.coreset_size
    valid = size is None or is_count(size, model.n_components)
    require_valid(model, "coreset_size", valid, "None or an integer >= n_components")


def check_common(
    model: BaseEstimator, least: Mapping[str, int], choices: Mapping[str, Sequence[str]]
) -> None:
    """Check a flat or deep model's counts, its choices, and the parameters that both have."""
    require = partial(require_valid, model)
    for name, bound in least.items():
        check_count(getattr(model, name), name, bound)
    for name, allowed in choices.items():
        value = getattr(model, name)
        require(name, isinstance(value, str) and value in allowed, f"one of {allowed}")
    require("tol", isinstance(model.tol, Real) and float(model.tol) >= 0, "a number >= 0")
    require("warm_start", isinstance(model.warm_start, bool | np.bool_), "True or False")
    require("reg_covar", _is_floor(model.reg_covar), "'auto', a number >= 0, or one a column")
    thread_count(model.n_jobs)


def require_valid(model: BaseEstimator, name: str, valid: bool, wanted: str) -> None:
    """Raise, unless the parameter `name` is `valid`, an error that says what is `wanted`."""
    if not valid:
        raise ValueError(f"{name} must be {wanted}, not {getattr(model, name)!r}")


def _is_floor(value: ArrayLike) -> bool:
    if isinstance(value, str):
        return value == "auto"
    floor = np.asarray(value)
    if floor.dtype.kind not in "iuf" or floor.ndim > 1:
        return False
    return bool(((floor >= 0) & (floor < math.inf)).all())


@dataclass(frozen=True)
class GivenStart:
    """What `weights_init`, `means_init` and `precisions_init` fix of the start."""

    weights: np.ndarray | None
    means: np.ndarray | None
    covariances: np.ndarray | None
    covariance_type: str

    @classmethod
    def of(cls, model: "FlatMixture", d: int) -> "GivenStart":
        """The checked values of a model that is to be fitted on d columns."""
        count, kind = model.n_components, families.parse(model.covariance_type)[0]
        weights = _shaped(model.weights_init, "weights_init", (count,))
        if weights is not None and (weights.min() < 0 or abs(weights.sum() - 1) > 1e-5):
            raise ValueError("weights_init must be non-negative and sum to 1")
        covariances = None
        if model.precisions_init is not None:
            precisions = finite_array(model.precisions_init, "precisions_init")
            covariance.check(precisions, kind, count, d, "precisions_init")
            roots = covariance.roots(covariance.stacked(precisions, kind, d), "precisions_init")
            stack = covariance.inverses(covariance.inverse_roots(roots))
            covariances = covariance.unstacked(stack, kind)
        return cls(weights, _shaped(model.means_init, "means_init", (count, d)), covariances, kind)

    def mixture(self) -> Mixture | None:
        """The start, if all of it is given."""
        if self.weights is None or self.means is None or self.covariances is None:
            return None
        return Mixture(self.weights, self.means, self.covariances, self.covariance_type)

    def over(self, found: Mixture) -> Mixture:
        """`found`, with what is given in place of its own."""
        if self.weights is None and self.means is None and self.covariances is None:
            return found
        if self.means is None:
            found = found._of(linear_sum_assignment(self._mismatch(found))[1])
        return Mixture(
            found.weights if self.weights is None else self.weights,
            found.means if self.means is None else self.means,
            found.covariances if self.covariances is None else self.covariances,
            self.covariance_type,
        )

    def _mismatch(self, found: Mixture) -> np.ndarray:
        """What the likelihood loses if each given component takes each found cluster, (K, K)."""
        costs = np.zeros((found.n_components,) * 2)
        if self.weights is not None:
            costs -= np.log(np.maximum(self.weights, 1e-300))[:, None]
        if self.covariances is not None:
            given = Mixture(found.weights, found.means, self.covariances, self.covariance_type)
            precisions = covariance.inverses(given._whiteners).reshape(len(given._stack), -1)
            traces = precisions @ found._stack.reshape(precisions.shape).T
            costs += traces / 2 - given._log_peaks[:, None]
        return costs * found.weights


def _shaped(values: ArrayLike | None, name: str, shape: tuple[int, ...]) -> np.ndarray | None:
    if values is None:
        return None
    array = finite_array(values, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
    return array
