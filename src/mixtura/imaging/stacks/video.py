"""Denoising a video: each frame is averaged with whatever matches it in its neighbours.

With y_t the neighbours, moved along their optical flow, and w_t their weights in each cell,

    z = sum_t w_t y_t / sum_t w_t,    var(z) = sum_s sum_t w_s w_t cov(y_s, y_t) / (sum_t w_t)^2

The prior then removes the noise that is left in z. Where nothing matches, that is all of it. The
constants were tuned on clips that no benchmark scores.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from mixtura._kernels.planar import add_differences
from mixtura._memory import empty_floats
from mixtura._parallel import ordered_map, split_range
from mixtura.imaging import planar
from mixtura.imaging.cells import CELL
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.prepared import MOST_SIGMAS, PreparedFrame
from mixtura.imaging.stacks import motion
from mixtura.imaging.stacks.stack import Stack
from mixtura.imaging.tiling import frames_at_once, in_bands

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
# What halving leaves of the sigma of white noise.
_WHITE_AFTER_HALVING = float(np.sum(motion.HALVING**2))
# So many values, from the darkest to the brightest, show whether two frames are stabilised alike.
_LANDMARKS = 8


class _Frame:
    """A frame, and its own units: stabilised values, centred and divided by their typical noise."""

    def __init__(self, prepared: PreparedFrame) -> None:
        self.prepared = prepared
        sigmas = prepared.sigmas()
        #: The channels that have any noise. The others are left alone.
        self.noisy = np.flatnonzero(sigmas.reshape(-1, sigmas.shape[-1]).any(axis=0)).tolist()
        if not self.noisy:
            return
        sigmas = np.moveaxis(sigmas[..., self.noisy], -1, 0)
        sigmas = sigmas if sigmas.ndim > 1 else sigmas[:, None, None]
        sigmas = np.maximum(sigmas, _LEAST_SIGMA * sigmas.mean(axis=(1, 2), keepdims=True))
        #: The typical sigma of each channel.
        self.unit = sigmas.mean(axis=(1, 2))
        ordered = np.sort(prepared.sample.reshape(-1, prepared.n_channels).T).T
        ranks = np.linspace(0, len(ordered) - 1, _LANDMARKS + 1).astype(int)
        self.landmarks = ordered[None, ranks]
        self.stabilised_landmarks = prepared.stabilised(self.landmarks)
        self.centres = self.stabilised_landmarks[0, _LANDMARKS // 2, self.noisy]
        #: What `motion.halved` leaves of each channel's noise, in those units.
        self.survival = np.array([_after_halving(prepared, c) for c in self.noisy], np.float32)
        relative = planar.box_mean(sigmas / self.unit[:, None, None], 2, 2)
        self.halved_sigmas = relative * self.survival[:, None, None]
        self.spline = motion.spline_of(self.centred(self))

    def centred(self, other: "_Frame") -> np.ndarray:
        """The other's planes, (C, H, W), in this one's units."""
        pixels = other.prepared.pixels
        planes = empty_floats(len(self.noisy), *pixels.shape[:2])

        def fill(rows: slice) -> None:
            for at, channel in enumerate(self.noisy):
                values = self.prepared.stabilised_channel(channel, pixels[rows, :, channel])
                values = np.subtract(values, self.centres[at], dtype=np.float64)
                values *= 1 / self.unit[at]
                planes[at, rows] = values.clip(-MOST_SIGMAS, MOST_SIGMAS, out=values)

        in_bands(fill, *pixels.shape[:2])
        return planes

    def moved(self, other: "_Frame", flow: np.ndarray) -> np.ndarray:
        """The same, along a flow from this frame to the other."""
        if other.noisy == self.noisy and np.array_equal(
            self.prepared.stabilised(other.landmarks), other.stabilised_landmarks
        ):
            # The two units then differ by an affine map, so one spline serves all the neighbours.
            affine = np.column_stack([other.unit, other.centres - self.centres])
            return motion.warped(other.spline, flow, affine=affine / self.unit[:, None])
        return motion.warped(motion.spline_of(self.centred(other)), flow)


def _after_halving(frame: PreparedFrame, channel: int) -> float:
    """What is left of the sigma of a channel's noise."""
    correlated = frame.stabilised_noise_in(channel).as_correlated(frame.pixels.shape[:2])
    if correlated is None:
        return _WHITE_AFTER_HALVING
    kernel = np.pad(correlated.kernel.reshape(correlated.kernel.shape[:2]), len(motion.HALVING))
    return float(np.linalg.norm(planar.filtered(kernel, motion.HALVING)))


class _Link(NamedTuple):
    """A frame, and the flows to it from the one before, and back."""

    frame: _Frame
    forward: np.ndarray
    backward: np.ndarray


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
        """Three stages, in each of which several frames go side by side."""
        near = stack.around(wanted, self.reach)
        at_once = frames_at_once(stack.shape)
        frames = stack.each(lambda own, index: _Frame(own.prepared(index, solver)), near)
        links = ordered_map(_linked, pairwise(chain([None], frames)), at_once=at_once)

        def windows() -> Iterator[tuple[list[_Link], int]]:
            """The frames around each wanted one, and its place among them."""
            held: deque[_Link] = deque()
            first = near.start
            for index in wanted:
                around = stack.around(range(index, index + 1), self.reach)
                if around.start > first:
                    held.popleft()
                    first += 1
                held.extend(next(links) for _ in range(len(around) - len(held)))
                yield list(held), index - first

        def denoised(window: tuple[list[_Link], int]) -> np.ndarray:
            held, place = window
            frame = held[place].frame
            values, sigma_left = _averaged(frame, _neighbours(held, place))
            return frame.prepared.destabilised(frame.prepared.denoised(values, sigma_left, solver))

        return ordered_map(denoised, windows(), at_once=at_once)


