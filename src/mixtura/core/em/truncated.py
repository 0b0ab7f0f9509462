"""Truncated variational EM, for Gaussians (Hirschberger, Forster and Lücke, 2022).

Each row is scored against a few candidates instead of all K components, and the likelihood
becomes a lower bound. Here the rows that share a best component share their candidates, so they
are scored a strip at a time, as fast as in the exact E-step. After each step a group keeps the
candidates that took most of its responsibility, and tries some of their candidates and a few at
random.
"""

from functools import partial

import numpy as np

from mixtura._kernels.em.candidates import first_distinct
from mixtura._parallel import ordered_map, side_by_side
from mixtura.core.backend import Inference
from mixtura.core.buffers import working_type
from mixtura.core.em.steps import expect
from mixtura.core.expectation import Expectation
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.base import Rows

_Mixture = FiniteMixture[Gaussian]

#: The components that a row is scored against. More tighten the bound, at a cost in proportion.
CANDIDATES = 80
# Keeping more leaves too few places to try others in, and fitted held-out rows worse.
_KEPT = 30
# Candidates drawn at random, so that a far component can still be found.
_RANDOM = 4
# Draws from a component that are scored against all the others, to find its first candidates.
_PROBES = 8
# The share of responsibility that must fall to the candidates of the nearest mean.
_COVERAGE = 0.9
# The rows on which that is checked.
_CHECKED_ROWS = 1024
# Only re-seeding gives a component this many times the weight that the last step found for it.
_RESEEDED = 2.0


class TruncatedStep:
    """An E-step for `run_em` that remembers each row's best component from call to call.

    Rows with missing cells, and mixtures with no more than `CANDIDATES` components, get the exact
    step.
    """

    def __init__(self, data: Rows, rng: np.random.Generator) -> None:
        self.data = data
        self.X = np.ascontiguousarray(data.X)
        self.weights = data.masses
        self.rng = rng
        self.n_jobs = data.backend.n_jobs
        complete = np.isfinite(self.X).all(1)
        self.rows = np.flatnonzero(complete & (self.weights > 0))
        self.others = np.flatnonzero(~complete)
        self.labels = self.candidates = np.empty(0, np.intp)
        self.last: Expectation | None = None
        self.mixture: _Mixture | None = None

    def __call__(self, mixture: _Mixture) -> Expectation:
        """The sums over the rows under their truncated responsibilities."""
        if mixture.n_components > CANDIDATES and len(self.rows):
            self._locate(mixture)
            self.last = self._truncated(mixture)
        return self.last or expect(mixture, self.data)

    def _infer(self, mixture: _Mixture, X: np.ndarray, what: Inference) -> np.ndarray:
        return mixture.infer(Rows(X, backend=self.data.backend), what)

    def _locate(self, mixture: _Mixture) -> None:
        """Search all the components, at first for everything, and later for what was re-seeded."""
        before = self.mixture
        self.mixture = mixture
        if before is None or self.last is None:
            self.candidates = np.empty((mixture.n_components, CANDIDATES), np.intp)
            self._probe(mixture, np.arange(mixture.n_components))
            self.labels = self._first_labels(mixture)[self.rows]
            return
        moved = np.flatnonzero(mixture.weights > _RESEEDED * self.last.counts / self.last.weight)
        if len(moved):
            donors = self._infer(before, mixture.family.gaussians.means[moved], "labels")
            self._probe(mixture, np.union1d(moved, donors))
            left = np.flatnonzero(np.isin(self.labels, moved))
            self.labels[left] = self._infer(mixture, self.X[self.rows[left]], "labels")

    def _first_labels(self, mixture: _Mixture) -> np.ndarray:
        """Each row's nearest mean if that has good candidates, or else its best component."""
        gaussians = mixture.family.gaussians
        scale = np.sqrt(mixture.weights @ gaussians.variances)
        closest = partial(self.data.backend.nearest, centres=gaussians.means, scale=scale)
        rows = self.X[self.rng.choice(self.rows, _CHECKED_ROWS)]
        shares = self._infer(mixture, rows, "responsibilities")
        covered = np.take_along_axis(shares, self.candidates[closest(rows)[0]], 1).sum(1)
        if covered.mean() > _COVERAGE:
            return closest(self.X)[0].astype(np.intp)
        return self._infer(mixture, self.X, "labels")

    def _probe(self, mixture: _Mixture, moved: np.ndarray) -> None:
        """Give these components new candidates: those that explain draws from them."""
        gaussians = mixture.family.gaussians
        count = mixture.n_components
        step = max(1, (1 << 22) // (_PROBES * count))
        roots = gaussians.each(gaussians.roots)[moved]
        noise = self.rng.standard_normal((len(moved), _PROBES, mixture.n_features))
        offsets = noise * roots[:, None] if gaussians.diagonal else noise @ roots.mT
        probes = (gaussians.means[moved, None] + offsets).astype(working_type(self.X))

        def choose(start: int) -> None:
            groups = moved[start : start + step]
            rows = np.vstack(probes[start : start + step])
            shares = self._infer(mixture, rows, "responsibilities")
            masses = shares.reshape(len(groups), _PROBES, count).sum(1)
            masses[np.arange(len(groups)), groups] = np.inf
            self.candidates[groups] = np.argpartition(-masses, CANDIDATES)[:, :CANDIDATES]

        list(ordered_map(choose, range(0, len(moved), step), n_jobs=self.n_jobs))

    def _sort(self, count: int) -> np.ndarray:
        """Put the rows in the order of their labels, and return where each label's rows end."""
        order = np.argsort(self.labels.astype(np.min_scalar_type(count)), kind="stable")
        self.rows = self.rows[order]
        self.labels = self.labels[order]
        return np.bincount(self.labels, minlength=count).cumsum()

    def _truncated(self, mixture: _Mixture) -> Expectation | None:
        """The step itself, or None if the rows' own type overflows."""
        gaussians = mixture.family.gaussians
        plan = partial(self.data.backend.grouped_e_step, gaussians, mixture.log_weights, self.X)
        step, ends = side_by_side(plan, partial(self._sort, mixture.n_components), self.n_jobs)
        sums = step(self.weights, ends, self.candidates, self.rows)
        if not sums.finite:
            return None
        self.candidates = sums.candidates
        self.labels = sums.labels
        moments, _ = side_by_side(sums.moments, partial(self._explore, sums.masses), self.n_jobs)
        found = Expectation(moments.counts, moments, float(sums.log_likelihoods.sum()))
        return found + expect(mixture, self.data[self.others]) if len(self.others) else found

    def _explore(self, masses: np.ndarray) -> None:
        """Replace each group's weakest candidates."""
        count = len(masses)
        rng = self.rng
        own = np.arange(count)[:, None]
        masses[self.candidates == own] = np.inf
        ranked = np.take_along_axis(self.candidates, np.argsort(-masses, kind="stable"), 1)
        draws = rng.random((2, count, 2 * CANDIDATES), np.float32)
        near, far = (_KEPT * draws**2).astype(np.intp)
        random = rng.integers(count, size=(count, _RANDOM))
        # The old candidates come last, so that there are enough distinct ones.
        offers = np.hstack([ranked[:, :_KEPT], random, ranked[ranked[own, near], far], ranked])
        first_distinct(offers, np.full(count, -1), self.candidates)
