"""How the solver's noise level falls from turn to turn, and how it weighs the data on the way.

A gate that is trained inside the solver learns one schedule, so its prior stores that with it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mixtura._checks import is_count

# The closing turns' level, as a share of the one before them.
_CLOSING_LEVEL = 0.85
# Far more than any schedule has, so that a damaged file cannot make the solver run for ever.
_MOST_TURNS = 1000


@dataclass(frozen=True)
class Schedule:
    """Half-quadratic splitting behind an operator. Levels are on the priors' scale.

    The prior's noise level falls geometrically over `turns`, from `first` to `last`, or to
    `noise_share` times the observation's sigma if that is more. The data step's penalty for leaving
    the prior's estimate is ``penalty * (sigma / level)**2``, where sigma counts as at least
    `least_sigma`. `closing` more turns follow, a little lower still. `carry`, `momentum` and
    `sketches` are those of `DataTerm`.
    """

    turns: int
    first: float
    last: float
    noise_share: float
    penalty: float
    carry: float = 0.0
    momentum: float = 0.0
    least_sigma: float = 0.0
    sketches: int = 0
    closing: int = 0

    def __post_init__(self) -> None:
        _check(self, self.sketches, self.closing)

    def levels(self, sigma: float) -> list[float]:
        last = math.hypot(self.last, self.noise_share * sigma)
        falling = np.geomspace(math.hypot(self.first, last), last, self.turns).tolist()
        return falling + [_CLOSING_LEVEL * last] * self.closing


@dataclass(frozen=True)
class JpegSchedule:
    """Levels fall from `first` to `last` times the level that the quantisation table stands for.

    A true coefficient is seldom near the edge of its interval, so the data step keeps one within
    `reach` steps of the centre, or `zero_reach` if that is zero, and only `slack` of its excess.
    """

    turns: int
    first: float
    last: float
    reach: float
    zero_reach: float
    slack: float
    carry: float

    def __post_init__(self) -> None:
        _check(self)


AnySchedule = Schedule | JpegSchedule


def schedule_of(task: str, fields: Mapping[str, float]) -> AnySchedule:
    """The schedule of a task's gate, from the fields that a prior stores."""
    return (JpegSchedule if task == "jpeg" else Schedule)(**fields)  # type: ignore[arg-type]


def _check(schedule: AnySchedule, *counts: int) -> None:
    are_counts = all(is_count(count, 0, _MOST_TURNS) for count in (schedule.turns, *counts))
    are_finite = all(0 <= value < math.inf for value in vars(schedule).values())
    if not (are_counts and are_finite and min(schedule.turns, schedule.first, schedule.last) > 0):
        raise ValueError(f"{schedule} is not a schedule that can be run")
