"""The E-step on a chunk of rows with any number of columns, through its scores (K, n)."""

import math
from functools import cached_property

import torch
from torch import Tensor
from triton import cdiv

from mixtura._kernels.gpu.pairs import exact_scores, list_rows, listed_sums
from mixtura._kernels.gpu.posterior import normalise
from mixtura.core.buffers import NEGLIGIBLE
from mixtura.core.gpu import screen
from mixtura.core.gpu.layout import Layout, Posterior

# Enough programs to fill a large GPU a few times over. More would only have more sums to add.
_PROGRAMS = 4096
# The rows that a program scans at a time, and the fewest that are worth a list.
_SCANNED = 1024
# The fewest programs that share a list for scoring, since some lists are far longer than others.
_TURNS = 4
# Two warps keep the products off Hopper's warp-group instructions. With an operand in registers,
# as these have, CUDA 12's assembler can get those wrong (triton-lang/triton, pull request 11781).
_PRODUCTS = {"BLOCK": 32, "num_warps": 2, "num_stages": 1}

_Lists = tuple[Tensor, Tensor] | tuple[None, None]


class WideStep:
    """See `mixtura.core.gpu.passes.Step`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        # The scores, the lists, and the rows in half precision.
        self.row_bytes = layout.count * (layout.dtype.itemsize + 4) + 4 * layout.d
        side = 16 if layout.d <= 16 else 32
        blocks = cdiv(layout.d, side)
        self._blocks = blocks, 1 if layout.diagonal else blocks
        self._options = {"D": layout.d, "DIAGONAL": layout.diagonal, "SIDE": side, **_PRODUCTS}

    def posterior(self, X: Tensor, weights: Tensor) -> Posterior:
        return self.normalised(self.scores_that_matter(X), weights)

    def sums(self, X: Tensor, weights: Tensor) -> tuple[Posterior, Tensor]:
        scores = self.scores_that_matter(X)
        found = self.normalised(scores, weights)
        return found, self.summed(X, scores, found, self.listed(scores, found.bests))

    def scores(self, X: Tensor) -> Tensor:
        """Every score, (K, n)."""
        return self._scored(X, X.new_empty((self.layout.count, len(X))), (None, None))

    def scores_that_matter(self, X: Tensor) -> Tensor:
        """The scores, or for a pair whose share is negligible, perhaps a bound that says so."""
        if self._screen is None:
            return self.scores(X)
        bounds, bests = self._screen.bounds(X)
        return self._scored(X, bounds, self.listed(bounds, bests))

    def normalised(self, scores: Tensor, weights: Tensor) -> Posterior:
        """The posterior that these scores give."""
        count, n = scores.shape
        found = Posterior.for_rows(weights, _SCANNED)
        normalise[(len(found.tallies),)](scores, weights, *found, n, count, BLOCK=_SCANNED)
        return found

    def listed(self, scores: Tensor, bests: Tensor) -> _Lists:
        """The lists of the pairs whose shares are not negligible, and their sizes."""
        count, n = scores.shape
        n_lists, span = self._division(n)
        lists = scores.new_empty((count, n), dtype=torch.int32)
        sizes = scores.new_empty(n_lists, dtype=torch.int32)
        cut = -math.log(NEGLIGIBLE[scores.element_size()])
        list_rows[(n_lists,)](scores, bests, lists, sizes, cut, n, count, span, BLOCK=_SCANNED)
        return lists, sizes

    def summed(self, X: Tensor, scores: Tensor, found: Posterior, lists: _Lists) -> Tensor:
        """The sums of the listed pairs, (K, terms)."""
        layout = self.layout
        n_lists, span = self._division(len(X))
        sums = X.new_zeros((n_lists, layout.n_terms), dtype=torch.float64)
        shares = scores, found.bests, found.scales
        listed_sums[(n_lists, *self._blocks)](
            X, layout.anchors, *shares, *lists, sums, len(X), layout.count, span, **self._options
        )
        return sums.view(-1, layout.count, layout.n_terms).sum(0)

    @cached_property
    def _screen(self) -> screen.Screen | None:
        layout = self.layout
        suits = not layout.diagonal and layout.d <= screen.MOST_COLUMNS and layout.count > 1
        return screen.Screen(layout) if suits else None

    def _scored(self, X: Tensor, scores: Tensor, lists: _Lists) -> Tensor:
        layout = self.layout
        n_lists, span = self._division(len(X))
        turns = min(max(_PROGRAMS // n_lists, _TURNS), cdiv(span, _PRODUCTS["BLOCK"]))
        model = layout.constants, layout.anchors, layout.biases, layout.factors
        exact_scores[n_lists, turns](
            X, *model, *lists, scores, len(X), layout.count, span, **self._options
        )
        return scores

    def _division(self, n: int) -> tuple[int, int]:
        """How many lists n rows make, and how many rows each is drawn from."""
        parts = cdiv(_PROGRAMS, self.layout.count * math.prod(self._blocks))
        span = cdiv(cdiv(n, parts), _SCANNED) * _SCANNED
        return cdiv(n, span) * self.layout.count, span
