"""Swapping sampled rows for like ones, until each cell's mass, mean and covariance are near true.

This is the aim of balanced sampling (Deville and Tillé, 2004), reached by local search. The error
is measured where the cell is white, so it is about what a fit would lose in likelihood.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from mixtura._kernels.em.balance import swap_rows
from mixtura._kernels.vectors.simd import LANES
from mixtura._parallel import ordered_map
from mixtura.core import covariance
from mixtura.core.backend import label_moments
from mixtura.core.rows.base import Rows

_SWEEPS = 3
_BLOCK_CELLS = 1 << 24


class Partition:
    """Weighted rows divided among k cells. `floor` is added to each cell's variances."""

    def __init__(self, data: Rows, labels: np.ndarray, k: int, floor: float) -> None:
        rows, weights = data.X, data.masses
        self.rows = rows
        self.labels = labels
        self.total = weights.sum()
        d = rows.shape[1]
        exact = label_moments(data.backend, rows, labels, k, weights)
        widened = exact.spreads
        covariance.diagonals(widened)[:] *= 1 + 1e-6
        covariance.diagonals(widened)[:] += floor
        whiteners = covariance.inverse_roots(covariance.repaired_roots(widened))
        self.means = exact.means.astype("f")
        self.whiteners = whiteners.mT.astype("f")
        self.roots = np.sqrt(np.maximum(exact.counts / self.total, 1e-200))
        #: With a 1 appended, the products of whitened rows hold their mass and both their moments.
        self.targets = np.zeros((k, *[d + 1 + -(d + 1) % LANES] * 2), np.float32)
        self.targets[:, :d, :d] = whiteners @ exact.spreads @ whiteners.mT
        self.targets[:, d, d] = 1
        self.targets *= self.roots[:, None, None]

    def terms(self, indices: np.ndarray, weights: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Into the zeros `out`: for rows of these weights, the z whose z z' sum to the targets."""
        labels = self.labels[indices]
        d = self.rows.shape[1]
        factors = np.sqrt(weights / self.total / self.roots[labels]).astype(np.float32)
        for j, members in _groups(labels):
            centred = (self.rows[indices[members]] - self.means[j]) * factors[members, None]
            out[members, :d] = centred @ self.whiteners[j]
        out[:, d] = factors
        return out

    def errors(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A sample's sums less the targets."""
        errors = -self.targets
        terms = self.terms(indices, weights, np.zeros((len(indices), errors.shape[1]), np.float32))
        for j, members in _groups(self.labels[indices]):
            errors[j] += terms[members].T @ terms[members]
        return errors


def balanced(
    partitions: Sequence[Partition],
    kept: np.ndarray,
    spares: np.ndarray,
    owners: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A row in place of each of `kept`: itself, or one of the `spares` whose owner it is.

    `owners` are places in `kept`, and `weights` is what each row of the table weighs if chosen.
    """
    errors = np.stack(list(ordered_map(lambda each: each.errors(kept, weights[kept]), partitions)))
    # Places take turns in a random order, since the cells of different partitions overlap.
    turns = rng.permutation(len(kept))
    places = turns[np.r_[np.arange(len(kept)), owners]]
    candidates = np.r_[kept, spares][np.argsort(places, kind="stable")]
    starts = np.r_[0, np.bincount(places).cumsum()]
    chosen = np.zeros(len(kept), np.intp)
    step = max(1, _BLOCK_CELLS * len(kept) // (len(candidates) * errors.shape[2] * len(errors)))
    for first in range(0, len(kept), step):
        bounds = starts[first : first + step + 1]
        block = candidates[bounds[0] : bounds[-1]]
        terms = np.zeros((len(partitions), len(block), errors.shape[2]), np.float32)
        fill = partial(_fill, block, weights[block])
        list(ordered_map(fill, zip(partitions, terms, strict=True)))
        labels = np.stack([each.labels[block] for each in partitions], dtype=np.intp)
        for _ in range(_SWEEPS):
            swap_rows(terms, labels, bounds - bounds[0], chosen[first : first + step], errors)
    return np.sort(candidates[starts[:-1] + chosen])


def _fill(indices: np.ndarray, weights: np.ndarray, task: tuple[Partition, np.ndarray]) -> None:
    task[0].terms(indices, weights, task[1])


def _groups(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(labels, kind="stable")
    cells, starts = np.unique(labels[order], return_index=True)
    return zip(cells, np.split(order, starts[1:]), strict=True)
