"""A mixture of factor analysers (Ghahramani and Hinton, 1996): low rank plus diagonal.

Only missing cells need d x d matrices. An M-step takes the rows' mean, and then one step of factor
analysis on their covariance, with the factors' own covariance let float.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from mixtura._checks import Seed, generator
from mixtura._parallel import map_reduce
from mixtura.core.columns import as_rows
from mixtura.core.em.acceleration import leaps
from mixtura.core.em.expectation import expect
from mixtura.core.em.m_step import MStep
from mixtura.core.kinds.extended import (
    Extended,
    infer_from,
    normalised,
    score_blocks,
    weighted_rows,
)
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments, scaled
from mixtura.core.scorer import reject_unscored

_NEGLIGIBLE = 1e-12


class Factors(Extended):
    """Its `covariances` (K, d) are the noise variances, and its loadings are (K, d, r)."""

    PARTS = ("loadings",)

    @property
    def n_parameters(self) -> int:
        count, d, r = self.parts["loadings"].shape
        return super().n_parameters + count * (d * r - r * (r - 1) // 2)

    @cached_property
    def expanded(self) -> Mixture:
        """The same density with full covariances."""
        loadings = self.parts["loadings"]
        stack = loadings @ loadings.mT
        np.einsum("kii->ki", stack)[:] += self.covariances
        return Mixture._repaired(self.weights, self.means, stack, "full")

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[np.ndarray, np.ndarray]:
        X, labels = super().sample(n, rng := generator(random_state))
        for k, loadings in enumerate(self.parts["loadings"]):
            rows = np.flatnonzero(labels == k)
            X[rows] += rng.standard_normal((len(rows), loadings.shape[1])) @ loadings.T
        return X, labels

    def marginal(self, columns: Sequence[int | str]) -> Mixture:
        loadings = self.parts["loadings"][:, self._positions(columns)]
        return self._joined(self.gaussians.marginal(columns), {"loadings": loadings}).expanded

    @cached_property
    def projection(self) -> tuple[np.ndarray, np.ndarray]:
        """Maps (K, r, d) of a row's offset to whitened factors, and the whiteners, (K, r, r)."""
        loadings = self.parts["loadings"]
        pulled = loadings.mT / self.covariances[:, None]
        whiteners = np.linalg.inv(np.linalg.cholesky(pulled @ loadings + np.eye(len(pulled[0]))))
        return whiteners @ pulled, whiteners

    @cached_property
    def _linear(self) -> tuple[np.ndarray, ...]:
        """A centre, one matrix for all that is linear in a row, and what is constant."""
        centre, (maps, whiteners) = self.weights @ self.means, self.projection
        means, (count, r, d) = self.means - centre, maps.shape
        pulls = means / self.covariances
        volumes = np.log(np.einsum("kii->ki", whiteners)).sum(1) - np.log(self._roots).sum(1)
        peaks = volumes - (d * math.log(2 * math.pi) + np.vecdot(pulls, means)) / 2
        return (
            centre,
            np.vstack([maps.reshape(count * r, d), pulls]),
            maps @ means[..., None],
            peaks,
        )

    def explain(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's log-density (K, n), and its whitened factors, (K, r, n)."""
        centre, matrix, shifts, peaks = self._linear
        offsets, count = (X - centre).T, self.n_components
        linear = matrix @ offsets
        factors = linear[:-count].reshape(*shifts.shape[:2], len(X))
        factors -= shifts
        squares = np.einsum("krn,krn->kn", factors, factors) - (1 / self.covariances) @ offsets**2
        return peaks[:, None] + linear[-count:] + squares / 2, factors

    def _component_densities(self, X: np.ndarray) -> np.ndarray:
        return self.explain(X)[0]

    def _infer(self, X: ArrayLike, what: str, n_jobs: int | None) -> np.ndarray:
        X = as_rows(X, self.n_features)
        if what == "completed" or np.isnan(X).any():
            return self.expanded._infer(X, what, n_jobs)

        def scores(rows: np.ndarray) -> np.ndarray:
            return self.explain(rows)[0] + self._log_weights[:, None]

        return infer_from(scores, max(self.n_components, self.n_features // 16), X, what, n_jobs)

    def _demands(self) -> dict[str, tuple[tuple[int, ...], Callable[[np.ndarray], Any]]]:
        shape = (*self.means.shape, *(self.parts["loadings"].shape[-1:] or (0,)))
        return {"loadings": (shape, lambda values: self._diagonal and 0 < shape[2] <= shape[1])}


@dataclass(frozen=True, eq=False, kw_only=True)
class FactorStep(MStep):
    """The moments' `extras` (K, r, d) are the sums of whitened factors times offsets."""

    n_factors: int

    density = Factors

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        diagonal = super().__call__(moments, last)
        if not isinstance(last, Factors):
            return self.adopted(diagonal)
        (maps, whiteners), shifts = last.projection, (moments.means - last.means)[:, None]
        # The maps times the covariance, to which the floor is added.
        crossed = (
            scaled(np.asarray(moments.extras), 1 / moments.counts) - (maps @ shifts.mT) * shifts
        )
        crossed += maps * self.floor
        variances = np.maximum(moments.variances, 0) + self.floor
        # A re-seeded component has no sums of its own, and starts afresh.
        fresh = np.isnan(crossed).any((1, 2))
        crossed[fresh] = 0
        # A symmetric root leaves settled loadings unturned, so that a leap can follow them.
        second = whiteners.mT @ (crossed @ maps.mT + np.eye(self.n_factors)) @ whiteners
        values, axes = np.linalg.eigh(second)
        loadings = crossed.mT @ (whiteners @ (axes / np.sqrt(values)[:, None]) @ axes.mT)
        loadings[fresh] = self.adopted(diagonal).parts["loadings"][fresh]
        noise = self._widened(
            np.maximum(variances - np.vecdot(loadings, loadings), 1e-12 * variances)
        )
        gaussians = Mixture._repaired(diagonal.weights, diagonal.means, noise, "diag")
        return Factors._joined(gaussians, {"loadings": loadings})

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        assert isinstance(mixture, Factors)
        (X, masses), (count, d) = weighted_rows(X, weights), mixture.means.shape

        def moments(block: slice) -> Moments:
            if np.isnan(rows := X[block]).any():
                return _through_matrices(mixture, rows, masses[block])
            scores, factors = mixture.explain(rows)
            densities, shares = normalised(scores + mixture._log_weights[:, None])
            reject_unscored(rows, densities)
            counts, (sums, squares) = np.zeros(count), np.zeros((2, count, d))
            crossed = np.zeros((count, self.n_factors, d))
            for k, members in enumerate(map(np.flatnonzero, shares > _NEGLIGIBLE)):
                share, offsets = (
                    shares[k, members] * masses[block][members],
                    rows[members] - mixture.means[k],
                )
                counts[k], sums[k], squares[k] = share.sum(), share @ offsets, share @ offsets**2
                crossed[k] = (factors[k][:, members] * share) @ offsets
            found = Moments.about(mixture.means, counts, sums, squares, masses[block] @ densities)
            return replace(found, extras=crossed)

        return map_reduce(moments, score_blocks(len(X), max(count, d // 16)), n_jobs=n_jobs)

    def leap(
        self, moments: Sequence[Moments], mixtures: Sequence[Mixture], reach: float
    ) -> tuple[Mixture | None, float]:
        """In the parameters, since these moments have a meaning only beside their own mixture."""
        last, loadings = mixtures[-1], [each._arrays()["loadings"] for each in mixtures]
        points = [
            (each._log_weights, each.means, np.log(each.covariances), own)
            for each, own in zip(mixtures, loadings, strict=True)
        ]
        variances = last.covariances + np.vecdot(loadings[-1], loadings[-1])

        def size(change: list[np.ndarray]) -> float:
            moves = (change[1] ** 2 + np.vecdot(change[3], change[3])) / variances
            return float(last.weights @ (change[0] ** 2 + (moves + change[2] ** 2 / 2).sum(1)))

        for length, (logs, means, noise, ahead) in leaps(points, size, reach):
            noise = np.exp(np.clip(noise, points[2][2] - 2, points[2][2] + 2))
            noise = self._widened(np.maximum(noise, self.floor))
            gaussians = Mixture._repaired(softmax(logs), means, noise, "diag")
            return Factors._joined(gaussians, {"loadings": ahead}), length
        return None, reach

    def reseed(self, moments: Moments, lost: np.ndarray) -> Moments:
        found = super().reseed(moments, lost)
        moved = (found.counts != moments.counts)[:, None, None]
        return replace(found, extras=np.where(moved, np.nan, found.extras))

    def continues(self, mixture: Mixture) -> bool:
        return isinstance(mixture, Factors) and mixture.parts["loadings"].shape[2] == self.n_factors

    def adopted(self, gaussians: Mixture) -> Factors:
        """With small loadings in no special direction, which the steps then turn and stretch."""
        d = gaussians.n_features
        pattern = np.random.default_rng(0).normal(0, 0.1 / math.sqrt(d), (d, self.n_factors))
        return Factors._joined(gaussians, {"loadings": gaussians._roots[:, :, None] * pattern})


def _through_matrices(mixture: Factors, X: np.ndarray, weights: np.ndarray) -> Moments:
    """The E-step by way of the full covariances, which can integrate missing cells out."""
    full = expect(mixture.expanded, X, weights, n_jobs=1)
    crossed = mixture.projection[0] @ full.centred(mixture.means).scatters
    return replace(full, scatters=np.einsum("kii->ki", full.scatters), extras=crossed)
