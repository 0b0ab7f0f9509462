"""What is being fitted, and how it starts from Gaussian clusters.

Clusters are proposed by geometry, as Gaussians, since k-means, splits and merges need a space.
Each proposal then becomes a mixture of the family, and only that family's objective judges it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixtura.core.families.base import Family
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.background import Background
from mixtura.core.rows.base import Rows

#: A proposal: weights, means and covariances.
Clusters = FiniteMixture[Elliptical]


@dataclass(frozen=True, eq=False)
class Target:
    """A family, whose parameters are yet to be found, and any background beneath it."""

    family: Family
    background: Background | None = None

    def start(self, clusters: Clusters, rows: Rows) -> FiniteMixture[Any]:
        """The mixture that starts from these clusters of a sample's `rows`."""
        weights, family = self.family.start(clusters.weights, clusters.family.gaussians, rows)
        return FiniteMixture(weights, family, rows.X.shape[1], self.background)


def reordered(clusters: Clusters, order: np.ndarray) -> Clusters:
    """The same clusters, numbered in this order."""
    family = clusters.family.at(clusters.family.gaussians.take(order))
    return FiniteMixture(clusters.weights[order], family, clusters.n_features)
