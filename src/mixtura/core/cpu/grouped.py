"""The E-step in which each group of rows meets only its own candidates."""

from dataclasses import dataclass, replace

import numpy as np

from mixtura._parallel import map_reduce
from mixtura.core.buffers import read_only
from mixtura.core.cpu.e_step import Step, Sums
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments

# The most rows of one task. Each task clears and adds K Gram matrices, so they are few.
_TASK_ROWS = 1 << 17


@dataclass
class GroupSums:
    """See `mixtura.core.backend.GroupSums`. `sums` has Gram matrices for queued components only."""

    step: Step
    sums: Sums
    candidates: np.ndarray
    labels: np.ndarray
    masses: np.ndarray

    def __post_init__(self) -> None:
        self.log_likelihoods = self.sums.likelihoods
        self.finite = self.sums.finite

    def moments(self) -> Moments:
        queued = ~self.step.frame.broad
        grams = np.zeros((len(queued), *self.sums.grams.shape[1:]))
        grams[queued] = self.sums.grams
        return self.step.moments(replace(self.sums, grams=grams))


class GroupedStep:
    """See `mixtura.core.backend.GroupedStep`."""

    def __init__(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray, n_jobs: int | None
    ) -> None:
        self.step = Step(gaussians, log_weights, X, truncated=True)
        self.X = X
        self.n_jobs = n_jobs

    def __call__(
        self, weights: np.ndarray, ends: np.ndarray, candidates: np.ndarray, rows: np.ndarray | None
    ) -> GroupSums:
        step = self.step
        queued = ~step.frame.broad
        # The kernel wants the candidates that are summed as monomials first.
        candidates = np.take_along_axis(candidates, np.argsort(queued[candidates], stable=True), 1)
        if rows is None:
            X = read_only(self.X, step.scorer.dtype)
            sums = step.add_complete(X, weights, (ends, candidates))
            sums.grams = sums.grams[queued]
            return GroupSums(step, sums, candidates, np.empty(0, np.intp), np.empty((0, 0)))

        n = len(rows)
        tasks = 2 * -(-n // (2 * _TASK_ROWS))
        labels = np.empty(n, np.intp)
        masses = np.zeros((tasks, *candidates.shape))

        def run(task: int) -> Sums:
            start, stop = n * task // tasks, n * (task + 1) // tasks
            own = rows[start:stop]
            X = read_only(self.X.take(own, 0), step.scorer.dtype)
            groups = (np.clip(ends, start, stop) - start, candidates)
            sums = step.add_complete(X, weights[own], groups, (labels[start:stop], masses[task]))
            sums.grams = sums.grams[queued]  # The others' are zeros, and are most of them.
            return sums

        sums = map_reduce(run, range(tasks), n_jobs=self.n_jobs)
        return GroupSums(step, sums, candidates, labels, masses.sum(0))
