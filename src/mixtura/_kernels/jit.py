"""The decorators that every kernel uses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

from mixtura._kernels.cache import KernelCache

# No "nnan" or "ninf": missing cells are NaN, and the log of a zero weight is -inf.
# "reassoc" lets sums vectorise. It may also cancel (x + c) - c, so code that counts on a rounding
# must go through `simd.rounded`.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}


def kernel(
    function: Callable[..., Any], boundscheck: bool = False, allocates: bool = True
) -> Callable[..., Any]:
    """Compile a loop that Python calls, and cache it on disk if anywhere is writable."""
    compiled = numba.njit(boundscheck=boundscheck, _nrt=allocates, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return compiled


def helper(function: Callable[..., Any], boundscheck: bool = False) -> Callable[..., Any]:
    """Compile a function that only kernels call. It is inlined, and cached as part of them."""
    inlined = {"no_cpython_wrapper": True, "forceinline": True}
    return numba.njit(boundscheck=boundscheck, **inlined, **_OPTIONS)(function)


# For code that makes no arrays. Numba otherwise counts references, atomically, each time that a
# helper takes an array out of a tuple. The helpers that it is the first to call follow suit.
lean_kernel = partial(kernel, allocates=False)
# For code whose indices come from a user's file: one that is out of range raises an IndexError.
checked_kernel = partial(kernel, boundscheck=True)
checked_helper = partial(helper, boundscheck=True)
