"""The decorators that every kernel uses."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# No "nnan" or "ninf": missing cells are NaN, and the log of a zero weight is -inf.
# "reassoc" lets sums vectorise. It may also cancel (x + c) - c, so code that counts on a rounding
# must go through `simd.rounded`.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}
_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).digest()


class _Cache(FunctionCache):
    """Numba watches only a kernel's own file, and would miss a change to what it calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), _DIGEST
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)


def kernel(
    function: Callable[..., Any], boundscheck: bool = False, allocates: bool = True
) -> Callable[..., Any]:
    """Compile a loop that Python calls, and cache it on disk if anywhere is writable."""
    compiled = numba.njit(boundscheck=boundscheck, _nrt=allocates, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder can be written.
        compiled._cache = _Cache(function)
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
