"""Denoising a video: each frame is averaged with whatever matches it in its neighbours.

The prior then removes the noise that is left. Where nothing matches, that is all of it.
"""

import functools
import math
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mixtura._parallel import ordered_map
from mixtura.imaging.cells import CELL, local_mean, pooled, spread
from mixtura.imaging.intensity import sample_grid
from mixtura.imaging.noise.kinds import CorrelatedNoise
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.stacks import motion
from mixtura.imaging.stacks.frames import Frame, Stack

# A neighbour counts for half where it differs by this much more than the noise explains, as a part
# of the noise's variance. That is judged on halved frames, over a window of so many cells.
_TOLERANCE, _WINDOW = 0.36, 1.6
# Frames that differ by less than this part of what their noise explains must share some of it.
_INDEPENDENT = 0.9
# That is judged on squares of this side, in halved frames.
_SQUARE = 8
# Values are squared in float32.
_WILDEST = 1e6
_POINT = np.ones((1, 1))


class _View(NamedTuple):
    """A frame, as it takes part in another's average."""

    halved: np.ndarray  # Moved onto the other, and in units of that one's noise.
    variance: float  # Of its own noise, in those units.
    weights: np.ndarray  # Of each cell.


class _Units:
    """Stabilised values, centred and in units of one frame's noise."""

    def __init__(self, frame: Frame) -> None:
        self.frame, sigmas = frame, frame.sigmas()
        #: The channels that have any noise. The others are left alone.
        self.noisy = np.flatnonzero(sigmas.reshape(-1, sigmas.shape[-1]).any(axis=0))
        sigmas = sigmas[..., self.noisy]
        self.sigmas = np.maximum(sigmas, 1e-3 * sigmas.mean(axis=tuple(range(sigmas.ndim - 1))))
        sample = frame.stabilised(frame.pixels[sample_grid(frame.pixels.shape)])
        self.centres = np.median(sample, axis=(0, 1))[self.noisy]

    def centred(self, frame: Frame) -> np.ndarray:
        """In units of the typical noise, which do not vary from pixel to pixel."""
        values = (self.frame.stabilised(frame.pixels)[..., self.noisy] - self.centres) / self.unit
        return values.astype(np.float32).clip(-_WILDEST, _WILDEST)

    @functools.cached_property
    def unit(self) -> np.ndarray:
        return self.sigmas.reshape(-1, len(self.noisy)).mean(axis=0)

    @functools.cached_property
    def grain(self) -> np.ndarray:
        """How much more of each channel's noise survives halving than if it were white."""
        noises = (self.frame.steady_plane(channel) for channel in self.noisy.tolist())
        kernels = (own.kernel if isinstance(own, CorrelatedNoise) else _POINT for own in noises)
        return np.array(list(map(_after_halving, kernels)), np.float32) / _after_halving(_POINT)

    @functools.cached_property
    def halved_sigmas(self) -> np.ndarray:
        """What `halved` leaves of the noise on `centred` values."""
        sigmas = pooled(self.sigmas, 2) if self.sigmas.ndim > 1 else self.sigmas
        return (sigmas / self.unit * self.grain * _after_halving(_POINT)).astype(np.float32)


def _after_halving(kernel: np.ndarray) -> float:
    """The sigma, on a halved frame, of white noise that was convolved with `kernel`."""
    padded = np.pad(kernel.reshape(kernel.shape[:2]), 6)
    phases = (motion.halved(padded[dy:, dx:]) for dy, dx in np.ndindex(2, 2))
    return math.sqrt(sum(np.sum(phase**2) for phase in phases))


class Video:
    """The `Method` for frames that follow one another in time."""

    reach, slab = 6, 1

    def learn(self, stack: Stack, solver: Solver) -> "Video":
        return self

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        recent = functools.lru_cache(2 * self.reach + 2)
        frame = recent(lambda index: Frame.of(stack, index, solver))
        flows = recent(lambda index: _flows(frame(index), frame(index + 1)))
        for index in wanted:
            near = stack.around(range(index, index + 1), self.reach)
            neighbours = [(frame(other), flow) for other, flow in _paths(index, near, flows)]
            own = frame(index)
            values, factor = _averaged(own, neighbours)
            yield own.in_own_units(own.denoised(values, factor, solver))


