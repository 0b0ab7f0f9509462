"""Arrays as the kernels want them, and the division of rows among tasks."""

from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

# A task is worth a thread from about this many multiply-adds.
_TASK_WORK = 8_000_000
_TASKS = 16
_MAX_ROWS = 1 << 16
#: By the bytes of a float: a responsibility under this share of the row's largest is dropped.
NEGLIGIBLE = {4: 1e-7, 8: 1e-12}


def read_only(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """A C-contiguous, read-only view or copy. Numba compiles anew for each other kind of array."""
    result = np.ascontiguousarray(array, dtype)
    flags = result.flags
    if flags.writeable or not flags.aligned:
        result = result.view() if flags.aligned else result.copy()
        result.setflags(write=False)
    return result


def working_type(X: np.ndarray) -> np.dtype:
    """float32 for float32 data, and otherwise float64."""
    return np.dtype(np.float32 if X.dtype == np.float32 else np.float64)


def row_blocks(n: int, work_per_row: int, min_rows: int = 256) -> list[slice]:
    """Divide n rows evenly. The thread count has no say, so sums over blocks are reproducible."""
    if n * work_per_row < 2 * _TASK_WORK and n <= _MAX_ROWS:  # Small fits ask thousands of times.
        return [slice(0, n)]
    worthwhile = max(1, min(n * work_per_row // _TASK_WORK, n // min_rows, _TASKS))
    count = max(1 << worthwhile.bit_length() - 1, -(-n // _MAX_ROWS))
    return [slice(*span) for span in pairwise(n * part // count for part in range(count + 1))]


def round_up(value: int, multiple: int) -> int:
    """The least multiple that is no less than `value`."""
    return -(-value // multiple) * multiple
