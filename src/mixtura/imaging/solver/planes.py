"""`Plane`: what an adaptive mixture sees of a frame. And blending its result into the prior's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mixtura.imaging.cells import pooled
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.priors.adaptive.denoiser import Block, PatchLattice, PatchSettings
from mixtura.imaging.risk import PROBE, Estimate, best_step
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.prepared import MOST_SIGMAS, WHOLE, PreparedFrame
from mixtura.imaging.tiling import Window, in_bands

# Values are divided by their noise, so its variance counts as at least this part of the typical.
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class Plane:
    """One stabilised channel, or the mean of them all, as ``(value - centre) / unit`` in float32.

    The frames of a stack share one, so that their patches can be compared.
    """

    channels: tuple[int, ...]
    #: The typical sigma of its noise.
    unit: float
    centre: float = 0.0

    @classmethod
    def of(cls, frame: PreparedFrame, channels: tuple[int, ...]) -> "Plane":
        """In units of this frame's noise, and not yet centred."""
        return cls(channels, float(np.mean(cls(channels, 1.0).noise(frame).sigma)))

    def noise(self, frame: PreparedFrame, window: Window = WHOLE) -> Noise:
        """Its noise in a frame, before the division by `unit`, and without the frame's level."""
        noises = [frame.stabilised_noise_in(channel, window) for channel in self.channels]
        count = len(noises)
        if count == 1:
            return noises[0]
        shape = frame.pixels.shape
        whole = frame.stabilised_noise
        if not whole.is_white and (correlated := whole.as_correlated(shape)):
            return correlated.along(shape, np.full(count, 1 / count))
        return GaussianNoise(np.sqrt(sum(np.square(noise.sigma) for noise in noises)) / count)

    def lattice(
        self, frame: PreparedFrame, settings: PatchSettings, depth: int = 1
    ) -> PatchLattice:
        """The patches of a volume of `depth` slices that are like this frame."""
        shape = frame.pixels.shape[:2]
        lattice = PatchLattice(settings, (depth, *shape))
        if correlated := self.noise(frame).as_correlated(shape):
            return lattice.whitening(correlated.patch_correlation(lattice.shape[1:]))
        return lattice

    def project(self, stabilised: np.ndarray) -> np.ndarray:
        """Its part of stabilised values (H, W, C)."""
        return self._scaled(
            lambda rows, channel: stabilised[rows, :, channel], stabilised.shape, self.centre
        )

    def read(self, frames: Sequence[PreparedFrame], window: Window = WHOLE) -> Block:
        """Its noisy values in a window of some frames, which become the slices of a block."""
        values = np.array([self.noisy(frame, window) for frame in frames])
        sigmas = [np.atleast_2d(frame.level * self.noise(frame, window).sigma) for frame in frames]
        variances = (np.array(np.broadcast_arrays(*sigmas)) / self.unit) ** 2
        return Block(values, np.maximum(variances, _LEAST_VARIANCE).astype(np.float32))

    def noisy(self, frame: PreparedFrame, window: Window = WHOLE) -> np.ndarray:
        """Its noisy values in one frame."""
        pixels = frame.pixels[window]
        return self._scaled(
            lambda rows, channel: frame.stabilised_channel(channel, pixels[rows, :, channel]),
            pixels.shape,
            self.centre,
        )

    def probe(self, frame: PreparedFrame, window: Window = WHOLE) -> np.ndarray:
        """Its part of a frame's probe."""
        top = window[0].start or 0

        def draw(rows: slice, channel: int) -> np.ndarray:
            return frame.probe(channel, (slice(top + rows.start, top + rows.stop), window[1]))

        return self._scaled(draw, frame.pixels[window].shape, 0.0)

    def white_variance(self, frame: PreparedFrame) -> np.ndarray:
        """That of the white noise which would mislead a local estimate as much, by cell."""
        variance = self.noise(frame).white_variance(frame.pixels[..., 0])
        variance = variance * (frame.level / self.unit) ** 2
        if variance.ndim == 0:
            return variance
        return np.maximum(pooled(variance), _LEAST_VARIANCE * variance.mean())

    def _scaled(
        self, values: Callable[[slice, int], np.ndarray], shape: tuple[int, ...], centre: float
    ) -> np.ndarray:
        """From a channel's `values` in some rows. It goes by bands, since a frame may be large."""
        plane = np.empty(shape[:2], np.float32)

        def fill(rows: slice) -> None:
            total = np.array(values(rows, self.channels[0]), np.float64)
            for channel in self.channels[1:]:
                total += values(rows, channel)
            total -= len(self.channels) * centre
            total /= len(self.channels) * self.unit
            plane[rows] = total.clip(-MOST_SIGMAS, MOST_SIGMAS, out=total)

        in_bands(fill, *plane.shape)
        return plane


@dataclass(frozen=True)
class PriorResult:
    """A frame as the prior denoises it, into which other results for its planes are blended."""

    frame: PreparedFrame
    #: Stabilised, (H, W, C).
    values: np.ndarray
    #: Of each plane with the noise, by cell.
    covariances: dict[Plane, np.ndarray]

    @classmethod
    def of(cls, frame: PreparedFrame, planes: Sequence[Plane], solver: Solver) -> "PriorResult":
        """Denoise the frame with its probe and without it."""
        probed = _probed_planes(frame, planes, solver)
        values = frame.denoised(frame.stabilised(), 1.0, solver)
        covariances = {
            plane: Estimate.of(plane.project(values), probed[plane], plane.probe(frame)).covariance
            for plane in planes
        }
        return cls(frame, values, covariances)

    def blend_in(self, plane: Plane, other: Estimate) -> None:
        """Move `values` towards another result for a plane, wherever that lowers the error."""
        variance = plane.white_variance(self.frame)
        if not variance.all():  # This frame has no noise there.
            return
        own = Estimate(plane.project(self.values), self.covariances[plane])
        step = best_step(plane.noisy(self.frame), own, other, variance)

        def move(rows: slice) -> None:
            for channel in plane.channels:
                self.values[rows, :, channel] += step[rows] * np.float64(plane.unit)

        in_bands(move, *step.shape)


def _probed_planes(
    frame: PreparedFrame, planes: Sequence[Plane], solver: Solver
) -> dict[Plane, np.ndarray]:
    values = frame.stabilised()

    def add_probe(rows: slice) -> None:
        for channel in range(frame.n_channels):
            values[rows, :, channel] += PROBE * frame.probe(channel, (rows, slice(None)))

    in_bands(add_probe, *values.shape[:2])
    values = frame.denoised(values, math.hypot(1, PROBE), solver)
    return {plane: plane.project(values) for plane in planes}
