"""EM when some rows' components are known. The rows' last column holds the labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from mixtura.core.em.m_step import Finder, MStep
from mixtura.core.kinds.extended import weighted_rows
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments


@dataclass(frozen=True, eq=False)
class LabelledStep(MStep):
    """A label is a component's number, or -1 or NaN if it is not known."""

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        X, weights = weighted_rows(X, weights)
        rows, labels = X[:, :-1], _labels(X, mixture.n_components)
        total = super().expect(mixture, rows, weights * (labels < 0), n_jobs)
        return total + self._known(mixture, rows, weights, labels, n_jobs)

    def starts(self, find: Finder, X: np.ndarray, weights: np.ndarray | None) -> list[Mixture]:
        """The clusters, numbered to agree with the labels; and then moved to the labelled rows."""
        found, (X, weights) = find(weights), weighted_rows(X, weights)
        rows, labels = X[:, :-1], _labels(X, count := found.n_components)
        known, votes = labels >= 0, np.zeros((count, count))
        np.add.at(votes, labels[known], weights[known, None] * found.responsibilities(rows[known]))
        matched = found._of(linear_sum_assignment(votes, maximize=True)[1])
        own = self._known(matched, rows, weights, labels, None)
        means = np.where(own.counts[:, None] > 0, own.means, matched.means)
        pooled = np.tensordot(matched.weights, matched._each(matched._stack), 1)
        stack = np.repeat(pooled[None], len(matched._stack), 0)
        return [matched, matched._like(np.full(count, 1 / count), means, stack)]

    def _known(
        self,
        mixture: Mixture,
        rows: np.ndarray,
        weights: np.ndarray,
        labels: np.ndarray,
        n_jobs: int | None,
    ) -> Moments:
        """The moments of the labelled rows, each in its own component."""
        parts = [
            MStep.expect(self, mixture._of(np.array([k])), rows[at], weights[at], n_jobs)
            for k, at in enumerate(np.flatnonzero(labels == k) for k in range(mixture.n_components))
        ]
        return replace(Moments.joined(parts), log_likelihood=sum(p.log_likelihood for p in parts))


def _labels(X: np.ndarray, k: int) -> np.ndarray:
    labels = np.nan_to_num(X[:, -1], nan=-1)
    if len(wrong := labels[(labels != np.floor(labels)) | (labels < -1) | (labels >= k)]):
        raise ValueError(
            f"a label must be a component from 0 to {k - 1}, or -1 if it is not known, "
            f"not {wrong[0]:g}"
        )
    return labels.astype(np.intp)
