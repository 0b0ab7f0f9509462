"""Running sums of columns."""

import math
from typing import Any

from mixtura._kernels.jit import kernel


@kernel
def add_columns(X: Any, weights: Any, state: Any) -> None:
    """Add the observed cells to `state` (4, d), with `weights` unless that is empty.

    Its rows are each column's first value, its mass, and its sum and squares about that value.
    """
    origins, masses, sums, squares = state[0], state[1], state[2], state[3]
    for row in range(len(X)):
        weight = weights[row] if len(weights) else 1.0
        for j in range(X.shape[1] if weight > 0 else 0):
            if not math.isnan(X[row, j]):
                if masses[j] == 0:
                    origins[j] = X[row, j]
                offset = X[row, j] - origins[j]
                masses[j] += weight
                sums[j] += weight * offset
                squares[j] += weight * offset * offset
