"""EM on many rows that takes most of its steps on a part of them.

A pass over all the rows shows how the part's sums differ from the whole's. With that difference
added, the part stands for the whole near that mixture (variance-reduced EM: Chen, Zhu, Teh and
Zhang, 2018). EM runs ahead on it, and the next pass checks the gain and renews the difference. The
fixed points are those of EM on all the rows.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mixtura._progress import Progress, silent
from mixtura.core.em.fit import Fit
from mixtura.core.em.loop import EStep, accelerated_em
from mixtura.core.em.steps import expect
from mixtura.core.expectation import Expectation
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.held import held
from mixtura.core.rows.base import Rows

# The part is one row in so many, but has at least so many rows, and so many for each parameter.
_ONE_IN = 16
_LEAST_ROWS = 8192
_ROWS_PER_PARAMETER = 20
# With fewer than so many rows for each of the part's, too little is saved.
_LEAST_RATIO = 8
# How far EM runs ahead, in iterations: at least, at first and at most.
_SHORTEST, _FIRST_REACH, _LONGEST = 2, 3, 6
# It runs half as far once a pass finds under the first share of the gain that the part promised,
# and further if it finds over the second.
_POOR, _GOOD = 0.25, 0.7
# The part's own run converges to this share of the tolerance.
_CLOSER = 0.3


class _MisledError(Exception):
    """The part no longer gives sums that rows could have."""


def part_of(rows: Rows, start: FiniteMixture[Any], rng: np.random.Generator) -> Rows | None:
    """Random rows with the weight of them all, or None if two levels would be of no use."""
    size = max(len(rows) // _ONE_IN, _LEAST_ROWS, _ROWS_PER_PARAMETER * start.n_parameters)
    is_served = start.family.corrects and start.background is None and held(rows.X) is None
    if not is_served or len(rows) < _LEAST_RATIO * size:
        return None
    # One from each run of rows, so that they are read in order.
    ends = np.linspace(0, len(rows), size + 1).astype(np.intp)
    part = rows[rng.integers(ends[:-1], ends[1:])]
    return part.with_weights(part.masses * np.diff(ends))


def two_level_em(
    e_step: EStep,
    start: FiniteMixture[Any],
    *,
    part: Rows,
    max_iter: int = 100,
    tol: float = 1e-3,
    aim: float = 1.0,
    row_share: float = 0.0,
    progress: Progress = silent,
) -> Fit:
    """`accelerated_em`, for an `e_step` on the rows that `part` was drawn from.

    While the part misleads, as it does far from the optimum, ever longer spells of iterations on
    all the rows take its place.
    """
    bounds: list[float] = []

    def report(stage: str, done: int, total: int | None) -> None:
        progress(stage, len(bounds) + done, total)

    on_all = partial(accelerated_em, e_step, tol=tol, aim=aim, row_share=row_share, progress=report)
    fit = on_all(start, max_iter=1)
    bounds += fit.lower_bounds
    recovered = fit.recovered
    reach, spell = _FIRST_REACH, _SHORTEST
    done = fit.converged
    while not done and (left := max_iter - len(bounds)):
        if reach < _SHORTEST or recovered:
            # A run keeps count of the components that it re-seeds, so it must then be the last.
            count = left if recovered else min(spell, left)
            fit = on_all(fit.mixture, max_iter=count)
            bounds += fit.lower_bounds
            recovered = max(recovered, fit.recovered)
            done = fit.n_iter < count
            reach, spell = _SHORTEST, 2 * spell
            continue
        ahead = _run_ahead(fit, part, reach, _CLOSER * aim * tol)
        promised = ahead.lower_bound - fit.lower_bound if ahead else -np.inf
        if ahead and ahead.converged and abs(promised) < aim * tol:
            fit, done = replace(fit, converged=True), True
        elif ahead and promised > 0:
            landed = on_all(ahead.mixture, max_iter=1)
            gain = -np.inf if landed.recovered else landed.lower_bound - fit.lower_bound
            fit = replace(landed, converged=promised < tol) if gain > 0 else fit
            bounds.append(fit.lower_bound)
            reach = _next_reach(reach, gain / promised)
        else:
            reach //= 2
    return replace(fit, lower_bounds=bounds, recovered=recovered)


def _next_reach(reach: int, found: float) -> int:
    """Given the share of the promised gain that a pass has `found`."""
    if found < _POOR:
        return reach // 2
    return min(reach + 1, _LONGEST) if found > _GOOD else reach


def _run_ahead(fit: Fit, part: Rows, reach: int, tol: float) -> Fit | None:
    """EM on the part, as corrected by the last pass of `fit`. None if that goes wrong."""
    whole, anchor = fit.expectation, fit.previous
    assert whole is not None
    assert anchor is not None
    before = expect(anchor, part)

    def corrected(mixture: FiniteMixture[Any], now: Expectation) -> Expectation:
        found = mixture.family.scoring.corrected(mixture.log_weights, now, before, whole)
        if found is None:
            raise _MisledError
        return found

    def e_step(mixture: FiniteMixture[Any]) -> Expectation:
        found = corrected(mixture, expect(mixture, part))
        return replace(found, log_likelihood=found.log_likelihood + offset)

    try:
        # With this, the two log-likelihoods agree where the pass was made.
        offset = whole.log_likelihood - corrected(anchor, before).log_likelihood
        return accelerated_em(e_step, fit.mixture, max_iter=reach, tol=tol)
    except _MisledError:
        return None
