"""Batch and online EM. Where the moments come from is the caller's business."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.core.em.expectation import expect
from mixtura.core.em.m_step import MStep
from mixtura.core.em.recovery import collapsed
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments

# A component with a smaller share of the weight has no rows left.
_STARVED = 1e-14


@dataclass(frozen=True)
class Fit:
    """The outcome of `run_em`.

    `lower_bounds` has the mean log-likelihood before each M-step, `recovered` counts re-seeded
    components, and `moments` are those of the last E-step, if there was one.
    """

    mixture: Mixture
    lower_bounds: list[float]
    converged: bool
    recovered: int = 0
    moments: Moments | None = None

    @property
    def n_iter(self) -> int:
        """The number of iterations."""
        return len(self.lower_bounds)

    @property
    def lower_bound(self) -> float:
        """The last of `lower_bounds`."""
        return self.lower_bounds[-1] if self.lower_bounds else -math.inf


def run_em(
    e_step: Callable[[Mixture], Moments],
    m_step: MStep,
    start: Mixture,
    *,
    max_iter: int = 100,
    tol: float = 1e-3,
    row_share: float = 0.0,
    previous: float = -math.inf,
    progress: Progress = silent,
) -> Fit:
    """Iterate from `start` until the mean log-likelihood changes by less than `tol`.

    A component left without rows is re-seeded. Given `row_share`, an average row's share of the
    weight, so is one that has too few rows to have a width, but only once. `previous` is the
    likelihood at which an earlier run stopped.
    """
    mixture, moments, converged, bounds = start, None, False, list[float]()
    reseeded = np.zeros(start.n_components, int)
    with serial_blas():
        while len(bounds) < max_iter and not converged:
            moments = e_step(mixture)
            bounds.append(moments.mean_log_likelihood)
            converged, previous = abs(bounds[-1] - previous) < tol, bounds[-1]
            lost = moments.counts <= _STARVED * moments.weight
            if row_share:
                lost |= collapsed(moments, mixture, m_step.floor, row_share) & (reseeded == 0)
            if lost.any():
                # One that starves again and again must not keep the others from finishing.
                converged &= bool(reseeded[lost].min() > 2)
                moments = m_step.reseed(moments, lost)
                reseeded += lost
            mixture = m_step(moments, mixture)
            progress("EM", len(bounds), None)
    return Fit(mixture, bounds, converged, int(np.count_nonzero(reseeded)), moments)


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
            batch = expect(mixture, X, n_jobs=n_jobs)
            step = (number + 1) ** -decay
            running = running * (1 - step) + batch * (step / batch.weight)
            lost = running.counts < min(0.5 / len(X), 0.01 / start.n_components)
            if lost.any():
                running = m_step.reseed(running, lost)
            mixture = m_step(running, mixture)
        yield mixture, batch.mean_log_likelihood
