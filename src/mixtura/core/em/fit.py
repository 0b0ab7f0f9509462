"""The outcome of a run of EM."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from mixtura.core.expectation import Expectation
from mixtura.core.finite_mixture import FiniteMixture

# Objectives that are closer than this differ by rounding alone.
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Fit:
    """Where a run ended.

    `lower_bounds` has the objective at each iteration, `recovered` counts re-seeded
    components, and `expectation` is that of the last E-step, if there was one, on `previous`.
    """

    mixture: FiniteMixture[Any]
    lower_bounds: list[float]
    converged: bool
    recovered: int = 0
    expectation: Expectation | None = None
    previous: FiniteMixture[Any] | None = None

    @property
    def n_iter(self) -> int:
        """The number of iterations."""
        return len(self.lower_bounds)

    @property
    def lower_bound(self) -> float:
        """The last of `lower_bounds`."""
        return self.lower_bounds[-1] if self.lower_bounds else -math.inf


def best_of(fits: Iterable[Fit]) -> Fit:
    """The first of the best. Rounding does not choose it, in any units."""
    return reduce(
        lambda best, fit: fit if fit.lower_bound > best.lower_bound + _ROUNDING else best, fits
    )
