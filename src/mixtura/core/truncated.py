"""Truncated variational EM, after Forster, Hirschberger and Lücke.

Each row is scored against a few candidates instead of all K components, and the likelihood
becomes a lower bound. Here the rows that share a best component share their candidates, so they
are scored a strip at a time, as fast as in the exact E-step. After each step a group keeps the
candidates that took most of its responsibility, and tries some of their candidates and a few at
random.
"""

import numpy as np

from mixtura._parallel import map_reduce
from mixtura.core.buffers import frozen
from mixtura.core.expectation import Step, Sums, expect
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments

CANDIDATES = 64
_KEPT, _RANDOM = 48, 4
# The rows of each group that are scored against every component, to find its first candidates.
_PROBES = 16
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

    def __call__(self, mixture: Mixture) -> Moments:
        """The moments of the rows under their truncated responsibilities."""
        if mixture.n_components > CANDIDATES and len(self.rows):
            if not len(self.labels):
                self._begin(mixture)
            if (moments := self._truncated(mixture)) is not None:
                return moments
        return expect(mixture, self.X, self.weights, n_jobs=self.n_jobs)

    def _begin(self, mixture: Mixture) -> None:
        count = mixture.n_components
        self.labels = mixture.predict(self.X, n_jobs=self.n_jobs)[self.rows]
        ends = self._sort(count)
        sizes = np.diff(ends, prepend=0)[:, None]
        picks = ends[:, None] - 1 - (sizes * self.rng.random((count, _PROBES))).astype(np.intp)
        self.candidates = np.empty((count, CANDIDATES), np.intp)
        step = max(1, (1 << 22) // (_PROBES * count))
        for start in range(0, count, step):
            groups = np.arange(start, min(start + step, count))
            probes = self.X[self.rows[picks[groups].ravel()]]
            shares = mixture.responsibilities(probes, n_jobs=self.n_jobs)
            masses = shares.reshape(len(groups), _PROBES, count).sum(1)
            masses[np.arange(len(groups)), groups] = np.inf
            self.candidates[groups] = np.argpartition(-masses, CANDIDATES)[:, :CANDIDATES]

    def _sort(self, count: int) -> np.ndarray:
        """Put the rows in the order of their labels, and return where each label's rows end."""
        order = np.argsort(self.labels.astype(np.min_scalar_type(count)), kind="stable")
        self.rows, self.labels = self.rows[order], self.labels[order]
        return np.bincount(self.labels, minlength=count).cumsum()

    def _truncated(self, mixture: Mixture) -> Moments | None:
        """The step itself, or None if the rows' own type overflows."""
        step = Step(mixture, self.X, truncated=True)
        order = np.argsort(~step.frame.broad[self.candidates], kind="stable")
        self.candidates = np.take_along_axis(self.candidates, order, 1)
        ends, n = self._sort(mixture.n_components), len(self.rows)
        tasks = 2 * -(-n // (2 * _TASK_ROWS))
        masses = np.zeros((tasks, *self.candidates.shape))

        def run(task: int) -> Sums:
            start, stop = n * task // tasks, n * (task + 1) // tasks
            rows = self.rows[start:stop]
            X = frozen(self.X.take(rows, 0), step.scorer.dtype)
            groups = (np.clip(ends, start, stop) - start, self.candidates)
            found = (self.labels[start:stop], masses[task])
            return step.add_complete(X, self.weights[rows], groups, found)

        sums = map_reduce(run, range(tasks), n_jobs=self.n_jobs)
        if not sums.finite:
            return None
        self._explore(masses.sum(0))
        moments = step.moments(sums)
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
        near, far = (_KEPT * rng.random((2, count, 2 * CANDIDATES)) ** 2).astype(np.intp)
        random = rng.integers(count, size=(count, _RANDOM))
        # The old candidates come last, so that there are enough distinct ones.
        offers = np.hstack([ranked[:, :_KEPT], random, ranked[ranked[own, near], far], ranked])
        order = np.argsort(offers, kind="stable")
        repeated = np.zeros(offers.shape, bool)
        repeated[own, order[:, 1:]] = np.diff(offers[own, order]) == 0
        self.candidates = offers[own, np.argsort(repeated, kind="stable")[:, :CANDIDATES]]
