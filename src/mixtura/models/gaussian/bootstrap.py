"""Standard errors by the weighted likelihood bootstrap (Newton and Raftery, 1994)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mixtura._checks import children
from mixtura._parallel import ordered_map
from mixtura.core.em.loop import accelerated_em
from mixtura.core.em.steps import expect
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.base import Rows
from mixtura.models.flat.fitting import jobs_for_fits
from mixtura.models.intake.table import Table

# In nats for the whole table. A refit gains about half a nat for each parameter.
_TOL = 0.02


class StandardErrors(NamedTuple):
    """Those of a mixture's weights, (K,), and of its means, (K, d)."""

    weights: np.ndarray
    means: np.ndarray


def bootstrap(
    fitted: FiniteMixture[Elliptical],
    rows: Rows,
    table: Table,
    weight_type: str,
    n_resamples: int,
    rng: np.random.Generator,
) -> StandardErrors:
    """The spread of refits with random weights. No row drops out, so no component can vanish."""
    weights = rows.masses
    if table.tally.is_ambiguous(weight_type):
        raise table.tally.ask("a standard error")
    n = table.tally.evidence(weight_type)
    # How many independent rows each one stands for. The sum of m exponential draws is a gamma draw.
    counted = table.source is not None or table.tally.are_counts(weight_type)
    repeats = np.where(weights > 0, weights * n / weights.sum(), 1) if counted else 1.0

    def refit(own_rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        drawn = weights * own_rng.gamma(repeats, size=len(weights)) / repeats
        e_step = partial(expect, rows=rows.with_weights(drawn))
        mixture = accelerated_em(e_step, fitted, tol=_TOL / n).mixture
        return mixture.weights, mixture.family.gaussians.means

    n_jobs = jobs_for_fits(rows, fitted.n_components)
    drawn = list(ordered_map(refit, children(rng, n_resamples), n_jobs=n_jobs))
    return StandardErrors(*(np.std(values, 0, ddof=1) for values in zip(*drawn, strict=True)))
