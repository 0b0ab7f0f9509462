"""How a flat mixture drives EM: its runs, and the passes over all the data."""

import time
from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from mixtura._checks import children
from mixtura._parallel import ordered_map, own_threads
from mixtura._progress import Progress, silent
from mixtura.core.em.fit import Fit, best_of
from mixtura.core.em.loop import EStep, accelerated_em, run_em
from mixtura.core.em.steps import expect
from mixtura.core.em.truncated import TruncatedStep
from mixtura.core.em.two_level import part_of, two_level_em
from mixtura.core.expectation import Expectation
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.held import held
from mixtura.core.rows.base import Rows
from mixtura.core.start.given import GivenStart
from mixtura.core.start.sample import Sample
from mixtura.core.start.starts import Starts
from mixtura.core.start.target import Clusters, Target
from mixtura.models.flat.strays import strays_of
from mixtura.models.intake.table import Table

# A caller who allows fewer iterations is counting them, and gets plain ones from a plain start.
_FEW_ITERATIONS = 20
# A gain hides less of the fit, and costs more, the more parameters share it. So `tol` is for this
# many parameters, and EM aims closer for fewer, down to the last share of it.
_PARAMETERS = 10_000
_CLOSEST_AIM = 0.003
# A fit of p parameters to m rows is off by p / 2m nats anyway. It does not aim below `tol` for less
# than this share of that, and on a coreset it stops within it.
_SAMPLING_SHARE = 0.02
# A rough fit may end this many nats short in all, which is about what two parameters cost in BIC.
_ROUGH_NATS = 5.0
# From this many cells times components, a step spends more time in the kernels than in Python.
_THREADED_FIT = 300_000
# A value that occurs so often is tied by more than the chance of its last digit.
_TIED = 3
_CHANGED = (
    "cannot go on from the last fit: n_components, covariance_type, n_factors, the kind of mixture "
    "or the number of columns has changed. Fit with warm_start=False to start afresh"
)


class Options(Protocol):
    """The parameters of an estimator that say how EM is run."""

    n_components: int
    tol: float
    max_iter: int
    n_init: int
    init_params: str
    algorithm: str
    verbose: int
    verbose_interval: int
    refine_passes: int
    coreset_size: int | None
    n_jobs: int | None
    weight_type: str


