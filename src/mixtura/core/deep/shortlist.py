"""A search that tries every data side, but with only a few nodes of layer 0 for each row.

The nodes are ranked under one guessed data side. That guess is often wrong by a scale, which a
Gaussian punishes so hard that it would rank the nodes by size. A Student t ranks them by shape.
"""

import math
from dataclasses import dataclass

import numpy as np

from mixtura._kernels.em.deep import LOWEST, nearest_nodes, scan_shortlists
from mixtura._kernels.vectors.simd import VECTOR_BYTES
from mixtura._memory import aligned
from mixtura.core.deep.mixture import DeepMixture

_DEGREES_OF_FREEDOM = 3
_BLOCK_CELLS = 1 << 18


@dataclass(frozen=True)
class Shortlist:
    """A model laid out for this search, with one data side in each lane of a vector."""

    model: DeepMixture
    #: Takes a row through all the data sides at once, (d + 1, tiles x (d + 1) x lanes).
    puller: np.ndarray
    #: log p(x, path) at each path's mean, (N_0, tiles, lanes).
    peaks: np.ndarray
    costs: np.ndarray

    @classmethod
    def of(cls, model: DeepMixture) -> "Shortlist":
        d = model.n_features
        dtype = model.dtype
        lanes = 2 * VECTOR_BYTES // dtype.itemsize
        sides = math.prod(model.widths[1:])
        paths = np.column_stack(np.unravel_index(np.arange(sides), (1, *model.widths[1:])))
        maps = np.zeros((sides + -sides % lanes, d + 1, d + 1), dtype)
        maps[:sides] = np.roll(DeepMixture(model.maps[1:], ()).fold(paths[:, 1:]), 1, axis=1)
        puller = maps.reshape(-1, lanes, d + 1, d + 1).transpose(3, 0, 2, 1).reshape(d + 1, -1)
        peaks = np.full((model.widths[0], len(maps)), LOWEST, dtype)
        peaks[:, :sides] = model.log_peaks(paths, 0).T
        heights = model.log_dets[0] + np.log(model.node_weights(0))
        costs = np.exp((heights.mean() - heights) * 2 / (_DEGREES_OF_FREEDOM + d)).astype(dtype)
        return cls(model, puller, peaks.reshape(len(peaks), -1, lanes), costs)

    def choose(
        self,
        rows: np.ndarray,
        guess: np.ndarray,
        warm: bool,
        margin: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best paths and their scores or, given a margin, drawn paths and a bound on log p(x).

        A `warm` guess is a whole path, which stays in the running, so hard EM never falls.
        """
        model = self.model
        count = len(rows)
        length = min(model.widths[0], math.ceil(math.sqrt(model.widths[0])) + 2)
        lists = np.empty((count, length), np.intp)
        pulled = model.pull(rows, guess, len(model.maps), 1)
        nearest_nodes(pulled, model.factors, self.costs, _DEGREES_OF_FREEDOM / 2, lists)
        if warm:
            absent = (lists != guess[:, :1]).all(axis=1)
            lists[absent, -1] = guess[absent, 0]

        # Rows with the same favourite have much the same list, whose factors then stay in cache.
        order = np.argsort(lists[:, 0])
        step = max(1, _BLOCK_CELLS // self.puller.shape[1])
        shape = self.peaks.shape[1:]
        size = len(self.puller)
        tiles = aligned((step, shape[0], size, shape[1]), model.dtype)
        table = aligned((step, length, *shape), model.dtype)
        cells = np.empty(count, np.intp)
        scores = np.empty(count)
        for start in range(0, count, step):
            block = order[start : start + step]
            n = len(block)
            np.matmul(rows[block, :size], self.puller, out=tiles[:n].reshape(n, -1))
            scan_shortlists(tiles[:n], model.factors, self.peaks, lists[block], margin, table)
            cells[block], scores[block] = _pick(table[:n].reshape(n, length, -1), margin, rng)
        places, sides = np.divmod(cells, math.prod(shape))
        first = lists[np.arange(count), places]
        return np.column_stack([first, *np.unravel_index(sides, model.widths[1:])]), scores


def _pick(
    table: np.ndarray, margin: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    flat = table.reshape(len(table), -1)
    best = flat.argmax(axis=1)
    top = flat[np.arange(len(flat)), best]
    if not margin:
        return best, top
    # Few cells are within the margin, so only those are weighed.
    rows, cells = np.nonzero(flat >= (top - margin)[:, None])
    running = np.r_[0, np.exp(flat[rows, cells] - top[rows]).cumsum(dtype=float)]
    ends = np.cumsum(np.bincount(rows, minlength=len(flat)))
    totals = np.diff(running[ends], prepend=0)
    drawn = np.searchsorted(running, running[ends] - totals * rng.random(len(flat))) - 1
    return cells[drawn], top + np.log(totals)
