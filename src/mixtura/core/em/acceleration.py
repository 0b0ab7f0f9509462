"""How far EM still has to go (Aitken), and a leap that way (SQUAREM; Varadhan and Roland, 2008).

The leap is made in the moments, and an M-step follows, so it keeps whatever that step constrains.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mixtura.core import covariance
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments, scaled

# A leap that is shorter than this, in steps, is not worth its E-step.
_SHORTEST = 1.5
# The most by which a leap may change the logarithm of a weight.
_MOST_GROWTH = 2.0


def distance_to_go(first: float, second: float) -> float:
    """The gain that remains if two successive gains go on shrinking at their rate."""
    if min(first, second) <= 0:
        return abs(second)
    return second**2 / (first - second) if first > second else math.inf


def leaps(
    points: Sequence[Sequence[Any]], size: Callable[[list[np.ndarray]], float], reach: float
) -> Iterator[tuple[float, list[Any]]]:
    """Ever shorter leaps along three points, each a list of arrays with the log-weights first.

    `size` gives the squared length of a difference between points.
    """
    steps = [b - a for a, b, _ in zip(*points, strict=True)]
    bends = [a - 2 * b + c for a, b, c in zip(*points, strict=True)]
    length = min(math.sqrt(size(steps) / max(size(bends), 1e-300)), reach)
    while length > _SHORTEST:
        ahead = [
            origin + 2 * length * step + length**2 * bend
            for origin, step, bend in zip(points[0], steps, bends, strict=True)
        ]
        if np.abs(ahead[0] - points[2][0]).max() < _MOST_GROWTH:
            yield length, ahead
        length = (1 + length) / 2


def extrapolate(
    path: Sequence[Moments], mixture: Gaussians, floor: float | np.ndarray, reach: float
) -> tuple[Moments | None, float]:
    """Where three successive moments lead, or None, and the leap's length, at most `reach`."""
    if not all(each.counts.all() for each in path):
        return None, reach
    points = [(np.log(m.counts), m.means, m.spreads, m.outside, m.extras) for m in path]
    for length, ahead in leaps(points, lambda change: _size(mixture, *change[:3]), reach):
        logs, means, stack, outside, extras = ahead
        if _is_positive(stack, floor):
            counts = np.exp(logs)
            moments = Moments(counts, means, scaled(stack, counts), 0.0, outside, extras)
            if moments.weight > 0:
                return moments * (path[2].weight / moments.weight), length
    return None, reach


def _size(mixture: Gaussians, logs: np.ndarray, means: np.ndarray, stack: np.ndarray) -> float:
    """A change's squared length by the components' Fisher information, which has no units."""
    whiteners = mixture._whiteners
    if mixture._diagonal:
        means, stack = whiteners * means, whiteners**2 * stack
    else:
        means, stack = (whiteners @ means[:, :, None])[:, :, 0], whiteners @ stack @ whiteners.mT
    squares = logs**2 + (means**2).sum(1) + (stack**2).reshape(len(logs), -1).sum(1) / 2
    return float(mixture.weights @ squares)


def _is_positive(stack: np.ndarray, floor: float | np.ndarray) -> bool:
    widened = stack.copy()
    covariance.diagonals(widened)[:] += floor
    try:
        covariance.roots(widened)
    except ValueError:
        return False
    return True
