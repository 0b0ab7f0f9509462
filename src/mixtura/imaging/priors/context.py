"""The context gate, which sees a patch's surroundings and the earlier passes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from mixtura._kernels.patches.context import CODE_SIZE, fill_strips, gate_band, merge_strips
from mixtura._kernels.patches.grid import AREA, SIDE
from mixtura._kernels.patches.neighbours import Blocks, embed_patches, halve_grid, mix_band
from mixtura._kernels.patches.network import RELU
from mixtura._kernels.patches.wiener import apply_filters
from mixtura._kernels.vectors.product import TILE, pack
from mixtura._memory import empty_floats, workspace
from mixtura._parallel import split_range
from mixtura.imaging.priors.filters import FilterBank
from mixtura.imaging.priors.gates import Weights, energy_layers
from mixtura.imaging.priors.network import Layer, Network, noise_levels
from mixtura.imaging.priors.patches import Grid

#: The weights of a block. Those of each halving of the grid follow the whole grid's, in turn.
BLOCK_WEIGHTS = "taps", "expand", "expand_bias", "reduce"

# A band's patches stay in the cache, yet are enough to pay for fetching each component's filter.
# Its rows outnumber those beside it, which are worked out twice.
_BAND_PATCHES, _BAND_ROWS = 2048, 12
# What is worth a thread: patches that meet a network, and pixels that are only added.
_FEWEST_PATCHES, _FEWEST_PIXELS = 400, 50_000

_NO_GRID = np.empty((0, 0, 0), np.float32)
_NO_MATRIX = pack(np.empty((0, 0)))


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
        self.embed = Network(*energy_layers(weights), embed, rough=True).packed
        self.blocks = [
            packed_blocks(*(weights[name][depth :: halvings + 1] for name in BLOCK_WEIGHTS))
            for depth in range(halvings + 1)
        ]
        head = Layer(weights["head"], bias=weights["head_bias"])
        self.head = Network(head, logits=n_components, rough=True).packed
        self.blended, self.width = min(blended, n_components), len(weights["head"])
        self.prediction = _NO_MATRIX, np.empty((9, 0), np.float32), _NO_MATRIX
        if "signed" in weights:
            filters, means = (pack(weights[name], rough=True) for name in ("signed", "means"))
            taps = _aligned(weights["signed_taps"])
            self.prediction = filters, taps, means

    def features(
        self, planes: np.ndarray, grid: Grid, levels: np.ndarray, memory: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's own features, added into `memory`, and the coarser grids' change to them."""
        shape = grid.tops.size, grid.lefts.size, self.width
        features = empty_floats(*shape) if memory is None else memory
        halved = _half_of(features)
        arguments = planes, tuple(grid), levels, self.embed, memory is not None, features, halved
        split_range(embed_patches, len(halved), *arguments, grain=_FEWEST_PATCHES // (2 * shape[1]))
        return features, self._change(halved, 1) if len(self.blocks) > 1 else _NO_GRID

    def _change(self, features: np.ndarray, depth: int) -> np.ndarray:
        coarser, change = _NO_GRID, empty_floats(*features.shape)
        if depth + 1 < len(self.blocks):
            halved = _half_of(features)
            halve_grid(0, len(halved), features, halved)
            coarser = self._change(halved, depth + 1)
        _in_bands(partial(self.mix, features, coarser, depth, change), features.shape)
        return change

    def mix(
        self,
        features: np.ndarray,
        coarser: np.ndarray,
        depth: int,
        out: np.ndarray,
        start: int,
        stop: int,
    ) -> None:
        """Fill a band of `out` with the mixed features or, on a halved grid, their change."""
        blocks = self.blocks[depth]
        (work,) = workspace((2 * (stop - start + 2 * len(blocks[0])) * features[0].size,))
        mix_band(start, stop, features, coarser, blocks, work, depth > 0, out)


@dataclass(frozen=True)
class ContextPass:
    """A `Pass` with a context gate, which hands its features on to the next."""

    gate: ContextGate
    filters: FilterBank
    noise: float
    blend: float

    def __call__(
        self, planes: np.ndarray, grid: Grid, observed: np.ndarray, memory: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next estimate, and the next pass's `memory`. This one's is overwritten."""
        gate, levels, layout = self.gate, noise_levels(grid), tuple(grid)
        channels, height, width = planes.shape
        features, coarser = gate.features(planes, grid, levels, memory)
        mixed = empty_floats(*features.shape)
        strips = empty_floats(len(features), channels + 1, SIDE, width)
        size, signed, columns = channels * AREA, gate.prediction[1].shape[1], grid.lefts.size
        model = gate.head, len(self.filters.spectra), gate.prediction

        def filter_band(start: int, stop: int) -> None:
            gate.mix(features, coarser, 0, mixed, start, stop)
            count = (stop - start) * columns
            filtered, work, centred, windows, codes = workspace(
                (count, gate.blended, size),
                ((count + 2 * columns + TILE) * signed,),
                (count, size),
                (count, AREA),
                (count, CODE_SIZE),
            )
            chosen, shares = (
                np.empty((count, gate.blended), np.int32),
                np.empty((count, gate.blended), np.float32),
            )
            choice = chosen, shares, codes
            gate_band(
                start, stop, planes, layout, levels, mixed, *model, work, centred, windows, *choice
            )
            arguments = self.filters.arguments(centred, grid.sigmas[start * columns :], *choice)
            apply_filters(0, chosen.size, *arguments, filtered)
            fill_strips(start, stop, layout, centred, filtered, windows, strips)

        _in_bands(filter_band, features.shape)
        out = empty_floats(*planes.shape)
        arguments = strips, grid.tops, planes, observed, np.float32(self.blend), out
        split_range(merge_strips, height, *arguments, grain=_FEWEST_PIXELS // (channels * width))
        return out, mixed


def _in_bands(function: Callable[[int, int], None], shape: tuple[int, ...]) -> None:
    """Call ``function(start, stop)`` for bands that cover the rows of a grid."""
    rows, columns, _ = shape
    height = max(_BAND_ROWS, _BAND_PATCHES // columns)

    def run(start: int, stop: int) -> None:
        bands = math.ceil((stop - start) / height)
        for band in pairwise(start + (stop - start) * i // bands for i in range(bands + 1)):
            function(*band)

    split_range(run, rows, grain=max(_BAND_ROWS // 2, _FEWEST_PATCHES // columns))


def packed_blocks(taps: np.ndarray, *dense: np.ndarray) -> Blocks:
    """The `BLOCK_WEIGHTS`, as the kernels take them."""
    networks = [
        Network(Layer(expand, RELU, bias), Layer(reduce), rough=True).packed
        for expand, bias, reduce in zip(*dense, strict=True)
    ]
    return _aligned(taps), networks[0][0], _aligned(np.stack([own for _, own in networks]))


def _aligned(values: np.ndarray) -> np.ndarray:
    copy = empty_floats(*values.shape)
    copy[...] = values
    return copy


def _half_of(features: np.ndarray) -> np.ndarray:
    rows, columns, width = features.shape
    return empty_floats(-(-rows // 2), -(-columns // 2), width)
