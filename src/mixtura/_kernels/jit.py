"""The decorators that every kernel uses."""

from collections.abc import Callable
from typing import Any

import numba

# No "nnan" or "ninf": missing cells are NaN, and the log of a zero weight is -inf.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop that Python calls, and cache it on disk if anywhere is writable."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return numba.njit(**_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It is inlined, and cached as part of them."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
