"""How far EM still has to go (Aitken), and a leap that way (SQUAREM; Varadhan and Roland, 2008).

From three successive points a, b and c, the leap of the length s lands at
``a + 2 s (b - a) + s^2 (a - 2 b + c)``. With s = 1, that is c.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

# A leap that is shorter than this, in steps, is not worth its E-step.
_SHORTEST = 1.5
# The most by which a leap may change the logarithm of a weight.
_MOST_GROWTH = 2.0


def distance_to_go(first: float, second: float) -> float:
    """The gain that remains if two successive gains go on shrinking at their rate."""
    if min(first, second) <= 0:
        return abs(second)
    return second**2 / (first - second) if first > second else math.inf


def extrapolated(path: Sequence[Any], length: float) -> Any:
    """Where a leap of this length along three numbers or arrays lands."""
    a, b, c = path
    return a + 2 * length * (b - a) + length**2 * (a - 2 * b + c)


def leaps(
    points: Sequence[Sequence[Any]], size: Callable[[list[np.ndarray]], float], reach: float
) -> Iterator[tuple[float, list[Any]]]:
    """Ever shorter leaps along three points, each a list of arrays with the log-weights first.

    `size` gives the squared length of a difference between points.
    """
    paths = list(zip(*points, strict=True))
    steps = [b - a for a, b, _ in paths]
    bends = [a - 2 * b + c for a, b, c in paths]
    length = min(math.sqrt(size(steps) / max(size(bends), 1e-300)), reach)
    while length > _SHORTEST:
        if np.abs(extrapolated(paths[0], length) - points[2][0]).max() < _MOST_GROWTH:
            yield length, [extrapolated(path, length) for path in paths]
        length = (1 + length) / 2
