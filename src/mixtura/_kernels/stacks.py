"""Loops over stacks: boxes of any shape in a volume, and frames that follow a motion."""

import numpy as np

from mixtura._kernels.jit import helper, kernel, lean_kernel


@lean_kernel
def cut_boxes(volume: np.ndarray, corners: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    """out[n] = the box of out's shape at corners[n], times scales[n]."""
    _, depth, height, width = out.shape
    for n in range(len(corners)):
        front, top, left = corners[n, 0], corners[n, 1], corners[n, 2]
        for z in range(depth):
            for y in range(height):
                line, into = volume[front + z, top + y, left:], out[n, z, y]
                for x in range(width):
                    into[x] = scales[n] * line[x]


@kernel
def filter_rows(
    rows: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    axes: np.ndarray,
    gains: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Shrink each row towards its component's mean. Component k has axes[ends[k] : ends[k + 1]]."""
    size = rows.shape[1]
    centred, along = np.empty(size, np.float32), np.empty(len(gains), np.float32)
    for n in range(len(rows)):
        k = labels[n]
        for j in range(size):
            centred[j] = rows[n, j] - means[k, j]
            rows[n, j] = means[k, j]
        for axis in range(ends[k], ends[k + 1]):
            total = np.float32(0)
            for j in range(size):
                total += centred[j] * axes[axis, j]
            along[axis] = total * gains[axis]
        for axis in range(ends[k], ends[k + 1]):
            share = along[axis]
            for j in range(size):
                rows[n, j] += share * axes[axis, j]


@lean_kernel
def add_boxes(
    boxes: np.ndarray,
    weights: np.ndarray,
    window: np.ndarray,
    corners: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add each box to `total` at its corner, times its weight and the window."""
    depth, height, width = window.shape
    for n in range(len(corners)):
        front, top, left, weight = corners[n, 0], corners[n, 1], corners[n, 2], weights[n]
        for z in range(depth):
            for y in range(height):
                line, box, taper = total[front + z, top + y, left:], boxes[n, z, y], window[z, y]
                for x in range(width):
                    line[x] += weight * taper[x] * box[x]


@helper
def _cubic(t: float) -> tuple[float, float, float, float]:
    """The B-splines of four knots, at `t` of the way from the second to the third."""
    s = 1 - t
    return s**3 / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t**3 / 6


@helper
def _between(at: float, count: int) -> tuple[int, int, float]:
    at = min(max(at, 0.0), count - 1.0)
    return int(at), min(int(at) + 1, count - 1), at - int(at)


@lean_kernel
def warp(image: np.ndarray, flow: np.ndarray, cell: float, out: np.ndarray) -> None:
    """out[y, x] = the spline `image` (H, W, C) at (y, x) + flow, which is (2, h, w) of cells."""
    height, width, channels = image.shape
    for y in range(height):
        up, down, v = _between((y + 0.5) / cell - 0.5, flow.shape[1])
        for x in range(width):
            a, b, u = _between((x + 0.5) / cell - 0.5, flow.shape[2])
            w, e, s, se = (1 - v) * (1 - u), (1 - v) * u, v * (1 - u), v * u
            dy = w * flow[0, up, a] + e * flow[0, up, b] + s * flow[0, down, a]
            dx = w * flow[1, up, a] + e * flow[1, up, b] + s * flow[1, down, a]
            row, below, ty = _between(y + dy + se * flow[0, down, b], height)
            column, beside, tx = _between(x + dx + se * flow[1, down, b], width)
            rows = max(row - 1, 0), row, below, min(row + 2, height - 1)
            first, last = max(column - 1, 0), min(column + 2, width - 1)
            ky, kx = _cubic(ty), _cubic(tx)
            for c in range(channels):
                value = 0.0
                for i in range(4):
                    r = rows[i]
                    outer = kx[0] * image[r, first, c] + kx[3] * image[r, last, c]
                    inner = kx[1] * image[r, column, c] + kx[2] * image[r, beside, c]
                    value += ky[i] * (outer + inner)
                out[y, x, c] = value
