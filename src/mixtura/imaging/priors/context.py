"""The context gate, which sees a patch's surroundings and the earlier passes."""

from dataclasses import replace

import numpy as np

from mixtura._kernels.patches.network import RELU, add_change, halve_grid
from mixtura._memory import empty_floats
from mixtura._parallel import split_range
from mixtura.imaging.priors.filters import Choice
from mixtura.imaging.priors.gates import Weights, energy_layers
from mixtura.imaging.priors.network import Layer, Network, Valves, noise_levels
from mixtura.imaging.priors.patches import Patches

#: How many numbers a context gate has for adjusting a patch's spectrum.
CODE_SIZE = 16
#: The weights of a block. Those of each halving of the grid follow the whole grid's, in turn.
BLOCK_WEIGHTS = "taps", "expand", "expand_bias", "reduce"

# Patches that are worth a thread, where they are only added.
_GRAIN = 2048


class ContextGate:
    """It blends the best few components, adjusts their spectra, and weights the patch's pixels.

    Its features are energies, which know nothing of sign. With "signed" filters as well, it moves
    the components' means to what the neighbours lead it to expect. That part is linear in the
    image but for its valves, so a flat image stays flat, and a negative gives the negative.
    """

    def __init__(self, weights: Weights, n_components: int, blended: int, halvings: int) -> None:
        embed = Layer(
            weights["embed"], bias=weights["embed_bias"], level_weights=weights["embed_level"]
        )
        self._embed = Network(*energy_layers(weights), embed)
        parts = (weights[name] for name in BLOCK_WEIGHTS)
        blocks = [
            Network(Layer(expand, RELU, bias), Layer(reduce), taps=taps)
            for taps, expand, bias, reduce in zip(*parts, strict=True)
        ]
        self._blocks = [blocks[depth :: halvings + 1] for depth in range(halvings + 1)]
        self._head = Network(Layer(weights["head"], bias=weights["head_bias"]), logits=n_components)
        self._blended, self._means = blended, None
        if "signed" in weights:
            subtract = Network(Layer(-weights["means"]), taps=weights["signed_taps"])
            self._means = Network(Layer(weights["signed"])), subtract

    def __call__(self, patches: Patches, memory: np.ndarray | None) -> Choice:
        values, levels, columns = patches.values, noise_levels(patches), patches.lefts.size
        hidden = self._embed.transform(values, levels, columns, memory)
        hidden = self._mixed(hidden.reshape(-1, columns, hidden.shape[1]), levels, 0)
        hidden = hidden.reshape(len(values), -1)
        choice = replace(self._head.choose(hidden, levels, self._blended), memory=hidden)
        if self._means is None:
            return choice
        signed, subtract = self._means
        features, valves = signed.transform(values, levels), Valves(choice.codes, CODE_SIZE)
        return replace(
            choice, centred=subtract.transform(features, levels, columns, values, valves)
        )

    def _mixed(self, grid: np.ndarray, levels: np.ndarray, depth: int) -> np.ndarray:
        """Features (rows, columns, width) after the blocks, coarsest first. It overwrites them."""
        rows, columns, width = grid.shape
        if depth + 1 < len(self._blocks):
            coarse, grain = empty_floats(-(-rows // 2), -(-columns // 2), width), _GRAIN // columns
            split_range(halve_grid, len(coarse), grid, coarse, grain=grain + 1)
            own = empty_floats(*coarse.shape)
            own[...] = coarse
            changed = self._mixed(own, levels, depth + 1)
            split_range(add_change, rows, coarse, changed, grid, grain=grain + 1)
        hidden = grid.reshape(-1, width)
        for block in self._blocks[depth]:
            hidden = block.transform(hidden, levels, columns, hidden)  # No block weighs the levels.
        return hidden.reshape(grid.shape)
