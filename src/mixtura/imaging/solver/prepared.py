"""`PreparedFrame`: a frame whose noise has been made signal-independent and Gaussian.

The solver's terms do that inside one problem. This is for methods that work beside the solver:
on a frame's own patches, or across the frames of a stack.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from mixtura._progress import silent
from mixtura.imaging.channels import Redundancy
from mixtura.imaging.intensity import sample_grid
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.compound import ChannelNoise, IrregularNoise, ScaledNoise
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.base import Identity
from mixtura.imaging.operators.sampling import Mask
from mixtura.imaging.risk import own_generator
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame import missing_values, restore_frame
from mixtura.imaging.tiling import VALUES_AT_ONCE, Window, in_bands, weight_of

WHOLE: Window = slice(None), slice(None)
#: In units of the noise, values are clipped to this, so that their squares fit in float32.
MOST_SIGMAS = 1e6
# Float32 rounds values of up to so many sigmas by under a thousandth of one, and has room for the
# squares of those within this factor of 1.
_FLOAT32_SIGMAS = 1e4
_FLOAT32_RANGE = 1e15
# A probe repeats with this period, so that any window of it is cheap.
_PROBE_PERIOD = 256
# Smaller than a picture's tiles, to leave room for the frames around.
_TILE_SIDE = 700


def values_and_holes(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The plain values of a frame that may be masked, and where they are missing."""
    masks = [Mask(np.ma.getmaskarray(frame))] if np.ma.is_masked(frame) else []
    values = np.ma.getdata(frame)
    return values, missing_values(values, masks)


