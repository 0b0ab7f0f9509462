"""Arrays that start on a cache line, so that no vector straddles two, which costs double."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64
# Freed buffers of 256 KiB to 8 MiB, by the bits of their size. The allocator would hand them back
# to the system, and faulting their pages in again slows a small image by about a fifth. Larger
# arrays get huge pages.
_SPARE: dict[int, deque[memoryview]] = {bits: deque(maxlen=6) for bits in range(18, 24)}
_OWN = threading.local()
_FIRST_WORKSPACE = 40 << 20


def aligned(
    shape: tuple[int, ...], dtype: DTypeLike, allocate: Callable[..., np.ndarray] = np.zeros
) -> np.ndarray:
    """An aligned array, of zeros by default."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def empty_floats(*shape: int) -> np.ndarray:
    """An aligned float32 array for a kernel to fill. It is spare again when its last view goes."""
    count = math.prod(shape)
    bits = (4 * count - 1).bit_length()
    if bits not in _SPARE:
        return aligned(shape, np.float32, np.empty)
    try:
        buffer = _SPARE[bits].pop()
    except IndexError:
        buffer = aligned((1 << bits,), np.uint8, np.empty).data
    lent = np.frombuffer(buffer, np.float32, count)  # Views keep this alive, as their base.
    weakref.finalize(lent, _SPARE[bits].append, buffer)
    return lent.reshape(shape)


def workspace(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    """Aligned float32 arrays that last until this thread's next call, and so stay in its cache."""
    starts = [0, *accumulate(4 * n + -4 * n % _CACHE_LINE for n in map(math.prod, shapes))]
    if len(getattr(_OWN, "memory", ())) <= starts[-1]:
        # With room to grow, which is not resident until it is used. The allocator would keep each
        # workspace that was outgrown.
        _OWN.memory = aligned((max(2 * starts[-1], _FIRST_WORKSPACE),), np.uint8)
    return [
        np.ndarray(shape, np.float32, _OWN.memory, start)
        for shape, start in zip(shapes, starts, strict=False)
    ]
