"""Moving a frame along an optical flow."""

import numpy as np

from mixtura._kernels.jit import helper, lean_kernel


@helper
def _cubic(t: float) -> tuple[float, float, float, float]:
    """The B-splines of four knots, at `t` of the way from the second to the third."""
    s = 1 - t
    return s**3 / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t**3 / 6


@helper
def _between(at: float, count: int) -> tuple[int, int, float]:
    """The indices on either side of a position, and how far it is from the first."""
    at = min(max(at, 0.0), count - 1.0)
    return int(at), min(int(at) + 1, count - 1), at - int(at)


@lean_kernel
def warp(image: np.ndarray, flow: np.ndarray, cell: float, out: np.ndarray) -> None:
    """out[y, x] = the cubic spline `image` (H, W, C) at (y, x) + flow.

    `flow` is (2, h, w), one vector for each cell, and is interpolated bilinearly.
    """
    height, width, channels = image.shape
    for y in range(height):
        up, down, v = _between((y + 0.5) / cell - 0.5, flow.shape[1])
        for x in range(width):
            left, right, u = _between((x + 0.5) / cell - 0.5, flow.shape[2])
            nw, ne, sw, se = (1 - v) * (1 - u), (1 - v) * u, v * (1 - u), v * u
            dy = nw * flow[0, up, left] + ne * flow[0, up, right] + sw * flow[0, down, left]
            dx = nw * flow[1, up, left] + ne * flow[1, up, right] + sw * flow[1, down, left]
            row, below, ty = _between(y + dy + se * flow[0, down, right], height)
            column, beside, tx = _between(x + dx + se * flow[1, down, right], width)
            rows = max(row - 1, 0), row, below, min(row + 2, height - 1)
            first = max(column - 1, 0)
            last = min(column + 2, width - 1)
            ky = _cubic(ty)
            kx = _cubic(tx)
            for c in range(channels):
                value = 0.0
                for i in range(4):
                    r = rows[i]
                    outer = kx[0] * image[r, first, c] + kx[3] * image[r, last, c]
                    inner = kx[1] * image[r, column, c] + kx[2] * image[r, beside, c]
                    value += ky[i] * (outer + inner)
                out[y, x, c] = value
