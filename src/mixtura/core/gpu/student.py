"""The E-step of Student's t components on a chunk. `core/families/student.py` has the formulae."""

import numpy as np
import torch
from scipy.special import digamma, gammaln
from torch import Tensor

from mixtura.core.gaussians import Gaussians
from mixtura.core.gpu.device import upload
from mixtura.core.gpu.layout import Layout, Posterior
from mixtura.core.gpu.wide import WideStep


class StudentStep(WideStep):
    """Its sums end with the family's two extras. Heavy tails leave nothing for a screen to do."""

    def __init__(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        half, half_seen = freedom / 2, gaussians.n_features / 2
        shapes = half + half_seen
        peaks = gaussians.log_peaks + gammaln(shapes) - gammaln(half) - half_seen * np.log(half)
        super().__init__(Layout(gaussians, log_weights + peaks, dtype, device))
        layout = self.layout
        # Without their constants, the kernel's scores are minus half the squared distances.
        self._peaks = layout.constants[:, None]
        layout.constants = torch.zeros_like(layout.constants)
        numbers = np.array([half, shapes, np.log(shapes / half), digamma(shapes) - np.log(shapes)])
        self._half, self._shapes, self._log_most, self._bend = (
            upload(numbers[:, :, None], device).to(layout.dtype).unbind()
        )
        self.row_bytes += 5 * 8 * layout.count

    def scores(self, X: Tensor) -> Tensor:
        return self._peaks - self._shapes * self._logs(X)

    scores_that_matter = scores

    def sums(self, X: Tensor, weights: Tensor) -> tuple[Posterior, Tensor]:
        logs = self._logs(X)
        scores = self._peaks - self._shapes * logs
        found = self.normalised(scores, weights)
        log_u = self._log_most - logs
        # A far row has a small u, and yet adds much to the squares. So its share alone lists it.
        sums = self.summed(X, scores + log_u, found, self.listed(scores, found.bests))
        shares = (scores - found.bests).exp() * found.scales
        deficits = -log_u.expm1()
        extras = [
            torch.where(shares > 0, shares * each, 0).sum(1, keepdim=True, dtype=torch.float64)
            for each in (deficits, log_u + deficits + self._bend)
        ]
        return found, torch.cat([sums, *extras], 1)

    def _logs(self, X: Tensor) -> Tensor:
        return super().scores(X).div_(-self._half).log1p_()
