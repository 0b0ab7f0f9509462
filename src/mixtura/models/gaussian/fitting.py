"""How a flat mixture drives EM: its step, its starts, and the passes over all the data."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from mixtura._parallel import serial_blas
from mixtura._progress import Progress
from mixtura.core.em import families
from mixtura.core.em.blurred import Blurred
from mixtura.core.em.fit import Fit, best_of
from mixtura.core.em.loop import EStep, accelerated_em, run_em
from mixtura.core.em.m_step import Finder, MStep
from mixtura.core.em.truncated import TruncatedStep
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.core.start.sample import FEW_COMPONENTS, MOST_SHARES, Sample
from mixtura.core.start.search import Search
from mixtura.models.gaussian.floors import rounded_widths, shrunk, unseen_widths
from mixtura.models.gaussian.options import GivenStart
from mixtura.models.intake.table import Table
from mixtura.models.intake.weights import Tally

if TYPE_CHECKING:
    from mixtura.models.gaussian.base import FlatMixture

# A caller who allows fewer iterations is counting them, and gets plain ones from a plain start.
_RATIONED = 20
# A gain hides less of the fit, and costs more, the more parameters share it. So `tol` is for this
# many parameters, and EM aims closer for fewer, down to the last share of it.
_PARAMETERS, _CLOSEST_AIM = 10_000, 0.003
# A fit on a coreset of m rows is off by p / 2m nats anyway, and stops within this share of that.
_SAMPLING_SHARE = 0.02
_CHANGED = (
    "cannot go on from {!r}: n_components, covariance_type, n_factors, the kind of mixture or the "
    "number of columns has changed. Fit with warm_start=False to start afresh"
)
# The iterations after which the best of a step's several starts is chosen.
_HEAT = 4


class Fitting:
    """One fit with the parameters of `model`, which it leaves alone. `earlier` is its last fit."""

    def __init__(
        self,
        model: "FlatMixture",
        table: Table,
        rng: np.random.Generator,
        progress: Progress,
        earlier: Mixture | None = None,
    ) -> None:
        self.model, self.table, self.rng, self.progress = model, table, rng, progress
        self.given = GivenStart.of(model, table.rows.shape[1])
        self.whole = self.given.mixture()
        self.thorough = model.tol > 0 and model.max_iter >= _RATIONED and self.whole is None
        #: With a floor of the user's, the plain likelihood is maximised, as in scikit-learn.
        self.automatic = isinstance(model.reg_covar, str)
        #: The variances of the rounding that the search allows for.
        self.blur = table.blur if self.automatic else np.zeros(table.rows.shape[1])
        self.plain = self._plain_step()
        wanted = (model.n_components, table.rows.shape[1], self.plain.covariance_type)
        if earlier and (*earlier.means.shape, earlier.covariance_type) != wanted:
            raise ValueError(_CHANGED.format(earlier))
        self.m_step = model._m_step(self.plain, table, earlier)
        #: The search drops collapsed components whatever the floor, or it would give each outlier
        #: its own and leave none broad. EM itself does so only with the automatic floor.
        self.row_share = 0.0 if self.plain.covariance_type == "tied" else 1 / table.n_rows

    def fresh(self, rivals: Sequence[Mixture] = (), enough: bool = False) -> Fit:
        """The best of `n_init` runs on the table. `rivals` and `enough` are for `Search.run`."""
        with serial_blas():
            starts = self._starts(partial(self._find, rivals, enough))
            runs = (self._run(*each, self.thorough) for each in enumerate(starts))
            return best_of(runs)

    def resume(self, start: Mixture, previous: float = -np.inf, thorough: bool = False) -> Fit:
        """One run on the table from an earlier fit, whose objective was `previous`."""
        if not self.m_step.continues(start):
            raise ValueError(_CHANGED.format(start))
        return self._run(0, start, thorough, previous)

    def update(self, earlier: Mixture | None) -> Fit:
        """A stream's next fit, which goes on from `earlier` unless a fresh start does better.

        Going on keeps the components' order, but cannot free one for a cluster that is new.
        """
        fresh = self.fresh()
        resumed = self.resume(earlier, thorough=self.thorough) if earlier else fresh
        better = fresh.lower_bound > resumed.lower_bound + 3 * self.model.tol
        return self._sharpened(fresh if better else resumed, self.m_step)

    def finish(self, fit: Fit) -> Fit:
        """The last step, and before it the passes over all the data if the table is a coreset."""
        model, m_step = self.model, replace(self.m_step, shrinkage=None)
        exact = model.coreset_size is None
        passes = model.max_iter if exact else min(model.refine_passes, model.max_iter)
        if self.table.source is None or passes == 0:
            return self._sharpened(fit, self.m_step)
        last = run_em(
            self._reporting(partial(self.table.expect, m_step, n_jobs=model.n_jobs)),
            m_step,
            fit.mixture,
            max_iter=passes,
            tol=model.tol,
            progress=lambda _, done, __: self.progress(
                "Passes over all rows", done, None if exact else passes
            ),
        )
        return replace(
            self._sharpened(last, m_step),
            lower_bounds=fit.lower_bounds + last.lower_bounds,
            converged=last.converged or (fit.converged and not exact),
            recovered=min(fit.recovered + last.recovered, model.n_components),
        )

    def _sharpened(self, fit: Fit, m_step: MStep) -> Fit:
        """The last M-step again, without the rounding's width, which only keeps EM off spikes."""
        if fit.moments is None or self.whole or not (self.automatic and self.blur.any()):
            return fit
        rounded = rounded_widths(self.table, self._n / self.model.n_components)
        step = replace(m_step, least=np.maximum(unseen_widths(self.table, self._n), rounded))
        return replace(fit, mixture=step(fit.moments, fit.previous))

    @cached_property
    def _evidence(self) -> float:
        return Tally.of(self.table.rows, self.table.weights).evidence(self.model.weight_type)

    @property
    def _n(self) -> float:
        return self.table.stands_for or self._evidence

    def _plain_step(self) -> MStep:
        model, table, d = self.model, self.table, self.table.rows.shape[1]
        kind, family = families.parse(model.covariance_type)
        if not self.automatic:
            if np.shape(model.reg_covar) not in ((), (d,)):
                raise ValueError(
                    f"reg_covar has {np.size(model.reg_covar)} values, for {d} columns"
                )
            return MStep(kind, np.full(d, model.reg_covar, np.float64), family=family)
        least = unseen_widths(table, self._n)
        if self.whole:
            return MStep(kind, table.floor, least, family=family)
        m_step = MStep(kind, table.floor, np.maximum(least, self.blur), family=family)
        return shrunk(m_step, table, model.n_components, self._evidence)

    def _starts(self, find: Finder) -> Iterator[Mixture]:
        m_step, rows = self.m_step, (self.table.cells, self.table.weights)
        heat = partial(accelerated_em, self._exact, m_step, max_iter=_HEAT)
        for _ in range(1 if self.whole else self.model.n_init):
            if self.given.means is None:
                start, *others = map(m_step.adopted, m_step.starts(find, *rows))
                if others:
                    start = m_step.winner(list(map(heat, [start, *others])), *rows).mixture
                yield m_step.pruned(start, heat) if self._searches else start
            else:
                yield m_step.adopted(find(self.table.weights))

    @property
    def _searches(self) -> bool:
        return self.thorough and self.model.init_params == "kmeans" and self.given.means is None

    def _exact(self, mixture: Mixture) -> Moments:
        return self.m_step.expect(mixture, self.table.cells, self.table.weights, self.model.n_jobs)

    def _find(self, rivals: Sequence[Mixture], enough: bool, weights: np.ndarray | None) -> Mixture:
        """A Gaussian start for the table's rows with these weights."""
        if self.whole:
            return self.whole
        method, means = self.model.init_params, self.given.means
        # A start must not fail for want of a floor where the fit itself would not.
        plain = (
            self.plain if np.all(self.plain.floor) else replace(self.plain, floor=self.table.floor)
        )
        sample = self._sample if weights is self.table.weights else self._sampled(weights)
        few = 1 < sample.k <= min(FEW_COMPONENTS, MOST_SHARES // len(sample.points))
        if self._searches and few:
            step = Blurred.of(plain, self.blur)

            def search(rows: Sample) -> Search:
                return Search(rows.unspiked() if self.automatic else rows, step, self.row_share)

            found = search(sample).run(rivals, enough)
            if not enough and (larger := sample.enlarged(found)):
                found = search(larger).resume(found)
            return self.given.over(found)
        return self.given.over(sample.start(plain, method, means))

    @cached_property
    def _sample(self) -> Sample:
        return self._sampled(self.table.weights, self.table.columns)

    def _sampled(
        self, weights: np.ndarray | None, columns: tuple[np.ndarray, np.ndarray] | None = None
    ) -> Sample:
        model, table = self.model, self.table
        self.progress("Seeding", 0, None)
        k, n_jobs = model.n_components, model.n_jobs
        return Sample(
            table.rows, k, weights, self.rng, columns, n_jobs, table.stands_for, self.plain.diagonal
        )

    def _run(self, number: int, start: Mixture, thorough: bool, previous: float = -np.inf) -> Fit:
        model, table, began = self.model, self.table, time.perf_counter()
        e_step: EStep = self._exact
        if model.algorithm == "truncated":
            e_step = TruncatedStep(table.rows, table.weights, self.rng, model.n_jobs)
        if model.verbose:
            print(f"Initialization {number}")
        loop = partial(run_em, tol=model.tol, previous=previous)
        if thorough:
            size = start.n_parameters / _PARAMETERS
            tol, aim = model.tol * max(size, 1), np.clip(size, _CLOSEST_AIM, 1)
            if table.stands_for:
                tol = max(tol, _SAMPLING_SHARE * start.n_parameters / (2 * table.n_rows))
            loop = partial(accelerated_em, tol=tol, aim=aim)
        fit = loop(
            self._reporting(e_step),
            self.m_step,
            start,
            max_iter=model.max_iter,
            row_share=self.row_share if self.automatic else 0.0,
            progress=self.progress,
        )
        if model.verbose:
            outcome = f"Initialization {'converged' if fit.converged else 'did not converge'}."
            detail = f" time lapse {time.perf_counter() - began:.5f}s\t"
            print(outcome + f"{detail} lower bound {fit.lower_bound:.5f}." * (model.verbose > 1))
        return fit

    def _reporting(self, e_step: EStep) -> EStep:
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
    labels %= len(shares := mixture._shares)
    return rows, weight * shares[labels] / np.bincount(labels)[labels]
