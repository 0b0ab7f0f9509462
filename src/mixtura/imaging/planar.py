"""Separable filters on float32 planes (..., H, W), which are mirrored beyond their edges.

They take a small part of the time of SciPy's, and share a large plane out between threads.
"""

import functools
import math

import numpy as np

from mixtura._kernels.planar import compare_rows, filter_rows
from mixtura._memory import empty_floats
from mixtura._parallel import split_range

#: With fewer values to read, a second thread costs more than it saves.
VALUES_FOR_A_THREAD = 100_000


def filtered(planes: np.ndarray, taps: np.ndarray, step: int = 1, margin: int = 0) -> np.ndarray:
    """Under the centred `taps` along both axes, at every `step`, and `margin` beyond each edge."""
    stack = np.require(planes, np.float32, ["C", "W"]).reshape(-1, *planes.shape[-2:])
    shape = [math.ceil(side / step) + 2 * margin for side in planes.shape[-2:]]
    out = empty_floats(len(stack), *shape)
    lead = (len(taps) - step) // 2 + step * margin
    grain = math.ceil(VALUES_FOR_A_THREAD * shape[0] / stack.size)
    split_range(filter_rows, shape[0], stack, taps.astype(np.float32), step, lead, out, grain=grain)
    return out.reshape(*planes.shape[:-2], *shape)


@functools.cache
def gaussian_taps(sigma: float) -> np.ndarray:
    """Out to three sigmas."""
    radius = round(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum())


def smoothed(planes: np.ndarray, sigma: float) -> np.ndarray:
    """The mean under a Gaussian window."""
    return filtered(planes, gaussian_taps(sigma))


def box_mean(planes: np.ndarray, side: int, step: int = 1) -> np.ndarray:
    """The mean in a square. If the `step` is its `side`, the squares are a grid of cells."""
    return filtered(planes, np.full(side, 1 / side), step)


def repeated(cells: np.ndarray, shape: tuple[int, ...], side: int) -> np.ndarray:
    """Each cell's value at each pixel of its square, in planes of this `shape`."""
    height, width = shape[-2:]
    return cells.repeat(side, axis=-1)[..., :width].repeat(side, axis=-2)[..., :height, :]


def mean_square_differences(frames: np.ndarray, pairs: np.ndarray, side: int) -> np.ndarray:
    """For each of the `pairs` (n, 2) of `frames` (T, C, H, W), in cells of this `side`."""
    rows, columns = (math.ceil(length / side) for length in frames.shape[2:])
    out = np.empty((len(pairs), rows, columns), np.float32)
    grain = math.ceil(VALUES_FOR_A_THREAD * rows / (max(len(pairs), 1) * frames[0].size))
    split_range(compare_rows, rows, frames, np.ascontiguousarray(pairs), side, out, grain=grain)
    return out
