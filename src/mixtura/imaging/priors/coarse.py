"""What the coarse pass needs: a reduced picture, the fine passes' features, and the way back.

Patches of 8 pixels leave the noise that varies more slowly than they are wide, which shows as
blotches in a sky. One pass over the picture at a quarter of its size removes that, for a sixteenth
of the work.
"""

from typing import Any

import numpy as np

from mixtura._kernels.patches.grid import SIDE
from mixtura._kernels.patches.reduction import REDUCTION, add_enlarged, reduce_planes
from mixtura._memory import empty_floats
from mixtura._parallel import split_range

# Values that are only added are worth a thread from so many.
_FEWEST_VALUES = 100_000


def can_reduce(shape: tuple[int, ...]) -> bool:
    """Whether planes of this shape are large enough to hold a patch once they are reduced."""
    return min(shape[-2:]) > REDUCTION * (SIDE - 1)


def reduced(planes: np.ndarray) -> np.ndarray:
    """The means of the squares of contiguous float32 planes."""
    channels, height, width = planes.shape
    out = empty_floats(channels, -(-height // REDUCTION), -(-width // REDUCTION))
    grain = _FEWEST_VALUES // (channels * REDUCTION * width) + 1
    split_range(reduce_planes, out.shape[1], planes, out, grain=grain)
    return out


def add_change(change: np.ndarray, planes: np.ndarray) -> None:
    """Add to `planes` the `change` that was made to their reduction."""
    grain = _FEWEST_VALUES // planes[:, 0].size + 1
    split_range(add_enlarged, planes.shape[1], change, planes, grain=grain)


def fine_patches(coarse: Any, count: int) -> Any:
    """Of `count` fine patches in a line, one near the middle of each `coarse` one.

    Both are their places along the line, as an array or a tensor.
    """
    return (REDUCTION * coarse + REDUCTION // 2).clip(max=count - 1)
