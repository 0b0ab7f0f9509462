"""Student's t components (Peel and McLachlan, 2000).

A row is a Gaussian draw divided by the root of a hidden weight u ~ Gamma(v / 2, v / 2). Given p
observed cells at the squared distance D, the mean of u is (v + p) / (v + D). The steps let the
weights' mean float (Liu, Rubin and Wu, 1998), which converges faster to the same optimum.

Errors of measurement are not divided by u, so with them there is no E-step in closed form.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln, polygamma

from mixtura._checks import finite_array
from mixtura.core.backend import Inference, Selection
from mixtura.core.buffers import NEGLIGIBLE
from mixtura.core.expectation import Expectation
from mixtura.core.families.base import Evaluation
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows
from mixtura.core.rows.gaps import Observed

# Degrees of freedom: at the start, and the range that they are learned in.
_FIRST_FREEDOM = 6.0
_FREEDOM_RANGE = (0.5, 200.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Student(Elliptical):
    """The matrices are scales, and `freedom` (K,) is learned unless there is a `fixed_freedom`.

    The moments are weighted by u. Their `extras` (2, K) are each component's sums of 1 - u and of
    log u - u + 1, which stay small as the components move.
    """

    fixed_freedom: float | None = None
    freedom: np.ndarray | None = None

    heavy_tailed = True

    def evaluate(self, rows: Rows) -> Evaluation:
        assert self.freedom is not None
        gaussians = self.gaussians
        half = self.freedom[:, None] / 2
        gaps = np.isnan(rows.X)
        observed = Observed(gaussians, rows)
        distances, log_peaks = observed.half_distances, observed.log_peaks
        half_seen = (~gaps).sum(1) / 2 if gaps.any() else np.array([gaussians.n_features / 2])
        # The posterior of u is a gamma of this shape, with the rate half * exp(logs).
        shapes = half + half_seen
        logs = np.log1p(distances / half)
        peaks = log_peaks + gammaln(shapes) - gammaln(half) - half_seen * np.log(half)

        def statistics(responsibilities: np.ndarray) -> Moments:
            shares = responsibilities.T
            shares = shares * (shares >= NEGLIGIBLE[8] * rows.masses)
            u = np.exp(-logs) * (shapes / half)
            moments = observed.moments(shares.T, u.T)
            deficits = shares.sum(1) - moments.counts
            log_u = np.vecdot(shares, digamma(shapes) - np.log(half) - logs)
            return replace(moments, extras=np.array([deficits, log_u + deficits]))

        return Evaluation((peaks - shapes * logs).T, statistics)

    def e_step(self, log_weights: np.ndarray, rows: Rows) -> Expectation:
        def unfused(at: Selection) -> Expectation:
            return Elliptical.e_step(self, log_weights, rows[at])

        assert self.freedom is not None
        model = self.gaussians, self.freedom, log_weights
        return rows.backend.student_e_step(*model, rows.X, rows.weights, unfused)

    def infer(self, log_weights: np.ndarray, rows: Rows, what: Inference) -> np.ndarray:
        def unfused(at: Selection, what: Inference) -> np.ndarray:
            return Elliptical.infer(self, log_weights, rows[at], what)

        assert self.freedom is not None
        model = self.gaussians, self.freedom, log_weights
        return rows.backend.student_infer(*model, rows.X, what, unfused)

    def marginal(self, columns: np.ndarray) -> Self:
        part = self.gaussians.marginal(columns)
        return replace(self, fitted=part, resolution=self.resolution_of(columns))

    def counts_of(self, moments: Moments) -> np.ndarray:
        # A leap or a re-seeding may leave a deficit that is larger than the count.
        return np.maximum(moments.counts + np.asarray(moments.extras)[0], 1e-3 * moments.counts)

    def maximise(self, statistics: Moments, counts: np.ndarray) -> Self:
        if self.fixed_freedom is None:
            deficits, bends = np.asarray(statistics.extras)
            counts = self.counts_of(statistics)
            gaps = np.log(statistics.counts / counts) + (deficits - bends) / counts
            freedom = _gamma_freedom(gaps)
        else:
            freedom = np.full(len(counts), float(self.fixed_freedom))
        return replace(self, fitted=self.estimate(statistics), freedom=freedom)

    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        assert self.freedom is not None
        means = self.gaussians.means[labels]
        offsets = self.gaussians.sample(labels, rng) - means
        freedom = self.freedom[labels, None]
        return means + offsets * np.sqrt(freedom / rng.chisquare(freedom))

    def n_parameters(self) -> int:
        learned = self.gaussians.n_components if self.fixed_freedom is None else 0
        return super().n_parameters() + learned

    def arrays(self) -> dict[str, np.ndarray]:
        assert self.freedom is not None
        return super().arrays() | {"degrees_of_freedom": self.freedom}

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        family = super().with_arrays(arrays)
        count = family.gaussians.n_components
        freedom = finite_array(arrays["degrees_of_freedom"], "degrees_of_freedom")
        if freedom.shape != (count,) or freedom.min() <= 0:
            raise ValueError(f"degrees_of_freedom must be {count} positive numbers")
        return replace(family, freedom=freedom)

    def start(
        self, weights: np.ndarray, gaussians: Gaussians, rows: Rows
    ) -> tuple[np.ndarray, Self]:
        freedom = np.full(len(weights), float(self.fixed_freedom or _FIRST_FREEDOM))
        return weights, replace(self, fitted=gaussians, freedom=freedom)


def _gamma_freedom(gaps: np.ndarray) -> np.ndarray:
    """Twice the likeliest gamma shape, given the log of the mean less the mean of the log."""
    gaps = np.maximum(gaps, 0.5 / _FREEDOM_RANGE[1])
    shapes = 0.5 / gaps
    for _ in range(5):  # Newton's method on the reciprocal (Minka, 2002).
        slopes = shapes - shapes**2 * polygamma(1, shapes)
        shapes = 1 / (1 / shapes + (np.log(shapes) - digamma(shapes) - gaps) / slopes)
    return np.clip(2 * shapes, *_FREEDOM_RANGE)
