"""Denoising a volume with 3-D patches, under a mixture that is learned from the volume itself.

Each slice is then blended with what the 2-D prior makes of it, wherever that is the better.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from mixtura._kernels.stacks import add_boxes, cut_boxes
from mixtura._parallel import ordered_map
from mixtura.imaging.cells import CELL, pooled
from mixtura.imaging.noise.estimation import ANYTHING, Allowed, estimate_frames
from mixtura.imaging.noise.kinds import CorrelatedNoise, Noise
from mixtura.imaging.risk import PROBE, blended, following
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.stacks.boxes import BoxMixture, cluster
from mixtura.imaging.stacks.frames import WHOLE, Frame, Stack
from mixtura.imaging.tiling import Window

_SIDE, _STRIDE, _TAPER = 6, 2, 3.5
_COMPONENTS, _PATCHES = 32, 60_000
_TILE = 32 * CELL
# The values that are learned from, and those that are restored at a time.
_SAMPLED_VALUES, _SLAB_VALUES = 1 << 25, 1 << 25
_NOISE_FRAMES = 16
# Correlated noise has next to none of some frequencies, which whitening must not blow up.
_LEAST_POWER = 0.01
# Patches are squared in float32.
_WILDEST = 1e6


def sampled_runs(stack: Stack) -> list[range]:
    """The runs of frames that a volume is learned from."""
    depth = min(_SIDE, stack.count)
    count = np.clip(_SAMPLED_VALUES // (depth * math.prod(stack.shape)), 2, 32)
    places = (np.arange(count) + 0.5) / count * (stack.count - depth + 1)
    return [range(start, start + depth) for start in np.unique(places.astype(int)).tolist()]


def shared_noise(stack: Stack, allowed: Allowed = ANYTHING) -> Noise | None:
    """The noise of a volume's slices, pooled. None if the user has said what it is."""
    runs = sampled_runs(stack)
    if stack.noise(runs[0].start) is not None:
        return None
    indices = sorted({index for run in runs for index in run})
    most = np.clip(_SAMPLED_VALUES // (2 * math.prod(stack.shape)), 1, _NOISE_FRAMES)
    read = map(stack.read, indices[:: math.ceil(len(indices) / most)])
    frames = [own if gaps is None else np.where(gaps, np.nan, own) for own, gaps in read]
    return estimate_frames(frames, allowed)


@dataclass(frozen=True)
class _Plane:
    """How one channel's patches are brought to white noise of unit variance."""

    channel: int
    centre: float
    unit: float
    whitener: np.ndarray | None

    @classmethod
    def of(cls, frame: Frame, channel: int, shape: tuple[int, ...]) -> "_Plane":
        noise, whitener = frame.steady_plane(channel), None
        if isinstance(noise, CorrelatedNoise):
            powers, axes = np.linalg.eigh(noise._patch_correlation(shape[1:]))
            whitener = (axes / np.sqrt(np.maximum(powers, _LEAST_POWER))).astype(np.float32)
        values = frame.planes[channel]._unclipped()._stabilise(frame.pixels[::4, ::4, channel])
        unit = float(np.mean(noise.sigma)) or float(np.std(values)) or 1.0
        return cls(channel, float(np.median(values)), unit, whitener)

    def read(self, frames: Sequence[Frame], window: Window) -> tuple[np.ndarray, np.ndarray]:
        """A block of centred values, and the variance of their noise in a shape that fits it."""
        own = self.channel
        planes = (f.planes[own]._unclipped()._stabilise(f.pixels[window][..., own]) for f in frames)
        block = [(np.asarray(plane, np.float64) - self.centre) / self.unit for plane in planes]
        sigmas = np.broadcast_arrays(*(np.atleast_2d(f.sigmas(window)[..., own]) for f in frames))
        variances = np.maximum((np.array(sigmas) / self.unit) ** 2, 1e-6)
        return np.array(block, np.float32).clip(-_WILDEST, _WILDEST), variances.astype(np.float32)

    def probe(self, probes: Sequence[Callable[[Window], np.ndarray]], window: Window) -> np.ndarray:
        """The same block of the frames' probes."""
        return np.array(
            [draw(window)[..., self.channel] / self.unit for draw in probes], np.float32
        )

    def cut(
        self, block: np.ndarray, variances: np.ndarray, corners: np.ndarray, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whitened patches, which all start in one slice, and the sigma of each."""
        boxes = np.empty((len(corners), *shape), np.float32)
        if variances[0].size == 1:
            sigmas = np.full(len(corners), np.sqrt(variances[corners[0, 0] :][: shape[0]].mean()))
        else:
            cut_boxes(variances, corners, boxes)
            sigmas = np.sqrt(boxes.mean(axis=(1, 2, 3)))
        cut_boxes(block, corners, boxes)
        boxes *= (1 / sigmas)[:, None, None, None]
        if self.whitener is not None:
            boxes = (boxes.reshape(-1, len(self.whitener)) @ self.whitener).reshape(boxes.shape)
        return boxes, sigmas

    def filtered(
        self, mixture: BoxMixture, block: np.ndarray, variances: np.ndarray, grid: list[np.ndarray]
    ) -> np.ndarray:
        """The weighted mean of the denoised patches, whose corners `grid` lists slice by slice."""
        tapers = [np.kaiser(side, _TAPER).astype(np.float32) for side in mixture.shape]
        window = functools.reduce(np.multiply.outer, tapers)
        total, weight = np.zeros_like(block), np.zeros_like(block)
        for corners in grid:
            boxes, sigmas = self.cut(block, variances, corners, mixture.shape)
            weights = mixture.filter(boxes.reshape(len(boxes), -1))
            if self.whitener is not None:
                flat = boxes.reshape(-1, len(self.whitener)) @ np.linalg.inv(self.whitener)
                boxes = flat.reshape(boxes.shape)
            add_boxes(boxes, weights / sigmas, window, corners, total)
            weight[tuple(corners.T)] = weights / sigmas**2
        for axis, taper in enumerate(tapers):  # Spread each corner's weight over its patch.
            lines, weight = np.moveaxis(weight, axis, 0), np.zeros_like(block)
            for shift, height in enumerate(taper):
                np.moveaxis(weight, axis, 0)[shift:] += height * lines[: len(lines) - shift]
        return total / np.maximum(weight, np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Volume:
    """The `Method` for slices through one scene."""

    #: The noise that was estimated, if the user gave none.
    noise: Noise | None
    #: For each noisy channel, its mixture, and the one that the probed volume would have given.
    models: list[tuple[_Plane, BoxMixture, BoxMixture]]
    slab: int
    reach = _SIDE - 1

    @staticmethod
    def slab_of(stack: Stack) -> int:
        return int(np.clip(_SLAB_VALUES // math.prod(stack.shape), 4, 64))

    @classmethod
    def learn(cls, stack: Stack, solver: Solver) -> "Volume":
        """Fit a mixture to each channel that has noise, reading only the `sampled_runs`."""
        noise, runs = shared_noise(stack), sampled_runs(stack)
        shape = tuple(min(_SIDE, side) for side in (stack.count, *stack.shape[:2]))
        frame = functools.lru_cache(_SIDE)(lambda i: Frame.of(stack, i, solver, noise))
        rng, places = np.random.default_rng(0), np.subtract(stack.shape[:2], shape[1:]) + 1
        planes: dict[int, _Plane] = {}
        boxes: dict[int, list[np.ndarray]] = {}
        for done, run in enumerate(runs):
            solver.progress("learning from the volume", done, len(runs))
            frames = [frame(index) for index in run]
            chosen = rng.choice(places.prod(), min(places.prod(), _PATCHES // len(runs)), False)
            corners = np.column_stack([0 * chosen, *np.divmod(chosen, places[1])])
            for own in range(len(frames[0].planes)):
                if noisy := [one for one in frames if one.sigmas()[..., own].any()]:
                    plane = planes[own] = planes.get(own) or _Plane.of(noisy[0], own, shape)
                    block, variances = plane.read(frames, WHOLE)
                    probe = plane.probe(
                        [one.probe(i) for i, one in enumerate(frames, run[0])], WHOLE
                    )
                    cuts = (plane.cut(one, variances, corners, shape)[0] for one in (block, probe))
                    boxes.setdefault(own, []).append(np.stack(list(cuts)))
        models = []
        for own, plane in planes.items():
            noisy_boxes, probe_boxes = np.concatenate(boxes.pop(own), axis=1)
            groups = cluster(noisy_boxes, _COMPONENTS)
            # A mixture follows the noise that it is learned from, which the probe must show too.
            probed = BoxMixture.fit(noisy_boxes + np.float32(PROBE) * probe_boxes, groups)
            models.append((plane, BoxMixture.fit(noisy_boxes, groups), probed))
        solver.progress("learning from the volume", len(runs), len(runs))
        return cls(noise, models, cls.slab_of(stack))

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        frames: dict[int, Frame] = {}
        for start in wanted[:: self.slab]:
            slab = range(start, min(start + self.slab, wanted.stop))
            near = stack.around(slab, self.reach)
            frames = {index: frames[index] for index in near if index in frames}
            for index in near:
                frames[index] = frames.get(index) or Frame.of(stack, index, solver, self.noise)
            yield from self._slab(frames, slab, stack.count, solver)

    def _slab(
        self, frames: dict[int, Frame], slab: range, count: int, solver: Solver
    ) -> Iterator[np.ndarray]:
        probes = {index: frame.probe(index) for index, frame in frames.items()}
        height, width, channels = frames[slab.start].pixels.shape
        results = np.zeros((len(slab), height, width, channels), np.float32)
        follows = np.zeros((len(slab), -(-height // CELL), -(-width // CELL), channels), "f")

        def tile(job: tuple[tuple[_Plane, BoxMixture, BoxMixture], int, int]) -> None:
            (plane, mixture, probed_mixture), top, left = job
            kept = slab, range(height)[top:][:_TILE], range(width)[left:][:_TILE]
            read, grid = _grid(kept, (count, height, width), mixture.shape)
            window = slice(read[1].start, read[1].stop), slice(read[2].start, read[2].stop)
            block, variances = plane.read([frames[index] for index in read[0]], window)
            probe = plane.probe([probes[index] for index in read[0]], window)
            pairs = zip(kept, read, strict=True)
            inner = tuple(slice(own.start - at.start, own.stop - at.start) for own, at in pairs)
            result = plane.filtered(mixture, block, variances, grid)[inner]
            block += np.float32(PROBE) * probe
            probed = plane.filtered(probed_mixture, block, variances, grid)[inner]
            results[:, top : top + _TILE, left : left + _TILE, plane.channel] = result
            cells = following(*(np.moveaxis(a, 0, 2) for a in (probe[inner], probed, result)))
            into = follows[:, top // CELL :, left // CELL :, plane.channel]
            into[:, : cells.shape[0], : cells.shape[1]] = np.moveaxis(cells, 2, 0)

        def blend(index: int) -> np.ndarray:
            frame, probe, at = frames[index], probes[index](WHOLE), index - slab.start
            noisy = frame.stabilised(frame.pixels)
            flat = frame.denoised(noisy, 1.0, solver)
            flat_follows = following(
                probe, frame.denoised(noisy + PROBE * probe, 1.0, solver), flat
            )
            for plane, *_ in self.models:
                own = np.s_[..., plane.channel]
                if (variance := _variance(frame, plane.channel)).all():
                    deep = results[at][own] * np.float64(plane.unit) + plane.centre
                    excess = follows[at][own] * np.float64(plane.unit**2) - flat_follows[own]
                    flat[own] = blended(noisy[own], flat[own], deep, excess, variance)
            return frame.in_own_units(flat)

        jobs = product(self.models, range(0, height, _TILE), range(0, width, _TILE))
        list(ordered_map(tile, jobs))
        # Small slices share out the cores better whole. Large ones would take too much memory.
        yield from (ordered_map if self.slab > 32 else map)(blend, slab)


def _variance(frame: Frame, channel: int) -> np.ndarray:
    """The variance of the white noise that would mislead a local estimate as much, by cell."""
    noise = frame.steady_plane(channel)
    variance = frame.level**2 * noise._white_variance(frame.pixels[..., channel])
    return np.maximum(pooled(variance), 1e-6 * variance.mean()) if variance.ndim else variance


def _grid(
    kept: tuple[range, ...], sides: tuple[int, ...], shape: tuple[int, ...]
) -> tuple[list[range], list[np.ndarray]]:
    """The block that holds all patches that touch `kept`, and their corners in it, by slice.

    The grid is the whole volume's, so blocks meet without seams. Each layer of it is shifted.
    """
    read = [
        range(max(0, own.start - box + 1), min(side, own.stop + box - 1))
        for own, side, box in zip(kept, sides, shape, strict=True)
    ]

    def starts(axis: int, shift: int) -> np.ndarray:
        last = sides[axis] - shape[axis]
        every = np.arange(read[axis].start, read[axis].stop - shape[axis] + 1)
        return every[((every + shift) % _STRIDE == 0) | (every == 0) | (every == last)]

    layers = []
    for front in starts(0, 0):
        turn = front // _STRIDE
        axes = [front], starts(1, turn), starts(2, turn + turn // _STRIDE)
        corners = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
        layers.append(corners - [own.start for own in read])
    return read, layers
