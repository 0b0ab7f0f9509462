"""The density of normal rows, and how typical a row is of it."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import entr

from mixtura.core import covariance
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.gaussians import Gaussians
from mixtura.core.marginals import Shares
from mixtura.core.mixture import Mixture
from mixtura.core.product_mixture import ProductMixture
from mixtura.core.regression import by_pattern

# Among many clusters of one size, each has few rows near it, and yet none is unusual.
_BELOW_MEDIAN = 1 / 3
_MOST_SET_ASIDE = 0.25


def normal_part(
    mixture: Mixture | ProductMixture, smoothing: float, min_support: float
) -> tuple[Mixture | ProductMixture, float]:
    """The mixture without its components of little support, and the weight that those had.

    The share `smoothing` of each Gaussian column's variance is added to every component's.
    """
    weights = mixture.weights
    if isinstance(mixture, Mixture):
        gaussians = _smoothed(weights, mixture.family, smoothing)
        rare = _rare(weights, _whitened_means(weights, gaussians), min_support)
        kept = np.flatnonzero(~rare)
        shares, resolution = weights[kept] / weights[kept].sum(), mixture.family.resolution
        return Mixture.of(shares, gaussians.take(kept), None, resolution), float(
            weights[rare].sum()
        )
    family = mixture.family
    places = [_standardised_means(mixture)]
    if family.numbers is not None:
        numbers = family.numbers.at(_smoothed(weights, family.numbers, smoothing))
        family = replace(family, numbers=numbers)
        places.append(_whitened_means(weights, numbers.expanded))
    rare = _rare(weights, np.hstack(places), min_support)
    shares = np.where(rare, 0, weights)
    return ProductMixture(shares / shares.sum(), family), float(weights[rare].sum())


def typical_scores(
    mixture: Mixture | ProductMixture, rows: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Each row's log-density, with a missing cell or an unseen category as a typical one."""
    scores = mixture.log_density(rows, n_jobs=n_jobs).astype(np.float64)
    if isinstance(mixture, Mixture):
        return scores + _typical_numbers(mixture.weights, mixture.family, np.isnan(rows))
    family, weights = mixture.family, mixture.weights
    variables = family.variables
    if family.numbers is not None:
        scores += _typical_numbers(weights, family.numbers, np.isnan(rows[:, variables.numeric]))
    if family.choices is not None:
        categories = family.choices.categories
        entropies = np.add.reduceat(weights @ entr(family.choices.fitted), categories.starts[:-1])
        scores -= (categories.places(variables.choices(rows)) == len(categories.values)) @ entropies
    if family.tallies is not None:  # A Poisson count's entropy is about that of a rounded Gaussian.
        entropies = weights @ np.log(2 * math.pi * math.e * (family.tallies.fitted + 1 / 16)) / 2
        scores -= np.isnan(variables.tallies(rows)) @ entropies
    return scores


def _typical_numbers(weights: np.ndarray, family: Elliptical, missing: np.ndarray) -> np.ndarray:
    """The mean log-density of each row's `missing` cells, given its others and the component."""
    scores = np.zeros(len(missing))
    if not missing.any():
        return scores
    gaussians = family.scoring.expanded
    if gaussians.diagonal:
        return missing @ (weights @ np.log(2 * math.pi * math.e * gaussians.variances)) / -2
    precisions = np.linalg.inv(gaussians.full_covariances)
    for own, seen in by_pattern(missing):
        block = precisions[:, ~seen][:, :, ~seen] / (2 * math.pi * math.e)
        scores[own] = weights @ np.linalg.slogdet(block)[1] / 2
    return scores


def _smoothed(weights: np.ndarray, family: Elliptical, share: float) -> Gaussians:
    """The family's Gaussians with independent noise added to their rows."""
    gaussians = family.gaussians
    offsets = gaussians.means - weights @ gaussians.means
    noise = share * weights @ (family.expanded.variances + offsets**2)
    stack = gaussians.stack.copy()
    covariance.diagonals(stack)[:] += (
        noise.mean() if family.covariance_type == "spherical" else noise
    )
    return gaussians.like(gaussians.means, stack)


def _whitened_means(weights: np.ndarray, gaussians: Gaussians) -> np.ndarray:
    """In the units of the whole mixture, so that no unit or correlation counts."""
    offsets = gaussians.means - weights @ gaussians.means
    if gaussians.diagonal:
        return _whitened_offsets(weights, offsets, weights @ gaussians.variances)
    within = np.einsum("k,kij->ij", weights, gaussians.full_covariances)
    return np.linalg.solve(np.linalg.cholesky(within + offsets.T * weights @ offsets), offsets.T).T


def _standardised_means(mixture: ProductMixture) -> np.ndarray:
    """`_whitened_means` for the counts, and for a 0/1 column for each category."""
    weights, family = mixture.weights, mixture.family
    means, within = [np.empty((len(weights), 0))], [np.empty(0)]
    for j, own in enumerate(family.marginals(len(weights))):
        if isinstance(own, Shares):
            means.append(own.shares)
            within.append(weights @ (own.shares * (1 - own.shares)))
        elif j in family.variables.counts:
            means.append(own.means[:, None])
            within.append(weights @ own.variances[:, None])
    offsets = np.hstack(means)
    offsets -= weights @ offsets
    return _whitened_offsets(weights, offsets, np.concatenate(within) + 1e-12)


def _whitened_offsets(weights: np.ndarray, offsets: np.ndarray, within: np.ndarray) -> np.ndarray:
    """With only the variances `within` (d,) inside the components, the whitening is of rank K."""
    scaled = offsets / np.sqrt(within)
    vectors, lengths, _ = np.linalg.svd(scaled.T * np.sqrt(weights), full_matrices=False)
    return scaled @ vectors / np.sqrt(1 + lengths**2)


def _rare(weights: np.ndarray, places: np.ndarray, min_support: float) -> np.ndarray:
    """A mask of the components with little support, (K,), from their whitened means.

    A group of a share s that stands apart lies about 1 / sqrt(s) from the rest there, however far
    it really is.
    """
    support = np.exp(-cdist(places, places, "sqeuclidean")) @ weights
    median = np.quantile(support, 0.5, weights=weights, method="inverted_cdf")
    order = support.argsort()
    rare = support < min(min_support, _BELOW_MEDIAN * median)
    rare[order] &= weights[order].cumsum() <= _MOST_SET_ASIDE
    return rare
