"""Plain and accelerated EM, for any family. Where the sums come from is the caller's business."""

import math
from collections.abc import Callable
from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np

from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.core.em.acceleration import distance_to_go, extrapolated
from mixtura.core.em.fit import Fit
from mixtura.core.em.steps import maximise, moved
from mixtura.core.expectation import Expectation
from mixtura.core.finite_mixture import FiniteMixture

# The longest first leap, in steps.
_FIRST_REACH = 4.0
# Aitken's estimate sees only the faster modes, and so it is multiplied by this.
_MARGIN = 3.0
# At most this many steps like the last are thought to remain.
_MOST_STEPS = 1000
# A parameter that changes by a smaller share has changed by rounding alone.
_UNMOVED = 1e-8

EStep = Callable[[FiniteMixture[Any]], Expectation]


class _Position:
    """Where EM is: the last E-step, and the mixture that follows from it."""

    expectation: Expectation

    def __init__(self, e_step: EStep, start: FiniteMixture[Any], row_share: float) -> None:
        self.e_step = e_step
        self.row_share = row_share
        self.previous = self.mixture = start
        self.objective = -math.inf
        #: How often each component has been re-seeded.
        self.reseeded = np.zeros(start.n_components, int)
        #: Whether the last step re-seeded a component, so that the ascent has begun afresh.
        self.disturbed = False

    def step(self) -> "_Position":
        """The position one iteration on."""
        after = copy(self)
        family = self.mixture.family
        after.expectation = found = self.e_step(self.mixture)
        lost = family.lost(found, (self.reseeded == 0) * (self.row_share * found.weight))
        after.disturbed = False
        if lost.any():
            # One that starves again and again must not keep the others from finishing.
            after.disturbed = bool((self.reseeded[lost] <= 2).any())
            after.expectation = family.reseed(found, lost)
            after.reseeded = self.reseeded + lost
        after.previous = self.mixture
        after.mixture = maximise(self.mixture, after.expectation)
        after.objective = family.objective(found, after.mixture.family)
        return after

    def is_fixed(self) -> bool:
        """Whether the last step moved nothing, as when each row is wholly in one component."""
        before, after = self.previous, self.mixture
        if self.disturbed or np.abs(after.weights - before.weights).max() > _UNMOVED:
            return False
        return all(map(_unmoved, before.arrays().values(), after.arrays().values()))

    def fit(self, bounds: list[float], converged: bool) -> Fit:
        recovered = int(np.count_nonzero(self.reseeded))
        expectation = self.expectation if bounds else None
        return Fit(self.mixture, bounds, converged, recovered, expectation, self.previous)


def run_em(
    e_step: EStep,
    start: FiniteMixture[Any],
    *,
    max_iter: int = 100,
    tol: float = 1e-3,
    row_share: float = 0.0,
    previous: float = -math.inf,
    progress: Progress = silent,
) -> Fit:
    """Iterate from `start` until the objective changes by less than `tol`.

    A component left without rows is re-seeded. Given `row_share`, an average row's share of the
    weight, so is one that has too few rows to have a width, but only once. `previous` is the
    objective at which an earlier run stopped.
    """
    position = _Position(e_step, start, row_share)
    bounds: list[float] = []
    converged = False
    with serial_blas():
        while len(bounds) < max_iter and not converged:
            position = position.step()
            converged = abs(position.objective - previous) < tol and not position.disturbed
            previous = position.objective
            bounds.append(previous)
            progress("EM", len(bounds), None)
    return position.fit(bounds, converged)


def accelerated_em(
    e_step: EStep,
    start: FiniteMixture[Any],
    *,
    max_iter: int = 100,
    tol: float = 1e-3,
    aim: float = 1.0,
    row_share: float = 0.0,
    progress: Progress = silent,
) -> Fit:
    """Like `run_em`, but it has converged when the objective has less than `tol` still to gain.

    It goes on to the share `aim` of that, if `max_iter` allows. Every iteration but the first takes
    two steps, unless one shows convergence, and then a leap along them if that gains more.
    """
    position = _Position(e_step, start, row_share)
    bounds: list[float] = []
    reach = _FIRST_REACH
    to_go = math.inf
    slow = False
    with serial_blas():
        while len(bounds) < max_iter and to_go >= aim * tol:
            path = [position, position.step()]
            earlier = bounds[-2] if slow else None
            if not bounds and path[-1].is_fixed():
                to_go = 0.0
            elif bounds and (to_go := _to_go(path, earlier)) >= aim * tol:
                path.append(path[-1].step())
                to_go = _to_go(path, earlier)
            position = path[-1]
            calm = not any(each.disturbed for each in path[1:])
            if bounds and calm and to_go >= aim * tol:
                position, reach = _leap(path, reach)
                slow = slow or reach != _FIRST_REACH
            bounds.append(position.objective)
            progress("EM", len(bounds), None)
    return position.fit(bounds, bool(to_go < tol))


def _unmoved(before: np.ndarray, after: np.ndarray) -> bool:
    return before.shape == after.shape and np.allclose(after, before, rtol=_UNMOVED, atol=0)


def _to_go(path: list[_Position], earlier: float | None) -> float:
    """A generous estimate of what remains to gain, after one step or two.

    `earlier` is the objective an iteration before them, if EM is slow enough to have tried a leap.
    That hides the slowest mode for a while, so what it gained counts too.
    """
    if any(each.disturbed for each in path[1:]):
        return math.inf
    gains = [after.objective - before.objective for before, after in pairwise(path)]
    recent = 2 * abs(gains[-1]) if earlier is None else abs(path[-1].objective - earlier)
    # Rounding can keep the steps going round a circle, in which `recent` is 0.
    most = _MOST_STEPS * min(abs(gains[-1]), recent)
    if len(gains) < 2:
        return most
    return min(_MARGIN * max(recent, distance_to_go(*gains)), most)


def _leap(path: list[_Position], reach: float) -> tuple[_Position, float]:
    """The better of the path's end and a leap from it, and how long the next leap may be."""
    last = path[-1]
    steps = [(each.expectation, each.mixture.family) for each in path]
    found = last.mixture.family.leap(steps, reach)
    if found is None:
        return last, reach
    counts, family, length = found
    background = extrapolated([each.expectation.background for each in path], length)
    leap = copy(last)
    leap.mixture = moved(last.mixture, family, counts, max(background, 0.0))
    leap = leap.step()
    if leap.objective < last.objective:  # One more step often mends an overshoot.
        leap = leap.step()
    if leap.objective < last.objective or (leap.reseeded > last.reseeded).any():
        return last, max(length / 2, 2.0)
    return leap, max(reach, 4 * length)
