"""Denoising a video: each frame is averaged with whatever matches it in its neighbours.

With y_t the neighbours, moved along their optical flow, and w_t their weights in each cell,

    z = sum_t w_t y_t / sum_t w_t,    var(z) = sum_s sum_t w_s w_t cov(y_s, y_t) / (sum_t w_t)^2

The prior then removes the noise that is left in z. Where nothing matches, that is all of it. The
constants were tuned on clips that no benchmark scores.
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
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.prepared import MOST_SIGMAS, PreparedFrame
from mixtura.imaging.stacks import motion
from mixtura.imaging.stacks.stack import Stack

# A neighbour counts for half where it differs by this much more than the noise explains, as a part
# of the noise's variance. More removes more noise, and smears what the flow has missed.
_TOLERANCE = 0.36
# The power with which its weight falls past that.
_STEEPNESS = 2.5
# The difference is judged on halved frames, under a Gaussian window with a sigma of so many cells.
_MATCH_WIDTH = 1.6
# Frames that differ by less than this part of what their noise explains must share some of it.
# Nearer 1, chance would pass for sharing, and the prior would smooth too much.
_INDEPENDENT = 0.9
# That is judged on squares of this side, in halved frames.
_SHARING_SIDE = 8
# Values are divided by their noise, so its sigma counts as at least this part of the typical.
_LEAST_SIGMA = 1e-3
_WHITE_KERNEL = np.ones((1, 1))


class _Match(NamedTuple):
    """A frame, as it takes part in another's average."""

    halved: np.ndarray  # Moved onto the other, and in units of that one's noise.
    variance: float  # Of its own noise, in those units.
    weights: np.ndarray  # Of each cell.


class _Units:
    """Stabilised values, centred and in units of one frame's noise."""

    def __init__(self, frame: PreparedFrame) -> None:
        self.frame = frame
        sigmas = frame.sigmas()
        #: The channels that have any noise. The others are left alone.
        self.noisy = np.flatnonzero(sigmas.reshape(-1, sigmas.shape[-1]).any(axis=0))
        sigmas = sigmas[..., self.noisy]
        typical = sigmas.mean(axis=tuple(range(sigmas.ndim - 1)))
        self.sigmas = np.maximum(sigmas, _LEAST_SIGMA * typical)
        sample = frame.stabilised(frame.pixels[sample_grid(frame.pixels.shape)])
        self.centres = np.median(sample, axis=(0, 1))[self.noisy]

    def centred(self, frame: PreparedFrame) -> np.ndarray:
        """In units of the typical noise, which do not vary from pixel to pixel."""
        values = (self.frame.stabilised(frame.pixels)[..., self.noisy] - self.centres) / self.unit
        return values.astype(np.float32).clip(-MOST_SIGMAS, MOST_SIGMAS)

    @functools.cached_property
    def unit(self) -> np.ndarray:
        """The typical sigma of each channel."""
        return self.sigmas.reshape(-1, len(self.noisy)).mean(axis=0)

    @functools.cached_property
    def survival(self) -> np.ndarray:
        """How much more of each channel's noise survives halving than if it were white."""
        shape = self.frame.pixels.shape[:2]
        sigmas = []
        for channel in self.noisy.tolist():
            correlated = self.frame.stabilised_noise_in(channel).as_correlated(shape)
            sigmas.append(_after_halving(correlated.kernel if correlated else _WHITE_KERNEL))
        return np.array(sigmas, np.float32) / _after_halving(_WHITE_KERNEL)

    @functools.cached_property
    def halved_sigmas(self) -> np.ndarray:
        """What `motion.halved` leaves of the noise on `centred` values."""
        sigmas = pooled(self.sigmas, 2) if self.sigmas.ndim > 1 else self.sigmas
        sigmas = sigmas / self.unit * self.survival * _after_halving(_WHITE_KERNEL)
        return sigmas.astype(np.float32)


def _after_halving(kernel: np.ndarray) -> float:
    """The sigma, on a halved frame, of white noise that was convolved with `kernel`."""
    padded = np.pad(kernel.reshape(kernel.shape[:2]), 6)
    phases = (motion.halved(padded[dy:, dx:]) for dy, dx in np.ndindex(2, 2))
    return math.sqrt(sum(np.sum(phase**2) for phase in phases))


