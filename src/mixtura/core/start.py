"""The mixture that EM starts from. Nothing here depends on the columns' units or offsets."""

import numpy as np

from mixtura.core import covariance
from mixtura.core.buffers import row_blocks
from mixtura.core.columns import column_moments
from mixtura.core.expectation import assigned_grams, label_moments, unpack_grams
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.core.recovery import reseed
from mixtura.core.seeding import PackedRows, nearest

METHODS = ("kmeans", "k-means++", "random", "random_from_data")


class Sample:
    """Distinct weighted rows that stand for the data while a start is chosen.

    They are sorted, so a table that is taken whole gives the same start in any order, and with
    repeated rows as with weights. A missing cell is replaced by its column's mean.
    """

    def __init__(
        self, X: np.ndarray, k: int, weights: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        self.centre, self.variances = column_moments(X, weights)
        self.scale = np.sqrt(np.where(self.variances > 0, self.variances, 1.0))
        size = max(8192, k * min(max(64, 8 * X.shape[1]), 512))
        rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
        #: Whether every row is here.
        self.whole = len(rows) <= size
        if self.whole:
            masses = np.ones(len(rows)) if weights is None else weights[rows]
        else:
            rows, masses = self._draw(X, weights, size, rng)
        points = X[rows].astype(np.float64)
        points = np.where(np.isnan(points), self.centre, points)
        order = np.lexsort(points.T)
        points = points[order]
        firsts = np.flatnonzero(np.r_[True, (points[1:] != points[:-1]).any(1)])
        self.points, self.weights = points[firsts], np.add.reduceat(masses[order], firsts)

    def _draw(
        self, X: np.ndarray, weights: np.ndarray | None, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn half by weight and half by squared distance, which keeps small far clusters."""
        blocks = row_blocks(len(X), 0)
        total = len(X) if weights is None else weights.sum()
        varying = max(1, np.count_nonzero(self.variances))
        rows, masses = [], []
        for block in blocks:
            distances = nearest(X[block], self.centre[None], scale=self.scale)[1] / varying
            mass = np.ones(len(distances)) if weights is None else weights[block]
            # An incomplete row's distance is infinite here, and it counts as typical.
            distances = np.where(np.isfinite(distances), distances, 1.0)
            chance = np.minimum(1, mass * (1 + distances) * (size / (2 * total)))
            kept = np.flatnonzero(rng.random(len(chance)) < chance)
            rows.append(block.start + kept)
            masses.append(mass[kept] / chance[kept])
        return np.concatenate(rows), np.concatenate(masses)

    def start(
        self,
        k: int,
        rng: np.random.Generator,
        floor: float | np.ndarray,
        covariance_type: str = "full",
        method: str = "kmeans",
        zero_means: bool = False,
        means: np.ndarray | None = None,
    ) -> Mixture:
        """A mixture of k components by one of `METHODS`, or around the given `means`."""
        diagonal = covariance.is_diagonal(covariance_type)
        if means is None and method == "random":
            moments = self._random_moments(k, rng, diagonal)
        else:
            labels = self._labels(k, rng, method, means)
            moments = label_moments(self.points, labels, k, self.weights, diagonal=diagonal)
        if not moments.counts.all():
            moments = reseed(moments, moments.counts == 0, zero_means)
        return moments.maximize(covariance_type, floor, zero_means)

    def _labels(
        self, k: int, rng: np.random.Generator, method: str, means: np.ndarray | None
    ) -> np.ndarray:
        if k == 1:
            return np.zeros(len(self.points), np.int32)
        if means is None and method == "kmeans":
            return self._best_kmeans(k, rng)
        if means is None and method == "k-means++":
            means = self.points[self._packed(self.scale).plusplus(k, rng)]
        elif means is None:
            chances = self.weights / self.weights.sum()
            means = rng.choice(self.points, min(k, len(chances)), replace=False, p=chances)
        return nearest(self.points, means, scale=self.scale)[0]

    def _best_kmeans(self, k: int, rng: np.random.Generator) -> np.ndarray:
        rows = self._packed(self.scale)
        runs = [rows.lloyd(rows.X[rows.plusplus(k, rng)], tol=1e-3) for _ in range(4)]
        return min(runs, key=lambda run: run[2])[1]

    def _packed(self, scale: np.ndarray) -> PackedRows:
        return PackedRows((self.points - self.centre) / scale, self.weights)

    def _random_moments(self, k: int, rng: np.random.Generator, diagonal: bool) -> Moments:
        anchors, grams = np.tile(self.centre, (k, 1)), 0
        step = max(1, (1 << 18) // k)
        for start in range(0, len(self.points), step):
            points, weights = self.points[start : start + step], self.weights[start : start + step]
            shares = rng.random((len(points), k))
            shares *= (weights / shares.sum(1))[:, None]
            components = np.broadcast_to(np.arange(k), shares.shape)
            grams += assigned_grams(points, components, shares, anchors, diagonal)
        return Moments.about(anchors, *unpack_grams(grams, len(self.centre)))


def initial_mixture(
    X: np.ndarray,
    k: int,
    weights: np.ndarray | None = None,
    *,
    rng: np.random.Generator,
    floor: float | np.ndarray,
    covariance_type: str = "full",
    method: str = "kmeans",
    zero_means: bool = False,
) -> Mixture:
    """A start for EM on X (n, d), found on a sample of its rows."""
    return Sample(X, k, weights, rng).start(k, rng, floor, covariance_type, method, zero_means)
