"""Batch and online EM. Where the moments come from is the caller's business."""

import math
from collections.abc import Callable, Iterable, Iterator
from copy import copy

import numpy as np

from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.core.em.acceleration import distance_to_go
from mixtura.core.em.fit import Fit
from mixtura.core.em.m_step import MStep
from mixtura.core.em.recovery import collapsed
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments

# A component with a smaller share of the weight has no rows left.
_STARVED = 1e-14
# The longest first leap, in steps.
_FIRST_REACH = 4.0
# Aitken's estimate sees only the faster modes, and so it is multiplied by this.
_MARGIN = 3.0
# At most this many steps like the last are thought to remain.
_MOST_STEPS = 1000

EStep = Callable[[Mixture], Moments]


class _Climb:
    """EM's position: the last E-step, and the mixture that follows from it."""

    def __init__(self, e_step: EStep, m_step: MStep, start: Mixture, row_share: float) -> None:
        self.e_step, self.m_step, self.row_share = e_step, m_step, row_share
        self.previous, self.mixture, self.objective = start, start, -math.inf
        self.moments: Moments | None = None
        self.reseeded = np.zeros(start.n_components, int)
        #: Whether the last step re-seeded a component, so that the climb has begun afresh.
        self.disturbed = False

    def step(self) -> "_Climb":
        """The position one iteration on."""
        after, mixture = copy(self), self.mixture
        found = moments = self.e_step(mixture)
        lost = moments.counts <= _STARVED * moments.weight
        if self.row_share:
            flat = collapsed(moments, mixture, self.m_step.floor, self.row_share)
            lost |= flat & (self.reseeded == 0)
        lost &= self.m_step.reseeds
        # One that starves again and again must not keep the others from finishing.
        after.disturbed = bool((self.reseeded[lost] <= 2).any())
        if lost.any():
            moments, after.reseeded = self.m_step.reseed(moments, lost), self.reseeded + lost
        after.moments, after.mixture = moments, self.m_step(moments, mixture)
        after.previous = mixture
        after.objective = self.m_step.objective(found, mixture, after.mixture)
        return after

    def fit(self, bounds: list[float], converged: bool) -> Fit:
        recovered = int(np.count_nonzero(self.reseeded))
        return Fit(self.mixture, bounds, converged, recovered, self.moments, self.previous)


def run_em(
    e_step: EStep,
    m_step: MStep,
    start: Mixture,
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
    climb, converged, bounds = _Climb(e_step, m_step, start, row_share), False, list[float]()
    with serial_blas():
        while len(bounds) < max_iter and not converged:
            climb = climb.step()
            converged = abs(climb.objective - previous) < tol and not climb.disturbed
            bounds.append(previous := climb.objective)
            progress("EM", len(bounds), None)
    return climb.fit(bounds, converged)


def accelerated_em(
    e_step: EStep,
    m_step: MStep,
    start: Mixture,
    *,
    max_iter: int = 100,
    tol: float = 1e-3,
    aim: float = 1.0,
    row_share: float = 0.0,
    progress: Progress = silent,
) -> Fit:
    """Like `run_em`, but it has converged when the objective has less than `tol` still to gain.

    It goes on to the share `aim` of that, if `max_iter` allows. Every iteration but the first takes
    two steps, and then a leap along them if that gains more.
    """
    climb, bounds = _Climb(e_step, m_step, start, row_share), list[float]()
    reach, to_go = _FIRST_REACH, math.inf
    with serial_blas():
        while len(bounds) < max_iter and to_go >= aim * tol:
            path = [climb, climb := climb.step()]
            if bounds:
                path.append(climb := climb.step())
                to_go = _to_go(path, bounds[max(len(bounds) - 2, 0)])
                calm = not any(each.disturbed for each in path[1:])
                if calm and to_go >= aim * tol:
                    climb, reach = _leap(path, reach)
            bounds.append(climb.objective)
            progress("EM", len(bounds), None)
    return climb.fit(bounds, to_go < tol)


def _to_go(path: list[_Climb], earlier: float) -> float:
    """A generous estimate of what remains to gain. `earlier` is the objective before a leap."""
    if any(each.disturbed for each in path[1:]):
        return math.inf
    first, second = np.diff([each.objective for each in path])
    # A leap hides the slowest mode for a while, so what it gained counts too.
    recent = abs(path[-1].objective - earlier)
    estimate = _MARGIN * max(recent, distance_to_go(first, second))
    # Rounding can keep the steps going round a circle, in which `recent` is 0.
    return float(min(estimate, _MOST_STEPS * min(abs(second), recent)))


def _leap(path: list[_Climb], reach: float) -> tuple[_Climb, float]:
    """The better of the path's end and a leap from it, and how long the next leap may be."""
    last = path[-1]
    passed = [each.moments for each in path if each.moments]
    ahead, length = last.m_step.leap(passed, [each.mixture for each in path], reach)
    if ahead is None:
        return last, reach
    leap = copy(last)
    leap.mixture = ahead
    leap = leap.step()
    if leap.objective < last.objective:  # One more step often mends an overshoot.
        leap = leap.step()
    if leap.objective < last.objective or (leap.reseeded > last.reseeded).any():
        return last, max(length / 2, 2.0)
    return leap, max(reach, 4 * length)


def online_em(
    batches: Iterable[np.ndarray],
    m_step: MStep,
    start: Mixture,
    *,
    decay: float = 0.6,
    n_jobs: int | None = None,
) -> Iterator[tuple[Mixture, float]]:
    """Stepwise EM: after each batch, yield the new mixture and the batch's mean log-likelihood.

    Batch t, from 1, gets the share ``(t + 1) ** -decay`` of the running moments. The batches must
    be drawn at random, since old ones are forgotten. Starved components are re-seeded.
    """
    mixture, running = start, Moments.of(start)
    for number, X in enumerate(batches, 1):
        with serial_blas():
            batch = m_step.expect(mixture, X, None, n_jobs)
            step = (number + 1) ** -decay
            running = running * (1 - step) + batch * (step / batch.weight)
            lost = running.counts < min(0.5 / len(X), 0.01 / start.n_components)
            if lost.any():
                running = m_step.reseed(running, lost)
            mixture = m_step(running, mixture)
        yield mixture, batch.mean_log_likelihood