class Video:
    """The `Method` for frames that follow one another in time."""

    # More neighbours remove more noise from what stands still, and each costs as much again.
    reach = 6
    thickness = 1
    learns = False
    noise = None

    def learn(self, stack: Stack, solver: Solver) -> "Video":
        return self

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        recent = functools.lru_cache(2 * self.reach + 2)
        prepared = recent(lambda index: stack.prepared(index, solver))
        flows = recent(lambda index: _flows(prepared(index), prepared(index + 1)))
        for index in wanted:
            near = stack.around(range(index, index + 1), self.reach)
            paths = _flows_to_neighbours(index, near, flows)
            neighbours = [(prepared(other), flow) for other, flow in paths.items()]
            frame = prepared(index)
            values, sigma_left = _averaged(frame, neighbours)
            yield frame.destabilised(frame.denoised(values, sigma_left, solver))


def _flows(first: PreparedFrame, second: PreparedFrame) -> tuple[np.ndarray, np.ndarray]:
    """From one frame to the next, and back."""
    units = _Units(first if first.sigmas().any() else second)
    if not units.noisy.size:
        still = np.zeros((2, *pooled(first.pixels[..., 0]).shape), np.float32)
        return still, still
    # A sum over the channels, at the noise of one.
    shares = 1 / (units.survival * math.sqrt(len(units.noisy)))
    flow = motion.estimate_flow(units.centred(first) @ shares, units.centred(second) @ shares)
    return flow, motion.reversed_flow(flow)


def _flows_to_neighbours(
    index: int, near: range, flows: Callable[[int], tuple[np.ndarray, np.ndarray]]
) -> dict[int, np.ndarray]:
    """From a frame to each of those `near` it, by chaining the flows between consecutive ones."""
    paths: dict[int, np.ndarray] = {}

    def extend(source: int, target: int, step: np.ndarray) -> None:
        paths[target] = step if source == index else motion.chained(paths[source], step)

    for later in range(index + 1, near.stop):
        extend(later - 1, later, flows(later - 1)[0])
    for earlier in reversed(range(near.start, index)):
        extend(earlier + 1, earlier, flows(earlier)[1])
    return paths


def _averaged(
    frame: PreparedFrame, neighbours: list[tuple[PreparedFrame, np.ndarray]]
) -> tuple[np.ndarray, float | np.ndarray]:
    """A frame's stabilised average with its neighbours, and the part of sigma that is left."""
    values = frame.stabilised()
    units = _Units(frame)
    if not units.noisy.size:
        return values, 1.0
    own = units.centred(frame)
    own_halved = motion.halved(own) / units.halved_sigmas

    def matched(neighbour: tuple[PreparedFrame, np.ndarray]) -> tuple[_Match, np.ndarray]:
        """How a neighbour matches, and its weighted difference from the frame."""
        other, flow = neighbour
        moved = motion.warped(units.centred(other), flow)
        variance = other.variance_ratio(frame)
        halved = motion.halved(moved) / units.halved_sigmas
        difference = pooled(_mean_square(halved - own_halved), CELL // 2) / (1 + variance)
        excess = np.maximum(local_mean(difference, _MATCH_WIDTH) - 1, 0) * (1 + variance) / 2
        weights = motion.stays_inside(flow) / (1 + (excess / _TOLERANCE) ** _STEEPNESS)
        weights /= max(variance, 1)
        moved -= own
        moved *= spread(weights, own.shape)[..., None]
        return _Match(halved, variance, weights), moved

    matches = [_Match(own_halved, 1.0, np.ones(pooled(own[..., 0]).shape, np.float32))]
    change = np.zeros_like(own)
    for match, difference in ordered_map(matched, neighbours):
        matches.append(match)
        change += difference
    total = np.sum([match.weights for match in matches], axis=0)
    values[..., units.noisy] += change / spread(total, own.shape)[..., None] * units.unit
    return values, spread(np.sqrt(_variance_of_sum(matches)) / total, own.shape)


def _mean_square(values: np.ndarray) -> np.ndarray:
    return np.einsum("ijc,ijc->ij", values, values) / values.shape[2]


def _variance_of_sum(matches: list[_Match]) -> np.ndarray:
    """In each cell, with 2 cov(a, b) = var(a) + var(b) - var(a - b).

    Repeated frames, compression and a sensor's pattern all make frames share their noise.
    """
    variance = np.sum([match.weights**2 * match.variance for match in matches], axis=0)
    for a, b in combinations(matches, 2):
        difference = local_mean(pooled(_mean_square(a.halved - b.halved), _SHARING_SIDE), 1)
        twice_covariance = np.maximum(a.variance + b.variance - difference / _INDEPENDENT, 0)
        by_cell = spread(twice_covariance, a.weights.shape, 2 * _SHARING_SIDE // CELL)
        variance = variance + a.weights * b.weights * by_cell
    return np.asarray(variance)
