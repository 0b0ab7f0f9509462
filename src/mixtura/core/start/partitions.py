"""Runs of k-means that weigh the columns differently, and a score to choose among them.

A column's standard deviation includes the gaps between clusters, so scaling by it plays down the
very columns that separate them. One run closes the gaps between a column's values instead, and the
later ones use the widths of the best clusters so far.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixtura._checks import children
from mixtura._parallel import ordered_map
from mixtura.core.backend import Backend, label_moments

#: ``cluster(scale, rng)`` labels the points by k-means, with their columns divided by `scale`.
Clustering = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Partition:
    labels: np.ndarray
    #: Each column's standard deviation within clusters.
    widths: np.ndarray
    #: The log-likelihood of rows and labels, up to a constant, with diagonal covariances.
    score: float


def partitions(
    cluster: Clustering,
    points: np.ndarray,
    weights: np.ndarray,
    k: int,
    scale: np.ndarray,
    rng: np.random.Generator,
    *,
    rerun: bool,
    backend: Backend,
) -> list[Partition]:
    """Two partitions of the points or, with `rerun`, four. `scale` is each column's deviation."""
    if k == 1:
        return [Partition(np.zeros(len(points), np.int32), scale, 0.0)]
    spacings, occupied = _spacings(points, scale)
    # The variance of rounding keeps tied values from scoring without bound.
    rounding = spacings**2 / 12

    def run(task: tuple[np.ndarray, np.random.Generator]) -> Partition:
        labels = cluster(*task)
        moments = label_moments(backend, points, labels, k, weights, diagonal=True)
        shares = moments.counts / moments.weight
        variances = moments.variances
        pooled = shares @ variances + rounding
        variances += rounding + pooled / (np.bincount(labels, minlength=k)[:, None] + 1)
        score = shares @ (np.log(shares + 1e-300) - 0.5 * np.log(variances).sum(1))
        return Partition(labels, np.sqrt(pooled), float(score))

    def runs(*scales: np.ndarray) -> list[Partition]:
        tasks = zip(scales, children(rng, len(scales)), strict=True)
        return list(ordered_map(run, tasks, n_jobs=backend.n_jobs))

    found = runs(scale, occupied)
    return found + runs(*[best_partition(found).widths] * 2) if rerun else found


def best_partition(found: list[Partition]) -> Partition:
    """The first of the best. Floating-point error does not choose it, in any units."""
    top = max(each.score for each in found)
    return next((each for each in found if each.score > top - 1e-5), found[0])


def _spacings(points: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median gap between values, and its scale with the wider gaps closed."""
    spacings = scale.copy()
    occupied = scale.copy()
    for j, column in enumerate(points.T):
        gaps = np.sort(np.diff(np.unique(column)))
        if len(gaps):
            spacings[j] = gaps[(len(gaps) - 1) // 2]
            occupied[j] = min(occupied[j], spacings[j] * (len(gaps) + 1) / 2)
    return spacings, occupied
