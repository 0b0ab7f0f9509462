"""Gaussian components. Their E-step is fused with its sums in the backend's kernels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mixtura.core import covariance
from mixtura.core.backend import Inference
from mixtura.core.expectation import Expectation
from mixtura.core.families import recovery
from mixtura.core.families.base import Evaluation, Family
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows
from mixtura.core.rows.gaps import Observed, independent

# With no more columns, the kernels spend longer on arranging the rows than NumPy on the sums.
_FEW_COLUMNS = 8


@dataclass(frozen=True, eq=False)
class Gaussian(Elliptical):
    """``p(x | k) = N(x; means[k], covariances[k])``."""

    takes_errors = True
    corrects = True

    def tilted(self, log_weights: np.ndarray) -> np.ndarray:
        """The log-weights plus whatever constant a subclass adds to each log-density."""
        return log_weights

    def evaluate(self, rows: Rows) -> Evaluation:
        gaussians = self.gaussians
        constants = self.tilted(np.zeros(gaussians.n_components))
        if rows.errors is not None:
            hidden = self.hidden_kind(rows)(gaussians, rows)
            return Evaluation(
                hidden.log_densities.T + constants,
                lambda shares: hidden.moments(shares.T, self.diagonal),
            )
        if gaussians.diagonal and gaussians.n_features <= _FEW_COLUMNS:
            densities, statistics = independent(gaussians, rows.X)
            return Evaluation(densities + constants, statistics)
        observed = Observed(gaussians, rows)
        densities = constants[:, None] + observed.log_peaks - observed.half_distances
        return Evaluation(densities.T, observed.moments)

    def e_step(self, log_weights: np.ndarray, rows: Rows) -> Expectation:
        if rows.errors is not None:
            return super().e_step(log_weights, rows)
        log_weights = self.tilted(log_weights)
        weights = rows.weights if rows.labels is None else rows.masses * (rows.labels < 0)
        moments, likelihood = rows.backend.e_step(self.gaussians, log_weights, rows.X, weights)
        if rows.labels is not None:
            known, more = self._labelled(log_weights, rows.positive())
            moments += known
            likelihood += more
        return Expectation(moments.counts, moments, likelihood)

    def infer(self, log_weights: np.ndarray, rows: Rows, what: Inference) -> np.ndarray:
        if rows.errors is not None or rows.labels is not None:
            return super().infer(log_weights, rows, what)
        return rows.backend.infer(self.gaussians, self.tilted(log_weights), rows.X, what)

    def corrected(
        self, log_weights: np.ndarray, now: Expectation, before: Expectation, whole: Expectation
    ) -> Expectation | None:
        gaussians = self.gaussians
        own, less, more = (each.statistics.sums(gaussians.means) for each in (now, before, whole))
        extra = [b - a for a, b in zip(less, more, strict=True)]
        counts, sums, squares = (a + b for a, b in zip(own, extra, strict=True))
        if counts.min() <= 0:
            return None
        moments = Moments.about(gaussians.means, counts, sums, squares)
        if self.moments_at(counts, moments.means, moments.spreads) is None:
            return None
        complete = self.complete_log_likelihood(log_weights, extra[0], extra[2])
        return Expectation(counts, moments, now.log_likelihood + complete)

    def complete_log_likelihood(
        self, log_weights: np.ndarray, counts: np.ndarray, scatters: np.ndarray
    ) -> float:
        """That of rows and their components, from their `scatters` about this family's means."""
        gaussians = self.gaussians
        distances = (covariance.inverses(gaussians.whiteners) * scatters).sum()
        return float(counts @ (self.tilted(log_weights) + gaussians.log_peaks) - distances / 2)

    def marginal(self, columns: np.ndarray) -> Family:
        part = self.gaussians.marginal(columns)
        return Gaussian(self.covariance_type, fitted=part, resolution=self.resolution_of(columns))

    def for_search(self, proposer: Family) -> Family:
        return proposer

    def _labelled(self, log_weights: np.ndarray, rows: Rows) -> tuple[Moments, float]:
        """The E-step on the labelled rows, each of which is scored by its own component alone."""
        found = []
        for k in range(len(log_weights)):
            own = rows[np.flatnonzero(rows.labels == k)]
            one = self.gaussians.take(np.array([k]))
            found.append(rows.backend.e_step(one, log_weights[k : k + 1], own.X, own.weights))
        moments, likelihoods = zip(*found, strict=True)
        return Moments.joined(moments), sum(likelihoods)


class ZeroMeanGaussian(Gaussian):
    """Components that are all centred on the origin, as those of image patches are."""

    def maximise(self, statistics: Moments, counts: np.ndarray) -> Self:
        return super().maximise(statistics.centred(0 * statistics.means), counts)

    def split_for(self, moments: Moments, lost: np.ndarray) -> Moments:
        return recovery.reseed(moments, lost, apart=False)
