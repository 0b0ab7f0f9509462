"""Deblurring a volume: the one solver, with a 3-D blur and the 2-D prior in each direction.

The data term is that of light, and the prior's step is the mean of its steps on the slices along
some of the axes.

A block of a channel is laid out (H, W, N), so the solver sees its slices as channels.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura._files import PathLike
from mixtura._parallel import ordered_map
from mixtura._progress import silent
from mixtura.imaging.noise.bright import with_photons
from mixtura.imaging.noise.compound import ChannelNoise
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.blur import MAX_SIDE, Blur, load_psf
from mixtura.imaging.operators.measured import mended_volume
from mixtura.imaging.operators.spreading import Spreading, psf_deviations
from mixtura.imaging.priors.passes import Prior, Sigma
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame_noise import frame_noise
from mixtura.imaging.solver.prepared import PreparedFrame, values_and_holes
from mixtura.imaging.solver.terms.light import LightTerm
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
# The specimen is taken to go on this many voxels beyond a block. They stand in for all the rest.
_BEYOND = 8
# The noise is estimated from at most so many slices and values, and its gain from so many runs.
_NOISE_SLICES, _NOISE_VALUES, _NOISE_RUNS = 16, 1 << 22, 4
# Slices are denoised together up to this size. More would leave the cache.
_PIXELS_A_CALL = 100_000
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


class _SliceNoise(ChannelNoise):
    """Each slice's own noise, inside one problem."""

    def white_variance(self, clean: np.ndarray) -> np.ndarray:
        pairs = self._paired(clean)
        return np.dstack([np.broadcast_to(own.white_variance(x), x.shape) for own, x in pairs])

    def underlying(self) -> Noise:
        return _SliceNoise([own.underlying() for own in self.noises])

    def clipping_range(self) -> tuple[float, float]:
        lows, highs = zip(*(own.clipping_range() for own in self.noises), strict=True)
        return min(lows), max(highs)


class _ThreeAxesStep(PriorStep):
    """The mean of the prior's steps on the slices of each direction that is thick enough."""

    def __init__(
        self, prior: Prior | None, preset: str, shape: tuple[int, ...], **options: Any
    ) -> None:
        super().__init__(prior, preset, shape[:2], **options)
        self.denoiser = replace(self.denoiser, views=1)

    def axes(self, turn: int) -> list[int]:
        """Those along which the block is sliced in this turn."""
        return [0, 1, 2]

    def tiled(
        self, frame: np.ndarray, sigma: Sigma, turn: int, needed: np.ndarray | None = None
    ) -> np.ndarray:
        axes = [2] if frame.shape[2] < _PATCH_SIDE else self.axes(turn)
        total = np.zeros_like(frame)
        for axis in axes:
            slices, into = np.moveaxis(frame, axis, 0), np.moveaxis(total, axis, 0)
            count = max(1, _PIXELS_A_CALL // slices[0].size)
            groups = [np.s_[first : first + count] for first in range(0, len(slices), count)]
            denoised = partial(self._together, sigma=sigma, turn=turn + axis)
            steps = ordered_map(denoised, [slices[group] for group in groups])
            for group, step in zip(groups, steps, strict=True):
                into[group] += step
        return total / np.float32(len(axes))

    def _together(self, slices: np.ndarray, sigma: Sigma, turn: int) -> np.ndarray:
        """One above the other, slices take one call. Their seams lie in the block's margins."""
        return self.whole(slices.reshape(-1, slices.shape[2]), sigma, turn).reshape(slices.shape)


class _AlternatingStep(_ThreeAxesStep):
    """The stack's own slices in one turn, and the sections across them in the next.

    On drawn specimens that loses nothing, and halves the prior's work. Over the many turns of
    "best", though, the solver's momentum would build the alternation up.
    """

    def axes(self, turn: int) -> list[int]:
        return [0, 1] if turn % 2 else [2]


@dataclass(frozen=True)
class Deconvolution:
    """The `Method` that undoes a PSF (d, h, w)."""

    psf: np.ndarray
    thickness: int
    #: That of all slices, unless the user has said what it is.
    noise: Noise | None = None
    learns = True

    @classmethod
    def of(cls, psf: np.ndarray, stack: Stack) -> "Deconvolution":
        """The method, before it has learned its `noise`."""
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
        return _MARGIN_VOXELS + math.ceil(_MARGIN_SIGMAS * psf_deviations(self.psf, 3)[axis])

    @property
    def _flat_blur(self) -> Blur:
        return Blur(self.psf.sum(axis=0))

    def _frame(self, stack: Stack, index: int, solver: Solver) -> PreparedFrame:
        if self.noise is not None:
            stack = replace(stack, noise=lambda _: self.noise)
        return stack.prepared(index, solver, operator=self._flat_blur)

    def learn(self, stack: Stack, solver: Solver) -> "Deconvolution":
        """Estimate the noise from some slices, one above the other as one picture."""
        indices = stack.sampled_frames()
        if stack.noise(indices[0]) is not None:
            return self
        most = np.clip(_NOISE_VALUES // math.prod(stack.shape), 1, _NOISE_SLICES)
        chosen = np.array_split(indices, min(most, len(indices)))
        column = np.ma.concatenate([stack.frame(int(own[len(own) // 2])) for own in chosen])
        noise = frame_noise(*values_and_holes(column), self._flat_blur, None, solver.prior)
        if noise.underlying().is_signal_independent:
            runs = stack.sampled_runs()
            runs = runs[len(runs) // 8 :: math.ceil(len(runs) / _NOISE_RUNS)]
            volumes = [np.ma.stack([stack.frame(index) for index in run]) for run in runs]
            noise = with_photons(
                noise, [np.ma.filled(own.astype(float), np.nan) for own in volumes], 3
            )
        return replace(self, noise=noise)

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
        # Where none is needed it is zero, since rounding must not take black below that.
        least = np.min([frame.pixels.min(axis=(0, 1)) for frame in frames], axis=0)
        offsets = np.where(abs(least) > 2 * np.ptp(frames[inner.start].pixels, (0, 1)), least, 0)
        results = np.empty((*shape, inner.stop - inner.start), np.float32)
        step = _ThreeAxesStep if solver.preset == "best" else _AlternatingStep
        for channel, tile in product(range(shape[2]), tiles(shape, margin, 1, side)):
            index = *tile.read, channel
            block = np.dstack([frame.pixels[index] for frame in frames])
            noise = _SliceNoise([frame.noise.cropped(shape, index) for frame in frames])
            blur = Spreading(np.moveaxis(self.psf, 0, 2), block.shape, 3, [_BEYOND] * 3)
            term = LightTerm(block, None, blur, noise, solver.preset)
            scene = solver.solve(term, np.dtype(float), step)[blur.seen]
            results[(*tile.kept, channel)] = scene[(*tile.inner, inner)] - offsets[channel]
        return (results[..., z] + offsets.astype(np.float64) for z in range(results.shape[3]))
