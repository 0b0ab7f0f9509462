"""Arrays that start on a cache line, so that no vector straddles two, which costs double."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def aligned(
    shape: tuple[int, ...], dtype: DTypeLike, allocate: Callable[..., np.ndarray] = np.zeros
) -> np.ndarray:
    """An aligned array, of zeros by default."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def empty_floats(*shape: int) -> np.ndarray:
    """An aligned float32 array for a kernel to fill."""
    return aligned(shape, np.float32, np.empty)