@dataclass(eq=False)
class Fitting:
    """One fit of the `target` to a `table`.

    Attributes
    ----------
    proposer : Gaussian
        What makes Gaussians of the clusters that starts come from.
    rounding : array of shape (d,)
        The variances of the rounding that the search allows for.
    guarded : bool
        Whether to keep components off spikes. If not, the plain likelihood is maximised, as in
        scikit-learn.
    """

    options: Options
    table: Table
    rng: np.random.Generator
    progress: Progress
    target: Target
    proposer: Gaussian
    rounding: np.ndarray
    given: GivenStart
    guarded: bool

    def __post_init__(self) -> None:
        options = self.options
        self.rows = self.table.described(options.n_components, options.n_jobs)
        self.whole = self.given.whole() is not None
        self.thorough = options.tol > 0 and options.max_iter >= _FEW_ITERATIONS and not self.whole
        #: The search drops collapsed components whatever the floor, or it would give each outlier
        #: its own and leave none broad. EM itself does so only if it is `guarded`.
        self.row_share = 0.0 if self.proposer.covariance_type == "tied" else 1 / self.table.n_rows

    def fresh(self, rivals: Sequence[Clusters] = (), enough: bool = False) -> Fit:
        """The best of `n_init` runs on the table. The arguments are for the search."""
        count = 1 if self.whole else self.options.n_init
        with own_threads(self.options.n_jobs):
            if count == 1:
                return self._run(0, self._starts().draw(rivals, enough), self.thorough)
            return best_of(self._restarts(count, rivals, enough))

    def _restarts(self, count: int, rivals: Sequence[Clusters], enough: bool) -> Iterator[Fit]:
        """Runs side by side. The first is that of ``n_init=1``, so more of them never do worse."""
        options = self.options
        rngs = [self.rng, *children(deepcopy(self.rng), count - 1)]

        def run(number: int) -> Fit:
            own = copy(self)
            own.rng = rngs[number]
            own.progress = silent
            return own._run(number, own._starts().draw(rivals, enough), self.thorough)  # noqa: SLF001

        # Printed lines must come in order.
        n_jobs = 1 if options.verbose else jobs_for_fits(self.rows, options.n_components)
        self.progress("Starts", 0, count)
        for done, fit in enumerate(ordered_map(run, range(count), n_jobs=n_jobs), 1):
            self.progress("Starts", done, count)
            yield fit

    def grown(self, smaller: Clusters) -> Fit:
        """One rough run with no search, from a fit of fewer components with its heaviest split."""
        with own_threads(self.options.n_jobs):
            start = self._starts(jitter=False).draw([smaller], enough=True)
            return self._run(0, start, self.thorough, rough=True)

    def resume(
        self, earlier: FiniteMixture[Any], previous: float = -np.inf, thorough: bool = False
    ) -> Fit:
        """One run on the table from an earlier fit, whose objective was `previous`."""
        return self._run(0, self.continued(earlier), thorough, previous)

    def continued(self, earlier: FiniteMixture[Any]) -> FiniteMixture[Any]:
        """An earlier fit's parameters, under this fit's constraints and in its background's box."""
        family = self.target.family
        background = self.target.background
        shape = (self.options.n_components, self.rows.X.shape[1])
        if (
            (earlier.n_components, earlier.n_features) != shape
            or (earlier.background is None) != (background is None)
            or not family.continues(earlier.family)
        ):
            raise ValueError(_CHANGED)
        if background and earlier.background:
            background = background.with_weight(earlier.background.weight)
        family = family.with_arrays(earlier.family.scoring.arrays())
        return FiniteMixture(earlier.weights, family, earlier.n_features, background)

    def update(self, earlier: FiniteMixture[Any] | None) -> Fit:
        """A stream's next fit, which goes on from `earlier` unless a fresh start does better.

        Going on keeps the components' order, but cannot free one for a cluster that is new.
        """
        fresh = self.fresh()
        resumed = self.resume(earlier, thorough=self.thorough) if earlier else fresh
        better = fresh.lower_bound > resumed.lower_bound + 3 * self.options.tol
        return self._last_step(fresh if better else resumed)

    def finish(self, fit: Fit) -> Fit:
        """The last step, and before it the passes over all the data if the table is a coreset."""
        options = self.options
        exact = options.coreset_size is None
        passes = options.max_iter if exact else min(options.refine_passes, options.max_iter)
        if self.table.source is None or passes == 0:
            return self._last_step(fit)

        def progress(stage: str, done: int, total: int | None) -> None:
            self.progress("Passes over all rows", done, None if exact else passes)

        last = run_em(
            self._reporting(partial(self.table.expect, n_jobs=options.n_jobs)),
            self._for_all_rows(fit.mixture),
            max_iter=passes,
            tol=options.tol,
            progress=progress,
        )
        return replace(
            self._last_step(last),
            lower_bounds=fit.lower_bounds + last.lower_bounds,
            converged=last.converged or (fit.converged and not exact),
            recovered=min(fit.recovered + last.recovered, options.n_components),
        )

    def strays(self, fit: Fit) -> np.ndarray:
        """The rows that have each won a component, if the fit is to do without them."""
        given = not self.given.empty or self.rows.labels is not None
        if not self.guarded or given or self.target.family.prunes:
            return np.empty(0, np.intp)
        return strays_of(fit, self.rows, self.table.tally.evidence(self.options.weight_type))

    def _for_all_rows(self, mixture: FiniteMixture[Any]) -> FiniteMixture[Any]:
        """A fit on a coreset, as the start of passes over all the data."""
        return mixture

    def _last_step(self, fit: Fit) -> Fit:
        """The fit as users get it."""
        return fit

    def _starts(self, jitter: bool = True) -> Starts:
        options = self.options
        table = self.table
        # A start must not fail for want of a floor where the fit itself would not.
        proposer = self.proposer
        if not np.all(proposer.floor):
            proposer = replace(proposer, floor=table.floor)

        def sampler(rows: Rows) -> Sample:
            self.progress("Seeding", 0, None)
            columns = table.columns if rows is self.rows else None
            k = options.n_components
            space = proposer.diagonal, self.target.family.coordinates
            return Sample(rows, k, self.rng, columns, table.stands_for, *space)

        return Starts(
            target=self.target,
            rows=self.rows,
            proposer=proposer,
            sampler=sampler,
            method=options.init_params,
            searches=self.thorough and options.init_params == "kmeans" and self.given.means is None,
            rounding=self.rounding,
            row_share=self.row_share,
            jitter=jitter and self.guarded and bool(table.probe.recurring(_TIED).any()),
            given=self.given,
        )

    def _run(
        self,
        number: int,
        start: FiniteMixture[Any],
        thorough: bool,
        previous: float = -np.inf,
        rough: bool = False,
    ) -> Fit:
        options = self.options
        began = time.perf_counter()
        e_step: EStep = partial(expect, rows=self.rows)
        if options.algorithm == "truncated":
            e_step = TruncatedStep(self.rows, self.rng)
        if options.verbose:
            print(f"Initialization {number}")
        loop = partial(run_em, tol=options.tol, previous=previous)
        if thorough:
            tol, aim = self._tolerance(start.n_parameters, rough)
            loop = partial(accelerated_em, tol=tol, aim=aim)
            if options.algorithm != "truncated" and (part := part_of(self.rows, start, self.rng)):
                loop = partial(two_level_em, part=part, tol=tol, aim=aim)
        fit = loop(
            self._reporting(e_step),
            start,
            max_iter=options.max_iter,
            row_share=self.row_share if self.guarded else 0.0,
            progress=self.progress,
        )
        if options.verbose:
            outcome = f"Initialization {'converged' if fit.converged else 'did not converge'}."
            detail = f" time lapse {time.perf_counter() - began:.5f}s\t"
            print(outcome + f"{detail} lower bound {fit.lower_bound:.5f}." * (options.verbose > 1))
        return fit

    def _tolerance(self, n_parameters: int, rough: bool) -> tuple[float, float]:
        """The `tol` and the `aim` of `accelerated_em`."""
        table = self.table
        n = table.tally.evidence(self.options.weight_type)
        size = n_parameters / _PARAMETERS
        tol = self.options.tol * max(size, 1)
        if table.stands_for:
            tol = max(tol, _SAMPLING_SHARE * n_parameters / (2 * table.n_rows))
        if rough:
            return max(tol, _ROUGH_NATS / n), 1.0
        unseen = _SAMPLING_SHARE * n_parameters / (2 * n)
        return tol, min(max(size, _CLOSEST_AIM, unseen / tol), 1)

    def _reporting(self, e_step: EStep) -> EStep:
        """`e_step`, printing what `verbose` asks for."""
        verbose = self.options.verbose
        bounds = [-np.inf]
        clock = time.perf_counter()

        def reporting(mixture: FiniteMixture[Any]) -> Expectation:
            nonlocal clock
            expectation = e_step(mixture)
            bounds.append(expectation.mean_log_likelihood)
            if (len(bounds) - 1) % self.options.verbose_interval == 0:
                lapse = time.perf_counter() - clock
                clock = time.perf_counter()
                detail = f"\t time lapse {lapse:.5f}s\t ll change {bounds[-1] - bounds[-2]:.5f}"
                print(f"  Iteration {len(bounds) - 1}" + detail * (verbose > 1))
            return expectation

        return reporting if verbose else e_step


def suits_threads(rows: Rows, k: int) -> bool:
    """Whether independent fits of k components to these rows gain by running side by side.

    A small fit is mostly Python, which only one thread can run at a time. Held rows have one GPU.
    """
    return rows.X.size * k >= _THREADED_FIT and held(rows.X) is None


def jobs_for_fits(rows: Rows, k: int) -> int | None:
    """The threads among which such fits are shared."""
    return rows.backend.n_jobs if suits_threads(rows, k) else 1


def stand_ins(
    mixture: FiniteMixture[Any], weight: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted draws that stand for the rows, of total `weight`, that a mixture was fitted on."""
    count, d = mixture.n_components, mixture.n_features
    # Equally many from each component, so that a light one is not lost.
    even = FiniteMixture(np.full(count, 1 / count), mixture.family, d, mixture.background)
    rows, labels = even.sample(max(20_000, 20 * d * count), rng)
    shares = mixture.label_shares
    labels %= len(shares)
    return rows, weight * shares[labels] / np.bincount(labels)[labels]
