"""The patch step of a Karklin-Lewicki prior: infer each patch's code, filter, and repeat."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from mixtura._parallel import ordered_map
from mixtura.imaging.priors.filters import Choice
from mixtura.imaging.priors.karklin_lewicki_model import CovarianceModel
from mixtura.imaging.priors.patches import Patches, mean_free_basis

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

#: The noise of rounding to 8 bits. Without it, a flat patch's likelihood has no maximum.
DITHER = 1 / (255 * 12**0.5)
_ROUNDS = 3
_CHUNK_PATCHES = 256
_BASIS = mean_free_basis(1).astype(np.float32)
# A fixed pattern of signs stands in for that noise, so equal patches get equal codes.
_PATTERN = np.where(np.arange(63) ** 2 * 0.618 % 1 < 0.5, DITHER, -DITHER).astype(np.float32)


def network_shapes(
    d: int, units: int, filters: int, pools: int, hidden: int
) -> dict[str, tuple[int, ...]]:
    """The shapes of the inference network's weights."""
    return {
        "filters": (d, filters),
        "pools": (filters, pools),
        "hidden": (pools + 1, hidden),
        "hidden_bias": (hidden,),
        "head": (hidden, units),
        "skip": (pools + 1, units),
        "head_bias": (units,),
    }


def network(weights: Mapping[str, Array], x: Array, xp: ModuleType = np) -> Array:
    """Codes for whitened patches: filters, squares, pools, logs, ReLUs and a linear output.

    `xp` is NumPy, or PyTorch in training. The patches' contrast is taken out, and fed in apart.
    """
    variance = (x * x).mean(1)[:, None] + 1e-12
    pooled = (x @ weights["filters"]) ** 2 @ weights["pools"] ** 2 / variance
    logs = xp.concatenate([xp.log(pooled + 1e-4), xp.log(variance) / 2], axis=1)
    hidden = (logs @ weights["hidden"] + weights["hidden_bias"]).clip(min=0)
    return hidden @ weights["head"] + logs @ weights["skip"] + weights["head_bias"]


@dataclass(frozen=True, eq=False)
class CovarianceStep:
    """`scales` (63,) whiten the DCT coefficients. With no `weights`, inference is by MAP."""

    model: CovarianceModel
    scales: np.ndarray
    weights: Mapping[str, np.ndarray] | None

    def codes(self, x: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """The codes of whitened patches. MAP inference goes on from `start`."""
        x = self.dithered(x)
        return self.model.infer(x, start) if self.weights is None else network(self.weights, x)

    def dithered(self, x: np.ndarray) -> np.ndarray:
        """Whitened patches as inference sees them."""
        return x + _PATTERN / self.scales

    def noise(self, sigmas: np.ndarray) -> np.ndarray:
        """The variances (n, 63) of white noise of each sigma, once whitened."""
        return np.square(sigmas[:, None] / self.scales)

    def gate(self, patches: Patches, memory: np.ndarray | None) -> Choice:
        """No choice: a code is inferred anew after each filtering, so `filters` does both."""
        nothing = np.empty((len(patches.values), 0), np.float32)
        return Choice(nothing, nothing, nothing)

    def filters(self, patches: Patches, choice: Choice) -> np.ndarray:
        """The filtered patches, (n, 1, 64), in the units that they came in. Means are kept."""

        def filtered(start: int) -> np.ndarray:
            block = slice(start, start + _CHUNK_PATCHES)
            values, sigmas = patches.values[block], patches.sigmas[block]
            units, noise = sigmas[:, None] / self.scales, self.noise(sigmas)
            estimate = noisy = values @ _BASIS.T * units
            codes = None
            for _ in range(_ROUNDS):
                codes = self.codes(estimate, codes)
                estimate = self.model.wiener(noisy, codes, noise)
            return values + (estimate - noisy) / units @ _BASIS

        starts = range(0, len(patches.values), _CHUNK_PATCHES)
        return np.concatenate(list(ordered_map(filtered, starts)))[:, None]
