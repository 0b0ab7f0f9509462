"""EM for a deep mixture: each row takes one path, and then each layer's nodes are refitted.

The objective is the weighted mean of log p(x, path), plus

    _PSEUDO_SHARE mean_paths log weight(path) - (1/2) mean_paths tr(precision(path) ridge).

Neither penalty depends on the paths that the rows take, so hard EM never lowers it, unless
the rows are blurred.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mixtura.core.deep import node
from mixtura.core.deep.mixture import DeepMixture
from mixtura.core.deep.search import Search
from mixtura.core.deep.symmetry import Symmetries

_PSEUDO_SHARE = 1e-3
# The L-BFGS iterations that each M-step gives a node.
_ITERATIONS = {"folded": 8, "paths": 4, "stochastic": 1}
M_STEPS = tuple(_ITERATIONS)
# In a partial step, a node's old matrix counts for at least this many rows for each column.
# A node that trusts a few rows gets worse, so draws still fewer, and dies.
_INERTIA = 6
# Below this many cells, a layer's nodes are quicker on one thread.
_PARALLEL_CELLS = 1 << 17


@dataclass(frozen=True)
class DeepEM:
    """An E-step, `search`, and one of the `M_STEPS`. `ridge` is a (d, d) covariance.

    With a `blur` B, of the shape (d, d), the M-step sees rows with fresh noise of the covariance
    B'B. On average that adds B'B to every path's covariance, as a flat mixture's floor does.
    """

    search: Search
    m_step: str
    ridge: np.ndarray
    symmetries: Symmetries | None = None
    blur: np.ndarray | None = None

    def blurred(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """The rows with noise in their first d columns, if there is a `blur`."""
        if self.blur is None:
            return rows
        d = len(self.blur)
        noise = np.random.default_rng(rng).standard_normal((len(rows), d), rows.dtype)
        rows = rows.copy()
        rows[:, :d] += noise @ self.blur.astype(rows.dtype)
        return rows

    def maximize(
        self,
        model: DeepMixture,
        rows: np.ndarray,
        weights: np.ndarray,
        paths: np.ndarray,
        rate: float = 1.0,
        weight_rate: float = 1.0,
        rng: np.random.Generator | None = None,
    ) -> DeepMixture:
        """Refit the layers from the data side inwards, and then the path weights.

        The nodes move a share `rate` of the way to their optimum, and the weights `weight_rate`.
        """
        rows = self.blurred(rows, rng)
        maps = list(model.maps)
        ridge = np.pad(self.ridge, (0, 1))
        precisions = _mean_precisions(model)
        workers = self.search if rows.size > _PARALLEL_CELLS else replace(self.search, n_jobs=1)
        # Sorted once, every node's rows have equal noise sides together.
        order = np.lexsort(paths.T[::-1])
        shares = weights[order] / weights.sum()
        paths = paths[order]
        for layer in reversed(range(len(maps))):
            # Nodes that share a matrix are fitted as one.
            tied = len(self.symmetries) if self.symmetries and not layer else 1
            nodes = paths[:, layer] // tied
            width = model.widths[layer] // tied
            before = model.node_weights(layer).reshape(width, tied).sum(axis=1)
            masses, rates = _masses_and_rates(before, nodes, shares, rate, model.n_features)
            ends = np.cumsum(np.bincount(nodes, minlength=width))
            members = np.split(np.argsort(nodes, kind="stable"), ends)
            used = np.flatnonzero(masses > 1e-30)
            tasks = (
                (
                    maps[layer][k * tied],
                    rows[order[members[k]]],
                    (shares[members[k]] / masses[k]).astype(model.dtype),
                    paths[members[k], : max(layer, 1)],
                    ridge / (width * masses[k]),
                    rates[k],
                )
                for k in used
            )
            noise_side = DeepMixture(model.maps[:layer], ())
            refit = partial(_refit_first, self.symmetries)
            if layer:
                refit = partial(_refit_node, noise_side, precisions[layer], self.m_step)
            fitted = maps[layer].copy()
            pulled = np.zeros(rows.shape, rows.dtype)
            for k, (matrix, outputs) in zip(used, workers.map(refit, tasks), strict=True):
                fitted[k * tied : (k + 1) * tied] = matrix
                if layer:
                    pulled[order[members[k]]] = outputs
            if layer:
                ridge = (fitted @ ridge @ fitted.mT).mean(axis=0)
            maps[layer] = fitted
            rows = pulled
        return DeepMixture(tuple(maps), _path_weights(model, paths, shares, weight_rate))

    def penalty(self, model: DeepMixture) -> float:
        """What the objective adds to the mean of log p(x, path)."""
        trace = np.vdot(_mean_precisions(model)[-1][:-1, :-1], self.ridge)
        return float(_PSEUDO_SHARE * sum(np.log(w).mean() for w in model.weights) - trace / 2)


def _masses_and_rates(
    before: np.ndarray, nodes: np.ndarray, shares: np.ndarray, rate: float, d: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's share of the rows, which was `before`, and how far it moves towards them."""
    masses = np.bincount(nodes, shares, len(before))
    if rate == 1:
        return masses, np.ones(len(masses))
    counts = masses**2 / np.maximum(np.bincount(nodes, shares**2, len(masses)), 1e-300)
    running = rate * masses / (rate * masses + (1 - rate) * before)
    return masses, np.minimum(running, counts / (counts + _INERTIA * d))


