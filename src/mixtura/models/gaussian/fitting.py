"""How `GaussianMixture` drives EM: the floor, the restarts, and the passes over all the data."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mixtura._progress import Progress
from mixtura.core.columns import default_floor
from mixtura.core.em.expectation import expect
from mixtura.core.em.loop import Fit, run_em
from mixtura.core.em.m_step import MStep
from mixtura.core.em.truncated import TruncatedStep
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.core.start.sample import Sample
from mixtura.models.gaussian.options import GivenStart
from mixtura.models.intake.table import Table


class Fitting:
    """One call of `fit` or `partial_fit`, with the parameters of `model`, which it leaves alone."""

    def __init__(
        self, model: Any, table: Table, rng: np.random.Generator, progress: Progress
    ) -> None:
        self.model, self.table, self.rng, self.progress = model, table, rng, progress
        d = table.rows.shape[1]
        self.given = GivenStart.of(model, d)
        self.automatic = isinstance(model.reg_covar, str)
        if self.automatic:
            self.floor = default_floor(table.rows, table.weights, table.columns)
        elif np.shape(model.reg_covar) in ((), (d,)):
            self.floor = np.full(d, model.reg_covar, np.float64)
        else:
            raise ValueError(f"reg_covar has {len(model.reg_covar)} values, for {d} columns")
        self.m_step = MStep(model.covariance_type, self.floor)

    def fresh(self) -> Fit:
        """The best of `n_init` runs on the table."""
        return max(self._restarts(), key=lambda fit: fit.lower_bound)

    def resume(self, start: Mixture, previous: float = -np.inf) -> Fit:
        """One run on the table from an earlier fit, whose likelihood was `previous`."""
        model = self.model
        wanted = (model.n_components, self.table.rows.shape[1], model.covariance_type)
        if (start.n_components, start.n_features, start.covariance_type) != wanted:
            raise ValueError(
                f"cannot go on from {start!r}: n_components, covariance_type or the number of "
                "columns has changed. Fit with warm_start=False to start afresh"
            )
        return self._run(start, 0, previous=previous)

    def update(self, earlier: Mixture | None) -> Fit:
        """A stream's next fit, which goes on from `earlier` unless a fresh start does better.

        Going on keeps the components' order, but cannot free one for a cluster that is new.
        """
        fresh = self.fresh()
        if earlier is None:
            return fresh
        resumed = self.resume(earlier)
        return fresh if fresh.lower_bound > resumed.lower_bound + 3 * self.model.tol else resumed

    def finish(self, fit: Fit) -> Fit:
        """After a fit on a coreset, the passes over all the data."""
        model, e_step = self.model, self.table.e_step
        exact = model.coreset_size is None
        passes = model.max_iter if exact else min(model.refine_passes, model.max_iter)
        if e_step is None or passes == 0:
            return fit
        last = run_em(
            self._reporting(e_step),
            self.m_step,
            fit.mixture,
            max_iter=passes,
            tol=model.tol,
            progress=lambda _, done, __: self.progress(
                "Passes over all rows", done, None if exact else passes
            ),
        )
        return replace(
            last,
            lower_bounds=fit.lower_bounds + last.lower_bounds,
            converged=last.converged or (fit.converged and not exact),
            recovered=min(fit.recovered + last.recovered, model.n_components),
        )

    def _restarts(self) -> Iterator[Fit]:
        model, whole = self.model, self.given.mixture()
        if whole is not None:
            yield self._run(whole, 0)
            return
        for number in range(model.n_init):
            found = self._sample.start(
                self.m_step,
                model.init_params,
                means=self.given.means,
            )
            yield self._run(self.given.over(found), number)

    @cached_property
    def _sample(self) -> Sample:
        model, table = self.model, self.table
        self.progress("Seeding", 0, None)
        return Sample(
            table.rows,
            model.n_components,
            table.weights,
            self.rng,
            table.columns,
            model.n_jobs,
            table.stands_for,
        )

    def _run(self, start: Mixture, number: int, previous: float = -np.inf) -> Fit:
        model, table, began = self.model, self.table, time.perf_counter()
        e_step: Callable[[Mixture], Moments]
        if model.algorithm == "truncated":
            e_step = TruncatedStep(table.rows, table.weights, self.rng, model.n_jobs)
        else:
            e_step = partial(expect, X=table.rows, weights=table.weights, n_jobs=model.n_jobs)
        if model.verbose:
            print(f"Initialization {number}")
        # With a floor of the user's, a flat component is left alone, as scikit-learn leaves it.
        recovers = self.automatic and model.covariance_type != "tied"
        fit = run_em(
            self._reporting(e_step),
            self.m_step,
            start,
            max_iter=model.max_iter,
            tol=model.tol,
            row_share=1 / table.n_rows if recovers else 0.0,
            previous=previous,
            progress=self.progress,
        )
        if model.verbose:
            outcome = f"Initialization {'converged' if fit.converged else 'did not converge'}."
            detail = f" time lapse {time.perf_counter() - began:.5f}s\t"
            print(outcome + f"{detail} lower bound {fit.lower_bound:.5f}." * (model.verbose > 1))
        return fit

    def _reporting(self, e_step: Callable[[Mixture], Moments]) -> Callable[[Mixture], Moments]:
        """`e_step`, printing what `verbose` asks for."""
        verbose, interval = self.model.verbose, self.model.verbose_interval
        bounds, clock = [-np.inf], time.perf_counter()

        def reporting(mixture: Mixture) -> Moments:
            nonlocal clock
            moments = e_step(mixture)
            bounds.append(moments.mean_log_likelihood)
            if (len(bounds) - 1) % interval == 0:
                lapse, clock = time.perf_counter() - clock, time.perf_counter()
                detail = f"\t time lapse {lapse:.5f}s\t ll change {bounds[-1] - bounds[-2]:.5f}"
                print(f"  Iteration {len(bounds) - 1}" + detail * (verbose > 1))
            return moments

        return reporting if verbose else e_step


def stand_ins(
    mixture: Mixture, weight: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted draws that stand for the rows, of total `weight`, that a mixture was fitted on."""
    count, d = mixture.means.shape
    # Equally many from each component, so that a light one is not lost.
    even = mixture._like(np.full(count, 1 / count), mixture.means, mixture._stack)
    rows, labels = even.sample(max(20_000, 20 * d * count), rng)
    return rows, weight * mixture.weights[labels] / np.bincount(labels)[labels]
