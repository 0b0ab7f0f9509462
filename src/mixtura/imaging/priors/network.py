"""A chain of dense layers over patches, packed for the compiled kernel."""

from typing import NamedTuple

import numpy as np

from mixtura._kernels.patches.network import BARE, LINEAR, NEVER, run_network
from mixtura._kernels.vectors.product import PANEL, pack
from mixtura._memory import empty_floats
from mixtura._parallel import split_range
from mixtura.imaging.priors.filters import Choice
from mixtura.imaging.priors.patches import Patches

#: The noise levels, on the prior's scale, that gates are trained for.
SIGMA_RANGE = 0.002, 0.4
#: A network sees the level as ln(sigma / TYPICAL_SIGMA).
TYPICAL_SIGMA = 0.06

_NOTHING = np.empty((0, 0), np.float32)


class Layer(NamedTuple):
    """activation(x @ matrix + bias + level * level_weights)."""

    matrix: np.ndarray
    activation: int = LINEAR
    bias: np.ndarray | float = 0.0
    level_weights: np.ndarray | float = 0.0


class Valves(NamedTuple):
    """From `column` on, each patch's `logits` say how much of each input a network lets in."""

    logits: np.ndarray
    column: int


_OPEN = Valves(_NOTHING, 0)


def noise_levels(patches: Patches) -> np.ndarray:
    """The networks' noise input, held to the range that they know."""
    return np.log(np.clip(patches.sigmas, *SIGMA_RANGE) / np.float32(TYPICAL_SIGMA))


class Network:
    """Layers that run fused, a tile of patches at a time. Widths are padded to whole panels.

    With `taps` (9, depth), each input is first mixed with those of its 3x3 neighbours in the grid.
    With `logits`, that many of the last outputs rank the components.
    """

    def __init__(self, *layers: Layer, taps: np.ndarray = _NOTHING, logits: int = 0) -> None:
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
            parts += [pack(padded[:depth]).ravel(), padded[depth:].ravel()]
            is_bare = layer.activation == LINEAR and not padded[depth:].any()
            table.append((depth, width, BARE if is_bare else layer.activation, offset))
            depth, offset = width, offset + padded.size
        self._layers = np.array(table, np.int64)
        self._weights = np.concatenate(parts, out=empty_floats(offset))
        self._taps = empty_floats(*taps.shape)
        self._taps[...] = taps
        self._kept = columns - logits if logits else width
        self._logits = logits

    def transform(
        self,
        inputs: np.ndarray,
        levels: np.ndarray,
        columns: int = 1,
        residual: np.ndarray | None = None,
        valves: Valves = _OPEN,
    ) -> np.ndarray:
        """The outputs, plus `residual`, for a grid of patches that has this many `columns`."""
        residual = _NOTHING if residual is None else residual
        return self._run(inputs, levels, columns, residual, valves, 0).codes

    def choose(self, inputs: np.ndarray, levels: np.ndarray, blended: int = 1) -> Choice:
        """The best components, with the outputs before the logits as codes."""
        return self._run(inputs, levels, 1, _NOTHING, _OPEN, min(blended, self._logits))

    def _run(
        self,
        inputs: np.ndarray,
        levels: np.ndarray,
        columns: int,
        residual: np.ndarray,
        valves: Valves,
        top: int,
    ) -> Choice:
        count = len(inputs)
        components, shares = np.empty((count, top), np.int32), np.empty((count, top), np.float32)
        out = empty_floats(count, self._kept)
        network = *valves, self._taps, self._layers, self._weights
        results = out, components, shares
        split_range(
            run_network, count, inputs, levels, columns, *network, residual, *results, grain=256
        )
        # Weights that overflow could rank a column of padding first, and no kernel checks bounds.
        return Choice(np.minimum(components, self._logits - 1), shares, out)
