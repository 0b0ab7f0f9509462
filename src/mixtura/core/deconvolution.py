"""The true values of rows that were measured with known errors, under a fitted mixture."""

import numpy as np
from scipy.special import logsumexp

from mixtura._parallel import ordered_map
from mixtura.core.expectation import reject_unscored
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.base import Rows
from mixtura.core.rows.errors import Deconvolved, TrueValues, observed_errors


def deconvolve(mixture: FiniteMixture[Elliptical], rows: Rows) -> Deconvolved:
    """The posterior of each row's true value, for Gaussian components."""
    gaussians = mixture.family.expanded

    def deconvolved(block: Rows) -> Deconvolved:
        hidden = TrueValues(gaussians, block)
        scores = hidden.log_densities + mixture.log_weights[:, None]
        densities = logsumexp(scores, axis=0)
        reject_unscored(block.X, densities)
        inner = hidden.deconvolved(np.exp(scores - densities))
        if mixture.background is None:
            return inner
        inliers = mixture.background.divide(block.X, densities)[1]
        return _mixed(inner, _on_background(block, mixture.background.bounds), inliers)

    blocks = mixture.family.blocks(mixture.n_components, rows)
    parts = ordered_map(deconvolved, blocks, n_jobs=rows.backend.n_jobs)
    return Deconvolved(*map(np.concatenate, zip(*parts, strict=True)))


def _on_background(rows: Rows, bounds: np.ndarray) -> Deconvolved:
    """Under a flat density, a cell is as it was measured, and a missing one is anywhere in it."""
    assert rows.errors is not None
    gaps = np.isnan(rows.X)
    identity = np.eye(rows.X.shape[1])
    errors = observed_errors(rows.X, rows.errors)
    errors = errors[:, None] * identity if errors.ndim == 2 else errors
    unseen = (gaps * (bounds[1] - bounds[0]) ** 2 / 12)[:, None] * identity
    return Deconvolved(np.where(gaps, bounds.mean(0), rows.X), errors + unseen)


def _mixed(first: Deconvolved, second: Deconvolved, shares: np.ndarray) -> Deconvolved:
    """The moments of a value that is from the `first` with these probabilities, (n,)."""
    gaps = first.mean - second.mean
    share = shares[:, None, None]
    within = share * first.covariance + (1 - share) * second.covariance
    between = share * (1 - share) * gaps[:, None] * gaps[:, :, None]
    return Deconvolved(second.mean + shares[:, None] * gaps, within + between)