def _linked(pair: tuple[_Frame | None, _Frame | None]) -> _Link:
    first, second = pair
    assert second is not None
    units = first if first is not None and first.noisy else second
    if first is None or not units.noisy:
        cells = (math.ceil(side / CELL) for side in second.prepared.pixels.shape[:2])
        still = np.zeros((2, *cells), np.float32)
        return _Link(second, still, still)
    # A sum over the channels, at the noise of one.
    shares = _WHITE_AFTER_HALVING / (units.survival * math.sqrt(len(units.noisy)))
    greys = (np.tensordot(shares, units.centred(frame), 1) for frame in (first, second))
    flow = motion.estimate_flow(*greys)
    return _Link(second, flow, motion.reversed_flow(flow))


def _neighbours(links: Sequence[_Link], place: int) -> list[tuple[_Frame, np.ndarray]]:
    """The other frames, each with the flow to it, by chaining those between consecutive ones."""
    later = [(link.frame, link.forward) for link in links[place + 1 :]]
    earlier = [(links[at].frame, links[at + 1].backward) for at in reversed(range(place))]
    found = []
    for side in (later, earlier):
        path = None
        for frame, step in side:
            path = step if path is None else motion.chained(path, step)
            found.append((frame, path))
    return found


def _averaged(
    frame: _Frame, neighbours: list[tuple[_Frame, np.ndarray]]
) -> tuple[np.ndarray, float | np.ndarray]:
    """A frame's stabilised average with its neighbours, and the part of sigma that is left."""
    values = frame.prepared.stabilised()
    if not frame.noisy or not neighbours:
        return values, 1.0
    own = frame.centred(frame)
    # For the frame and then each neighbour: its halved picture, moved onto the frame and in units
    # of the frame's noise; the variance of its own noise in those units; and its cells' weights.
    count = 1 + len(neighbours)
    halved = np.empty((count, len(own), *(math.ceil(side / 2) for side in own.shape[1:])), "f")
    variances = np.ones(count, np.float32)
    weights = np.ones((count, *neighbours[0][1].shape[1:]), np.float32)
    np.divide(motion.halved(own), frame.halved_sigmas, out=halved[0])
    change = np.zeros_like(own)
    grain = math.ceil(planar.VALUES_FOR_A_THREAD / own[:, :CELL].size)
    for at, (other, flow) in enumerate(neighbours, 1):
        moved = frame.moved(other, flow)
        variances[at] = other.prepared.variance_ratio(frame.prepared)
        np.divide(motion.halved(moved), frame.halved_sigmas, out=halved[at])
        (difference,) = planar.mean_square_differences(halved, np.array([[0, at]]), CELL // 2)
        weights[at] = motion.stays_inside(flow) * _trust(difference, variances[at])
        arguments = moved, own, weights[at], CELL, change
        split_range(add_differences, weights.shape[1], *arguments, grain=grain)
    shares = 1 / weights.sum(axis=0)
    by_pixel = planar.repeated(shares, own.shape, CELL)

    def move(rows: slice) -> None:
        for at, channel in enumerate(frame.noisy):
            values[rows, :, channel] += change[at, rows] * by_pixel[rows] * frame.unit[at]

    in_bands(move, *by_pixel.shape)
    sigmas = np.sqrt(_variance_of_sum(halved, variances, weights)) * shares
    return values, planar.repeated(sigmas, own.shape, CELL)


def _trust(difference: np.ndarray, variance: float) -> np.ndarray:
    """A neighbour's weights, from its mean squared `difference` and its noise's `variance`."""
    excess = np.maximum(planar.smoothed(difference, _MATCH_WIDTH) - (1 + variance), 0) / 2
    return np.asarray(1 / (1 + (excess / _TOLERANCE) ** _STEEPNESS) / max(variance, 1))


def _variance_of_sum(halved: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """In each cell, with 2 cov(a, b) = var(a) + var(b) - var(a - b).

    Repeated frames, compression and a sensor's pattern all make frames share their noise.
    """
    pairs = np.column_stack(np.triu_indices(len(halved), 1))
    differences = planar.smoothed(planar.mean_square_differences(halved, pairs, _SHARING_SIDE), 1)
    sums = variances[pairs].sum(axis=1)[:, None, None]
    twice_covariances = np.maximum(sums - differences / _INDEPENDENT, 0)
    variance = np.tensordot(variances, weights**2, 1)
    for (a, b), twice in zip(pairs, twice_covariances, strict=True):
        if twice.any():
            by_cell = planar.repeated(twice, variance.shape, 2 * _SHARING_SIDE // CELL)
            variance += weights[a] * weights[b] * by_cell
    return np.asarray(variance)
