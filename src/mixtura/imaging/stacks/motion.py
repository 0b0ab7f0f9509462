"""The motion between two noisy frames, after Lucas and Kanade (1981), from coarse to fine.

Frames are float32 planes, (H, W) or (C, H, W).
A flow is (2, h, w): for each cell of one frame, the pixels down and across to its place in another.
In each window, it is the u that minimises

    sum_p w_p (g_p . (u - u_old) - e_p)^2 + ridge |u - u_wider|^2

where g is the frames' gradient, e their difference under the flow so far, w a window times a robust
weight, and u_wider the flow that a wider window gave.
"""

import math

import numpy as np

from mixtura._kernels.motion import SPLINE_MARGIN, flow_at, warp_rows
from mixtura._memory import empty_floats
from mixtura._parallel import split_range
from mixtura.imaging.cells import CELL
from mixtura.imaging.planar import VALUES_FOR_A_THREAD, box_mean, filtered, gaussian_taps, smoothed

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
#: That smoothing, and then the mean of two pixels.
HALVING = np.convolve(gaussian_taps(_SMOOTHING), [0.5, 0.5])
# The filter that gives a cubic B-spline's knots (Unser, 1999), out to where it is a millionth.
_TO_KNOTS = (math.sqrt(3) - 2) ** abs(np.arange(-10, 11))
_TO_KNOTS /= _TO_KNOTS.sum()


def halved(planes: np.ndarray) -> np.ndarray:
    """Smoothed, and half as large."""
    return filtered(planes, HALVING, 2)


def spline_of(planes: np.ndarray) -> np.ndarray:
    """What `warped` takes of a frame (C, H, W)."""
    return filtered(planes, _TO_KNOTS, margin=SPLINE_MARGIN)


def warped(
    spline: np.ndarray, flow: np.ndarray, cell: int = CELL, affine: np.ndarray | None = None
) -> np.ndarray:
    """The other frame of a flow, moved onto the first. `affine` (C, 2) holds gains and offsets."""
    channels = len(spline)
    height, width = (side - 2 * SPLINE_MARGIN for side in spline.shape[1:])
    out = empty_floats(channels, height, width)
    affine = np.tile([1, 0], (channels, 1)) if affine is None else affine
    arguments = spline, affine.astype(np.float32), flow.astype(np.float32, order="C"), cell, out
    split_range(warp_rows, height, *arguments, grain=math.ceil(VALUES_FOR_A_THREAD / (16 * width)))
    return out


def stays_inside(flow: np.ndarray, cell: int = CELL) -> np.ndarray:
    """The cells that do not leave the frame."""
    places = np.indices(flow.shape[1:], np.float32) + flow / cell
    ends = np.array(flow.shape[1:], np.float32)[:, None, None] - 1
    return np.asarray(((places > -0.25) & (places < ends + 0.25)).all(axis=0))


def chained(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The flow that follows one, and then the other."""
    return first + _at(second, np.indices(first.shape[1:], np.float32) + first / CELL)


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
    out = np.empty(places.shape, np.float32)
    flow_at(flow, places, out)
    return out


def _flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The flow between halved frames, where a cell is half as wide."""
    cell = CELL // 2
    grid = [math.ceil(side / cell) for side in first.shape]
    flow = np.zeros((2, *grid), np.float32)
    if min(first.shape) < 2:
        return flow
    if min(first.shape) >= _SMALLEST_SIDE:
        places = np.indices(grid, np.float32) / 2 - 0.25
        flow = 2 * _at(_flow(halved(first), halved(second)), places)
    spline = spline_of(second[None])
    for _ in range(_WARPS):
        moved = warped(spline, flow, cell)[0]
        down, across = np.gradient((first + moved) / 2)
        error = first - moved
        # What has no match says nothing of the motion. These are the Cauchy loss's weights.
        weights = 1 / (1 + error**2)
        pairs = (down, down), (down, across), (across, across), (down, error), (across, error)
        products = np.array([weights * a * b for a, b in pairs])
        yy, yx, xx, ye, xe = stays_inside(flow, cell) * box_mean(products, cell, cell)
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
        a, b, c, p, q = smoothed(np.array(terms), width).astype(np.float64)
        a, c = a + ridge + 1e-5 * c, c + ridge + 1e-5 * a  # Rounding must not make it singular.
        determinant = a * c - b * b
        down += (c * p - b * q) / determinant
        across += (a * q - b * p) / determinant
    return np.stack([down, across])
