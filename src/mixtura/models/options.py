"""Checks on the parameters that several estimators have."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator

from mixtura._checks import check_count
from mixtura._parallel import thread_count


def check_common(
    model: BaseEstimator, least: Mapping[str, int], choices: Mapping[str, Sequence[str]]
) -> None:
    """Check a flat or deep model's counts, its choices, and the parameters that both have."""
    for name, bound in least.items():
        check_count(getattr(model, name), name, bound)
    check_choices(model, choices)
    valid = isinstance(model.tol, Real) and float(model.tol) >= 0
    require_valid(model, "tol", valid, "a number >= 0")
    check_flags(model, "warm_start")
    thread_count(model.n_jobs)


def check_choices(model: BaseEstimator, choices: Mapping[str, Sequence[str]]) -> None:
    """Check parameters that are each one of some words."""
    for name, allowed in choices.items():
        value = getattr(model, name)
        require_valid(model, name, isinstance(value, str) and value in allowed, f"one of {allowed}")


def check_flags(model: BaseEstimator, *names: str) -> None:
    """Check parameters that are True or False."""
    for name in names:
        valid = isinstance(getattr(model, name), bool | np.bool_)
        require_valid(model, name, valid, "True or False")


def check_floor(model: BaseEstimator) -> None:
    """Check `reg_covar`."""
    if isinstance(model.reg_covar, str):
        valid = model.reg_covar == "auto"
    else:
        floor = np.asarray(model.reg_covar)
        numbers = floor.dtype.kind in "iuf" and floor.ndim <= 1
        valid = numbers and bool(((floor >= 0) & (floor < math.inf)).all())
    require_valid(model, "reg_covar", valid, "'auto', a number >= 0, or one a column")


def require_valid(model: BaseEstimator, name: str, valid: bool, wanted: str) -> None:
    """Raise, unless the parameter `name` is `valid`, an error that says what is `wanted`."""
    if not valid:
        raise ValueError(f"{name} must be {wanted}, not {getattr(model, name)!r}")
