"""Conjugate gradients on arrays of any shape."""

from collections.abc import Callable

import numpy as np

Linear = Callable[[np.ndarray], np.ndarray]


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b).real)


def conjugate_gradients(
    matrix: Linear,
    target: np.ndarray,
    *,
    tolerance: float,
    limit: int,
    precondition: Linear = np.asarray,
    dot: Callable[[np.ndarray, np.ndarray], float] = _dot,
) -> np.ndarray:
    """Approach the solution of ``matrix(x) = target`` from zero, in at most `limit` products.

    Unlike SciPy's, it takes an inner product, so it can run on the half spectrum of a real image.
    """
    solution = np.zeros_like(target)
    residual = target.copy()
    direction = precondition(residual).copy()
    size = dot(residual, direction)
    enough = size * tolerance**2
    for _ in range(limit):
        if not size > enough:
            break
        product = matrix(direction)
        curvature = dot(direction, product)
        if not curvature > 0:
            break
        solution += (size / curvature) * direction
        residual -= (size / curvature) * product
        improved = precondition(residual)
        size, previous = dot(residual, improved), size
        direction *= size / previous
        direction += improved
    return solution
