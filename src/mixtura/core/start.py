"""The mixture that EM starts from. Nothing here depends on the columns' units or offsets."""

from dataclasses import replace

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

PLAN, OWN, FEW = "goww", True, 2


class Sample:
    """Distinct weighted rows that stand for the data while a start is chosen.

    They are sorted, so a table that is taken whole gives the same start in any order, and with
    repeated rows as with weights. A missing cell is replaced by its column's mean.
    """

    def __init__(
        self,
        X: np.ndarray,
        k: int,
        weights: np.ndarray | None,
        rng: np.random.Generator,
        columns: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.centre, self.variances = columns or column_moments(X, weights)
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
        self.spacing, self.distinct = self.scale.copy(), np.full(X.shape[1], 2)
        for j, column in enumerate(self.points.T):
            gaps = np.diff(np.unique(column))
            if len(gaps):
                self.spacing[j], self.distinct[j] = np.median(gaps), len(gaps) + 1
        self.blur = self.spacing**2 / 12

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
        if means is None and method in ("k-means++", "random_from_data"):
            means = self._seeds(k, rng, method)
        if means is not None:
            moments = self._around(nearest(self.points, means, scale=self.scale)[0], k, diagonal)
            moments = replace(moments, means=means)
        elif method == "random":
            moments = self._random_moments(k, rng, diagonal)
        else:
            moments = self._around(self._best_kmeans(k, rng), k, diagonal)
        if not moments.counts.all():
            moments = reseed(moments, moments.counts == 0, zero_means)
        return moments.maximize(covariance_type, floor, zero_means)

    def _seeds(self, k: int, rng: np.random.Generator, method: str) -> np.ndarray:
        if method == "k-means++":
            return self.points[self._packed(self.scale).plusplus(k, rng)]
        chances = self.weights / self.weights.sum()
        return rng.choice(self.points, k, replace=len(chances) < k, p=chances)

    def _around(self, labels: np.ndarray, k: int, diagonal: bool) -> Moments:
        """The clusters' moments, widened as if each had one more row, of the pooled spread.

        A cluster of a few rows would otherwise start flat, and never gain another.
        """
        moments = label_moments(self.points, labels, k, self.weights, diagonal=diagonal)
        members = np.bincount(labels, minlength=k)
        pooled = moments.counts @ moments.variances / moments.weight
        few = members <= FEW * len(pooled)
        variances = covariance.diagonals(moments.scatters)
        variances += np.outer(few * moments.counts / (members + 1), pooled)
        return moments

    def _best_kmeans(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """The most likely labels of several runs of k-means, which weigh the columns differently.

        A column's standard deviation includes the gaps between clusters, so scaling by it plays
        down the very columns that separate them. The spread within clusters is the better scale.
        """
        best, best_score = np.zeros(len(self.points), np.int32), -np.inf
        within = self.scale
        for run in PLAN if k > 1 else ():
            scale = {"g": self.scale, "w": within}[run] if run != "o" else self._occupied_widths()
            rows = self._packed(scale)
            labels = rows.lloyd(rows.X[rows.plusplus(k, rng)], tol=1e-3)[1]
            moments = label_moments(self.points, labels, k, self.weights, diagonal=True)
            shares, variances = moments.counts / moments.weight, moments.variances
            pooled = shares @ variances + self.blur
            members = np.bincount(labels, minlength=k)[:, None]
            variances = variances + pooled / (members + 1) + self.blur if OWN else pooled[None]
            score = shares @ (np.log(shares + 1e-300) - 0.5 * np.log(variances).sum(1))
            if score > best_score + 1e-9:
                best, best_score, within = labels, score, np.sqrt(pooled)
        return best

    def _occupied_widths(self) -> np.ndarray:
        """About each column's standard deviation if the gaps between its values were closed."""
        return np.minimum(self.scale, 0.5 * self.spacing * self.distinct)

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
