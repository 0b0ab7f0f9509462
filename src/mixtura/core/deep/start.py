"""The deep mixtures that EM starts from. The rows are whitened."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mixtura.core.deep.em import DeepEM
from mixtura.core.deep.mixture import DeepMixture

#: Fits a flat mixture of so many components to weighted points, and returns its weights, means and
#: covariances.
FlatFit = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray, np.ndarray]]

STARTS = ("scales", "clusters", "nested")

_TRIAL_ROUNDS = 10
_TRIAL_ROWS = 16_384


@dataclass(frozen=True)
class Starts:
    """Ways to start a model of these `widths` on a sample of rows."""

    em: DeepEM
    widths: tuple[int, ...]
    factorised: bool
    rows: np.ndarray
    weights: np.ndarray
    rng: np.random.Generator
    flat_fit: FlatFit

    def best(self, names: list[str]) -> tuple[str, DeepMixture]:
        """The named start that does best in a short trial, on rows held out from it."""
        if len(names) == 1:
            return names[0], getattr(self, names[0])()
        order = self.rng.permutation(len(self.rows))
        held, kept = np.split(order, [min(len(order), _TRIAL_ROWS) // 4])
        if len(held) < 50:
            held = kept = order
        trial = replace(self, rows=self.rows[kept], weights=self.weights[kept])
        models = [getattr(trial, name)() for name in names]
        tried = [trial.tried(model) for model in models]
        scores = [self.em.search.choose(m, self.rows[held], self.rng).scores for m in tried]
        winner = np.argmax(np.array(scores) @ self.weights[held])
        return names[winner], tried[winner]

    def scales(self) -> DeepMixture:
        """For one heavy-tailed cloud. From the data side in, each layer takes out one difference.

        Layer 1 starts as pure scales, the layers above it split the rows by which coordinates
        hold their energy, and layer 0 is left to find their shapes.
        """
        d = len(self.em.ridge)
        depth = len(self.widths)
        points = self.em.blurred(self.rows[:, :d], self.rng).astype(float)
        maps = self._identities()
        for layer in reversed(range(depth)):
            keys = energy = np.vecdot(points, points)
            if layer > 1:
                half = np.arange(d) if layer == depth - 1 else self.rng.permutation(d)
                keys = np.square(points[:, half[: (d + 1) // 2]]).sum(axis=1) / (energy + 1e-300)
            elif layer == 0 and depth > 1:
                keys = self.rng.random(len(points))
            groups = self._quantiles(keys, self.widths[layer])
            for group in np.unique(groups):
                members = groups == group
                covariance = _shrunk(points[members], self.weights[members]) + self.em.ridge
                if layer == 0:
                    matrix = _inverse_factor(covariance)
                elif layer == 1:
                    matrix = np.eye(d) / math.sqrt(np.trace(covariance) / d)
                else:
                    matrix = _inverse_root(covariance)
                maps[layer][group, :d, :d] = matrix
                points[members] = points[members] @ matrix.T
        if depth > 2 and self.widths[1] > 1:
            # Layer 2 also fills the gaps between layer 1's scales, which EM is slow to find.
            gap = np.median(np.diff(np.sort(np.log(maps[1][:, 0, 0]))))
            offsets = (np.arange(self.widths[2]) + 0.5) / self.widths[2] - 0.5
            maps[2][:, :d] *= np.exp(gap * offsets)[:, None, None]
        return self._model(maps, [np.ones(width) for width in self.widths])

    def clusters(self) -> DeepMixture:
        """A flat mixture in layer 0, and in the others slight changes that suit its residuals."""
        d = len(self.em.ridge)
        maps = self._identities()
        shares, means, covariances = self._flat(self.rows[:, :d], self.widths[0])
        maps[0][:] = list(map(gaussian_node, means, covariances))
        flat = self._model(maps[:1], [shares])
        first = self.em.search.choose(flat, self.rows, self.rng).paths
        noise = flat.pull(self.rows, first, 1)[:, :d]
        keys = [np.vecdot(noise, noise), *self.rng.normal(size=(len(maps), d)) @ noise.T]
        paths = np.column_stack([first, *map(self._quantiles, keys, self.widths[1:])])
        model = self._model(maps, [shares, *(np.ones(width) for width in self.widths[1:])])
        return self.em.maximize(model, self.rows, self.weights, paths, 0.99, 0.0, self.rng)

    def nested(self) -> DeepMixture:
        """Clusters within clusters: from the data side in, a flat mixture of what is left."""
        d = len(self.em.ridge)
        maps = self._identities()
        rows = self.rows
        shares = [np.empty(0)] * len(maps)
        for layer in reversed(range(len(maps))):
            shares[layer], means, covariances = self._flat(rows[:, :d], self.widths[layer])
            triangular = maps[layer].copy()
            for matrices, inverse in ((maps[layer], _inverse_root), (triangular, _inverse_factor)):
                matrices[:, :d, :d] = [inverse(covariance) for covariance in covariances]
                matrices[:, :d, d] = -np.vecdot(matrices[:, :d, :d], means[:, None])
            if layer == 0:
                maps[0] = triangular
                break
            nodes = self.em.search.choose(
                self._model([triangular], [shares[layer]]), rows, self.rng
            )
            rows = self._model([maps[layer]], [shares[layer]]).pull(rows, nodes.paths, 1)
        return self._model(maps, shares)

    def tried(self, model: DeepMixture) -> DeepMixture:
        em = replace(self.em, m_step="stochastic") if len(self.rows) > _TRIAL_ROWS else self.em
        for _ in range(_TRIAL_ROUNDS):
            batch = self.rng.permutation(len(self.rows))[:_TRIAL_ROWS]
            paths = em.search.choose(model, self.rows[batch], self.rng).paths
            rows, weights = self.rows[batch], self.weights[batch]
            model = em.maximize(model, rows, weights, paths, 0.9, 0.2, self.rng)
        return model

    def _flat(self, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shares, means, covariances = self.flat_fit(points, self.weights, count)
        return shares + 1e-6, means, covariances

    def _identities(self) -> list[np.ndarray]:
        return [np.tile(np.eye(len(self.em.ridge) + 1), (width, 1, 1)) for width in self.widths]

    def _quantiles(self, keys: np.ndarray, count: int) -> np.ndarray:
        """Labels for `count` groups of about equal weight, in the order of the keys."""
        order = np.argsort(keys)
        middles = np.cumsum(self.weights[order]) - self.weights[order] / 2
        groups = np.empty(len(keys), np.intp)
        groups[order] = np.minimum(middles * count / self.weights.sum(), count - 1)
        return groups

    def _model(self, maps: list[np.ndarray], shares: list[np.ndarray]) -> DeepMixture:
        weights = [vector / vector.sum() for vector in shares]
        if not self.factorised:
            weights = [np.asarray(math.prod(np.ix_(*weights)))]
        return DeepMixture(tuple(m.astype(self.rows.dtype) for m in maps), tuple(weights))


def gaussian_node(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The node of layer 0 that is this Gaussian."""
    node = np.eye(len(mean) + 1)
    node[:-1, :-1] = _inverse_factor(covariance)
    node[:-1, -1] = -node[:-1, :-1] @ mean
    return node


def _shrunk(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The second moments of n points, as if with d more that are spherical."""
    count, d = points.shape
    moments = (points.T * weights) @ points / weights.sum()
    return (count * moments + np.trace(moments) * np.eye(d)) / (count + d)


def _inverse_factor(covariance: np.ndarray) -> np.ndarray:
    return np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))


def _inverse_root(covariance: np.ndarray) -> np.ndarray:
    """The whitening that turns the axes least, so that different nodes' outputs line up."""
    variances, axes = np.linalg.eigh(covariance)
    return axes / np.sqrt(variances) @ axes.T
