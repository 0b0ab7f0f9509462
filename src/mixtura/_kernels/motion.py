"""Moving a frame along an optical flow, which is (2, h, w) and is interpolated bilinearly."""

import numpy as np

from mixtura._kernels.jit import helper, kernel, lean_kernel
from mixtura._kernels.vectors.strips import item

#: A spline has so many more knots than pixels, on each side.
SPLINE_MARGIN = 2


@helper
def _between(at: float, count: int) -> tuple[int, int, float]:
    """The indices on either side of a position, and how far it is from the first."""
    at = min(max(at, 0.0), count - 1.0)
    return int(at), min(int(at) + 1, count - 1), at - int(at)


@lean_kernel
def flow_at(flow: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """out[:, y, x] = the flow at places[:, y, x], which are in cells."""
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            up, down, v = _between(places[0, y, x], flow.shape[1])
            left, right, u = _between(places[1, y, x], flow.shape[2])
            for axis in range(2):
                upper = (1 - u) * flow[axis, up, left] + u * flow[axis, up, right]
                lower = (1 - u) * flow[axis, down, left] + u * flow[axis, down, right]
                out[axis, y, x] = (1 - v) * upper + v * lower


@helper
def _knots(places: np.ndarray, count: int, firsts: np.ndarray, weights: np.ndarray) -> None:
    """For each of the `places`, the pixel before it, and the B-splines of four knots around it."""
    one, half, sixth = np.float32(1), np.float32(1 / 2), np.float32(1 / 6)
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    for x in range(len(places)):
        # In this order, NaN becomes 0 and so stays inside the frame.
        at = min(places[x] if places[x] > 0 else np.float32(0), np.float32(count - 1))
        firsts[x] = np.int32(at)
        t = at - np.floor(at)
        s = one - t
        w0[x] = sixth * s * s * s
        w1[x] = np.float32(2 / 3) - t * t * (one - half * t)
        w2[x] = np.float32(2 / 3) - s * s * (one - half * s)
        w3[x] = sixth * t * t * t


@helper
def _dot(spline: np.ndarray, at: int, k: tuple[float, float, float, float]) -> float:
    first = k[0] * item(spline, at) + k[1] * item(spline, at + 1)
    return first + k[2] * item(spline, at + 2) + k[3] * item(spline, at + 3)


@kernel
def warp_rows(
    start: int,
    stop: int,
    spline: np.ndarray,
    affine: np.ndarray,
    flow: np.ndarray,
    cell: int,
    out: np.ndarray,
) -> None:
    """out[c, y, x] = affine[c, 0] * (the cubic `spline` at (y, x) + flow) + affine[c, 1].

    Only rows `start` to `stop` are filled. The flow has a vector for each square of side `cell`.
    """
    channels, height, width = out.shape
    stride, corner = spline.shape[2], (SPLINE_MARGIN - 1) * (spline.shape[2] + 1)
    # The flow is stretched across once for each of its rows that the band needs.
    first = _between((start + 0.5) / cell - 0.5, flow.shape[1])[0]
    last = _between((stop - 0.5) / cell - 0.5, flow.shape[1])[1]
    wide = np.empty((2, last + 1 - first, width), np.float32)
    for x in range(width):
        left, right, u = _between((x + 0.5) / cell - 0.5, flow.shape[2])
        for axis in range(2):
            for row in range(first, last + 1):
                step = (1 - u) * flow[axis, row, left] + u * flow[axis, row, right]
                wide[axis, row - first, x] = step + axis * x
    places = np.empty(width, np.float32)
    firsts = np.empty((2, width), np.int32)
    weights = np.empty((2, 4, width), np.float32)
    ky, kx = weights[0], weights[1]
    for y in range(start, stop):
        up, down, v = _between((y + 0.5) / cell - 0.5, flow.shape[1])
        for axis in range(2):
            upper, lower = wide[axis, up - first], wide[axis, down - first]
            for x in range(width):
                places[x] = upper[x] + np.float32(v) * (lower[x] - upper[x])
                places[x] += np.float32((1 - axis) * y)
            _knots(places, width if axis else height, firsts[axis], weights[axis])
        for x in range(width):
            k = kx[0, x], kx[1, x], kx[2, x], kx[3, x]
            a, b, c, d = ky[0, x], ky[1, x], ky[2, x], ky[3, x]
            at = corner + firsts[0, x] * stride + firsts[1, x]
            for channel in range(channels):
                value = a * _dot(spline, at, k) + b * _dot(spline, at + stride, k)
                value += c * _dot(spline, at + 2 * stride, k) + d * _dot(spline, at + 3 * stride, k)
                out[channel, np.uint64(y), x] = affine[channel, 0] * value + affine[channel, 1]
                at += spline.shape[1] * stride
