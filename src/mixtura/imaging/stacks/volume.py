"""Denoising a volume with 3-D patches, under mixtures that are learned from the volume itself.

Large patches suit smooth things, small ones sharp edges, and the 2-D prior whatever shows in one
slice alone. The three results are blended, each where it is the best.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import scipy

from mixtura._parallel import ordered_map
from mixtura.imaging.cells import CELL, pooled
from mixtura.imaging.noise.estimation import estimate_frames
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.risk import PROBE, Estimate, blended, own_generator
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.stacks.box_prior import Block, BoxPrior, Design
from mixtura.imaging.stacks.frames import WHOLE, Frame, Stack
from mixtura.imaging.tiling import Window, tiles

_DESIGNS = (
    Design(side=6, spacing=8, taper=3.5, members=900, gate_size=28, growth=1.5),
    Design(side=3, spacing=1, taper=1.7, members=1400, gate_size=27, growth=1.5),
)
_SIDE = _DESIGNS[0].side
# One patch is learned from for so many voxels, within these limits.
_VOXELS_A_PATCH, _PATCHES = 64, (40_000, 135_000)
# Where the two priors differ by more than this part of the noise's variance, the large patches
# have missed something. That is judged under a window of this width and this reach.
_AGREEMENT, _WIDTH, _RADIUS = 0.035, 1.5, 2
# An edge is where the values in a small patch span this many sigmas.
_EDGE = 0.6
# A flat patch is learned from this often, beside one that varies twice as much as the noise.
_FLAT = 0.3
_TILE, _SAMPLED_SIDE = 32 * CELL, 700
# The values that are learned from, and those that are restored at a time.
_SAMPLED_VALUES, _SLAB_VALUES = 1 << 25, 1 << 25
_NOISE_FRAMES = 16
# Patches are squared in float32.
_WILDEST = 1e6

Probe = Callable[[Window], np.ndarray]


def sampled_runs(stack: Stack) -> list[range]:
    """The runs of frames that a volume is learned from."""
    depth = min(_SIDE, stack.count)
    count = np.clip(_SAMPLED_VALUES // (depth * math.prod(stack.shape)), 2, 32)
    places = (np.arange(count) + 0.5) / count * (stack.count - depth + 1)
    return [range(start, start + depth) for start in np.unique(places.astype(int)).tolist()]


def _shared_noise(stack: Stack) -> Noise | None:
    """The noise of a volume's slices, pooled. None if the user has said what it is."""
    runs = sampled_runs(stack)
    if stack.noise(runs[0].start) is not None:
        return None
    indices = sorted({index for run in runs for index in run})
    most = np.clip(_SAMPLED_VALUES // (2 * math.prod(stack.shape)), 1, _NOISE_FRAMES)
    read = map(stack.read, indices[:: math.ceil(len(indices) / most)])
    frames = [own if gaps is None else np.where(gaps, np.nan, own) for own, gaps in read]
    return estimate_frames(frames)


@dataclass(frozen=True)
class _Channel:
    """One channel's priors, which see its stabilised values less `centre`, over `unit`."""

    index: int
    centre: float
    unit: float
    #: The variance of white noise that is as strong as this where pictures are, over this one's.
    grain: float
    priors: list[BoxPrior]

    @classmethod
    def of(cls, frame: Frame, index: int, sides: tuple[int, ...]) -> "_Channel":
        noise = frame.steady_plane(index)
        values = frame.planes[index].underlying().stabilise(frame.pixels[::4, ::4, index])
        priors = [BoxPrior.of(design, sides, noise) for design in _DESIGNS]
        grain = np.mean(noise.white_variance(frame.pixels[..., index])) / np.mean(noise.sigma**2)
        return cls(index, float(np.median(values)), float(np.mean(noise.sigma)), grain, priors)

    def read(self, frames: Sequence[Frame], probes: Sequence[Probe], window: Window) -> Block:
        own = self.index
        planes = (f.planes[own].underlying().stabilise(f.pixels[window][..., own]) for f in frames)
        values = [(np.asarray(plane, np.float64) - self.centre) / self.unit for plane in planes]
        sigmas = np.broadcast_arrays(*(np.atleast_2d(f.sigmas(window)[..., own]) for f in frames))
        return Block(
            np.array(values, np.float32).clip(-_WILDEST, _WILDEST),
            np.array([draw(window)[..., own] / self.unit for draw in probes], np.float32),
            np.maximum((np.array(sigmas) / self.unit) ** 2, 1e-6).astype(np.float32),
        )

    def filtered(self, block: Block, read: list[range], sides: tuple[int, ...]) -> list[np.ndarray]:
        """The large patches' result, mended by the small ones: without the probe, and with it."""
        large, small = self.priors
        rough, results = large.filtered(block, read, sides), []
        # Small patches are for edges, so they are left out where the result hardly varies.
        spans = _spans(rough[0], small.shape) ** 2
        edges = spans > np.float32(_EDGE**2 * self.grain) * block.variances
        # Nor are they needed in the margin that only the large ones reach from.
        for axis, own in enumerate(read):
            lines, unused = np.moveaxis(edges, axis, 0), large.design.side - 1
            lines[: unused * (own.start > 0)] = False
            lines[len(own) - (unused + small.design.side - 1) * (own.stop < sides[axis]) :] = False
        for coarse, fine in zip(
            rough, small.filtered(block, read, sides, edges, rough), strict=True
        ):
            step = fine - coarse
            seen = scipy.ndimage.gaussian_filter(step**2, _WIDTH, radius=_RADIUS)
            expected = np.float32(_AGREEMENT * self.grain) * block.variances
            results.append(coarse + step * (1 - expected / np.maximum(seen, expected)))
        return results

    def samples(
        self, frames: Sequence[Frame], probes: Sequence[Probe], count: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Each prior's patches from a run of frames, with more of those that hold more."""
        pieces = tiles(frames[0].pixels.shape[:2], 0, 1, _SAMPLED_SIDE)
        blocks = (self.read(frames, probes, tile.read) for tile in pieces)
        parts = [self._samples(block, max(1, count // len(pieces)), rng) for block in blocks]
        return [np.concatenate(own, axis=1) for own in zip(*parts, strict=True)]

    def _samples(self, block: Block, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        shape = self.priors[0].shape
        square, mean = (
            scipy.ndimage.uniform_filter(part.mean(axis=0, dtype=np.float64), shape[1:])
            for part in (block.values**2, block.values)
        )
        excess = (square - mean**2) / block.variances.mean(axis=0) - 1.2
        places = np.subtract(excess.shape, shape[1:]) + 1
        excess = excess[shape[1] // 2 :, shape[2] // 2 :][: places[0], : places[1]]
        keys = rng.exponential(size=places) / (_FLAT + np.sqrt(np.maximum(excess, 0)))
        chosen = np.sort(keys.argpartition(min(count, keys.size) - 1, axis=None)[:count])
        corners = np.column_stack([0 * chosen, *np.divmod(chosen, places[1])])
        large, small = self.priors
        # Small patches are cheap, so each large one gives four.
        room = np.subtract(large.shape, small.shape)
        within = np.array([(1, 0, 0), (1, 0, 2), (1, 2, 0), (1, 2, 2)]) * room // 2
        more = (corners[:, None] + np.unique(within, axis=0)).reshape(-1, 3)
        return [large.sample(block, corners), small.sample(block, more)]


@dataclass(frozen=True)
class Volume:
    """The `Method` for slices through one scene."""

    #: The noise that was estimated, if the user gave none.
    noise: Noise | None
    #: Those that have any noise.
    channels: list[_Channel]
    #: The share of its patches that they were learned from.
    seen: float
    slab: int
    reach = sum(design.side - 1 for design in _DESIGNS) + _RADIUS

    @staticmethod
    def slab_of(stack: Stack) -> int:
        return int(np.clip(_SLAB_VALUES // math.prod(stack.shape), 4, 96))

    @classmethod
    def learn(cls, stack: Stack, solver: Solver) -> "Volume":
        """Fit each channel's priors, reading only the `sampled_runs`."""
        noise, runs = _shared_noise(stack), sampled_runs(stack)
        read = functools.lru_cache(_SIDE)(lambda index: _with_probe(stack, index, solver, noise))
        sides = stack.count, *stack.shape[:2]
        patches = int(np.clip(math.prod(sides) // _VOXELS_A_PATCH, *_PATCHES))
        patches = min(patches, _PATCHES[1] // math.prod(stack.shape[2:]))  # All are held at once.
        found: dict[int, _Channel] = {}
        samples: dict[int, list[np.ndarray]] = {}
        taken: Counter[int] = Counter()
        for done, run in enumerate(runs):
            solver.progress("learning from the volume", done, len(runs))
            frames, probes = zip(*map(read, run), strict=True)
            for own in range(len(frames[0].planes)):
                if noisy := [frame for frame in frames if frame.sigmas()[..., own].any()]:
                    if own not in found:
                        found[own] = _Channel.of(noisy[0], own, sides)
                    some = found[own].samples(
                        frames, probes, patches // len(runs), own_generator(3, done)
                    )
                    if own not in samples:
                        samples[own] = [np.empty((2, len(runs), *a.shape[1:]), "f") for a in some]
                    for whole, part in zip(samples[own], some, strict=True):
                        whole[:, taken[own]] = part
                    taken[own] += 1
        channels = []
        for own, channel in found.items():
            rows = (a[:, : taken[own]].reshape(2, -1, a.shape[-1]) for a in samples.pop(own))
            priors = list(map(BoxPrior.learn, channel.priors, rows))
            channels.append(replace(channel, priors=priors))
        return cls(noise, channels, patches / math.prod(sides), cls.slab_of(stack))

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        kept: dict[int, tuple[Frame, Probe]] = {}
        for start in wanted[:: self.slab]:
            slab = range(start, min(start + self.slab, wanted.stop))
            near = stack.around(slab, self.reach)
            kept = {index: kept[index] for index in near if index in kept}
            kept |= {i: _with_probe(stack, i, solver, self.noise) for i in near if i not in kept}
            yield from self._slab(kept, slab, stack, solver)

    def _slab(
        self, kept: dict[int, tuple[Frame, Probe]], slab: range, stack: Stack, solver: Solver
    ) -> Iterator[np.ndarray]:
        deep = [_filtered(channel, kept, slab, stack) for channel in self.channels]
        for index in [index for index in kept if index < min(slab.start, slab.stop - self.reach)]:
            del kept[index]  # No later slab reads it.

        def finished(at: int) -> np.ndarray:
            return self._blended(
                *kept[slab[at]], [own[at].learned_from(self.seen) for own in deep], solver
            )

        # Small slices share out the cores better whole. Large ones would take too much memory.
        return (ordered_map if self.slab > 32 else map)(finished, range(len(slab)))

    def _blended(
        self, frame: Frame, probe: Probe, deep: list[Estimate], solver: Solver
    ) -> np.ndarray:
        noisy = frame.stabilised(frame.pixels)
        probed = frame.denoised(noisy + PROBE * probe(WHOLE), math.hypot(1, PROBE), solver)
        flat = Estimate.of(frame.denoised(noisy, 1.0, solver), probed, probe(WHOLE))
        del probed
        for channel, best in zip(self.channels, deep, strict=True):
            own, unit = np.s_[..., channel.index], channel.unit
            if (variance := _variance(frame, channel.index) / unit**2).all():
                seen, alone = (
                    ((a[own] - channel.centre) / unit).astype(best.values.dtype)
                    for a in (noisy, flat.values)
                )
                best = blended(seen, Estimate(alone, flat.following[own] / unit**2), best, variance)
                flat.values[own] = best.values * np.float64(unit) + channel.centre
        return frame.in_own_units(flat.values)


def _spans(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The range of the values in the patch at each corner."""
    most, least = values.copy(), values.copy()
    for axis, side in enumerate(shape):
        for lines, pick in (most, np.maximum), (least, np.minimum):
            lines = np.moveaxis(lines, axis, 0)
            for _ in range(side - 1):
                lines[:-1] = pick(lines[:-1], lines[1:])
    return most - least


def _with_probe(
    stack: Stack, index: int, solver: Solver, noise: Noise | None
) -> tuple[Frame, Probe]:
    frame = Frame.of(stack, index, solver, noise)
    return frame, frame.probe(index)


def _filtered(
    channel: _Channel, kept: dict[int, tuple[Frame, Probe]], slab: range, stack: Stack
) -> list[Estimate]:
    """A channel's estimate of each slice of the slab."""
    sides, reach = (stack.count, *stack.shape[:2]), Volume.reach
    values = np.empty((len(slab), *sides[1:]), np.float32)
    following = np.empty((len(slab), *(-(-side // CELL) for side in sides[1:])), np.float32)

    def tile(corner: tuple[int, ...]) -> None:
        top, left = corner
        own = slab, range(sides[1])[top:][:_TILE], range(sides[2])[left:][:_TILE]
        read = [
            range(sides[i])[max(0, at.start - reach) : at.stop + reach] for i, at in enumerate(own)
        ]
        window = slice(read[1].start, read[1].stop), slice(read[2].start, read[2].stop)
        frames, probes = zip(*(kept[index] for index in read[0]), strict=True)
        block = channel.read(frames, probes, window)
        inner = tuple(
            slice(own[i].start - at.start, own[i].stop - at.start) for i, at in enumerate(read)
        )
        parts = *channel.filtered(block, read, sides), block.probe
        found = Estimate.of(*(np.moveaxis(part[inner], 0, 2) for part in parts))
        for whole, part, cell in (values, found.values, 1), (following, found.following, CELL):
            into = whole[:, top // cell :, left // cell :]
            into[:, : part.shape[0], : part.shape[1]] = np.moveaxis(part, 2, 0)

    list(ordered_map(tile, product(*(range(0, side, _TILE) for side in sides[1:]))))
    return list(map(Estimate, values, following))


def _variance(frame: Frame, channel: int) -> np.ndarray:
    """The variance of the white noise that would mislead a local estimate as much, by cell."""
    noise = frame.steady_plane(channel)
    variance = frame.level**2 * noise.white_variance(frame.pixels[..., channel])
    return np.maximum(pooled(variance), 1e-6 * variance.mean()) if variance.ndim else variance