def _flows(first: Frame, second: Frame) -> tuple[np.ndarray, np.ndarray]:
    """From one frame to the next, and back."""
    units = _Units(first if first.sigmas().any() else second)
    if not units.noisy.size:
        still = np.zeros((2, *pooled(first.pixels[..., 0]).shape), np.float32)
        return still, still
    # A sum over the channels, at the noise of one.
    shares = 1 / (units.grain * math.sqrt(len(units.noisy)))
    greys = (units.centred(own) @ shares for own in (first, second))
    flow = motion.estimate_flow(*greys)
    return flow, motion.reversed_flow(flow)


def _paths(
    index: int, near: range, flows: Callable[[int], tuple[np.ndarray, np.ndarray]]
) -> list[tuple[int, np.ndarray]]:
    """Each neighbour of a frame, and the flow that leads to it."""
    paths: dict[int, np.ndarray] = {}
    for other in (*range(index + 1, near.stop), *reversed(range(near.start, index))):
        step = flows(other - 1)[0] if other > index else flows(other)[1]
        before = paths.get(other - 1 if other > index else other + 1)
        paths[other] = step if before is None else motion.chained(before, step)
    return list(paths.items())


def _averaged(
    frame: Frame, neighbours: list[tuple[Frame, np.ndarray]]
) -> tuple[np.ndarray, float | np.ndarray]:
    """A frame's stabilised average with its neighbours, and the part of sigma that is left."""
    values, units = frame.stabilised(frame.pixels), _Units(frame)
    if not units.noisy.size:
        return values, 1.0
    own = units.centred(frame)
    halved = motion.halved(own) / units.halved_sigmas

    def matched(neighbour: tuple[Frame, np.ndarray]) -> tuple[_View, np.ndarray]:
        other, flow = neighbour
        moved, variance = motion.warped(units.centred(other), flow), other.variance_over(frame)
        small = motion.halved(moved) / units.halved_sigmas
        difference = pooled(_mean_square(small - halved), CELL // 2) / (1 + variance)
        excess = np.maximum(local_mean(difference, _WINDOW) - 1, 0) * (1 + variance) / 2
        weights = motion.stays_inside(flow) / (1 + (excess / _TOLERANCE) ** 2.5) / max(variance, 1)
        moved -= own
        moved *= spread(weights, own.shape)[..., None]
        return _View(small, variance, weights), moved

    views, change = [_View(halved, 1.0, np.ones(pooled(own[..., 0]).shape, np.float32))], 0 * own
    for view, part in ordered_map(matched, neighbours):
        views.append(view)
        change += part
    total = np.sum([view.weights for view in views], axis=0)
    values[..., units.noisy] += change / spread(total, own.shape)[..., None] * units.unit
    return values, spread(np.sqrt(_variance_of_sum(views)) / total, own.shape)


def _mean_square(values: np.ndarray) -> np.ndarray:
    return np.einsum("ijc,ijc->ij", values, values) / values.shape[2]


def _variance_of_sum(views: list[_View]) -> np.ndarray:
    """In each cell. Repeated frames, compression and a sensor's pattern make frames share noise."""

    def shared(pair: tuple[_View, _View]) -> np.ndarray:
        a, b = pair
        difference = local_mean(pooled(_mean_square(a.halved - b.halved), _SQUARE), 1)
        twice_covariance = np.maximum(a.variance + b.variance - difference / _INDEPENDENT, 0)
        return a.weights * b.weights * spread(twice_covariance, a.weights.shape, _SQUARE // 2)

    alone = np.sum([view.weights**2 * view.variance for view in views], axis=0)
    return sum(map(shared, combinations(views, 2)), alone)
