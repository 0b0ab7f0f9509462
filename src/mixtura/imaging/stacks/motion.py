"""The motion between two noisy frames, after Lucas and Kanade (1981), from coarse to fine.

A flow is (2, h, w): for each cell of one frame, the pixels down and across to its place in another.
In each window, it is the u that minimises

    sum_p w_p (g_p . (u - u_old) - e_p)^2 + ridge |u - u_wider|^2

where g is the frames' gradient, e their difference under the flow so far, w a window times a robust
weight, and u_wider the flow that a wider window gave.
"""

import math

import numpy as np
import scipy

from mixtura._kernels.motion import warp
from mixtura.imaging.cells import CELL, local_mean, pooled

# The flow is fitted in ever smaller windows, whose sigmas are in cells.
_WINDOWS = 8, 4, 2
# Each window's flow may depart from the last one's by about this many pixels. More follows small
# things better, and the noise too. The widest window has no flow to keep to, and may go further.
_DEPARTURE = 0.35
_FIRST_DEPARTURE = 10 * _DEPARTURE
# The pyramid ends at frames with a side below this.
_SMALLEST_SIDE = 24
# How often the frames are warped and linearised anew, at each level. Each costs as much again.
_WARPS = 2
# The sigma of the smoothing before a frame is halved. Less keeps more detail, and more aliasing.
_SMOOTHING = 0.85


def halved(image: np.ndarray) -> np.ndarray:
    """Smoothed, and half as large."""
    return pooled(local_mean(image, _SMOOTHING), 2)


def warped(image: np.ndarray, flow: np.ndarray, cell: int = CELL) -> np.ndarray:
    """The other frame (H, W, C) of a flow, moved onto the first."""
    out = np.empty(image.shape, np.float32)
    for axis in (0, 1):
        image = scipy.ndimage.spline_filter1d(image, 3, axis, np.float32, "reflect")
    warp(*(np.ascontiguousarray(part, np.float32) for part in (image, flow)), float(cell), out)
    return out


def stays_inside(flow: np.ndarray, cell: int = CELL) -> np.ndarray:
    """The cells that do not leave the frame."""
    places = np.indices(flow.shape[1:]) + flow / cell
    ends = np.reshape(flow.shape[1:], (2, 1, 1)) - 1
    return np.asarray(((places > -0.25) & (places < ends + 0.25)).all(axis=0))


def chained(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The flow that follows one, and then the other."""
    return first + _at(second, np.indices(first.shape[1:]) + first / CELL)


def reversed_flow(flow: np.ndarray) -> np.ndarray:
    """The way back, by fixed-point iteration."""
    back = -flow
    for _ in range(2):
        back = back - chained(back, flow)
    return back


def estimate_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The flow between two grey frames, which are in units of their noise."""
    return 2 * _flow(halved(first), halved(second))


def _at(flow: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The flow between its cells, by bilinear interpolation."""
    return np.stack([scipy.ndimage.map_coordinates(f, places, None, 1, "nearest") for f in flow])


def _flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The flow between halved frames, where a cell is half as wide."""
    cell = CELL // 2
    grid = [math.ceil(side / cell) for side in first.shape]
    flow = np.zeros((2, *grid), np.float32)
    if min(first.shape) < 2:
        return flow
    if min(first.shape) >= _SMALLEST_SIDE:
        flow = 2 * _at(_flow(halved(first), halved(second)), np.indices(grid) / 2 - 0.25)
    for _ in range(_WARPS):
        moved = warped(second[..., None], flow, cell)[..., 0]
        down, across = np.gradient((first + moved) / 2)
        error = first - moved
        # What has no match says nothing of the motion. These are the Cauchy loss's weights.
        weights = 1 / (1 + error**2)
        inside = stays_inside(flow, cell)
        pairs = (down, down), (down, across), (across, across), (down, error), (across, error)
        yy, yx, xx, ye, xe = (inside * pooled(weights * a * b, cell) for a, b in pairs)
        right_y = ye + yy * flow[0] + yx * flow[1]
        right_x = xe + yx * flow[0] + xx * flow[1]
        flow = _solved(yy, yx, xx, right_y, right_x, cell)
    return flow


def _solved(
    yy: np.ndarray, yx: np.ndarray, xx: np.ndarray, y: np.ndarray, x: np.ndarray, cell: int
) -> np.ndarray:
    """The flow u that meets each cell's [[yy, yx], [yx, xx]] u = [y, x], window by window."""
    down, across = np.zeros((2, *y.shape), np.float32)
    for width in _WINDOWS:
        departure = _FIRST_DEPARTURE if width == _WINDOWS[0] else _DEPARTURE
        ridge = 1 / (4 * math.pi * (cell * width * departure) ** 2)
        # The change of the flow solves [[a, b], [b, c]] change = [p, q].
        terms = yy, yx, xx, y - yy * down - yx * across, x - yx * down - xx * across
        a, b, c, p, q = (local_mean(term, width).astype(np.float64) for term in terms)
        a, c = a + ridge + 1e-5 * c, c + ridge + 1e-5 * a  # Rounding must not make it singular.
        determinant = a * c - b * b
        down += (c * p - b * q) / determinant
        across += (a * q - b * p) / determinant
    return np.stack([down, across])
