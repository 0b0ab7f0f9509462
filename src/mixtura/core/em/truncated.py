"""Truncated variational EM, after Forster, Hirschberger and Lücke.

Each row is scored against a few candidates instead of all K components, and the likelihood
becomes a lower bound. Here the rows that share a best component share their candidates, so they
are scored a strip at a time, as fast as in the exact E-step. After each step a group keeps the
candidates that took most of its responsibility, and tries some of their candidates and a few at
random.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mixtura._kernels.em.candidates import first_distinct
from mixtura._parallel import map_reduce, ordered_map, side_by_side
from mixtura.core import covariance
from mixtura.core.buffers import frozen, working_type
from mixtura.core.em.expectation import Step, Sums, expect
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.core.start.kmeans import nearest

CANDIDATES = 80
# Keeping more leaves too few places to try others in, and fitted held-out rows worse.
_KEPT, _RANDOM = 30, 4
# Draws from a component that are scored against all the others, to find its first candidates.
_PROBES = 8
# The share of responsibility that must fall to the candidates of the nearest mean, in so many rows.
_COVERAGE, _CHECKED_ROWS = 0.9, 1024
_RESEEDED = 2.0
_TASK_ROWS = 1 << 17


class TruncatedStep:
    """An E-step for `run_em` that remembers each row's best component from call to call.

    Rows with missing cells, and mixtures with no more than `CANDIDATES` components, get the exact
    step.
    """

    def __init__(
        self,
        X: np.ndarray,
        weights: np.ndarray | None,
        rng: np.random.Generator,
        n_jobs: int | None = None,
    ) -> None:
        self.X, self.rng, self.n_jobs = np.ascontiguousarray(X), rng, n_jobs
        self.weights = np.ones(len(X)) if weights is None else weights
        complete = np.isfinite(X).all(1)
        self.rows = np.flatnonzero(complete & (self.weights > 0))
        self.others = np.flatnonzero(~complete)
        self.labels = self.candidates = np.empty(0, np.intp)
        self.last: Moments | None = None
        self.mixture: Mixture | None = None

    def __call__(self, mixture: Mixture) -> Moments:
        """The moments of the rows under their truncated responsibilities."""
        if mixture.n_components > CANDIDATES and len(self.rows):
            self._locate(mixture)
            self.last = self._truncated(mixture)
        return self.last or expect(mixture, self.X, self.weights, n_jobs=self.n_jobs)

    def _locate(self, mixture: Mixture) -> None:
        """Search all the components, at first for everything, and later for what was re-seeded."""
        before, self.mixture = self.mixture, mixture
        if before is None or self.last is None:
            self.candidates = np.empty((mixture.n_components, CANDIDATES), np.intp)
            self._probe(mixture, np.arange(mixture.n_components))
            self.labels = self._first_labels(mixture)[self.rows]
            return
        # Only re-seeding gives a component so much more weight than the last step found for it.
        moved = np.flatnonzero(mixture.weights > _RESEEDED * self.last.counts / self.last.weight)
        if len(moved):
            self._probe(mixture, np.union1d(moved, before.predict(mixture.means[moved])))
            left = np.flatnonzero(np.isin(self.labels, moved))
            self.labels[left] = mixture.predict(self.X[self.rows[left]], n_jobs=self.n_jobs)

    def _first_labels(self, mixture: Mixture) -> np.ndarray:
        """Each row's nearest mean if that has good candidates, or else its best component."""
        scale = np.sqrt(mixture.weights @ mixture._each(covariance.diagonals(mixture._stack)))
        closest = partial(nearest, centres=mixture.means, scale=scale, n_jobs=self.n_jobs)
        rows = self.X[self.rng.choice(self.rows, _CHECKED_ROWS)]
        shares = mixture.responsibilities(rows, n_jobs=self.n_jobs)
        covered = np.take_along_axis(shares, self.candidates[closest(rows)[0]], 1).sum(1)
        if covered.mean() > _COVERAGE:
            return closest(self.X)[0].astype(np.intp)
        return mixture.predict(self.X, n_jobs=self.n_jobs)

    def _probe(self, mixture: Mixture, moved: np.ndarray) -> None:
        """Give these components new candidates: those that explain draws from them."""
        count = mixture.n_components
        step = max(1, (1 << 22) // (_PROBES * count))
        roots = mixture._each(mixture._roots)[moved]
        noise = self.rng.standard_normal((len(moved), _PROBES, mixture.n_features))
        offsets = noise * roots[:, None] if mixture._diagonal else noise @ roots.mT
        probes = (mixture.means[moved, None] + offsets).astype(working_type(self.X))

        def choose(start: int) -> None:
            groups, rows = moved[start : start + step], np.vstack(probes[start : start + step])
            shares = mixture.responsibilities(rows, n_jobs=self.n_jobs)
            masses = shares.reshape(len(groups), _PROBES, count).sum(1)
            masses[np.arange(len(groups)), groups] = np.inf
            self.candidates[groups] = np.argpartition(-masses, CANDIDATES)[:, :CANDIDATES]

        list(ordered_map(choose, range(0, len(moved), step), n_jobs=self.n_jobs))

    def _sort(self, count: int) -> np.ndarray:
        """Put the rows in the order of their labels, and return where each label's rows end."""
        order = np.argsort(self.labels.astype(np.min_scalar_type(count)), kind="stable")
        self.rows, self.labels = self.rows[order], self.labels[order]
        return np.bincount(self.labels, minlength=count).cumsum()

    def _truncated(self, mixture: Mixture) -> Moments | None:
        """The step itself, or None if the rows' own type overflows."""
        plan = partial(Step, mixture, self.X, truncated=True)
        step, ends = side_by_side(plan, partial(self._sort, mixture.n_components), self.n_jobs)
        order = np.argsort(~step.frame.broad[self.candidates], kind="stable")
        self.candidates = np.take_along_axis(self.candidates, order, 1)
        n = len(self.rows)
        tasks = 2 * -(-n // (2 * _TASK_ROWS))
        masses, queued = np.zeros((tasks, *self.candidates.shape)), ~step.frame.broad

        def run(task: int) -> Sums:
            start, stop = n * task // tasks, n * (task + 1) // tasks
            rows = self.rows[start:stop]
            X = frozen(self.X.take(rows, 0), step.scorer.dtype)
            groups = (np.clip(ends, start, stop) - start, self.candidates)
            found = (self.labels[start:stop], masses[task])
            sums = step.add_complete(X, self.weights[rows], groups, found)
            return replace(sums, grams=sums.grams[queued])  # The others' are zeros, and most.

        sums = map_reduce(run, range(tasks), n_jobs=self.n_jobs)
        if not sums.finite:
            return None

        def add_up() -> Moments:
            grams = np.zeros((len(queued), *sums.grams.shape[1:]))
            grams[queued] = sums.grams
            return step.moments(replace(sums, grams=grams))

        moments, _ = side_by_side(add_up, lambda: self._explore(masses.sum(0)), self.n_jobs)
        if len(self.others):
            X, weights = self.X[self.others], self.weights[self.others]
            moments += expect(mixture, X, weights, n_jobs=self.n_jobs)
        return moments

    def _explore(self, masses: np.ndarray) -> None:
        """Replace each group's weakest candidates."""
        count, rng = len(masses), self.rng
        own = np.arange(count)[:, None]
        masses[self.candidates == own] = np.inf
        ranked = np.take_along_axis(self.candidates, np.argsort(-masses, kind="stable"), 1)
        draws = rng.random((2, count, 2 * CANDIDATES), np.float32)
        near, far = (_KEPT * draws**2).astype(np.intp)
        random = rng.integers(count, size=(count, _RANDOM))
        # The old candidates come last, so that there are enough distinct ones.
        offers = np.hstack([ranked[:, :_KEPT], random, ranked[ranked[own, near], far], ranked])
        first_distinct(offers, np.full(count, -1), self.candidates)
