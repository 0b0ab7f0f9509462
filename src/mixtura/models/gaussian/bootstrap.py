"""Standard errors by the weighted likelihood bootstrap (Newton and Raftery, 1994)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mixtura.core.em.loop import accelerated_em
from mixtura.core.em.m_step import MStep
from mixtura.core.mixture import Mixture
from mixtura.models.intake.table import Table

# In nats for the whole table. A refit gains about half a nat for each parameter.
_TOL = 0.02


class StandardErrors(NamedTuple):
    """Those of a mixture's weights, (K,), and of its means, (K, d)."""

    weights: np.ndarray
    means: np.ndarray


def bootstrap(
    m_step: MStep,
    fitted: Mixture,
    table: Table,
    weight_type: str,
    n_resamples: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> StandardErrors:
    """The spread of refits with random weights. No row drops out, so no component can vanish."""
    weights = np.ones(len(table.rows)) if table.weights is None else table.weights
    n = table.tally.evidence(weight_type)
    # How many independent rows each one stands for. The sum of m exponential draws is a gamma draw.
    counted = table.source is not None or table.tally.are_counts(weight_type)
    repeats = np.where(weights > 0, weights * n / weights.sum(), 1) if counted else 1.0

    def refit() -> Mixture:
        drawn = weights * rng.gamma(repeats, size=len(weights)) / repeats
        e_step = partial(m_step.expect, X=table.cells, weights=drawn, n_jobs=n_jobs)
        return accelerated_em(e_step, m_step, fitted, tol=_TOL / n).mixture

    drawn = [(each.weights, each.means) for each in (refit() for _ in range(n_resamples))]
    return StandardErrors(*(np.std(values, 0, ddof=1) for values in zip(*drawn, strict=True)))
