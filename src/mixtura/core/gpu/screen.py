"""Ruling out the pairs of a row and a component that cannot matter."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from triton import cdiv, next_power_of_2

from mixtura._kernels.gpu.screen import directions, screen
from mixtura.core.gpu.device import capability, upload
from mixtura.core.gpu.layout import Layout

#: With more, a block of rows and three matrices no longer fit in shared memory.
MOST_COLUMNS = 128

# The rows of a program. Each fetches every matrix, so the widest rows come in taller blocks where
# they fit, or Hopper's cache could not keep up with its tensor cores.
_BLOCK, _TALL_BLOCK = 128, 256
_HOPPER = (9, 0)
# Narrower rows are padded to this, at which the products are already the lesser part of the time.
_LEAST_WIDTH = 32
# With fewer, the next matrix is not fetched while this one is multiplied.
_STAGES = 3
_CELLS_A_PROGRAM = 4096
# The share of the whitened centre's length that float32 may lose, with a wide margin.
_ROUNDING = 1e-5


class Screen:
    """Full covariances, as the kernel `screen` takes them."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        gaussians = layout.gaussians
        self.width = max(next_power_of_2(layout.d), _LEAST_WIDTH)
        spare = self.width - layout.d
        # Any frame gives true bounds. They are tightest in one that suits the typical component.
        centre = np.median(gaussians.means, 0)
        spreads = np.sqrt(np.median(gaussians.variances + (gaussians.means - centre) ** 2, 0))
        self._frame = upload(np.array([centre, spreads]), layout.device).to(layout.dtype)
        matrices = layout.whiteners * self._frame[1]
        gains = torch.linalg.vector_norm(matrices, dim=(1, 2))
        shifts = layout.whitened(self._frame[0]).float()
        self._model = (
            pad((matrices / gains[:, None, None]).half(), (0, spare, 0, spare)).contiguous(),
            gains.float(),
            pad(shifts, (0, spare)).contiguous(),
            _ROUNDING * torch.linalg.vector_norm(shifts, dim=1),
            layout.constants,
        )

    def bounds(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Upper bounds on the scores, (K, n), and a lower bound on each row's best, (n,)."""
        n, width, count = len(X), self.width, self.layout.count
        units = X.new_empty((n, width), dtype=torch.float16)
        lengths = X.new_empty(n, dtype=torch.float32)
        block = _CELLS_A_PROGRAM // width
        directions[(cdiv(n, block),)](
            X, *self._frame, units, lengths, n, D=self.layout.d, WIDTH=width, BLOCK=block
        )
        scores, bests = X.new_empty((count, n)), X.new_empty(n)
        widest = width == MOST_COLUMNS
        block = _TALL_BLOCK if widest and capability(X.device) == _HOPPER else _BLOCK
        warps = 8 if widest else 4
        options = {"WIDTH": width, "BLOCK": block, "num_warps": warps, "num_stages": _STAGES}
        screen[(cdiv(n, block),)](units, lengths, *self._model, scores, bests, n, count, **options)
        return scores, bests
