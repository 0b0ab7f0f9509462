"""Deblurring a volume: the one solver, with a 3-D blur and the 2-D prior in each direction.

It minimises sum((y - k * x)^2 / variance) / 2 - log p(x) by half-quadratic splitting, in which the
prior's step is the mean of its steps on the slices along each axis.

A block of a channel is laid out (H, W, N), so the solver sees its slices as channels.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from mixtura._files import PathLike
from mixtura._parallel import ordered_map
from mixtura._progress import silent
from mixtura.imaging.intensity import IntensityMap, sample_grid, sorted_sample
from mixtura.imaging.noise.compound import ChannelNoise
from mixtura.imaging.operators.base import Operator
from mixtura.imaging.operators.blur import MAX_SIDE, Blur, load_psf
from mixtura.imaging.operators.canvas import Canvas
from mixtura.imaging.operators.measured import mended_volume
from mixtura.imaging.priors.passes import Sigma
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.prepared import PreparedFrame
from mixtura.imaging.solver.terms.operator import OperatorTerm
from mixtura.imaging.stacks.stack import Stack, slabs
from mixtura.imaging.tiling import tiles

# A block, with its margins and the PSF's, has about this many voxels. A larger one takes more
# memory, and spends less of its time on margins.
_BLOCK_VOXELS = 5_000_000
_SMALLEST_TILE = 64
# A block's margin is this many of the PSF's standard deviations, and this many voxels more. Less is
# faster, and shows seams sooner.
_MARGIN_SIGMAS = 3
_MARGIN_VOXELS = 6
# A block with fewer slices has no room for a patch across them.
_PATCH_SIDE = 8
# Outer planes of a PSF that together hold this little of its light are left out.
_FAINT = 1e-4


def volume_psf(psf: ArrayLike | PathLike | Blur) -> np.ndarray:
    """A user's PSF as (d, h, w), with the sum one. A flat one blurs each slice alone."""
    if isinstance(psf, Blur):
        if psf.psf.ndim > 2:
            raise ValueError("a Blur is flat: give a volume's PSF as an array (d, h, w) or a file")
        return psf.psf[None]
    values = np.asarray(load_psf(psf, whole=True) if isinstance(psf, str | os.PathLike) else psf)
    if values.ndim not in (2, 3) or values.size == 0 or values.dtype.kind not in "buif":
        raise ValueError(
            f"a volume's PSF must be a 3-D array of numbers, not {values.dtype} of {values.shape}"
        )
    if max(values.shape) > MAX_SIDE:
        raise ValueError(f"a PSF may have {MAX_SIDE} pixels a side, and this is {values.shape}")
    values = np.array(values, np.float64, ndmin=3)
    if not np.isfinite(values).all():
        raise ValueError("the PSF holds NaN or infinity")
    if values.sum() <= 1e-9 * abs(values).sum():
        raise ValueError("the PSF must have a positive sum")
    values = mended_volume(values)
    for axis, side in enumerate(values.shape):
        light = abs(np.moveaxis(values, axis, 0)).sum(axis=(1, 2))
        outer = np.cumsum(light + light[::-1])[: (side - 1) // 2]
        cut = np.count_nonzero(outer < _FAINT * light.sum())
        values = values.take(range(cut, side - cut), axis)
    return values / values.sum()


class _VolumeBlur(Operator):
    """`Blur` along all three axes of (H, W, N)."""

    problem_kind = "deconvolve"
    keeps_constants = True

    def __init__(self, psf: np.ndarray, shape: tuple[int, ...]) -> None:
        self.borders = [((side - 1) // 2, side // 2) for side in psf.shape]
        scene = tuple(np.add(shape, psf.shape) - 1)
        self.canvas = Canvas(psf, scene, np.dtype(np.float32), axes=3)
        self.seen = tuple(slice(at, at + n) for (at, _), n in zip(self.borders, shape, strict=True))

    def apply(self, scene: np.ndarray) -> np.ndarray:
        return self.canvas.blurred(self.canvas.forward(scene))

    def adjoint(self, observed: np.ndarray) -> np.ndarray:
        canvas = self.canvas
        return canvas.inverse(canvas.transposed * canvas.forward(observed))[canvas.scene]

    def rough_inverse(self, observed: np.ndarray) -> np.ndarray:
        return np.pad(observed, self.borders, mode="edge")

    def solve_weighted(
        self, observed: np.ndarray, weights: np.ndarray | None, guess: np.ndarray, penalty: float
    ) -> np.ndarray:
        return self.canvas.solve(observed, weights, guess, penalty)


class _SliceNoise(ChannelNoise):
    """Each slice's own noise, inside one problem."""

    def white_variance(self, clean: np.ndarray) -> np.ndarray:
        pairs = self._paired(clean)
        return np.dstack([np.broadcast_to(own.white_variance(x), x.shape) for own, x in pairs])

    def uncensored(self, observed: np.ndarray, clean: np.ndarray) -> np.ndarray:
        pairs = enumerate(self._paired(observed))
        return np.dstack([own.uncensored(x, clean[..., z]) for z, (own, x) in pairs])


class _ThreeAxesStep(PriorStep):
    """The mean of the prior's steps on the slices of each direction that is thick enough."""

    def tiled(
        self, frame: np.ndarray, sigma: Sigma, turn: int, needed: np.ndarray | None = None
    ) -> np.ndarray:
        self.denoiser = replace(self.denoiser, views=1)
        axes = [2] if frame.shape[2] < _PATCH_SIDE else [0, 1, 2]
        total = np.zeros_like(frame)
        for axis in axes:
            slices = enumerate(np.moveaxis(frame, axis, 0))
            steps = ordered_map(lambda one: self.whole(one[1], sigma, turn + one[0]), slices)
            for into, step in zip(np.moveaxis(total, axis, 0), steps, strict=True):
                into += step
        return total / np.float32(len(axes))


@dataclass(frozen=True)
class Deconvolution:
    """The `Method` that undoes a PSF (d, h, w)."""

    psf: np.ndarray
    thickness: int
    #: The range and the typical noise variance of each channel, which all blocks must share.
    ranges: tuple[tuple[float, float], ...] = ()
    learns = True
    noise = None

    @classmethod
    def of(cls, psf: np.ndarray, stack: Stack) -> "Deconvolution":
        """The method, before it has learned its `ranges`."""
        volume = stack.volume_shape
        if 1 < stack.count < len(psf):
            # A PSF is often measured deeper than a specimen. Its middle stays in the middle.
            first = len(psf) // 2 - stack.count // 2
            psf = psf[first : first + stack.count]
            psf = psf / psf.sum()
        if np.any(np.greater(psf.shape, volume)):
            raise ValueError(f"the PSF, {psf.shape}, is larger than the volume, {volume}")
        return cls(psf, stack.slab_thickness())

    @property
    def reach(self) -> int:
        return self._margin(0)

    def _margin(self, axis: int) -> int:
        light = abs(np.moveaxis(self.psf, axis, 0)).sum(axis=(1, 2))
        offsets = np.arange(len(light)) - len(light) // 2
        sigma = math.sqrt(np.average(offsets**2, weights=light))
        return _MARGIN_VOXELS + math.ceil(_MARGIN_SIGMAS * sigma)

    def _frame(self, stack: Stack, index: int, solver: Solver) -> PreparedFrame:
        return stack.prepared(index, solver, operator=Blur(self.psf.sum(axis=0)))

    def learn(self, stack: Stack, solver: Solver) -> "Deconvolution":
        """Find the `ranges`, from the middle frame of each sampled run."""
        grid = sample_grid(stack.shape)
        values = []
        variances = []
        for run in stack.sampled_runs():
            frame = self._frame(stack, run[len(run) // 2], solver)
            values.append(frame.pixels[grid].astype(np.float64))
            noises = [noise.cropped(stack.shape[:2], grid) for noise in frame.channel_noises]
            variances.append(_SliceNoise(noises).white_variance(values[-1]))
        ranges = []
        for channel, variance in zip(np.vstack(values).T, np.vstack(variances).T, strict=True):
            typical = float(np.median(variance) or np.mean(variance))
            intensity = IntensityMap.fit(sorted_sample(channel), math.sqrt(typical))
            ranges.append((intensity.scale, typical))
        return replace(self, ranges=tuple(ranges))

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        for slab in slabs(wanted, self.thickness):
            near = stack.around(slab, self.reach)
            frames = [self._frame(stack, index, solver) for index in near]
            inner = slice(slab.start - near.start, slab.stop - near.start)
            yield from self._slab(frames, inner, replace(solver, progress=silent))

    def _slab(
        self, frames: list[PreparedFrame], inner: slice, solver: Solver
    ) -> Iterator[np.ndarray]:
        shape = frames[0].pixels.shape
        margin = max(self._margin(1), self._margin(2))
        area = _BLOCK_VOXELS // (len(frames) + len(self.psf))
        side = max(_SMALLEST_TILE, math.isqrt(area) - 2 * margin - max(self.psf.shape[1:]))
        # The results wait in float32, whose digits a large offset would use up.
        offsets = np.median(frames[inner.start].pixels[sample_grid(shape)], axis=(0, 1))
        results = np.empty((*shape, inner.stop - inner.start), np.float32)
        for channel, tile in product(range(shape[2]), tiles(shape, margin, 1, side)):
            index = *tile.read, channel
            block = np.dstack([frame.pixels[index] for frame in frames])
            noise = _SliceNoise([frame.noise.cropped(shape, index) for frame in frames])
            blur = _VolumeBlur(np.moveaxis(self.psf, 0, 2), block.shape)
            term = OperatorTerm(block, None, blur, noise, solver.preset, like=self.ranges[channel])
            step = _ThreeAxesStep(solver.prior, solver.preset, shape[:2])
            scene = solver.solve(term, np.dtype(float), step)[blur.seen]
            results[(*tile.kept, channel)] = scene[(*tile.inner, inner)] - offsets[channel]
        return (results[..., z] + offsets.astype(np.float64) for z in range(results.shape[3]))
