"""The two loops of k-means on a device, as matrix products in float64.

They make the choices that the CPU's kernels make from the same random numbers, but for rounding.
"""

import math

import numpy as np
import torch
from torch import Tensor

from mixtura.core.gpu.device import download, download_together, upload, working_on

# The pairs of a row and a centre that are held at once, in 128 MB.
_PAIRS = 1 << 24
# Chances are summed as whole numbers of this many parts. A GPU's running sum of floats does not
# repeat exactly.
_PARTS = 2.0**52
# Costs that differ by a smaller share are a tie, in any units.
_TIE = 1e-6


class Points:
    """See `mixtura.core.backend.Points`."""

    def __init__(self, X: np.ndarray, weights: np.ndarray, device: torch.device) -> None:
        self._device = device
        with working_on(device):
            rows = upload(X, device).double()
            # Expanded squares lose digits to the rows' distance from the origin.
            self._origin = rows.mean(0)
            self._rows = rows - self._origin
            self._squares = self._rows.square().sum(1)
            self._weights = upload(weights, device).double()

    def plusplus(self, uniforms: np.ndarray) -> np.ndarray:
        # Every index is a tensor with an axis. With a scalar one, the host would wait at each step.
        with working_on(self._device):
            draws = upload(uniforms, self._device)
            chosen = [self._drawn(self._weights, draws[0, :1])]
            least = self._distances(self._rows[chosen[0]])[0]
            for own in draws[1:]:
                trials = self._drawn(self._weights * least, own)
                distances = self._distances(self._rows[trials]).clamp_(max=least)
                costs = distances @ self._weights
                best = (costs <= (1 + _TIE) * costs.min()).byte().argmax(0, keepdim=True)
                chosen.append(trials[best])
                least = distances[best][0]
            return download(torch.cat(chosen))

    def lloyd(
        self, centres: np.ndarray, max_iter: int, tol: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        with working_on(self._device):
            means = upload(centres, self._device) - self._origin
            cost = math.inf
            for done in range(max_iter + 1):
                distances, labels = self._assigned(means)
                previous, cost = cost, float(distances @ self._weights)
                if done == max_iter or previous - cost <= tol * cost:
                    break
                means = self._moved(means, labels)
            found, members = download_together(means + self._origin, labels.int())
        return found.astype(centres.dtype), members.copy(), cost

    def nearest(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest centre, and its squared distance."""
        with working_on(self._device):
            distances, labels = self._assigned(upload(centres, self._device) - self._origin)
            return download(labels.int()), download(distances)

    def _assigned(self, means: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self._distances(means, rows).min(0) for rows in self._blocks(len(means))]
        distances, labels = zip(*parts, strict=True)
        return torch.cat(distances), torch.cat(labels)

    def _blocks(self, k: int) -> list[slice]:
        height = max(1, _PAIRS // k)
        return [slice(top, top + height) for top in range(0, len(self._rows), height)]

    def _distances(self, centres: Tensor, rows: slice = slice(None)) -> Tensor:
        """The squared distances, (centres, rows)."""
        squares = centres.square().sum(1, keepdim=True) + self._squares[rows]
        return squares.addmm_(centres, self._rows[rows].T, alpha=-2).clamp_(min=0)

    def _drawn(self, masses: Tensor, uniforms: Tensor) -> Tensor:
        """A row for each uniform number, with chances in proportion to the masses."""
        # With no mass left, every row has a centre on it already, and any will do.
        shares = (masses / masses.sum()).nan_to_num_(1 / len(masses))
        running = (shares * _PARTS).long().cumsum(0)
        # The last sum is left out, so that no rounding can lead past the end.
        return torch.searchsorted(running[:-1], (uniforms * running[-1]).long(), right=True)

    def _moved(self, means: Tensor, labels: Tensor) -> Tensor:
        """The means of the clusters that have any weight, by products, which need no atomics."""
        numbers = torch.arange(len(means), device=self._device)[:, None]
        sums, masses = torch.zeros_like(means), torch.zeros_like(means[:, :1])
        for rows in self._blocks(len(means)):
            shares = (labels[rows] == numbers) * self._weights[rows]
            sums.addmm_(shares, self._rows[rows])
            masses += shares.sum(1, keepdim=True)
        return torch.where(masses > 0, sums / masses, means)
