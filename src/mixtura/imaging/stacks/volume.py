"""Denoising a volume slab by slab, under mixtures that are learned from the volume itself.

3-D patches suit what runs through several slices, and the 2-D prior whatever shows in one slice
alone. The two results are blended, each where it is the better.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product

import numpy as np

from mixtura._parallel import ordered_map, split_map
from mixtura.imaging.cells import CELL
from mixtura.imaging.noise.estimation import estimate_frames
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.risk import Estimate, own_generator
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.planes import Plane, PriorResult
from mixtura.imaging.solver.prepared import PreparedFrame
from mixtura.imaging.stacks.scales import REACH, TwoScales
from mixtura.imaging.stacks.stack import SAMPLED_VALUES, Stack, slabs
from mixtura.imaging.tiling import frames_at_once

# One patch is learned from for so many voxels, within these limits. More patches give more
# components, and take more time and memory. The upper limit is for all channels together.
_VOXELS_PER_PATCH = 64
_FEWEST_PATCHES = 40_000
_MOST_PATCHES = 135_000
# A tile's patches are held at once, and its margin is filtered twice.
_TILE_SIDE = 32 * CELL
# Each takes up to 200 MB, and keeps two threads busy.
_TILES_AT_ONCE = 4
# The most slices that the noise is estimated from.
_NOISE_FRAMES = 16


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
        count = n_patches // len(runs)
        found: dict[int, TwoScales] = {}

        def jobs() -> Iterator[tuple[int, list[PreparedFrame], list[TwoScales]]]:
            """Each run's number, its frames, and the channels that are noisy in it."""
            for number, run in enumerate(_prepared_runs(stack, runs, solver, noise)):
                frames = list(run.values())
                channels = []
                for channel in range(frames[0].n_channels):
                    if noisy := [frame for frame in frames if np.any(frame.sigma(channel))]:
                        if channel not in found:
                            found[channel] = TwoScales.of(noisy[0], channel, stack.count)
                        channels.append(found[channel])
                yield number, frames, channels

        def sampled(
            job: tuple[int, list[PreparedFrame], list[TwoScales]],
        ) -> list[tuple[TwoScales, list[np.ndarray]]]:
            number, frames, channels = job
            return [(own, own.sample(frames, count, own_generator(3, number))) for own in channels]

        samples: dict[Plane, _Samples] = {}
        results = ordered_map(sampled, jobs(), at_once=frames_at_once(stack.shape))
        for done, by_channel in enumerate(results, 1):
            solver.progress("learning from the volume", done, len(runs))
            for scales, parts in by_channel:
                samples.setdefault(scales.plane, _Samples(scales, len(runs))).add(parts)
        channels = [samples.pop(plane).learned() for plane in list(samples)]
        return Volume(self.thickness, noise, channels, n_patches / n_voxels)

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        parts = slabs(wanted, self.thickness)
        runs = [stack.around(slab, self.reach) for slab in parts]
        for slab, frames in zip(
            parts, _prepared_runs(stack, runs, solver, self.noise), strict=True
        ):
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

        return ordered_map(blended, range(len(slab)), at_once=frames_at_once(stack.shape))


def _prepared_runs(
    stack: Stack, runs: Sequence[range], solver: Solver, noise: Noise | None
) -> Iterator[dict[int, PreparedFrame]]:
    """The frames of each of some rising runs, by index. Those that two share are prepared once."""
    indices = sorted({index for run in runs for index in run})
    prepared = stack.each(lambda own, index: own.prepared(index, solver, noise), indices)
    frames: dict[int, PreparedFrame] = {}
    for run in runs:
        frames = {index: frames[index] for index in run if index in frames}
        frames.update((index, next(prepared)) for index in run if index not in frames)
        yield frames


class _Samples:
    """A channel's patches, gathered run by run into arrays that need no joining."""

    def __init__(self, scales: TwoScales, n_runs: int) -> None:
        self.scales = scales
        self.n_runs = n_runs
        self.n_added = 0
        self.arrays: list[np.ndarray] = []

    def add(self, parts: Sequence[np.ndarray]) -> None:
        if not self.arrays:
            self.arrays = [np.empty((2, self.n_runs, *p.shape[1:]), np.float32) for p in parts]
        # The first touch of so much memory is slow, so the threads share it.
        places = [twin[self.n_added] for array in self.arrays for twin in array]
        split_map(lambda pair: np.copyto(*pair), list(zip(places, chain(*parts), strict=True)))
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

    grid = product(_even_spans(height), _even_spans(width))
    list(ordered_map(denoise, grid, at_once=_TILES_AT_ONCE))
    return list(map(Estimate, values, covariances))


def _even_spans(length: int) -> list[range]:
    """The tiles along one side. They are whole cells and alike, so that threads end together."""
    count = math.ceil(length / _TILE_SIDE)
    return slabs(range(length), CELL * math.ceil(length / (count * CELL)))
