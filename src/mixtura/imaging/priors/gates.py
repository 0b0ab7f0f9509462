"""Gates: from noisy patches to the components that should filter them."""

from collections.abc import Callable, Mapping

import numpy as np

from mixtura._kernels.patches.network import LOG1P, RELU, SQUARE
from mixtura._kernels.patches.wiener import most_probable
from mixtura._parallel import split_range
from mixtura.imaging.priors.filters import Choice, Components, FilterBank
from mixtura.imaging.priors.network import Layer, Network, noise_levels
from mixtura.imaging.priors.patches import Patches

Weights = Mapping[str, np.ndarray]
Gate = Callable[[Patches], Choice]


class ExactGate:
    """argmax_k log pi_k + log N(patch; m_k, S_k + sigma^2 I), by scoring every component."""

    _LEVELS_PER_OCTAVE = 8

    def __init__(self, components: Components, bank: FilterBank) -> None:
        self._components = components
        self._bank = bank

    def __call__(self, patches: Patches) -> Choice:
        count = len(patches.sigmas)
        best = np.zeros(count, np.int32)
        log_weights = np.log(np.maximum(self._components.weights, np.finfo(float).tiny))
        # Under a noise map, patches of nearly equal level share their determinants.
        levels = np.round(np.log2(patches.sigmas) * self._LEVELS_PER_OCTAVE)
        for level in np.unique(levels):
            members = np.flatnonzero(levels == level)
            sigma = patches.sigmas[members].mean(dtype=np.float64)
            spread = 1 + self._components.variances / sigma**2
            constants = np.log(spread).sum(axis=1) - 2 * log_weights
            terms = self._bank.centres / sigma, 1 / spread, constants
            model = self._bank.axes, *(np.ascontiguousarray(term, np.float32) for term in terms)
            split_range(
                most_probable, members.size, members, patches.values, *model, best, grain=48
            )
        return Choice(best[:, None], np.ones((count, 1), np.float32), np.empty((count, 0), "f"))


class IteratedGate:
    """Rosenbaum and Weiss's (2015) network, logits = W2 (W1 x + b1)^2 + b2.

    It knows only clean patches, so it is asked again about the estimate that its answer gives.
    Those rounds find a local optimum. Noise sends a patch to a wide component, whose filter leaves
    enough noise for it to be chosen again, so a component for flat patches is seldom reached.
    """

    def __init__(self, weights: Weights, bank: FilterBank, rounds: int = 3) -> None:
        self._network = Network(
            Layer(weights["filters"], SQUARE, weights["filter_bias"]),
            Layer(weights["head"], bias=weights["head_bias"]),
            logits=len(bank.spectra),
        )
        self._bank = bank
        self._rounds = rounds

    @staticmethod
    def shapes(n_components: int, size: int, filters: int) -> dict[str, tuple[int, ...]]:
        """The weights' shapes."""
        return {
            "filters": (size, filters),
            "filter_bias": (filters,),
            "head": (filters, n_components),
            "head_bias": (n_components,),
        }

    def __call__(self, patches: Patches) -> Choice:
        sigmas = patches.sigmas[:, None]
        levels = np.zeros_like(patches.sigmas)
        choice = self._network.choose(patches.values * sigmas, levels)
        for _ in range(self._rounds - 1):
            estimate = self._bank(patches, choice)[:, 0]
            estimate *= sigmas
            choice = self._network.choose(estimate, levels)
        return choice


def energy_layers(weights: Weights) -> tuple[Layer, Layer]:
    """log(1 + pooled squares of linear filters): the evidence that a variance leaves."""
    return Layer(weights["filters"], SQUARE), Layer(np.square(weights["pools"], dtype="f"), LOG1P)


class NoiseAwareGate:
    """A network that is told the noise level, and so needs one look at a noisy patch."""

    def __init__(self, weights: Weights) -> None:
        self._network = Network(
            *energy_layers(weights),
            Layer(weights["embed"], RELU, weights["embed_bias"], weights["embed_level"]),
            Layer(weights["head"], bias=weights["head_bias"]),
            logits=weights["head"].shape[1],
        )

    @staticmethod
    def shapes(
        n_components: int, size: int, filters: int, pools: int, hidden: int
    ) -> dict[str, tuple[int, ...]]:
        """The weights' shapes."""
        return {
            "filters": (size, filters),
            "pools": (filters, pools),
            "embed": (pools, hidden),
            "embed_bias": (hidden,),
            "embed_level": (hidden,),
            "head": (hidden, n_components),
            "head_bias": (n_components,),
        }

    def __call__(self, patches: Patches) -> Choice:
        return self._network.choose(patches.values, noise_levels(patches))
