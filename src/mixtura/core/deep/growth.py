"""Widening layer 0 of a fitted deep mixture: heavy nodes are split, and idle ones dropped."""

import numpy as np

from mixtura.core.deep.mixture import DeepMixture
from mixtura.core.deep.symmetry import Symmetries

# Each copy of a node is moved by about this many nats a column. EM parts close copies slowly.
_NUDGE = 0.03


def widened(
    model: DeepMixture, width: int, symmetries: Symmetries | None, rng: np.random.Generator
) -> DeepMixture:
    """A model of much the same density, with `width` nodes of more even weight in layer 0."""
    tied = len(symmetries) if symmetries else 1
    d = model.n_features
    masses = model.node_weights(0).reshape(-1, tied).sum(axis=1)
    copies = _apportioned(masses, width // tied)
    parents = np.arange(len(masses)).repeat(copies)
    nodes = model.maps[0][parents * tied].astype(float)
    sizes = (copies[parents] > 1) * np.sqrt(4 * _NUDGE / (d + 3))
    noise = sizes[:, None, None] * rng.normal(size=(len(nodes), d, d))
    nudges = np.tril(noise, -1) + np.exp(noise) * np.eye(d)
    nodes[:, :d] = nudges @ nodes[:, :d]
    if symmetries:
        nodes = np.concatenate([symmetries.images(node) for node in nodes])
    table, *others = model.weights
    shares = (table.reshape(len(masses), -1) / np.maximum(copies, 1)[:, None])[parents]
    weights = shares.reshape(width, *table.shape[1:]) / shares.sum()
    return DeepMixture((nodes.astype(model.dtype), *model.maps[1:]), (weights, *others))


def _apportioned(masses: np.ndarray, total: int) -> np.ndarray:
    """Copies of each node, by Sainte-Laguë's rule, but that the first one comes cheaply.

    A light node may be all that covers some rare rows.
    """
    claims = masses[:, None] / np.r_[0.05, np.arange(1, total) + 0.5]
    granted = np.argsort(-claims, axis=None, kind="stable")[:total]
    return np.bincount(granted // total, minlength=len(masses))
