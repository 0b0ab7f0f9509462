"""The two steps of EM (Dempster, Laird and Rubin, 1977), for any family and any kind of row."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from mixtura.core.expectation import Expectation
from mixtura.core.families.base import Family
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.background import Background
from mixtura.core.rows.base import Rows

F = TypeVar("F", bound=Family)

# A row keeps this share in the components, so that they are never left with no weight at all.
_LEAST_INLIER = 1e-30


def expect(mixture: FiniteMixture[Family], rows: Rows) -> Expectation:
    """The E-step on some rows. That on other rows can be added to it."""
    if rows.X.shape[1] != mixture.n_features:  # The kernels check no bounds.
        raise ValueError(f"X must have the shape (n, {mixture.n_features}), not {rows.X.shape}")
    if mixture.background is None:
        return mixture.family.scoring.e_step(mixture.log_weights, rows)
    return _expect_on(mixture.background, mixture, rows.positive())


def maximise(mixture: FiniteMixture[F], expectation: Expectation) -> FiniteMixture[F]:
    """The M-step, from the `mixture` that gave the `expectation`."""
    family = mixture.family.maximise(expectation.statistics, expectation.counts)
    return moved(mixture, family, expectation.counts, expectation.background)


def moved(
    mixture: FiniteMixture[F], family: F, counts: np.ndarray, background_count: float
) -> FiniteMixture[F]:
    """The mixture of new components, with the weights that these counts give."""
    background = mixture.background
    if background is not None:
        background = background.with_weight(background_count / (counts.sum() + background_count))
    return FiniteMixture(family.mixing_weights(counts), family, mixture.n_features, background)


def _expect_on(background: Background, mixture: FiniteMixture[Family], rows: Rows) -> Expectation:
    family = mixture.family.scoring
    inner = family.infer(mixture.log_weights, rows, "log_density")
    densities, inliers = background.divide(rows.X, inner)
    if rows.labels is not None:
        known = rows.labels >= 0
        densities[known] = inner[known] + np.log1p(-background.weight)
        inliers[known] = 1
    masses = rows.masses
    inlying = rows.with_weights(masses * np.maximum(inliers, _LEAST_INLIER))
    return replace(
        family.e_step(mixture.log_weights, inlying),
        log_likelihood=float(masses @ densities),
        background=float(masses @ (1 - inliers)),
    )
