"""Weighted Gaussians laid out on a device, in a type that keeps their digits."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixtura.core.gaussians import Gaussians
from mixtura.core.gpu.device import upload

# Sums in float32 lose as many digits as a column's variance is times its variance given the others.
# Past this ratio, or outside these widths, float32 rows are worked on in float64.
_MOST_CANCELLATION = 1e3
_FLOAT32_WIDTHS = (1e-12, 1e12)


class Layout:
    """Component k's score is ``constants[k] - |factors[k] (x - anchors[k]) + biases[k]|^2``.

    That is its weighted log-density less `level`, which keeps the scores' digits in any units. The
    anchors are the means, rounded to `dtype`, and the biases make up for that rounding.

    Attributes
    ----------
    means, whiteners : Tensor
        In float64. The whiteners, (K, d, d) or (K, d), are the factors before their rounding.
    """

    def __init__(
        self, gaussians: Gaussians, constants: np.ndarray, dtype: torch.dtype, device: torch.device
    ) -> None:
        """`constants` (K,) are the weighted log-densities at the means."""
        self.gaussians, self.device = gaussians, device
        self.count, self.d = count, d = gaussians.means.shape
        self.diagonal = gaussians.diagonal
        self.level = float(constants.max())
        roots = upload(gaussians.roots, device)
        self.means = upload(gaussians.means, device)
        exact_constants = upload(constants - self.level, device)
        if self.diagonal:
            whiteners = 1 / roots
        else:
            identity = torch.eye(d, dtype=roots.dtype, device=device).expand_as(roots)
            whiteners = torch.linalg.solve_triangular(roots, identity, upper=False)
        if dtype == torch.float32 and not self._suits_float32(roots, whiteners):
            dtype = torch.float64
        self.dtype = dtype
        self.whiteners = (math.sqrt(0.5) * whiteners).expand(count, *roots.shape[1:])
        self.constants = exact_constants.to(dtype)
        self.anchors = self.means.to(dtype)
        self.biases = self.whitened(self.anchors).to(dtype)
        self.factors = self.whiteners.to(dtype).contiguous()

    @property
    def n_terms(self) -> int:
        """The length of a component's sums: its count, its sums (d), and its squares."""
        return 1 + self.d + (self.d if self.diagonal else self.d**2)

    def whitened(self, points: Tensor) -> Tensor:
        """A point (d,), or one for each component, less its mean and times its whitener, (K, d)."""
        offsets = points - self.means
        if self.diagonal:
            return self.whiteners * offsets
        return (self.whiteners @ offsets[:, :, None])[:, :, 0]

    def _suits_float32(self, roots: Tensor, whiteners: Tensor) -> bool:
        deviations = np.sqrt(self.gaussians.variances)
        least, most = _FLOAT32_WIDTHS
        if deviations.min() < least or (deviations + np.abs(self.gaussians.means)).max() > most:
            return False
        if self.diagonal:
            return True
        cancellations = roots.square().sum(2) * whiteners.square().sum(1)
        return cancellations.max().item() < _MOST_CANCELLATION


class Posterior(NamedTuple):
    """What the kernels find for n rows. A row's weighted share is ``exp(score - best) * scale``."""

    #: Less the layout's level. Minus infinity marks a row that was not scored, because it has a
    #: missing cell or is very far out.
    densities: Tensor
    labels: Tensor
    #: Infinite for a row that was not scored or has no weight, whose scale is 0.
    bests: Tensor
    scales: Tensor
    #: For each block of rows: the sum of their weighted densities, the weight of those that were
    #: scored, and that of the others.
    tallies: Tensor

    @classmethod
    def for_rows(cls, X: Tensor, block: int) -> "Posterior":
        """Room for a kernel that takes `block` rows at a time."""
        n = len(X)
        labels = X.new_empty(n, dtype=torch.int64)
        tallies = X.new_empty((-(-n // block), 3), dtype=torch.float64)
        return cls(X.new_empty(n), labels, X.new_empty(n), X.new_empty(n), tallies)
