"""Where a few rows lie closest together."""

import numpy as np

from mixtura._kernels.jit import lean_kernel

_FAR = 1e300


@lean_kernel
def smallest_ball(columns: np.ndarray, count: int, squares: np.ndarray) -> tuple[int, float]:
    """The centre and squared radius of the smallest ball about a row that holds `count` rows.

    `columns` is (d, n), and `squares` (n,) is working space.
    """
    d, n = columns.shape
    centre = 0
    least = _FAR
    for row in range(n):
        for other in range(n):
            squares[other] = 0.0
        for j in range(d):
            own = columns[j, row]
            for other in range(n):
                squares[other] += (columns[j, other] - own) ** 2
        inside = 0
        for other in range(n):
            inside += squares[other] < least
        if inside < count:  # As for nearly every row.
            continue
        centre = row
        for _ in range(count):
            nearest = 0
            for other in range(n):
                if squares[other] < squares[nearest]:
                    nearest = other
            least = squares[nearest]
            squares[nearest] = _FAR
    return centre, least
