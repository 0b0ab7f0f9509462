"""Nodes of layer 0 that share their parameters, as images of one another under known maps."""

from dataclasses import dataclass

import numpy as np

from mixtura.core.deep.mixture import DeepMixture
from mixtura.core.deep.whitening import Whitening


@dataclass(frozen=True)
class Symmetries:
    """G maps of whitened rows that end in a 1, (G, d + 1, d + 1). The first is the identity.

    Node ``k G + g`` gives a row the density that node ``k G`` gives its image under map g.
    """

    maps: np.ndarray

    @classmethod
    def of(cls, matrices: np.ndarray, whitening: Whitening) -> "Symmetries":
        """From (G, d, d) matrices that act on rows in the data's units."""
        d = len(whitening.centre)
        whiten = np.eye(d + 1)
        maps = np.tile(np.eye(d + 1), (len(matrices), 1, 1))
        whiten[:d] = np.column_stack([whitening.basis.T, -whitening.centre @ whitening.basis])
        maps[:, :d, :d] = np.linalg.solve(matrices[0], matrices)
        return cls(whiten @ maps @ np.linalg.inv(whiten))

    def __len__(self) -> int:
        return len(self.maps)

    def images(self, node: np.ndarray) -> np.ndarray:
        """The G nodes that share one node's matrix, each made triangular again."""
        d = len(node) - 1
        # Turning the noise changes nothing. With the columns reversed, QR finds that turn.
        columns = np.r_[d - 1 : -1 : -1, d]
        upper = np.asarray(np.linalg.qr((node[:d] @ self.maps)[:, :, columns], mode="r"))
        upper *= np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, :, None]
        nodes = np.tile(np.eye(d + 1), (len(self), 1, 1))
        nodes[:, :d] = upper[:, ::-1, columns]
        return nodes

    def pooled(self, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """The rows of G nodes that share a matrix, as the first of them would see them."""
        size = self.maps.shape[1]
        which = nodes % len(self)
        out = np.empty((len(rows), size))
        for g, matrix in enumerate(self.maps):
            out[which == g] = rows[which == g, :size] @ matrix.T
        return out

    def spread(self, model: DeepMixture) -> DeepMixture:
        """The model with each node of layer 0 replaced by its images, which share its weight."""
        first = np.concatenate([self.images(node) for node in model.maps[0]]).astype(model.dtype)
        weights = model.weights[0].repeat(len(self), axis=0) / len(self)
        return DeepMixture((first, *model.maps[1:]), (weights, *model.weights[1:]))
