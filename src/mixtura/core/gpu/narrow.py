"""The E-step on a chunk of rows with few columns."""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from mixtura._kernels.gpu.narrow import narrow_posterior, narrow_sums
from mixtura.core.gpu.layout import Layout, Posterior

#: With more, a component and its sums no longer fit in a thread's registers.
MOST_COLUMNS = 8

_THREADS = 128
# The rows that a thread scores with each component that it fetches, by the bytes of a float.
_ROWS_A_THREAD = {4: 8, 8: 4}
# The rows that a thread adds in their own type. More are faster, and lose more to rounding.
_STEPS = 256
_WARP = 32


class NarrowStep:
    """See `mixtura.core.gpu.passes.Step`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        parts = layout.constants[:, None], layout.anchors, layout.biases, layout.factors.flatten(1)
        self._model = torch.cat(parts, 1)
        self._options = {"D": layout.d, "DIAGONAL": layout.diagonal, "enable_fp_fusion": False}
        self._across = min(next_power_of_2(layout.count), _WARP)
        self._down = _THREADS // self._across
        self.row_bytes = cdiv(12 * layout.count * layout.n_terms, self._down * _STEPS)

    def posterior(self, X: Tensor, weights: Tensor) -> Posterior:
        block = _THREADS * _ROWS_A_THREAD[X.element_size()]
        found = Posterior.for_rows(X, block)
        narrow_posterior[(len(found.tallies),)](
            X, self._model, weights, *found, len(X), self.layout.count, BLOCK=block, **self._options
        )
        return found

    def sums(self, X: Tensor, weights: Tensor) -> tuple[Posterior, Tensor]:
        found = self.posterior(X, weights)
        count = self.layout.count
        runs = cdiv(len(X), self._down * _STEPS)
        sums = X.new_empty((runs, count, self.layout.n_terms))
        shape = {"ACROSS": self._across, "DOWN": self._down, "STEPS": _STEPS}
        narrow_sums[(runs * cdiv(count, self._across),)](
            X, self._model, found.bests, found.scales, sums, len(X), count, **shape, **self._options
        )
        return found, sums.sum(0, dtype=torch.float64)
