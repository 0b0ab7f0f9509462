"""Whether a blur is wider than the first search, from a quick look at a reduced picture.

A search finds some kernel in any picture, and the wider it looks, the more spurious the kernel.
So a wide one must leave a clearer imprint on the picture's spectrum than the narrow one.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image
from scipy import ndimage

from mixtura._parallel import ordered_map
from mixtura.imaging.blind.kernels import Search, coarse_to_fine
from mixtura.imaging.blind.sharpness import imprint

_REDUCTION = 3
#: In sharp pictures of open/tune, no wide search's kernel had an imprint above 0.42.
CLEAR_IMPRINT = 0.5
# A kernel's extent leaves out this share of it at each end, and the search is this much wider.
_TAIL, _ROOM = 0.02, 1.15


def wider_side(
    picture: np.ndarray, sigma: float, narrow: np.ndarray, most: int, searches: Sequence[Search]
) -> int | None:
    """The side, up to `most`, of a search that promises better than the `narrow` kernel."""
    height, width = (side // _REDUCTION for side in picture.shape)
    whole = Image.fromarray(picture[: height * _REDUCTION, : width * _REDUCTION])
    small = np.asarray(whole.resize((width, height), Image.Resampling.BICUBIC))
    side = most // _REDUCTION | 1
    kernels = ordered_map(partial(coarse_to_fine, small, sigma / _REDUCTION, side), searches)
    kernel = max(kernels, key=partial(imprint, small))
    reduced = ndimage.uniform_filter(padded(narrow, _REDUCTION * side), _REDUCTION)
    rival = _REDUCTION**2 * reduced[1::_REDUCTION, 1::_REDUCTION]
    extent = _REDUCTION * _extent(kernel)
    if extent < len(narrow) or imprint(small, kernel) < max(CLEAR_IMPRINT, imprint(small, rival)):
        return None
    return min(math.ceil(_ROOM * extent), most) | 1


def padded(kernel: np.ndarray, side: int) -> np.ndarray:
    """A kernel in the middle of a square of this odd side, if that is larger."""
    return np.pad(kernel, max(0, side - len(kernel)) // 2)


def _extent(kernel: np.ndarray) -> int:
    ends = (np.searchsorted(kernel.sum(axis).cumsum(), (_TAIL, 1 - _TAIL)) for axis in (0, 1))
    return int(max(map(np.ptp, ends))) + 1
