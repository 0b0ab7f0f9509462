"""The upscaling gate, which turns each pixel into a square of them in one pass.

Given a reduced patch, each component of a mixture predicts the lost detail by a linear filter. This
gate's rectifiers choose among such filters: it has no biases, so it is linear wherever they stay
as they are (Mohan et al., 2020). It sees only differences between pixels. So its result follows any
change of units, offset or contrast exactly, and a flat picture stays flat.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mixtura._kernels.patches.neighbours import mix_band
from mixtura._kernels.vectors.simd import LANES
from mixtura._memory import empty_floats, workspace
from mixtura._parallel import split_range
from mixtura.imaging.priors.context import packed_blocks
from mixtura.imaging.priors.gates import Weights
from mixtura.imaging.priors.network import Layer, Network
from mixtura.imaging.tiling import tiles

#: The factors that have a gate, and the blocks of each. A larger factor has more time a pixel.
BLOCKS = {2: 6, 4: 10}
WIDTH = 64
#: Differences are multiplied by the first on the way in, and details by the second on the way out.
#: Both bring a photograph's to about 1, where training is quickest.
GAIN_IN, GAIN_OUT = 8.0, 1 / 32
# Of the reduced picture. A larger tile leaves the cache, and spends less of its time on margins.
_TILE_SIDE = 256
_NO_GRID = np.empty((0, 0, 0), np.float32)


def enlarger_shapes(channels: int, factor: int) -> dict[str, tuple[int, ...]]:
    """The shapes of a gate's weights."""
    blocks = BLOCKS[factor]
    return {
        "embed": (channels * 9, WIDTH),
        "taps": (blocks, 9, WIDTH),
        "expand": (blocks, WIDTH, WIDTH),
        "reduce": (blocks, WIDTH, WIDTH),
        "head": (WIDTH, channels * factor**2),
    }


def for_grey(weights: Weights) -> Weights:
    """The gate that treats one channel as this colour one treats three copies of it."""
    embed = weights["embed"].astype(np.float32).reshape(3, 9, WIDTH).sum(axis=0)
    head = weights["head"].astype(np.float32).reshape(WIDTH, 3, -1).mean(axis=1)
    return {**weights, "embed": embed, "head": head}


class _Gate:
    """One factor's weights, laid out for the context gate's kernels."""

    def __init__(self, weights: Weights, factor: int) -> None:
        self.factor = factor
        self.reach = 1 + len(weights["taps"])
        embed = GAIN_IN * weights["embed"].astype(np.float32)
        self.depth = len(embed) + -len(embed) % LANES
        self.embed = Network(Layer(np.pad(embed, [(0, self.depth - len(embed)), (0, 0)])))
        no_bias = np.zeros((len(weights["taps"]), WIDTH))
        self.blocks = packed_blocks(weights["taps"], weights["expand"], no_bias, weights["reduce"])
        self.head = Network(Layer(GAIN_OUT * weights["head"].astype(np.float32)))

    def __call__(self, small: np.ndarray) -> np.ndarray:
        height, width, channels = small.shape
        factor = self.factor
        squares = np.empty((height, factor, width, factor, channels), np.float32)
        for tile in tiles(small.shape, self.reach, 1, _TILE_SIDE):
            details = self._details(small[tile.read])[tile.inner].transpose(0, 3, 1, 4, 2)
            rows, columns = tile.kept
            np.add(details, small[rows, None, columns, None], out=squares[rows, :, columns])
        return squares.reshape(height * factor, width * factor, channels)

    def _details(self, small: np.ndarray) -> np.ndarray:
        """What to add to each pixel, as (H, W, C, factor, factor)."""
        height, width, channels = small.shape
        planes = np.pad(small.transpose(2, 0, 1), [(0, 0), (1, 1), (1, 1)], "edge")
        shifted = np.lib.stride_tricks.sliding_window_view(planes, (height, width), (1, 2))
        differences = shifted - planes[:, None, None, 1:-1, 1:-1]
        inputs = np.zeros((height * width, self.depth), np.float32)
        inputs[:, : 9 * channels] = differences.reshape(9 * channels, -1).T
        no_levels = np.zeros(len(inputs), np.float32)
        features = self.embed.transform(inputs, no_levels).reshape(height, width, WIDTH)
        mixed = empty_floats(*features.shape)

        def mix(start: int, stop: int) -> None:
            (work,) = workspace((2 * (stop - start + 2 * self.reach) * width * WIDTH,))
            mix_band(start, stop, features, _NO_GRID, self.blocks, work, False, mixed)

        # The rows beside a band are worked out twice, so a thin one is not worth a thread.
        split_range(mix, height, grain=4 * self.reach)
        details = self.head.transform(mixed.reshape(-1, WIDTH), no_levels)
        shape = height, width, channels, self.factor, self.factor
        return details[:, : channels * self.factor**2].reshape(shape)


@dataclass(frozen=True)
class Enlarger:
    """A prior's upscaling gates. The results in so many `views`, or orientations, are averaged."""

    gates: Mapping[tuple[int, int], _Gate]  # By channels and factor.
    views: Mapping[int, int]  # By factor.

    @classmethod
    def of(cls, weights: Mapping[int, Weights], channels: int) -> "Enlarger":
        """From each factor's weights. Those for colour serve one channel too."""
        gates = {(channels, factor): _Gate(own, factor) for factor, own in weights.items()}
        if channels == 3:
            gates |= {(1, factor): _Gate(for_grey(own), factor) for factor, own in weights.items()}
        return cls(gates, dict.fromkeys(weights, 1))

    def enlarge(self, small: np.ndarray, factor: int) -> np.ndarray:
        """Enlarge float32 (H, W, C), whose C it has a gate for, by one of the `BLOCKS`' factors."""
        gate = self.gates[small.shape[2], factor]
        total, views = gate(small), self.views[factor]
        for view in range(1, views):
            _oriented(total, view)[...] += gate(_oriented(small, view))
        return total if views == 1 else np.divide(total, views, out=total)


def _oriented(image: np.ndarray, view: int) -> np.ndarray:
    """A view in one of eight orientations. The first two differ by half a turn."""
    turned = np.rot90(image, (0, 2, 1, 3)[view % 4])
    return turned if view < 4 else turned[::-1]
