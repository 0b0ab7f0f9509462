"""The scene behind a blurred frame: as light on a ground, as a photograph, or as both in turn."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from mixtura._parallel import ordered_map
from mixtura._progress import silent
from mixtura.imaging.intensity import sample_grid
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.whitening import REACH, whitening_filter
from mixtura.imaging.operators.base import Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.spreading import Spreading
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.terms.light import GLANCE, LightTerm
from mixtura.imaging.solver.terms.operator import OperatorTerm
from mixtura.imaging.swing import is_light_on_a_ground
from mixtura.imaging.tiling import Tile, Window, tiles_around

# With more of its values missing, too few would be left after whitening, which spreads each hole.
_FEW_MISSING = 0.02
# A lamp is sharpened from this many pixels around it, beyond the PSF's side.
_SURROUNDINGS = 16
# A wider stretch of lamps than this many such margins is cut up, which bounds the memory.
_LAMP_MARGINS = 10
# The share of its glare that is taken to be wrong.
_GLARE_ERROR = 0.2
# A highlight that stays under this many times the limit after a few steps needs no more of them.
_TALL = 2


def scene_shape(frame: np.ndarray, blur: Blur) -> tuple[int, ...]:
    """That of all the scene whose light reaches the frame."""
    return *np.add(frame.shape[:2], blur.psf.shape[:2]) - 1, *frame.shape[2:]


def paste(part: np.ndarray, scene: np.ndarray, block: Tile, blur: Blur) -> None:
    """Put the scene behind a block of the frame into that behind the whole."""
    growth = np.subtract(blur.psf.shape[:2], 1)
    # Each block also fills the scene's border beyond it, which the next one overwrites.
    kept, inner = (
        tuple(
            slice(at.start + (more // 2 if first.start else 0), at.stop + more)
            for at, first, more in zip(window, block.kept, growth, strict=True)
        )
        for window in (block.kept, block.inner)
    )
    scene[kept] = part[inner]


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

    @cached_property
    def clipped(self) -> np.ndarray:
        """Where the light was at least as much as could be recorded."""
        clipped = self.values >= self.noise.clipping_range()[1]
        return clipped if self.missing is None else clipped & ~self.missing

    def within(self, window: Window) -> "BlurredFrame":
        missing = None if self.missing is None else self.missing[window]
        noise = self.noise.cropped(self.values.shape, window)
        return replace(self, values=self.values[window], missing=missing, noise=noise)

    def solved(self, solver: Solver, dtype: np.dtype) -> np.ndarray:
        if self._noise_grows_with_light() or self._is_light_on_a_ground():
            return solver.solve(self.as_light(solver.preset), dtype)
        if not self.clipped.any():
            return self.solved_as_photograph(solver, dtype)
        # A lamp is too bright for least squares: a small error on it rings as strongly as the
        # scene. So the light above the limit is taken out first, and the values that it reached
        # are trusted less (after Whyte, Sivic and Zisserman, 2014).
        excess, unclipped = self._beyond_the_limit(solver)
        glare = self.blur.apply(excess)
        rest = replace(self, values=unclipped - glare, error=_GLARE_ERROR * abs(glare))
        # Through the frame's floats, so that an integer result is the float one, rounded.
        return cast(rest.solved_as_photograph(solver, excess.dtype) + excess, dtype)

    def _is_light_on_a_ground(self) -> bool:
        # The term of light takes grain for white noise, so it must have more to gain there.
        times = 1 if self.noise.underlying().is_white else 3
        if not is_light_on_a_ground(self.values, self.missing, times):
            return False
        clipped = self.clipped
        if not clipped.any():
            return True
        # A street at night looks so too, but only for its lamps.
        lit = scipy.ndimage.maximum_filter(clipped, self.blur.psf.shape[:2], axes=(0, 1))
        ignored = lit if self.missing is None else lit | self.missing
        return bool(ignored.all()) or is_light_on_a_ground(self.values, ignored, times)

    def as_light(self, preset: str) -> LightTerm:
        spreading = Spreading(self.blur.psf, self.values.shape, 2)
        return LightTerm(self.values, self.missing, spreading, self.noise, preset)

    def _beyond_the_limit(self, solver: Solver) -> tuple[np.ndarray, np.ndarray]:
        """The scene's light above the limit, and the values as they were before clipping.

        Both come from the term of light, on the parts of the frame that have clipped values.
        """
        high, clipped = self.noise.clipping_range()[1], self.clipped
        excess = np.zeros(scene_shape(self.values, self.blur), self.values.dtype)
        unclipped = self.values.copy()
        margin = max(self.blur.psf.shape[:2]) + _SURROUNDINGS
        parts = tiles_around(clipped, margin, _LAMP_MARGINS * margin)
        # A lamp needs many data steps, and little of the prior.
        quick = replace(solver, preset="fast", progress=silent)

        def sharpened(part: Tile) -> np.ndarray:
            own = self.within(part.read)
            scene = quick.solve(own.as_light(GLANCE), excess.dtype)
            low = scene.min()
            if scene.max() - low < _TALL * (high - low):
                return scene
            return quick.solve(own.as_light("best"), excess.dtype)

        for part, scene in zip(parts, ordered_map(sharpened, parts), strict=True):
            paste(np.maximum(scene - high, 0), excess, part, self.blur)
            predicted = np.maximum(self.blur.apply(scene)[part.inner], high)
            np.copyto(unclipped[part.kept], predicted, where=clipped[part.kept])
        return excess, unclipped

    def solved_as_photograph(self, solver: Solver, dtype: np.dtype) -> np.ndarray:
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
