"""Covariances that are multiples of one matrix (Celeux and Govaert, 1995)."""

import numpy as np

from mixtura._kernels.jit import helper, lean_kernel

# The shared matrix and its multipliers are fitted in turn, at most this often.
_MOST_TURNS = 50
# They have settled when no multiplier's squared relative change is larger.
_SETTLED = 1e-9


@helper
def _invert(matrix: np.ndarray) -> None:
    """Invert a positive definite matrix in place (Gauss and Jordan), or a column of variances."""
    d, width = matrix.shape
    for p in range(d):
        if width == 1:
            matrix[p, 0] = 1 / matrix[p, 0]
            continue
        scale = 1 / matrix[p, p]
        matrix[p, p] = 1
        for j in range(d):
            matrix[p, j] *= scale
        for i in range(d):
            if i != p:
                factor = matrix[i, p]
                matrix[i, p] = 0
                for j in range(d):
                    matrix[i, j] -= factor * matrix[p, j]


@lean_kernel
def fit_proportional(
    stack: np.ndarray,
    masses: np.ndarray,
    volumes: np.ndarray,
    shared: np.ndarray,
    inverse: np.ndarray,
) -> None:
    """Fill `volumes` (K,), which start as ones, and `shared`, so that their products fit `stack`.

    That is (K, d, d), or (K, d, 1) for diagonals. `inverse` is room for one of its entries.
    """
    count, d, width = stack.shape
    for _ in range(_MOST_TURNS):
        for i in range(d):
            for j in range(width):
                total = 0.0
                for k in range(count):
                    total += masses[k] / volumes[k] * stack[k, i, j]
                shared[i, j] = inverse[i, j] = total
        _invert(inverse)
        change = 0.0
        for k in range(count):
            trace = 0.0
            for i in range(d):
                for j in range(width):
                    trace += stack[k, i, j] * inverse[i, j]
            change = max(change, abs(trace / d / volumes[k] - 1))
            volumes[k] = trace / d
        if change**2 < _SETTLED:
            return
