"""Checks on arguments, and the one policy for seeds."""

import math
import re
from collections.abc import Sequence
from numbers import Integral
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

Seed = int | np.random.Generator | np.random.RandomState | None

# Counts reach kernels as 64-bit integers, with room to add to them.
_LARGEST_COUNT = 2**62


def is_count(value: object, least: int = 1, most: float = math.inf) -> TypeGuard[int]:
    """Whether `value` is an integer from `least` to `most`."""
    return isinstance(value, Integral) and least <= int(value) <= min(most, _LARGEST_COUNT)


def check_count(value: object, name: str, least: int = 1, most: float = math.inf) -> int:
    """The argument `name` as an int, which must be from `least` to `most`."""
    if not is_count(value, least, most):
        span = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{name} must be an integer {span}, not {value!r}")
    return int(value)


def check_names(names: Sequence[str] | None, width: int) -> tuple[str, ...] | None:
    """`names` as a tuple of one string a column, or None."""
    if names is None:
        return None
    if len(names) != width or not all(isinstance(name, str) for name in names):
        raise ValueError(f"feature_names must be {width} strings")
    return tuple(map(str, names))


def check_device(device: object) -> str | None:
    """The name of the GPU that a string or a ``torch.device`` means, or None for the CPU."""
    name = str(device)
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,3})?", name):
        raise ValueError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    return None if name == "cpu" else name


def finite_array(values: ArrayLike, name: str) -> np.ndarray:
    """A float64 copy of the argument `name`."""
    try:
        array = np.asarray(values).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers") from error
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def generator(random_state: Seed) -> np.random.Generator:
    """The generator for a user's `random_state`. None follows ``numpy.random.seed``."""
    if random_state is None or random_state is np.random:
        random_state = np.random.mtrand._rand  # noqa: SLF001
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "random_state must be None, an integer of at least 0, or a NumPy generator, not "
            f"{random_state!r}"
        ) from error


def saved_seed(random_state: Seed) -> int | None:
    """What a model file keeps of `random_state`. A generator belongs to one process."""
    return int(random_state) if isinstance(random_state, Integral) else None


def children(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """A generator for each of some independent tasks, so that they may run in any order."""
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=count)]
