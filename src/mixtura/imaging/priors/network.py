"""A chain of dense layers over patches, packed for the compiled kernel."""

from typing import NamedTuple

import numpy as np

from mixtura._kernels.patches.network import BARE, LINEAR, LOG1P, NEVER, run_network
from mixtura._kernels.vectors.product import PANEL, pack
from mixtura._memory import empty_floats
from mixtura._parallel import split_range
from mixtura.imaging.priors.filters import Choice
from mixtura.imaging.priors.patches import Grid, Patches

#: The noise levels, on the prior's scale, that gates are trained for.
SIGMA_RANGE = 0.002, 0.4
#: A network sees the level as ln(sigma / TYPICAL_SIGMA).
TYPICAL_SIGMA = 0.06


class Layer(NamedTuple):
    """activation(x @ matrix + bias + level * level_weights)."""

    matrix: np.ndarray
    activation: int = LINEAR
    bias: np.ndarray | float = 0.0
    level_weights: np.ndarray | float = 0.0


def noise_levels(patches: Grid | Patches) -> np.ndarray:
    """The networks' noise input, held to the range that they know."""
    return np.log(np.clip(patches.sigmas, *SIGMA_RANGE) / np.float32(TYPICAL_SIGMA))


class Network:
    """Layers that run fused, a tile of patches at a time. Widths are padded to whole panels.

    With `logits`, that many of the last outputs rank the components. `rough` products are
    quicker, and err by about 1e-4 of a row's largest value.
    """

    def __init__(self, *layers: Layer, logits: int = 0, rough: bool = False) -> None:
        table, parts, offset = [], [], 0
        depth = len(layers[0].matrix)
        for layer in layers:
            rows, columns = layer.matrix.shape
            width = columns + -columns % PANEL
            padded = np.zeros((depth + 2, width), np.float32)
            padded[:rows, :columns] = layer.matrix
            padded[depth, :columns], padded[depth + 1, :columns] = layer.bias, layer.level_weights
            if logits and layer is layers[-1]:
                padded[depth, columns:] = NEVER
            # A logarithm would show the error in small sums that lie beside large ones.
            matrix = pack(padded[:depth], rough and layer.activation != LOG1P)
            parts += [padded[depth:].ravel(), matrix]
            is_bare = layer.activation == LINEAR and not padded[depth:].any()
            table.append((depth, width, BARE if is_bare else layer.activation, offset))
            depth, offset = width, offset + 2 * width + matrix.size
        self.packed = np.array(table, np.int64), np.concatenate(parts, out=empty_floats(offset))
        self._kept = columns - logits if logits else width
        self._logits = logits

    def transform(self, inputs: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The outputs before any logits."""
        return self.choose(inputs, levels).codes

    def choose(self, inputs: np.ndarray, levels: np.ndarray) -> Choice:
        """The best component, with the outputs before the logits as codes."""
        count = len(inputs)
        components, shares = np.zeros((count, 1), np.int32), np.ones((count, 1), np.float32)
        out = empty_floats(count, self._kept)
        arguments = inputs, levels, self.packed, self._logits, out, components, shares
        split_range(run_network, count, *arguments, grain=256)
        return Choice(components, shares, out)
