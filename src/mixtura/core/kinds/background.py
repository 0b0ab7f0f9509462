"""Gaussians on a uniform background, which takes the outliers (Banfield and Raftery, 1993)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, generator
from mixtura.core.buffers import working_type
from mixtura.core.columns import as_rows, rounding_steps
from mixtura.core.em.m_step import Finder, MStep
from mixtura.core.kinds.extended import Extended, weighted_rows
from mixtura.core.kinds.trimming import trimmed_starts
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments

_FIRST_WEIGHT = 0.1
# The background keeps this much, so that a new outlier can still fall to it.
_LEAST_WEIGHT = 1e-12


class OnBackground(Extended):
    """Its last component, labelled -1, is uniform in a box, and has the same density beyond it."""

    PARTS = ("background_weight", "background_bounds")

    @property
    def n_parameters(self) -> int:
        return super().n_parameters + 1

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[np.ndarray, np.ndarray]:
        X, labels = super().sample(n, rng := generator(random_state))
        noise = rng.random(n) < self.parts["background_weight"]
        low, high = self.parts["background_bounds"]
        X[noise] = rng.uniform(low, high, X[noise].shape)
        return X, np.where(noise, -1, labels)

    def marginal(self, columns: Sequence[int | str]) -> Mixture:
        bounds = {"background_bounds": self.parts["background_bounds"][:, self._positions(columns)]}
        return self._joined(self.gaussians.marginal(columns), self.parts | bounds)

    def divide(self, X: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log-density, and the probability that it is from one of the Gaussians."""
        weight, (low, high) = self.parts["background_weight"], self.parts["background_bounds"]
        inner = Mixture._infer(self, X, "densities", n_jobs) + np.log1p(-weight)
        widths, outer = np.log(high - low), np.log(weight)
        gaps = np.isnan(X)
        outer = outer - (np.einsum("nd,d->n", ~gaps, widths) if gaps.any() else widths.sum())
        densities = np.logaddexp(inner, outer)
        return densities, np.exp(inner - densities)

    @property
    def _shares(self) -> np.ndarray:
        weight = self.parts["background_weight"]
        return np.append((1 - weight) * self.weights, weight)

    def _infer(self, X: ArrayLike, what: str, n_jobs: int | None) -> np.ndarray:
        X = as_rows(X, self.n_features)
        densities, inliers = self.divide(X, n_jobs)
        if what == "densities":
            return densities.astype(working_type(X))
        if what == "labels":
            # The background wins if it is likelier than the best Gaussian, not than all of them.
            labels = np.where(inliers > 0.5, super()._infer(X, what, n_jobs), -1)
            unsure = np.flatnonzero((inliers > 0.5) & (inliers < 1 - 1 / (1 + self.n_components)))
            best = self._infer(X[unsure], "shares", n_jobs).argmax(1)
            labels[unsure[best == self.n_components]] = -1
            return labels
        found, inliers = super()._infer(X, what, n_jobs), inliers[:, None]
        if what == "shares":
            return np.hstack([found * inliers, 1 - inliers], dtype=found.dtype)
        mixed = inliers * found + (1 - inliers) * self.parts["background_bounds"].mean(0)
        return np.where(np.isnan(X), mixed, found).astype(found.dtype)

    def _demands(self) -> dict[str, tuple[tuple[int, ...], Callable[[np.ndarray], Any]]]:
        return {
            "background_weight": ((), lambda weight: 0 < weight < 1),
            "background_bounds": ((2, self.n_features), lambda box: box[0] < box[1]),
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class BackgroundStep(MStep):
    """`bounds` (2, d) are the box's corners. The moments' `outside` is the background's weight."""

    bounds: np.ndarray

    density = OnBackground

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        weight = np.clip(moments.outside / moments.weight, _LEAST_WEIGHT, 1 - _LEAST_WEIGHT)
        return self._over(super().__call__(moments, last), weight)

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        assert isinstance(mixture, OnBackground)
        X, weights = weighted_rows(X, weights)
        densities, inliers = mixture.divide(X, n_jobs)
        moments = super().expect(mixture, X, weights * np.maximum(inliers, 1e-30), n_jobs)
        outside = float(weights @ (1 - inliers))
        return replace(moments, log_likelihood=float(weights @ densities), outside=outside)

    def starts(self, find: Finder, X: np.ndarray, weights: np.ndarray | None) -> list[Mixture]:
        return trimmed_starts(find, X, weights)

    def adopted(self, gaussians: Mixture) -> Mixture:
        return self._over(gaussians, _FIRST_WEIGHT)

    def _over(self, gaussians: Mixture, weight: float) -> OnBackground:
        parts = {"background_weight": np.array(weight), "background_bounds": self.bounds}
        return OnBackground._joined(gaussians, parts)


def bounding_box(X: np.ndarray, weights: np.ndarray | None, floor: np.ndarray) -> np.ndarray:
    """The rows' box, (2, d). No side is narrower than a Gaussian of the variances `floor`.

    It holds each rounded value's whole interval, or it would be denser than any Gaussian on them.
    """
    steps = rounding_steps(X, weights)
    X = weighted_rows(X, weights)[0]
    low, high = np.fmin.reduce(X).astype(np.float64), np.fmax.reduce(X).astype(np.float64)
    margin = np.maximum(np.sqrt(2 * np.pi * floor) - (high - low), steps) / 2
    return np.array([low - margin, high + margin])
