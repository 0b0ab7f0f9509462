"""The loop that alternates image and patch steps, and the schedules that drive it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Schedule:
    """How one kind of problem is solved. Levels are on the priors' scale.

    The patch step's noise level falls geometrically over `turns`, from `first` to `last`, or to
    `noise_share` times the observation's sigma if that is more. The image step ties the scene to
    the prior's estimate by ``tie * (sigma / level)**2``, where sigma counts as at least
    `least_sigma`. `carry` and `momentum` are explained in `alternate`.
    """

    turns: int
    first: float
    last: float
    noise_share: float
    tie: float
    carry: float = 0.0
    momentum: float = 0.0
    least_sigma: float = 0.0

    def levels(self, sigma: float) -> list[float]:
        last = math.hypot(self.last, self.noise_share * sigma)
        return np.geomspace(math.hypot(self.first, last), last, self.turns).tolist()


#: Tuned on the crops of benchmarks/tune_schedules.py, which no benchmark scores. Behind a blur, a
#: tie below about 0.3 amplifies the noise past the level that the prior is told, at a great loss.
SCHEDULES = {
    "deblur": Schedule(6, 0.02, 0.017, 2.8, 0.37, 0.5, 0.5, least_sigma=0.002),
    "inpaint": Schedule(10, 0.08, 0.025, 1.0, 0.5, 0.7, 0.6),
    "upscale": Schedule(6, 0.08, 0.03, 1.5, 0.2, 0.5, 0.55),
    "demosaic": Schedule(6, 0.05, 0.011, 1.0, 0.35, 0.55, 0.5),
    "general": Schedule(10, 0.04, 0.017, 2.8, 0.37, 0.5, 0.5, least_sigma=0.002),
}


def alternate(
    start: np.ndarray,
    levels: Sequence[float],
    image_step: Callable[[np.ndarray, float], np.ndarray],
    patch_step: Callable[[np.ndarray, float, int], np.ndarray],
    carry: float = 0.0,
    momentum: float = 0.0,
) -> np.ndarray:
    """Half-quadratic splitting: the prior's last estimate, after one turn at each level.

    Two terms let it arrive in few turns. A share `carry` of what the prior removed is shown to it
    again, as ADMM does with all of it, and each estimate is extrapolated by `momentum`.
    """
    estimate = guess = start
    removed: np.ndarray | float = 0.0
    for turn, level in enumerate(levels):
        noisy = image_step(guess, level) + removed
        previous, estimate = estimate, patch_step(noisy, level, turn)
        guess = estimate + momentum * (estimate - previous) if momentum and turn else estimate
        if carry:
            removed = carry * (noisy - estimate)
            guess = guess - removed
    return estimate
