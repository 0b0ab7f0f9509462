"""Stepwise EM (Cappé and Moulines, 2009), for Gaussians on an endless supply of rows."""

from collections.abc import Iterable, Iterator

import numpy as np

from mixtura._parallel import serial_blas
from mixtura.core.em.steps import expect, maximise
from mixtura.core.expectation import Expectation
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows


def online_em(
    batches: Iterable[np.ndarray], start: FiniteMixture[Gaussian], *, decay: float = 0.6
) -> Iterator[tuple[FiniteMixture[Gaussian], float]]:
    """After each batch, yield the new mixture and the batch's mean log-likelihood.

    Batch t, from 1, gets the share ``(t + 1) ** -decay`` of the running moments. The batches must
    be drawn at random, since old ones are forgotten. Starved components are re-seeded.
    """
    mixture = start
    running = Moments.of(start.weights, start.family.gaussians)
    for number, X in enumerate(batches, 1):
        with serial_blas():
            batch = expect(mixture, Rows(X))
            step = (number + 1) ** -decay
            running = running * (1 - step) + batch.statistics * (step / batch.weight)
            lost = running.counts < min(0.5 / len(X), 0.01 / start.n_components)
            if lost.any():
                running = mixture.family.split_for(running, lost)
            mixture = maximise(mixture, Expectation(running.counts, running))
        yield mixture, batch.mean_log_likelihood
