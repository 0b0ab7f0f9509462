"""`Gate`: the likeliest component of each patch, found without trying them all."""

import numpy as np

from mixtura._kernels.em.densities import likeliest_listed
from mixtura._memory import aligned
from mixtura._parallel import ordered_map
from mixtura.core.buffers import read_only
from mixtura.core.cpu.posterior import complete_rows
from mixtura.core.cpu.scorer import Scorer
from mixtura.core.mixture import Mixture

_CELLS, _COLUMNS, _DRAWS = 32, 4, 256
# With fewer components, cells save little. There is then only one, and the choice is exact.
_MANY = 64
_TASK_ROWS = 16384
# A component does not fit a row whose squared distance is this many deviations above the mean.
_UNFIT = 2.5


class Gate:
    """A few of the components divide the first few columns into cells.

    A row tries only the components that reach its cell with one of their draws, however rare
    they are. If none of them fits it, it tries them all.
    """

    def __init__(self, mixture: Mixture) -> None:
        count, single = mixture.n_components, np.dtype(np.float32)
        means, spreads = mixture.means[:, :_COLUMNS], mixture.covariances[:, :_COLUMNS, :_COLUMNS]
        ranks = np.linspace(0, count - 1, _CELLS if count > _MANY else 1, dtype=int)
        few = np.argsort(-mixture.weights)[ranks]
        cells = Mixture(mixture.weights[few] / mixture.weights[few].sum(), means[few], spreads[few])
        self.cells = Scorer(cells.family.gaussians, cells.log_weights, single)
        self.scorer = Scorer(mixture.family.gaussians, mixture.log_weights, single)
        noise = np.random.default_rng(0).standard_normal((_DRAWS, means.shape[1]))
        draws = np.vstack(means[:, None] + noise @ np.linalg.cholesky(spreads).mT)
        reached = np.zeros((len(few), count), bool)
        reached[self._cell_of(draws), np.arange(len(draws)) // _DRAWS] = True
        reached[np.arange(len(few)), few] = True
        self.lists = np.flatnonzero(reached) % count, np.r_[0, reached.sum(axis=1).cumsum()]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The component of each row."""
        parts = np.array_split(rows, -(-len(rows) // _TASK_ROWS))
        return np.concatenate(list(ordered_map(self._labels, parts)))

    def _cell_of(self, rows: np.ndarray) -> np.ndarray:
        return complete_rows(self.cells, read_only(rows[:, :_COLUMNS], self.cells.dtype), 0)[
            "labels"
        ]

    def _labels(self, rows: np.ndarray) -> np.ndarray:
        cells, scorer = self._cell_of(rows), self.scorer
        order = np.argsort(cells.astype(np.uint8), kind="stable")
        ends = np.bincount(cells, minlength=self.cells.gaussians.n_components).cumsum()
        (found, labels), bests = np.empty((2, len(rows)), np.intp), np.empty(len(rows))
        scores = aligned((1, scorer.gaussians.n_components, scorer.height), scorer.dtype)
        X = read_only(rows.take(order, axis=0), scorer.dtype)
        likeliest_listed(
            X, ends, *self.lists, scorer.model, scorer.strips(), scores, (found, bests)
        )
        squares, d = 2 * (scorer.constants[found] - bests), rows.shape[1]
        unfit = np.flatnonzero(squares > d + _UNFIT * (2 * d) ** 0.5)
        found[unfit] = complete_rows(scorer, read_only(X[unfit]), 0)["labels"]
        labels[order] = found
        return labels
