"""How far EM still has to go (Aitken), and a leap that way (SQUAREM; Varadhan and Roland, 2008).

The leap is made in the moments, and an M-step follows, so it keeps whatever that step constrains.
"""

import math
from collections.abc import Sequence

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


def extrapolate(
    path: Sequence[Moments], mixture: Gaussians, floor: float | np.ndarray, reach: float
) -> tuple[Moments | None, float]:
    """Where three successive moments lead, or None, and the leap's length, at most `reach`."""
    points = [(np.log(each.counts), each.means, each.spreads) for each in path]
    origins = points[0]
    steps = [b - a for a, b, _ in zip(*points, strict=True)]
    bends = [a - 2 * b + c for a, b, c in zip(*points, strict=True)]
    length = min(math.sqrt(_size(mixture, *steps) / max(_size(mixture, *bends), 1e-300)), reach)
    while length > _SHORTEST:
        logs, means, stack = (
            origin + 2 * length * step + length**2 * bend
            for origin, step, bend in zip(origins, steps, bends, strict=True)
        )
        if np.abs(logs - points[2][0]).max() < _MOST_GROWTH and _is_positive(stack, floor):
            counts = np.exp(logs)
            counts *= path[2].weight / counts.sum()
            return Moments(counts, means, scaled(stack, counts)), length
        length = (1 + length) / 2
    return None, length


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
