"""Deblurring one frame, block by block: as light on a ground, or as a photograph."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from mixtura._progress import silent
from mixtura.imaging.intensity import IntensityMap, sample_grid, sorted_sample
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.whitening import REACH, whitening_filter
from mixtura.imaging.operators.base import Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.canvas import check_channels
from mixtura.imaging.operators.spreading import Spreading
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.lamps import Lamps
from mixtura.imaging.solver.terms.light import LightTerm
from mixtura.imaging.solver.terms.operator import OperatorTerm
from mixtura.imaging.swing import is_light_on_a_ground
from mixtura.imaging.tiling import tiles

# A block has about this many values. A larger one takes more memory, and spends less of its time
# on margins. A frame of up to two blocks is solved whole.
_BLOCK_VALUES = 2_500_000
# Its margin is this many of the PSF's sides, and this many pixels more. Less shows seams sooner.
_MARGIN_SIDES, _MARGIN_PIXELS = 2, 32
# With more of its values missing, too few would be left after whitening, which spreads each hole.
_FEW_MISSING = 0.02


def deblurred(
    frame: np.ndarray,
    missing: np.ndarray | None,
    operator: Operator,
    blur: Blur,
    noise: Noise,
    solver: Solver,
    dtype: np.dtype,
) -> np.ndarray:
    """The scene behind `frame`, for an `operator` that is the convolution `blur`."""
    check_channels(blur.psf, frame.shape)
    margin = _MARGIN_SIDES * max(blur.psf.shape[:2]) + _MARGIN_PIXELS
    side = max(math.isqrt(_BLOCK_VALUES // math.prod(frame.shape[2:])), 4 * margin)
    blocks = tiles(frame.shape, margin, 1, side)
    if len(blocks) == 1 or frame.size <= 2 * _BLOCK_VALUES:
        return BlurredFrame(_floats(frame), missing, operator, blur, noise).solved(solver, dtype)
    growth = np.subtract(blur.psf.shape[:2], 1)
    scene = np.empty((*np.add(frame.shape[:2], growth), *frame.shape[2:]), dtype)
    span = IntensityMap.fit(sorted_sample(frame), 0.0).scale
    for done, block in enumerate(blocks, 1):
        holes = None if missing is None else missing[block.read]
        values = frame[block.read]
        if holes is not None and holes.all():
            values, holes = np.full_like(values, np.median(frame[~missing])), None  # type: ignore
        own = noise.cropped(frame.shape, block.read)
        problem = BlurredFrame(_floats(values), holes, blur, blur, own, span=span)
        part = problem.solved(replace(solver, progress=silent), dtype)
        # Each block also fills the scene's border beyond it, which the next one overwrites.
        kept, inner = (
            tuple(
                slice(at.start + (more // 2 if first.start else 0), at.stop + more)
                for at, first, more in zip(window, block.kept, growth, strict=True)
            )
            for window in (block.kept, block.inner)
        )
        scene[kept] = part[inner]
        solver.progress("restoring", done, len(blocks))
    return scene


def _floats(values: np.ndarray) -> np.ndarray:
    """Integers take the arithmetic of their floats, so that both give the very same result."""
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


@dataclass(frozen=True)
class BlurredFrame:
    """A blurred frame, or a block of one whose range is `span`."""

    values: np.ndarray
    missing: np.ndarray | None
    operator: Operator
    blur: Blur
    noise: Noise
    #: A further standard deviation of each value.
    error: np.ndarray | None = None
    span: float | None = None

    def solved(self, solver: Solver, dtype: np.dtype) -> np.ndarray:
        lamps = Lamps.find(self.values, self.missing, self.blur, self.noise)
        if not lamps:
            return self.without_lamps(solver, dtype)
        missing = lamps.hidden if self.missing is None else lamps.hidden | self.missing
        rest = replace(self, values=self.values - lamps.light, missing=missing, error=lamps.error)
        scene = lamps.added_to(rest.without_lamps(solver, np.dtype(float)))
        # Through the frame's floats, so that an integer result is the float one, rounded.
        return cast(cast(scene, self.values.dtype), dtype)

    def without_lamps(self, solver: Solver, dtype: np.dtype) -> np.ndarray:
        values, missing, noise = self.values, self.missing, self.noise
        # The term of light takes grain for white noise, so it must have more to gain there.
        times = 1 if noise.underlying().is_white else 3
        if self._noise_grows_with_light() or is_light_on_a_ground(values, missing, times):
            spreading = Spreading(self.blur.psf, values.shape, 2)
            term = LightTerm(values, missing, spreading, noise, solver.preset, self.error)
            return solver.solve(term, dtype)
        whitened = self.whitened()
        scene = solver.solve((whitened or self).as_photograph(solver.preset, solver.tuned), dtype)
        return scene[REACH:-REACH, REACH:-REACH] if whitened else scene

    def as_photograph(self, preset: str, tuned: bool) -> OperatorTerm:
        """Its data term by least squares. The arguments are those of `OperatorTerm`."""
        options = preset, self.error, self.span, tuned
        return OperatorTerm(self.values, self.missing, self.operator, self.noise, *options)

    def _noise_grows_with_light(self) -> bool:
        noise, values = self.noise.underlying(), self.values
        if noise.is_signal_independent:
            return False
        known = values if self.missing is None else values[~self.missing]
        grid = sample_grid(values.shape)
        part = noise.cropped(values.shape, grid)
        ends = (np.full(values[grid].shape, end, float) for end in (known.min(), known.max()))
        dark, bright = (np.mean(part.variance(end)) for end in ends)
        return bool(bright > dark)

    def whitened(self) -> "BlurredFrame | None":
        """The problem under white noise, if it is not yet. Its scene is wider by `REACH`."""
        noise, missing = self.noise.underlying(), self.missing
        correlated = None if noise.is_white else noise.as_correlated(self.values.shape)
        if not (correlated and correlated.sigma):
            return None
        values = self.values.astype(np.float64)
        if missing is not None:
            if missing.mean() > _FEW_MISSING:
                return None
            values = fill_holes(values, missing)
            missing = scipy.ndimage.maximum_filter(missing, 3, axes=(0, 1))
        kernel, sigma = whitening_filter(correlated, values.shape)

        def filtered(image: np.ndarray) -> np.ndarray:
            own = kernel.reshape(kernel.shape + (1,) * (image.ndim - 2))
            return scipy.ndimage.convolve(image, own, mode="nearest")

        psf = self.blur.psf
        blur = Blur(filtered(np.pad(psf, [(REACH, REACH)] * 2 + [(0, 0)] * (psf.ndim - 2))))
        white = GaussianNoise(sigma)
        return BlurredFrame(filtered(values), missing, blur, blur, white, self.error, self.span)
