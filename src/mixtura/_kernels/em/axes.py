"""Jacobi rotations towards the axes that several covariances share (Flury and Gautschi, 1986)."""

import math

import numpy as np

from mixtura._kernels.jit import helper, lean_kernel


@helper
def _turn(one: np.ndarray, other: np.ndarray, cosine: float, sine: float) -> None:
    for at in range(len(one)):
        first = one[at]
        one[at] = cosine * first + sine * other[at]
        other[at] = cosine * other[at] - sine * first


@lean_kernel
def sweep(axes: np.ndarray, roots: np.ndarray, pulls: np.ndarray) -> None:
    """Turn every pair of axes in its plane, to lessen the variances along them times `pulls`.

    Each has a row for an axis. `roots` (d, K, d) are the covariances' factors along the `axes`
    (d, d), and are turned with them. `pulls` is (d, K).
    """
    d, count = pulls.shape
    for i in range(d):
        for j in range(i + 1, d):
            across = gap = 0.0
            for k in range(count):
                contrast = pulls[j, k] - pulls[i, k]
                for at in range(d):
                    one = roots[i, k, at]
                    other = roots[j, k, at]
                    across += contrast * 2 * one * other
                    gap += contrast * (one * one - other * other)
            angle = math.atan2(across, gap) / 2
            cosine = math.cos(angle)
            sine = math.sin(angle)
            _turn(axes[i], axes[j], cosine, sine)
            for k in range(count):
                _turn(roots[i, k], roots[j, k], cosine, sine)
