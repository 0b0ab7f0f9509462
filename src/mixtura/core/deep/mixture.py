"""The parameters of a deep Gaussian mixture.

Layer 0 is on the noise side. A node pulls a row back towards the noise, h -> Q h + c, and is
held as the matrix [[Q, c], [0, 1]], which acts on rows that end in a 1. A path is one node a layer.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixtura._kernels.em.deep import BLOCK, apply_nodes
from mixtura._kernels.vectors.simd import VECTOR_BYTES


def padded(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A contiguous copy whose last axis is filled with zeros up to a whole number of vectors."""
    size = array.shape[-1]
    out = np.zeros((*array.shape[:-1], size + -size % (VECTOR_BYTES // dtype.itemsize)), dtype)
    out[..., :size] = array
    return out


def homogeneous(points: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rows as the nodes take them: each point, then a 1, then padding."""
    return padded(np.concatenate([points, np.ones((len(points), 1), dtype)], axis=1), dtype)


def multiply(rows: np.ndarray, nodes: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply each padded row, on its right, by its own node's padded matrix."""
    out = np.empty_like(rows)
    apply_nodes(rows, np.ascontiguousarray(nodes, np.intp), matrices, out)
    return out


@dataclass(frozen=True, eq=False)
class DeepMixture:
    """A mixture with one Gaussian for each path.

    `maps` has one (N_j, d + 1, d + 1) array a layer; Q is lower triangular in layer 0. `weights`
    is either one table with an axis for each layer, or one vector a layer.
    """

    maps: tuple[np.ndarray, ...]
    weights: tuple[np.ndarray, ...]

    def __setstate__(self, state: dict[str, object]) -> None:
        # A pickle's cached layouts are padded for the vectors of the processor that made it.
        vars(self).update(maps=state["maps"], weights=state["weights"])

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(len(layer) for layer in self.maps)

    @property
    def n_paths(self) -> int:
        return math.prod(self.widths)

    @property
    def n_features(self) -> int:
        return self.maps[0].shape[1] - 1

    @property
    def dtype(self) -> np.dtype:
        return self.maps[0].dtype

    @property
    def factorised(self) -> bool:
        return len(self.weights) > 1

    def n_parameters(self, tied: int = 1) -> int:
        """The free parameters, if every `tied` nodes of layer 0 share theirs.

        A rotation of the noise changes nothing, so a node of layer 0 has fewer.
        """
        d = self.n_features
        first, *others = self.widths
        shares = sum(table.size - 1 for table in self.weights)
        return first // tied * d * (d + 3) // 2 + sum(others) * d * (d + 1) + shares

    @cached_property
    def pullers(self) -> tuple[np.ndarray, ...]:
        """For each layer, the matrices with which `multiply` pulls rows back through it."""
        return tuple(padded(layer.mT, self.dtype) for layer in self.maps)

    @cached_property
    def factors(self) -> np.ndarray:
        """Layer 0 as `scan_nodes` takes it."""
        d = self.n_features
        factors = np.zeros((self.widths[0], d + -d % BLOCK, d + 1), self.dtype)
        factors[:, :d] = np.roll(self.maps[0][:, :d], 1, axis=2) * math.sqrt(0.5)
        return np.ascontiguousarray(factors.reshape(len(factors), -1, BLOCK, d + 1).mT)

    @cached_property
    def log_dets(self) -> tuple[np.ndarray, ...]:
        """log |det Q| of every node."""
        diagonals = np.diagonal(self.maps[0], axis1=1, axis2=2).astype(float)
        others = (np.linalg.slogdet(layer.astype(float))[1] for layer in self.maps[1:])
        return np.log(diagonals).sum(axis=1), *others

    @cached_property
    def _log_peaks(self) -> tuple[np.ndarray, ...]:
        """`log_peaks` in the layout of `weights`."""
        first = self.log_dets[0] - self.n_features / 2 * math.log(2 * math.pi)
        terms = [first, *self.log_dets[1:]]
        tables = terms if self.factorised else [sum(np.ix_(*terms))]  # type: ignore[arg-type]
        pairs = zip(tables, self.weights, strict=True)
        return tuple((table + np.log(shares)).astype(self.dtype) for table, shares in pairs)

    def log_peaks(self, paths: np.ndarray, layer: int) -> np.ndarray:
        """log p(x, path) at each path's mean, with each node of `layer` in turn; (n, N_layer)."""
        others = [j for j in range(len(self.maps)) if j != layer]
        if self.factorised:
            rest = np.sum([self._log_peaks[j][paths[:, j]] for j in others], axis=0)
            return rest[:, None] + self._log_peaks[layer]
        table = np.moveaxis(self._log_peaks[0], layer, -1)
        return np.ascontiguousarray(table[tuple(paths.T[others])] if others else table[None])

    def node_weights(self, layer: int) -> np.ndarray:
        """The share of the paths through each node of a layer."""
        if self.factorised:
            return self.weights[layer]
        return np.moveaxis(self.weights[0], layer, 0).reshape(self.widths[layer], -1).sum(axis=1)

    @cached_property
    def merged(self) -> "DeepMixture":
        """The model with layer 0 replaced by one Gaussian of the same mean and covariance."""
        pushers = np.linalg.inv(self.maps[0].astype(float))
        pushers *= np.sqrt(self.node_weights(0))[:, None, None]
        stacked = np.concatenate(pushers, axis=1)  # type: ignore[call-overload]
        # With the constant first, the inverse Cholesky factor of the moments is [[1, 0], [c, Q]].
        root = np.transpose(np.linalg.qr(np.roll(stacked, 1, axis=0).T, mode="r"))
        node = np.roll(np.tril(np.linalg.inv(root * np.sign(np.diag(root)))), -1, axis=(0, 1))
        weights = (self.weights[0].sum(axis=0, keepdims=True), *self.weights[1:])
        return DeepMixture((node[None].astype(self.dtype), *self.maps[1:]), weights)

    def pull(self, rows: np.ndarray, paths: np.ndarray, start: int, stop: int = 0) -> np.ndarray:
        """Pull rows back along their paths, through the layers ``start - 1`` down to `stop`."""
        for layer in reversed(range(stop, start)):
            rows = multiply(rows, paths[:, layer], self.pullers[layer])
        return rows

    def fold(self, paths: np.ndarray) -> np.ndarray:
        """The float64 product of the maps along each path, or along the start of one."""
        product = self.maps[0][paths[:, 0]].astype(float)
        for layer in range(1, paths.shape[1]):
            product = product @ self.maps[layer][paths[:, layer]].astype(float)
        return product

    def heaviest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The `count` heaviest paths, in index order, and their weights."""
        paths = np.zeros((1, 0), np.intp)
        weights = np.ones(1)
        # With a product of weights, every start of a heaviest path is a heaviest start.
        for table in self.weights:
            products = np.outer(weights, table).ravel()
            kept = np.sort(np.argsort(-products, kind="stable")[:count])
            start, *nodes = np.unravel_index(kept, (len(paths), *table.shape))
            paths = np.column_stack([paths[start], *nodes])
            weights = products[kept]
        return paths, weights

    def draw_paths(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Paths drawn by their weights; (count, layers)."""
        columns: list[np.ndarray] = []
        for table in self.weights:
            drawn = rng.choice(table.size, count, p=table.ravel())
            columns += np.unravel_index(drawn, table.shape)
        return np.column_stack(columns)

    @cached_property
    def _pushers(self) -> tuple[np.ndarray, ...]:
        return tuple(padded(np.linalg.inv(m.astype(float)).mT, self.dtype) for m in self.maps)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points (count, d) and the paths that made them."""
        paths = self.draw_paths(count, rng)
        rows = homogeneous(rng.standard_normal((count, self.n_features), self.dtype), self.dtype)
        for nodes, matrices in zip(paths.T, self._pushers, strict=True):
            rows = multiply(rows, nodes, matrices)
        return rows[:, : self.n_features], paths
