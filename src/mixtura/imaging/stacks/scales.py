"""One channel of a volume, under 3-D patches at two scales.

Large patches suit smooth things, and small ones sharp edges. The constants were tuned on drawn
volumes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from mixtura._parallel import ordered_map, split_map
from mixtura.imaging.priors.adaptive.denoiser import Block, PatchLattice, PatchSettings
from mixtura.imaging.priors.adaptive.spiked import LowRankFilters
from mixtura.imaging.solver.planes import Plane
from mixtura.imaging.solver.prepared import PreparedFrame
from mixtura.imaging.stacks.stack import RUN_LENGTH
from mixtura.imaging.tiling import Window, tiles

_LARGE = PatchSettings(
    side=RUN_LENGTH,
    is_dense=False,
    kaiser_beta=3.5,
    patches_per_component=900,
    gate_size=28,
    growth=1.5,
)
_SMALL = PatchSettings(
    side=3, is_dense=True, kaiser_beta=1.7, patches_per_component=1400, gate_size=27, growth=1.5
)
# Where the two results differ by more than this part of the noise's variance, the large patches
# have missed something. Less takes more of the small patches' detail, and more of their noise.
_AGREEMENT = 0.035
# That is judged under a Gaussian window of this sigma, which is cut off at this radius.
_AGREEMENT_WIDTH = 1.5
_AGREEMENT_RADIUS = 2
# Small patches are used where the values in one span this many sigmas. Less takes longer.
_EDGE_SIGMAS = 0.6
# A patch's chance to be learned from is in proportion to the first figure, plus the root of its
# variance beyond the second times the noise's. Less of the first spends fewer on flat ground.
_FLAT_CHANCE = 0.3
_FLAT_VARIANCE = 1.2
# Frames are sampled in tiles of this side, to bound the memory.
_SAMPLED_SIDE = 700

#: How far a voxel's result depends on others.
REACH = _LARGE.side - 1 + _SMALL.side - 1 + _AGREEMENT_RADIUS


@dataclass(frozen=True)
class TwoScales:
    """A channel's patches of both sizes, and the filters that were learned for them."""

    plane: Plane
    #: The variance of white noise that is as strong as this where pictures are, over this one's.
    white_ratio: float
    large: PatchLattice
    small: PatchLattice
    #: Each holds the filters for the volume, and those for its probed twin.
    large_filters: Sequence[LowRankFilters] = ()
    small_filters: Sequence[LowRankFilters] = ()

    @classmethod
    def of(cls, frame: PreparedFrame, channel: int, depth: int) -> "TwoScales":
        """For a volume of `depth` slices that are like this frame. It has yet to `learn`."""
        sample = frame.stabilised_channel(channel, frame.pixels[::4, ::4, channel])
        plane = replace(Plane.of(frame, (channel,)), centre=float(np.median(sample)))
        noise = plane.noise(frame)
        white_variance = np.mean(noise.white_variance(frame.pixels[..., channel]))
        large = plane.lattice(frame, _LARGE, depth)
        small = plane.lattice(frame, _SMALL, depth)
        return cls(plane, float(white_variance / np.mean(noise.sigma**2)), large, small)

    def read(
        self, frames: Sequence[PreparedFrame], window: Window
    ) -> tuple[list[Block], np.ndarray]:
        """A window of some frames, without their probe and with it; and that probe."""
        block = self.plane.read(frames, window)
        probe = np.array([self.plane.probe(frame, window) for frame in frames])
        return [block, block.probed(probe)], probe

    def sample(
        self, frames: Sequence[PreparedFrame], count: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """The large and the small patches of a run of frames, for `learn`."""
        pieces = tiles(frames[0].pixels.shape[:2], 0, 1, _SAMPLED_SIDE)
        # Small patches are cheap, so each large one gives four, from the corners of its middle.
        room = np.subtract(self.large.shape, self.small.shape)
        offsets = np.array([(1, 0, 0), (1, 0, 2), (1, 2, 0), (1, 2, 2)]) * room // 2
        offsets = np.unique(offsets, axis=0)
        large = []
        small = []
        for tile in pieces:
            blocks, _ = self.read(frames, tile.read)
            corners = _busy_corners(blocks[0], self.large.shape, max(1, count // len(pieces)), rng)
            large.append(self.large.sample(blocks, corners))
            small.append(self.small.sample(blocks, (corners[:, None] + offsets).reshape(-1, 3)))
        return [np.concatenate(large, axis=1), np.concatenate(small, axis=1)]

    def learn(self, large: np.ndarray, small: np.ndarray) -> "TwoScales":
        """With filters, from the samples of each size."""
        jobs = (self.large, large), (self.small, small)
        large_filters, small_filters = ordered_map(lambda job: job[0].learn(job[1]), jobs)
        return replace(self, large_filters=large_filters, small_filters=small_filters)

    def denoised(self, blocks: Sequence[Block], extent: Sequence[range]) -> list[np.ndarray]:
        """The `blocks` that `read` gave, each as c + max(0, 1 - t / v) (f - c).

        c is the large patches' result and f the small ones', v is the local mean of (f - c)^2, and
        t is what noise alone would make that. The factor is the Wiener gain of their difference.
        """
        corners = self.large.corners(extent)
        twins = range(len(blocks))
        coarse_results = split_map(
            lambda at: self.large.denoised(blocks[at], self.large_filters[at], corners), twins
        )
        variances = blocks[0].variances
        corners = self.small.corners(extent, self._edges(coarse_results[0], variances, extent))
        expected = np.float32(_AGREEMENT * self.white_ratio) * variances

        def refined(at: int) -> np.ndarray:
            block, filters, coarse = blocks[at], self.small_filters[at], coarse_results[at]
            step = self.small.denoised(block, filters, corners, Block(coarse, variances)) - coarse
            seen = scipy.ndimage.gaussian_filter(
                step**2, _AGREEMENT_WIDTH, radius=_AGREEMENT_RADIUS
            )
            return np.asarray(coarse + step * (1 - expected / np.maximum(seen, expected)))

        return split_map(refined, twins)

    def _edges(
        self, coarse: np.ndarray, variances: np.ndarray, extent: Sequence[range]
    ) -> np.ndarray:
        """The corners of the small patches that are worth filtering."""
        least_square = np.float32(_EDGE_SIGMAS**2 * self.white_ratio) * variances
        edges = _ranges(coarse, self.small.shape) ** 2 > least_square
        # None is needed in the block's margin that only the large patches reach from.
        margin = _LARGE.side - 1
        for axis, span in enumerate(extent):
            along = np.moveaxis(edges, axis, 0)
            if span.start > 0:
                along[:margin] = False
            if span.stop < self.large.volume_shape[axis]:
                along[len(span) - margin - (_SMALL.side - 1) :] = False
        return np.asarray(edges)


def _busy_corners(
    block: Block, shape: tuple[int, ...], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` corners in a block as deep as a patch, with more where patches vary more.

    Taking the least of exponential keys over weights samples without replacement.
    """
    _, height, width = shape

    def patch_means(values: np.ndarray) -> np.ndarray:
        flat = values.mean(axis=0, dtype=np.float64)
        return np.asarray(scipy.ndimage.uniform_filter(flat, (height, width)))

    variance = patch_means(block.values**2) - patch_means(block.values) ** 2
    excess = variance / block.variances.mean(axis=0) - _FLAT_VARIANCE
    down, across = np.subtract(excess.shape, (height, width)) + 1
    excess = excess[height // 2 :, width // 2 :][:down, :across]  # By corner, and not by centre.
    keys = rng.exponential(size=excess.shape) / (_FLAT_CHANCE + np.sqrt(np.maximum(excess, 0)))
    chosen = keys.argpartition(min(count, keys.size) - 1, axis=None)[:count]
    return np.column_stack(np.unravel_index(np.sort(chosen), (1, down, across)))


def _ranges(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The range of the values in the patch at each corner."""
    most = values.copy()
    least = values.copy()
    for axis, side in enumerate(shape):
        for extremes, pick in (most, np.maximum), (least, np.minimum):
            along = np.moveaxis(extremes, axis, 0)
            for _ in range(side - 1):
                along[:-1] = pick(along[:-1], along[1:])
    return most - least
