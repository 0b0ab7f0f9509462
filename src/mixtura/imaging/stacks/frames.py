"""A stack's frames, each brought to the point where its noise is plain and Gaussian."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mixtura._progress import silent
from mixtura.imaging.channels import Redundancy
from mixtura.imaging.intensity import sample_grid
from mixtura.imaging.noise.compound import ChannelNoise, IrregularNoise, ScaledNoise
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.sampling import Mask
from mixtura.imaging.risk import own_generator
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame import missing_values, restore_frame
from mixtura.imaging.solver.frame_noise import NoiseLike, frame_noise
from mixtura.imaging.tiling import Window

WHOLE: Window = slice(None), slice(None)
# A probe repeats with this period, so that any window of it is cheap.
_PERIOD = 256
# Smaller than a picture's tiles, to leave room for the frames around.
_TILE_SIDE = 700


@dataclass(frozen=True)
class Stack:
    """`count` frames of one shape, channels last, which are read only when they are needed."""

    count: int
    shape: tuple[int, ...]
    #: The frame at an index, which may be masked.
    frame: Callable[[int], np.ndarray]
    #: What the user said of its noise.
    noise: Callable[[int], NoiseLike]

    def read(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """A frame's values, and where they are missing."""
        frame = self.frame(index)
        masks = [Mask(np.ma.getmaskarray(frame))] if np.ma.is_masked(frame) else []
        return np.ma.getdata(frame), missing_values(np.ma.getdata(frame), masks)

    def around(self, wanted: range, reach: int) -> range:
        """The frames within `reach` of the wanted ones."""
        return range(max(0, wanted.start - reach), min(self.count, wanted.stop + reach))


class Method(Protocol):
    """A way to restore a stack. A frame's result does not depend on which others are wanted."""

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        """The wanted frames, in the stack's units."""


@dataclass(frozen=True)
class Frame:
    """Pixels (H, W, C) without holes, stripes or impulses, and the noise that is left on them."""

    pixels: np.ndarray
    noise: Noise
    #: How many times stronger than `noise` it is on this frame.
    level: float = 1.0
    #: Whether `noise` is only the nearest kind to what a blind gate finds.
    is_irregular: bool = False

    @classmethod
    def of(
        cls,
        stack: Stack,
        index: int,
        solver: Solver,
        shared: Noise | None = None,
        operator: Operator | None = None,
    ) -> "Frame":
        """A frame with its own noise, or with the stack's `shared` one at its own level."""
        pixels, missing = stack.read(index)
        own = frame_noise(pixels, missing, operator or Identity(), stack.noise(index))
        frame = cls.mended(pixels, missing, own, solver, index)
        if shared is None:
            return frame
        other = replace(frame, noise=shared.without_faults())
        return replace(other, level=math.sqrt(frame.variance_over(other)))

    @classmethod
    def mended(
        cls,
        pixels: np.ndarray,
        missing: np.ndarray | None,
        noise: Noise,
        solver: Solver,
        index: int = 0,
    ) -> "Frame":
        """A frame without its faults. Each `index` has its holes filled with other noise."""
        is_irregular = noise.is_irregular()
        pixels, _, noise = noise.remove_faults(pixels, missing)
        if missing is not None:
            # The fillings get noise too, or they would pass for the best of the evidence.
            quiet = replace(solver, progress=silent)
            scene = restore_frame(pixels.astype(np.float64), missing, Identity(), noise, quiet)
            pixels = np.where(missing, noise.sample(scene, own_generator(1, index)), pixels)
        return cls(np.atleast_3d(pixels), noise.approximated_on(pixels), is_irregular=is_irregular)

    @functools.cached_property
    def planes(self) -> list[Noise]:
        """The noise of each channel."""
        shape = self.pixels.shape
        return [self.noise.cropped(shape, (*WHOLE, channel)) for channel in range(shape[2])]

    @functools.cached_property
    def steady(self) -> Noise:
        """The noise after `stabilised`, without the `level`."""
        if self.noise.is_by_channel():
            return ChannelNoise([plane.underlying().stabilised() for plane in self.planes])
        return self.noise.underlying().stabilised()

    def steady_plane(self, channel: int, window: Window = WHOLE) -> Noise:
        """The same, in one channel."""
        return self.steady.cropped(self.pixels.shape, (*window, channel))

    def sigmas(self, window: Window = WHOLE) -> np.ndarray:
        """The standard deviation after `stabilised`: (C,), or (H, W, C) where it is uneven."""
        planes = (self.steady_plane(channel, window) for channel in range(len(self.planes)))
        return self.level * np.stack(np.broadcast_arrays(*(own.sigma for own in planes)), axis=-1)

    def variance_over(self, other: "Frame") -> float:
        """This frame's noise over the other's, as a ratio of variances on the other's scene."""
        grid = sample_grid(self.pixels.shape)
        scene = other.pixels[grid].astype(np.float64)
        mine, theirs = (
            np.broadcast_to(noise.variance(scene), scene.shape).mean(axis=(0, 1))
            for noise in (frame.noise.cropped(frame.pixels.shape, grid) for frame in (self, other))
        )
        return float(np.mean(mine[theirs > 0] / theirs[theirs > 0])) if theirs.any() else 1.0

    def stabilised(self, pixels: np.ndarray) -> np.ndarray:
        """Any (H, W, C) values, through the transform that makes this frame's noise steady."""
        planes = (own.underlying().stabilise(pixels[..., c]) for c, own in enumerate(self.planes))
        return np.stack(list(planes), axis=-1, dtype=np.float64)

    def in_own_units(self, values: np.ndarray) -> np.ndarray:
        """The scene that denoised, stabilised values stand for."""
        return np.dstack([own.destabilise(values[..., c]) for c, own in enumerate(self.planes)])

    def denoised(
        self, values: np.ndarray, factor: float | np.ndarray, solver: Solver
    ) -> np.ndarray:
        """Stabilised `values`, whose noise is `factor` times this frame's, under the prior."""
        noise: Noise = ScaledNoise(self.steady, self.level * factor)
        noise = IrregularNoise(noise) if self.is_irregular else noise
        lean = replace(solver, progress=silent, side=_TILE_SIDE)
        return restore_frame(values, None, Identity(), noise, lean)

    def probe(self, index: int) -> Callable[[Window], np.ndarray]:
        """A function that gives any window of one more draw of the stabilised noise."""
        corner, shape = np.s_[:_PERIOD, :_PERIOD], self.pixels.shape
        blank = np.zeros(self.pixels[corner].shape)
        draw = self.steady.cropped(shape, corner).sample(blank, own_generator(2, index))
        if found := Redundancy.find(self.pixels, None):  # A copy of a channel has its noise too.
            draw = draw[..., [found.sources.get(own, own) for own in range(shape[2])]]
            draw[..., list(found.blanks)] = 0
        unit = (draw / np.maximum(self.sigmas(corner), np.finfo(float).tiny)).astype(np.float32)

        def within(window: Window) -> np.ndarray:
            rows, columns = (np.arange(shape[i])[window[i]] % _PERIOD for i in (0, 1))
            return unit[rows][:, columns] * (self.level * self.sigmas(window))

        return within
