"""Denoising a volume slab by slab, under mixtures that are learned from the volume itself.

3-D patches suit what runs through several slices, and the 2-D prior whatever shows in one slice
alone. The two results are blended, each where it is the better.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from mixtura._parallel import ordered_map
from mixtura.imaging.cells import CELL
from mixtura.imaging.noise.estimation import estimate_frames
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.risk import Estimate, own_generator
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.planes import PriorResult
from mixtura.imaging.solver.prepared import PreparedFrame
from mixtura.imaging.stacks.scales import REACH, TwoScales
from mixtura.imaging.stacks.stack import RUN_LENGTH, SAMPLED_VALUES, Stack, slabs

# One patch is learned from for so many voxels, within these limits. More patches give more
# components, and take more time and memory. The upper limit is for all channels together.
_VOXELS_PER_PATCH = 64
_FEWEST_PATCHES = 40_000
_MOST_PATCHES = 135_000
# A tile's patches are held at once, and its margin is filtered twice.
_TILE_SIDE = 32 * CELL
# The most slices that the noise is estimated from.
_NOISE_FRAMES = 16
# Slabs thicker than this have small slices, which share out the cores better whole. Large slices
# would take too much memory that way.
_THICK_SLAB = 32


@dataclass(frozen=True)
class Volume:
    """The `Method` for slices through one scene."""

    thickness: int
    noise: Noise | None = None
    #: Those that have any noise.
    channels: Sequence[TwoScales] = ()
    #: The share of the volume's patches that they were learned from.
    share_seen: float = 0.0
    reach = REACH
    learns = True

    def learn(self, stack: Stack, solver: Solver) -> "Volume":
        noise = _shared_noise(stack)
        runs = stack.sampled_runs()
        n_voxels = math.prod(stack.volume_shape)
        most = _MOST_PATCHES // math.prod(stack.shape[2:])
        n_patches = min(max(n_voxels // _VOXELS_PER_PATCH, _FEWEST_PATCHES), most)
        prepared = functools.lru_cache(RUN_LENGTH)(lambda at: stack.prepared(at, solver, noise))
        samples: dict[int, _Samples] = {}
        for done, run in enumerate(runs):
            solver.progress("learning from the volume", done, len(runs))
            frames = list(map(prepared, run))
            for channel in range(frames[0].n_channels):
                noisy = [frame for frame in frames if np.any(frame.sigma(channel))]
                if not noisy:
                    continue
                if channel not in samples:
                    scales = TwoScales.of(noisy[0], channel, stack.count)
                    samples[channel] = _Samples(scales, len(runs))
                samples[channel].add(frames, n_patches // len(runs), own_generator(3, done))
        channels = [samples.pop(channel).learned() for channel in list(samples)]
        return Volume(self.thickness, noise, channels, n_patches / n_voxels)

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        frames: dict[int, PreparedFrame] = {}
        for slab in slabs(wanted, self.thickness):
            near = stack.around(slab, self.reach)
            frames = {index: frames[index] for index in near if index in frames}
            for index in near:
                if index not in frames:
                    frames[index] = stack.prepared(index, solver, self.noise)
            yield from self._slab(frames, slab, stack, solver)

    def _slab(
        self, frames: dict[int, PreparedFrame], slab: range, stack: Stack, solver: Solver
    ) -> Iterator[np.ndarray]:
        estimates = [_denoised(scales, frames, slab, stack) for scales in self.channels]
        planes = [scales.plane for scales in self.channels]
        for index in [index for index in frames if index < min(slab.start, slab.stop - self.reach)]:
            del frames[index]  # No later slab reads it.

        def blended(at: int) -> np.ndarray:
            frame = frames[slab[at]]
            result = PriorResult.of(frame, planes, solver)
            for plane, by_slice in zip(planes, estimates, strict=True):
                result.blend_in(plane, by_slice[at].learned_from(self.share_seen))
            return frame.destabilised(result.values)

        return (ordered_map if self.thickness > _THICK_SLAB else map)(blended, range(len(slab)))


class _Samples:
    """A channel's patches, gathered run by run into arrays that need no joining."""

    def __init__(self, scales: TwoScales, n_runs: int) -> None:
        self.scales = scales
        self.n_runs = n_runs
        self.n_added = 0
        self.arrays: list[np.ndarray] = []

    def add(self, frames: Sequence[PreparedFrame], count: int, rng: np.random.Generator) -> None:
        parts = self.scales.sample(frames, count, rng)
        if not self.arrays:
            self.arrays = [np.empty((2, self.n_runs, *p.shape[1:]), np.float32) for p in parts]
        for array, part in zip(self.arrays, parts, strict=True):
            array[:, self.n_added] = part
        self.n_added += 1

    def learned(self) -> TwoScales:
        rows = [array[:, : self.n_added].reshape(2, -1, array.shape[-1]) for array in self.arrays]
        return self.scales.learn(*rows)


def _shared_noise(stack: Stack) -> Noise | None:
    """The noise of a volume's slices, pooled. None if the user has said what it is."""
    indices = stack.sampled_frames()
    if stack.noise(indices[0]) is not None:
        return None
    most = np.clip(SAMPLED_VALUES // (2 * math.prod(stack.shape)), 1, _NOISE_FRAMES)
    read = map(stack.read, indices[:: math.ceil(len(indices) / most)])
    frames = [
        values if holes is None else np.where(holes, np.nan, values) for values, holes in read
    ]
    return estimate_frames(frames)


def _denoised(
    scales: TwoScales, frames: Mapping[int, PreparedFrame], slab: range, stack: Stack
) -> list[Estimate]:
    """A channel's estimate of each slice of the slab, tile by tile."""
    _, height, width = shape = stack.volume_shape
    values = np.empty((len(slab), height, width), np.float32)
    cells = math.ceil(height / CELL), math.ceil(width / CELL)
    covariances = np.empty((len(slab), *cells), np.float32)

    def denoise(tile: tuple[range, range]) -> None:
        kept = slab, *tile
        extent = [
            range(max(0, span.start - REACH), min(side, span.stop + REACH))
            for span, side in zip(kept, shape, strict=True)
        ]
        inner = tuple(
            slice(span.start - read.start, span.stop - read.start)
            for span, read in zip(kept, extent, strict=True)
        )
        window = slice(extent[1].start, extent[1].stop), slice(extent[2].start, extent[2].stop)
        blocks, probe = scales.read([frames[index] for index in extent[0]], window)
        result, probed = scales.denoised(blocks, extent)
        # An `Estimate` has its cells on the first two axes.
        found = Estimate.of(*(np.moveaxis(part[inner], 0, 2) for part in (result, probed, probe)))
        for whole, part, cell in (values, found.values, 1), (covariances, found.covariance, CELL):
            target = whole[:, tile[0].start // cell :, tile[1].start // cell :]
            target[:, : part.shape[0], : part.shape[1]] = np.moveaxis(part, 2, 0)

    grid = product(slabs(range(height), _TILE_SIDE), slabs(range(width), _TILE_SIDE))
    list(ordered_map(denoise, grid))
    return list(map(Estimate, values, covariances))
