"""Arrays that start on a cache line, so that no vector straddles two, which costs double."""

import math
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64
# Freed buffers of 256 KiB to 8 MiB, by the bits of their size. The allocator would hand them back
# to the system, and faulting their pages in again takes a quarter of a small image's time. Larger
# arrays get huge pages.
_SPARE: dict[int, deque[np.ndarray]] = {bits: deque(maxlen=6) for bits in range(18, 24)}


def aligned(
    shape: tuple[int, ...], dtype: DTypeLike, allocate: Callable[..., np.ndarray] = np.zeros
) -> np.ndarray:
    """An aligned array, of zeros by default."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def _recycled(size: int, dtype: DTypeLike) -> np.ndarray:
    """`size` bytes, which become spare again when their last view is gone."""
    bits = (size - 1).bit_length()
    if bits not in _SPARE:
        return np.empty(size, dtype)
    try:
        buffer = _SPARE[bits].pop()
    except IndexError:
        buffer = np.empty(1 << bits, dtype)
    lent = np.frombuffer(buffer.data, dtype)  # Views keep this alive, as their base.
    weakref.finalize(lent, _SPARE[bits].append, buffer)
    return lent


def empty_floats(*shape: int) -> np.ndarray:
    """An aligned float32 array for a kernel to fill."""
    return aligned(shape, np.float32, _recycled)