@dataclass(frozen=True)
class PreparedFrame:
    """Pixels (H, W, C) without holes, stripes or impulses, and the noise that is left on them.

    `stabilised` gives them after that noise's variance-stabilising transform, such as Anscombe's
    for photons, and `destabilised` takes a result back.
    """

    pixels: np.ndarray
    noise: Noise
    #: Its place in a stack, which seeds its draws of noise.
    index: int = 0
    #: How many times stronger than `noise` it is on this frame.
    level: float = 1.0
    #: Whether `noise` is only the nearest kind to what a blind gate finds.
    is_irregular: bool = False

    @classmethod
    def of(
        cls,
        pixels: np.ndarray,
        missing: np.ndarray | None,
        noise: Noise,
        solver: Solver,
        index: int = 0,
    ) -> "PreparedFrame":
        """From a frame as it was recorded."""
        is_irregular = noise.is_irregular()
        pixels, _, noise = noise.remove_faults(pixels, missing)
        if missing is not None:
            quiet = replace(solver, progress=silent)
            scene = restore_frame(pixels.astype(np.float64), missing, Identity(), noise, quiet)
            # The fillings get noise too, or they would pass for the best of the evidence.
            pixels = np.where(missing, noise.sample(scene, own_generator(1, index)), pixels)
        noise = noise.approximated_on(pixels)
        return cls(np.atleast_3d(pixels), noise, index, is_irregular=is_irregular)

    @property
    def n_channels(self) -> int:
        return self.pixels.shape[2]

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """Its pixels on the `sample_grid`, as float64."""
        return self.pixels[sample_grid(self.pixels.shape)].astype(np.float64)

    @functools.cached_property
    def channel_noises(self) -> list[Noise]:
        """The noise of each channel."""
        shape = self.pixels.shape
        return [self.noise.cropped(shape, (*WHOLE, channel)) for channel in range(shape[2])]

    @functools.cached_property
    def stabilised_noise(self) -> Noise:
        """The signal-independent noise on `stabilised` values, without the `level`."""
        if self.noise.is_by_channel():
            return ChannelNoise([noise.underlying().stabilised() for noise in self.channel_noises])
        return self.noise.underlying().stabilised()

    def stabilised_noise_in(self, channel: int, window: Window = WHOLE) -> Noise:
        """The same, in one channel."""
        return self.stabilised_noise.cropped(self.pixels.shape, (*window, channel))

    def sigma(self, channel: int, window: Window = WHOLE) -> float | np.ndarray:
        """The standard deviation of a channel's `stabilised` values: a number, or a map."""
        return self.level * self.stabilised_noise_in(channel, window).sigma

    def sigmas(self) -> np.ndarray:
        """Those of all channels: (C,), or (H, W, C) where they are uneven."""
        return np.stack(np.broadcast_arrays(*map(self.sigma, range(self.n_channels))), axis=-1)

    def variance_ratio(self, other: "PreparedFrame") -> float:
        """This frame's noise variance over the other's, both on the other's scene."""
        grid = sample_grid(self.pixels.shape)
        scene = other.sample

        def by_channel(frame: PreparedFrame) -> np.ndarray:
            variance = frame.noise.cropped(frame.pixels.shape, grid).variance(scene)
            if np.ndim(variance) < 2:
                return np.broadcast_to(variance, scene.shape[2:])
            return np.asarray(np.broadcast_to(variance, scene.shape).mean(axis=0).mean(axis=0))

        mine = by_channel(self)
        theirs = by_channel(other)
        noisy = theirs > 0
        return float(np.mean(mine[noisy] / theirs[noisy])) if noisy.any() else 1.0

    def stabilised_channel(self, channel: int, values: np.ndarray) -> np.ndarray:
        """Any values of a channel, through the transform that stabilises its noise."""
        return self.channel_noises[channel].underlying().stabilise(values)

    @functools.cached_property
    def working_type(self) -> np.dtype:
        """Float32, for half the memory, wherever it rounds the values far below their noise."""
        if np.result_type(self.pixels.dtype, np.float32) == np.float32:
            return np.dtype(np.float32)
        extremes = np.array([[self.pixels.min()], [self.pixels.max()]])
        largest = abs(self.stabilised(extremes.repeat(self.n_channels, 1)[None])).max()
        sigma = min(np.mean(self.sigma(channel)) for channel in range(self.n_channels))
        fits = 1 / _FLOAT32_RANGE < largest < min(_FLOAT32_SIGMAS * sigma, _FLOAT32_RANGE)
        return np.dtype(np.float32 if fits else np.float64)

    def stabilised(self, pixels: np.ndarray | None = None) -> np.ndarray:
        """A new array of all channels: its own in the `working_type`, or others in float64."""
        dtype = self.working_type if pixels is None else np.float64
        pixels = self.pixels if pixels is None else pixels
        result = np.empty(pixels.shape, dtype)

        def fill(rows: slice) -> None:
            for channel in range(self.n_channels):
                values = pixels[rows, :, channel]
                result[rows, :, channel] = self.stabilised_channel(channel, values)

        in_bands(fill, *pixels.shape[:2])
        return result

    def destabilised(self, values: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The scene that denoised, stabilised `values` stand for."""
        scene = np.empty(values.shape, dtype)

        def fill(rows: slice) -> None:
            for channel, noise in enumerate(self.channel_noises):
                own = noise.cropped(values.shape[:2], (rows, slice(None)))
                band = own.destabilise(values[rows, :, channel].astype(np.float64))
                scene[rows, :, channel] = cast(band, scene.dtype)

        in_bands(fill, *values.shape[:2])
        return scene

    def denoised(
        self, values: np.ndarray, factor: float | np.ndarray, solver: Solver
    ) -> np.ndarray:
        """Stabilised `values`, whose noise is `factor` times this frame's, under the prior."""
        noise: Noise = ScaledNoise(self.stabilised_noise, self.level * factor)
        if self.is_irregular:
            noise = IrregularNoise(noise)
        lean = replace(solver, progress=silent, side=_TILE_SIDE)
        if weight_of(values.shape) >= VALUES_AT_ONCE:
            lean = replace(lean, tiles_at_once=1)
        return restore_frame(values, None, Identity(), noise, lean)

    def probe(self, channel: int, window: Window = WHOLE) -> np.ndarray:
        """A window of one more draw of a channel's stabilised noise. It is always the same draw."""
        rows = np.arange(self.pixels.shape[0])[window[0]] % _PROBE_PERIOD
        columns = np.arange(self.pixels.shape[1])[window[1]] % _PROBE_PERIOD
        standard = self._standard_probe[..., channel][rows][:, columns]
        return np.multiply(standard, self.sigma(channel, window), dtype=np.float64)

    @functools.cached_property
    def _standard_probe(self) -> np.ndarray:
        """One period of the probe, with a variance of 1."""
        corner = np.s_[:_PROBE_PERIOD, :_PROBE_PERIOD]
        noise = self.stabilised_noise.cropped(self.pixels.shape, corner)
        draw = noise.sample(np.zeros(self.pixels[corner].shape), own_generator(2, self.index))
        channels = range(self.n_channels)
        if found := Redundancy.find(self.pixels, None):  # A copy of a channel has its noise too.
            draw = draw[..., [found.sources.get(channel, channel) for channel in channels]]
            draw[..., list(found.blanks)] = 0
        for channel in channels:
            sigma = self.stabilised_noise_in(channel, corner).sigma
            draw[..., channel] /= np.maximum(sigma, np.finfo(float).tiny)
        return draw.astype(np.float32)
