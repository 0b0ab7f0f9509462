"""The patch step of a Karklin-Lewicki prior: infer each patch's code, filter, and repeat."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from mixtura._kernels.patches.network import RELU
from mixtura._parallel import ordered_map
from mixtura.imaging.priors.filters import Choice
from mixtura.imaging.priors.gates import energy_layers
from mixtura.imaging.priors.karklin_lewicki_model import FINE, ROUGH, Accuracy, CovarianceModel
from mixtura.imaging.priors.network import Layer, Network, noise_levels
from mixtura.imaging.priors.patches import Patches, mean_free_basis

#: The noise of rounding to 8 bits. Without it, a flat patch's likelihood has no maximum.
DITHER = 1 / (255 * 12**0.5)
BASIS = mean_free_basis(1).astype(np.float32)
_WHOLE_BASIS = np.vstack([BASIS, np.full(64, 1 / 8, np.float32)])
# For MAP: the rounds of inferring and filtering, and the gradient steps in each. A fifth round
# harms briefly trained priors, and gains others under 0.1 dB.
_ROUNDS = 4
_ITERATIONS = 5
# The rounds of the first format's network.
_CLEAN_ROUNDS = 3
_CHUNK_PATCHES = 256
# A fixed pattern of signs stands in for the dither, so equal patches get equal codes.
_PATTERN = np.where(np.arange(63) ** 2 * 0.618 % 1 < 0.5, DITHER, -DITHER).astype(np.float32)


@dataclass(frozen=True, eq=False)
class CovarianceStep:
    """The step by MAP inference. `scales` (63,) whiten the DCT coefficients."""

    model: CovarianceModel
    scales: np.ndarray
    _accuracy: ClassVar[Accuracy] = FINE

    def gate(self, patches: Patches) -> Choice:
        """A choice of no component, but of each patch's code."""
        nothing = np.empty((len(patches.values), 0), np.float32)
        return Choice(nothing, nothing, self.codes(patches))

    def filters(self, patches: Patches, choice: Choice) -> np.ndarray:
        """The filtered patches, (n, 1, 64), in the units that they came in. Means are kept."""
        values = patches.values.copy()
        sigmas = patches.sigmas
        self.model.wiener(values, choice.codes, sigmas, self.scales, self._accuracy, _WHOLE_BASIS)
        return values[:, None]

    def codes(self, patches: Patches) -> np.ndarray:
        """The codes, (n, units), of what the patches would be without their noise."""

        def alternated(start: int) -> np.ndarray:
            block = slice(start, start + _CHUNK_PATCHES)
            sigmas = patches.sigmas[block]
            noisy = patches.values[block] @ _WHOLE_BASIS.T
            deviations = sigmas[:, None] / self.scales
            codes = self.clean_codes(noisy[:, :-1] * deviations)
            for _ in range(self._rounds - 1):
                estimate = noisy.copy()
                self.model.wiener(estimate, codes, sigmas, self.scales)
                codes = self.clean_codes(estimate[:, :-1] * deviations, codes)
            return codes

        starts = range(0, len(patches.values), _CHUNK_PATCHES)
        return np.concatenate(list(ordered_map(alternated, starts)))

    def clean_codes(self, x: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """The codes of whitened patches that are taken as clean, going on from `start`."""
        return self.model.infer(self.dithered(x), start, _ITERATIONS)

    def dithered(self, x: np.ndarray) -> np.ndarray:
        """Whitened patches as inference sees them."""
        return x + _PATTERN / self.scales

    @property
    def _rounds(self) -> int:
        return _ROUNDS


@dataclass(frozen=True, eq=False)
class NetworkStep(CovarianceStep):
    """The step by a network that is told the noise, and so needs one look at a patch."""

    weights: Mapping[str, np.ndarray]
    # Here the filter is most of the work. On tuning crops the rough one denoises no worse.
    _accuracy = ROUGH

    @staticmethod
    def shapes(units: int, filters: int, pools: int, hidden: int) -> dict[str, tuple[int, ...]]:
        """The weights' shapes."""
        return {
            "filters": (len(BASIS), filters),
            "pools": (filters, pools),
            "embed": (pools, hidden),
            "embed_bias": (hidden,),
            "embed_level": (hidden,),
            "hidden": (hidden, hidden),
            "hidden_bias": (hidden,),
            "head": (hidden, units),
            "head_bias": (units,),
        }

    def codes(self, patches: Patches) -> np.ndarray:
        codes = self._network.transform(patches.values, noise_levels(patches))
        # The network sees patches in units of their noise, so the noise's contrast is added.
        return codes[:, : len(self.model.weights)] + self.model.contrast_codes(
            patches.sigmas[:, None]
        )

    @cached_property
    def _network(self) -> Network:
        weights = self.weights
        return Network(
            *energy_layers({**weights, "filters": BASIS.T @ weights["filters"]}),
            Layer(weights["embed"], RELU, weights["embed_bias"], weights["embed_level"]),
            Layer(weights["hidden"], RELU, weights["hidden_bias"]),
            Layer(weights["head"], bias=weights["head_bias"]),
        )


@dataclass(frozen=True, eq=False)
class IteratedStep(CovarianceStep):
    """The step of format 1, whose network knows only clean patches, and so is asked in rounds."""

    weights: Mapping[str, np.ndarray]

    @staticmethod
    def shapes(units: int, filters: int, pools: int, hidden: int) -> dict[str, tuple[int, ...]]:
        """The weights' shapes."""
        return {
            "filters": (len(BASIS), filters),
            "pools": (filters, pools),
            "hidden": (pools + 1, hidden),
            "hidden_bias": (hidden,),
            "head": (hidden, units),
            "skip": (pools + 1, units),
            "head_bias": (units,),
        }

    def clean_codes(self, x: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        x = self.dithered(x)
        weights = self.weights
        variance = (x * x).mean(1)[:, None] + 1e-12
        pooled = (x @ weights["filters"]) ** 2 @ weights["pools"] ** 2 / variance
        logs = np.concatenate([np.log(pooled + 1e-4), np.log(variance) / 2], axis=1)
        hidden = (logs @ weights["hidden"] + weights["hidden_bias"]).clip(min=0)
        return hidden @ weights["head"] + logs @ weights["skip"] + weights["head_bias"]

    @property
    def _rounds(self) -> int:
        return _CLEAN_ROUNDS
