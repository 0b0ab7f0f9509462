"""A mixture of Student's t distributions (Peel and McLachlan, 2000).

A row is a Gaussian draw divided by the root of a hidden gamma weight. The steps let the weights'
mean float (Liu, Rubin and Wu, 1998), which converges faster to the same optimum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, gammaln, polygamma

from mixtura._checks import Seed, generator
from mixtura._parallel import map_reduce
from mixtura.core.buffers import working_type
from mixtura.core.columns import as_rows
from mixtura.core.em.expectation import assigned_grams, unpack_grams
from mixtura.core.em.fit import Fit
from mixtura.core.em.m_step import Finder, MStep
from mixtura.core.kinds.extended import (
    Extended,
    infer_from,
    normalised,
    positive,
    score_blocks,
    weighted_rows,
)
from mixtura.core.kinds.trimming import least_spoiled, trimmed_starts
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.core.posterior import half_distances
from mixtura.core.scorer import Scorer, reject_unscored

# Degrees of freedom: at the start, and the range that they are learned in.
_FIRST, _RANGE = 6.0, (0.5, 200.0)
_NEGLIGIBLE = 1e-12
NO_GAPS = "StudentMixture does not support missing values (NaN): impute them first"


class Students(Extended):
    """Its `covariances` are the scale matrices."""

    PARTS = ("degrees_of_freedom",)

    @property
    def n_parameters(self) -> int:
        return super().n_parameters + self.n_components

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[np.ndarray, np.ndarray]:
        X, labels = super().sample(n, rng := generator(random_state))
        freedom, means = self.parts["degrees_of_freedom"][labels, None], self.means[labels]
        return means + (X - means) * np.sqrt(freedom / rng.chisquare(freedom)), labels

    def scores(self, scorer: Scorer, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted log-densities (K, n), and log(1 + squared distance / degrees of freedom)."""
        if np.isnan(X).any():
            raise ValueError(NO_GAPS)
        half, d = self.parts["degrees_of_freedom"][:, None] / 2, self.n_features
        distances = half_distances(scorer, X)
        if scorer.dtype != np.float64 and not np.isfinite(distances).all():
            distances = half_distances(Scorer(self, np.dtype(np.float64)), X)
        logs = np.log1p(distances / half)
        peaks = (
            self._constants[:, None] + gammaln(half + d / 2) - gammaln(half) - d / 2 * np.log(half)
        )
        return peaks - (half + d / 2) * logs, logs

    def _infer(self, X: ArrayLike, what: str, n_jobs: int | None) -> np.ndarray:
        X = as_rows(X, self.n_features)
        scorer = Scorer(self, working_type(X))
        return infer_from(
            lambda rows: self.scores(scorer, rows)[0], self.n_components, X, what, n_jobs
        )

    def _component_densities(self, X: np.ndarray) -> np.ndarray:
        return self.scores(Scorer(self, np.dtype(np.float64)), X)[0] - self._log_weights[:, None]

    def _demands(self) -> dict[str, tuple[tuple[int, ...], Callable[[np.ndarray], Any]]]:
        return {"degrees_of_freedom": (self.weights.shape, positive)}


@dataclass(frozen=True, eq=False, kw_only=True)
class StudentStep(MStep):
    """`freedom` fixes the degrees of freedom.

    The moments are weighted by the hidden weights u. Their `extras` (2, K) are each component's
    sums of 1 - u and of log u - u + 1, which stay small as the components move.
    """

    freedom: float | None = None

    density = Students

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        gaussians, (deficits, bends) = super().__call__(moments, last), np.asarray(moments.extras)
        rows = np.maximum(moments.counts + deficits, 1e-3 * moments.counts)
        if self.freedom is None:
            freedom = _gamma_freedom(np.log(moments.counts / rows) + (deficits - bends) / rows)
        else:
            freedom = np.full(len(rows), self.freedom)
        mixture = gaussians._like(rows / rows.sum(), gaussians.means, gaussians._stack)
        return Students._joined(mixture, {"degrees_of_freedom": freedom})

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        assert isinstance(mixture, Students)
        (X, masses), (count, d) = weighted_rows(X, weights), mixture.means.shape
        scorer, half = Scorer(mixture, working_type(X)), mixture.parts["degrees_of_freedom"] / 2

        def moments(rows: slice) -> Moments:
            scores, logs = mixture.scores(scorer, X[rows])
            densities, shares = normalised(scores)
            reject_unscored(X[rows], densities)
            shares[shares < _NEGLIGIBLE] = 0
            shares *= masses[rows]
            totals, summed_logs = shares.sum(1), np.vecdot(shares, logs)
            shares *= np.exp(-logs) * (1 + d / 2 / half)[:, None]
            components = np.broadcast_to(np.arange(count), shares.T.shape)
            grams = assigned_grams(X[rows], components, shares.T, mixture.means, self.diagonal)
            found = Moments.about(mixture.means, *unpack_grams(grams, d), masses[rows] @ densities)
            deficits = totals - found.counts
            bends = totals * (digamma(half + d / 2) - np.log(half)) - summed_logs + deficits
            return replace(found, extras=np.array([deficits, bends]), outside=deficits.sum())

        return map_reduce(moments, score_blocks(len(X), count), n_jobs=n_jobs)

    def starts(self, find: Finder, X: np.ndarray, weights: np.ndarray | None) -> list[Mixture]:
        return trimmed_starts(find, X, weights)

    def winner(self, heats: Sequence[Fit], X: np.ndarray, weights: np.ndarray | None) -> Fit:
        return least_spoiled(heats, X, weights)

    def adopted(self, gaussians: Mixture) -> Mixture:
        freedom = np.full(gaussians.n_components, self.freedom or _FIRST)
        return Students._joined(gaussians, {"degrees_of_freedom": freedom})


def _gamma_freedom(gaps: np.ndarray) -> np.ndarray:
    """Twice the likeliest gamma shape, given the log of the mean less the mean of the log."""
    gaps = np.maximum(gaps, 0.5 / _RANGE[1])
    shapes = 0.5 / gaps
    for _ in range(5):  # Newton's method on the reciprocal (Minka, 2002).
        slopes = shapes - shapes**2 * polygamma(1, shapes)
        shapes = 1 / (1 / shapes + (np.log(shapes) - digamma(shapes) - gaps) / slopes)
    return np.clip(2 * shapes, *_RANGE)
