"""The bootstrap likelihood-ratio test of the number of components (McLachlan, 1987)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mixtura._checks import children
from mixtura._parallel import ordered_map
from mixtura._progress import silent
from mixtura.core.em.fit import Fit
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.models.flat.base import FlatMixture
from mixtura.models.flat.fitting import jobs_for_fits
from mixtura.models.flat.scores import LEVEL
from mixtura.models.intake.table import Table


def p_value(
    smaller: FlatMixture,
    larger: FlatMixture,
    null: FiniteMixture[Any],
    gain: float,
    table: Table,
    n: int,
    n_draws: int,
    rng: np.random.Generator,
    step: Callable[[], None],
) -> float:
    """The chance that the `larger` model would gain so many nats a row, if the smaller were true.

    `null` is the smaller one's fit to the `table`, which is worth n rows. The draws end as soon as
    the p-value must exceed `LEVEL` (Besag and Clifford, 1991). `step` is called after each.
    """

    def exceeds(own_rng: np.random.Generator) -> bool:
        drawn = _drawn(null, table, n, own_rng)
        first = smaller.fitting(drawn, own_rng, silent, null).resume(null, thorough=True)
        # A draw gets the search that the table got, or its gain would be too small.
        second = larger.fitting(drawn, own_rng, silent).fresh([first.mixture])
        return _likelihood(second) - _likelihood(first) >= gain

    k = larger.n_components
    n_jobs = jobs_for_fits(table.described(k, larger.n_jobs), k)
    exceeded = 0
    for done, found in enumerate(ordered_map(exceeds, children(rng, n_draws), n_jobs=n_jobs), 1):
        exceeded += found
        step()
        if exceeded + 1 > LEVEL * (n_draws + 1):
            return max(exceeded / done, (exceeded + 1) / (n_draws + 1))
    return (exceeded + 1) / (n_draws + 1)


def _drawn(null: FiniteMixture[Any], table: Table, n: int, rng: np.random.Generator) -> Table:
    """A table from the model, with the missing cells and the errors of the real one's rows."""
    real = table.described(null.n_components, None)
    like = real[rng.choice(len(real), n, p=real.masses / real.masses.sum())]
    X = null.sample(n, rng)[0].astype(np.float64)
    beside = None
    if like.errors is not None:
        beside = np.nan_to_num(like.errors.reshape(n, -1))
        noise = rng.standard_normal(X.shape)
        if like.errors.ndim == 2:
            X += noise * np.sqrt(beside)
        else:
            values, vectors = np.linalg.eigh(beside.reshape(like.errors.shape))
            X += np.vecdot(vectors, (noise * np.sqrt(np.maximum(values, 0)))[:, None])
    gaps = np.isnan(like.X)
    X[gaps & ~gaps.all(0)] = np.nan
    return Table(table.alike(X), None, table.schema, beside=beside)


def _likelihood(fit: Fit) -> float:
    assert fit.expectation is not None
    return fit.expectation.mean_log_likelihood
