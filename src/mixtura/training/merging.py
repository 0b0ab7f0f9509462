"""A smaller mixture that stands for a larger one."""

import numpy as np

from mixtura.core.mixture import Mixture

# Components are told apart as they would be under this noise.
_SIGMA = 0.02


def merged(mixture: Mixture, count: int) -> Mixture:
    """At most `count` components with zero means, each with the moments of those nearest to it.

    Their seeds are picked one at a time, for the least cross-entropy of all under the nearest seed.
    """
    weights, means = np.maximum(mixture.weights, 1e-12), mixture.means
    moments = mixture.full_covariances + means[:, :, None] * means[:, None]
    noisy = moments + _SIGMA**2 * np.eye(means.shape[1])
    traces = np.tensordot(noisy, np.linalg.inv(noisy), ((1, 2), (1, 2)))
    costs = weights[:, None] * (traces + np.linalg.slogdet(noisy).logabsdet)
    seeds: list[int] = []
    least = np.full((len(costs), 1), np.inf)
    for _ in range(min(count, len(costs))):
        totals = np.minimum(costs, least).sum(axis=0)
        totals[seeds] = np.inf
        seeds.append(int(totals.argmin()))
        least = np.minimum(least, costs[:, seeds[-1:]])
    nearest = costs[:, seeds].argmin(axis=1)
    nearest[seeds] = range(len(seeds))  # A seed may tie with its twin.
    shares = np.eye(len(seeds))[:, nearest] * weights
    totals = shares.sum(axis=1)
    covariances = np.tensordot(shares / totals[:, None], moments, 1)
    return Mixture(totals / totals.sum(), np.zeros(covariances.shape[:2]), covariances)