def _mean_precisions(model: DeepMixture) -> list[np.ndarray]:
    """Item j is the mean of R'R over the products R of the first j layers' maps."""
    size = model.n_features + 1
    first = model.maps[0][:, :-1].reshape(-1, size).astype(float)
    precisions = [np.diag(np.arange(size) < size - 1), first.T @ first / model.widths[0]]
    for layer in model.maps[1:]:
        precisions.append((layer.mT @ precisions[-1] @ layer).mean(axis=0))
    return precisions


def _refit_first(
    symmetries: Symmetries | None,
    matrix: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    paths: np.ndarray,
    ridge: np.ndarray,
    rate: float,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The new matrix of a node of layer 0, or those of all the nodes that share it."""
    if symmetries is None:
        return node.fit_first(matrix, rows, shares, ridge, rate), None
    rows = symmetries.pooled(rows, paths[:, 0])
    maps = symmetries.maps
    ridge = (maps @ ridge @ maps.mT).mean(axis=0)
    return symmetries.images(node.fit_first(matrix, rows, shares, ridge, rate)), None


def _refit_node(
    noise_side: DeepMixture,
    precision: np.ndarray,
    m_step: str,
    matrix: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    paths: np.ndarray,
    ridge: np.ndarray,
    rate: float,
) -> tuple[np.ndarray, np.ndarray | None]:
    """A later node's new matrix, and its rows pulled back through that."""
    size = len(matrix)
    outputs = np.zeros_like(rows)
    np.matmul(rows[:, :size], matrix.T, out=outputs[:, :size])
    seen = node.NodeRows(outputs, shares, paths)
    energy = (node.folded_energy if m_step == "folded" else node.path_energy)(noise_side, seen)
    ridge = matrix @ ridge @ matrix.T
    change = node.improve(noise_side, seen, energy, precision, ridge, _ITERATIONS[m_step])
    matrix = matrix.copy()
    matrix[:-1] += rate * (change @ matrix - matrix)[:-1]
    np.matmul(rows[:, :size], matrix.T, out=outputs[:, :size])
    return matrix, outputs


def _path_weights(
    model: DeepMixture, paths: np.ndarray, shares: np.ndarray, rate: float
) -> tuple[np.ndarray, ...]:
    cells = paths.T if model.factorised else [np.ravel_multi_index(tuple(paths.T), model.widths)]
    tables = []
    for old, cell in zip(model.weights, cells, strict=True):
        counts = np.bincount(cell, shares, old.size) + _PSEUDO_SHARE / old.size
        tables.append(old + rate * (counts.reshape(old.shape) / counts.sum() - old))
    return tuple(tables)
