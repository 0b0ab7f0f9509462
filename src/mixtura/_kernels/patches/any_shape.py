"""Patches of any shape, at any corners of a volume, and their filters of low rank.

A picture is a volume of one slice. `grid.py` and `wiener.py` are the faster forms for 8x8 patches
on a regular grid, under filters of full rank.
"""

import numpy as np

from mixtura._kernels.jit import kernel, lean_kernel


@lean_kernel
def cut_at(volume: np.ndarray, corners: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    """out[n] = the patch of out's shape at corners[n], times scales[n]."""
    _, depth, height, width = out.shape
    for n in range(len(corners)):
        front, top, left = corners[n, 0], corners[n, 1], corners[n, 2]
        for z in range(depth):
            for y in range(height):
                source = volume[front + z, top + y, left:]
                target = out[n, z, y]
                for x in range(width):
                    target[x] = scales[n] * source[x]


@kernel
def apply_low_rank_filters(
    rows: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    axes: np.ndarray,
    gains: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Replace each row y with m + sum_i gains[i] axes[i] axes[i]' (y - m).

    For a row of label k, m is means[k], and i runs from starts[k] up to starts[k + 1].
    """
    size = rows.shape[1]
    centred = np.empty(size, np.float32)
    coefficients = np.empty(len(gains), np.float32)
    for n in range(len(rows)):
        k = labels[n]
        for j in range(size):
            centred[j] = rows[n, j] - means[k, j]
            rows[n, j] = means[k, j]
        for axis in range(starts[k], starts[k + 1]):
            total = np.float32(0)
            for j in range(size):
                total += centred[j] * axes[axis, j]
            coefficients[axis] = total * gains[axis]
        for axis in range(starts[k], starts[k + 1]):
            coefficient = coefficients[axis]
            for j in range(size):
                rows[n, j] += coefficient * axes[axis, j]


@lean_kernel
def add_at(
    patches: np.ndarray,
    weights: np.ndarray,
    window: np.ndarray,
    corners: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add each patch to `total` at its corner, times its weight and the window."""
    depth, height, width = window.shape
    for n in range(len(corners)):
        front, top, left = corners[n, 0], corners[n, 1], corners[n, 2]
        weight = weights[n]
        for z in range(depth):
            for y in range(height):
                target = total[front + z, top + y, left:]
                source = patches[n, z, y]
                taper = window[z, y]
                for x in range(width):
                    target[x] += weight * taper[x] * source[x]
