"""Noise that is cut off at black or at white, and what that does to its mean and variance."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import ArrayLike

from mixtura._checks import Seed
from mixtura.imaging.noise.kinds import Index, Mended, Noise

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# A clipped value is more than this many times as common as the next one.
_LEAST_PILE = 3
# The side of the blocks that show how strong clipped noise is, and how many are enough.
_BLOCK, _MOST_BLOCKS = 8, 2000
# Clipping shifts no mean that is so many sigmas from the limit. Nearer ones are looked up in so
# many steps, which errs by under a five-thousandth of a sigma.
_REACH = 3
_STEPS = 8192


@dataclass(frozen=True, eq=False)
class ClippedNoise(Noise):
    """Another noise, cut off at black or at white. Ignoring that would grey the shadows.

    Parameters
    ----------
    noise : Noise
    low, high : float
        Where values are cut off. The clean image is taken to lie between them.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> float(mx.ClippedNoise(mx.GaussianNoise(9), low=0).sample(np.ones((8, 8)), 0).min())
    0.0
    """

    noise: Noise
    low: float = -math.inf
    high: float = math.inf
    #: The share of the noise's sigma that the clipped values bear out. Only that has biased them.
    _borne_out: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.noise, Noise) or isinstance(self.noise, ClippedNoise):
            raise ValueError(f"noise must be a Noise that is not yet clipped, not {self.noise!r}")
        if not self.low < self.high:
            raise ValueError(f"low must be below high, and they are {self.low} and {self.high}")

    def __repr__(self) -> str:
        limits = {"low": self.low, "high": self.high}
        listed = "".join(f", {key}={at:.6g}" for key, at in limits.items() if math.isfinite(at))
        return f"ClippedNoise({self.noise!r}{listed})"

    @property
    def sigma(self) -> float | np.ndarray:
        """The standard deviation before clipping."""
        return self.noise.sigma

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Return `clean` with this noise on it, as float64."""
        return np.clip(self.noise.sample(clean, random_state), self.low, self.high)

    def variance(self, clean: np.ndarray) -> np.ndarray | float:
        """Return the variance before clipping."""
        return self.noise.variance(clean)

    def cropped(self, shape: tuple[int, ...], index: Index) -> "ClippedNoise":
        part = self.noise.cropped(shape, index)
        if not isinstance(part, ClippedNoise):
            return replace(self, noise=part)
        # That of one channel, which has limits of its own.
        return replace(part, low=max(self.low, part.low), high=min(self.high, part.high))

    def clipping_range(self) -> tuple[float, float]:
        return self.low, self.high

    def underlying(self) -> Noise:
        return self.noise.underlying()

    def is_by_channel(self) -> bool:
        return self.noise.is_by_channel()

    def remove_faults(self, frame: np.ndarray, missing: np.ndarray | None) -> Mended:
        frame, impulses, noise = self.noise.remove_faults(frame, missing)
        return frame, impulses, replace(self, noise=noise.underlying())

    def without_faults(self) -> Noise:
        return replace(self, noise=self.noise.without_faults())

    def approximated_on(self, frame: np.ndarray) -> Noise:
        return replace(self, noise=self.noise.approximated_on(frame))

    def finite_limits(self) -> list[tuple[float, int]]:
        """Each finite limit, with the direction that leads from it into the range."""
        return [(at, sign) for at, sign in ((self.low, 1), (self.high, -1)) if math.isfinite(at)]

    def _sigma_at(self, clean: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self._borne_out * np.sqrt(self.variance(clean)), clean.shape)

    def destabilise(self, denoised: np.ndarray) -> np.ndarray:
        """Also undo the shift of the mean that clipping causes near a limit."""
        mean = self.noise.destabilise(denoised)
        sigma = np.asarray(self._borne_out * np.sqrt(self.variance(mean)), mean.dtype)
        step = np.where(sigma > 0, sigma, 1) * (_REACH / _STEPS)
        clean = mean.copy()
        for limit, sign in self.finite_limits():
            places = (mean - limit) * (sign / step) + 0.5
            # NaN has no place, and stays NaN.
            places = np.fmax(np.fmin(places, _STEPS, out=places), 0, out=places).astype(np.int16)
            clean += sign * sigma * _shifts().take(places)
        return np.clip(clean, self.low, self.high, out=clean)

    def uncensored(self, observed: np.ndarray, clean: np.ndarray) -> np.ndarray:
        sigma = self._sigma_at(clean)
        completed = observed.astype(np.float64)
        for limit, sign in self.finite_limits():
            cut = (sign * (completed - limit) <= 0) & (sigma > 0)
            inside = sign * (clean[cut] - limit) / sigma[cut]
            hazard = 2 / _ROOT_TWO_PI / scipy.special.erfcx(inside / math.sqrt(2))
            completed[cut] = clean[cut] - sign * sigma[cut] * hazard
        return completed


def clip_if_limited(noise: Noise, low: float, high: float) -> Noise:
    """`noise`, clipped if either limit is finite."""
    return ClippedNoise(noise, low, high) if math.isfinite(low) or math.isfinite(high) else noise


def as_borne_out(gaussian: Noise, low: float, high: float, frame: np.ndarray) -> Noise:
    """`clip_if_limited`, with no more bias put down to clipping than the frame shows.

    People give too large a sigma to get a smoother picture, which must not also make it darker.
    In a block that is partly clipped, the clipped share and the mean fix the true sigma.
    """
    noise = clip_if_limited(gaussian, low, high)
    if not isinstance(noise, ClippedNoise):
        return noise
    if np.ndim(noise.sigma) or frame.ndim < 2 or min(frame.shape[:2]) < _BLOCK:
        return noise
    windows = np.lib.stride_tricks.sliding_window_view(frame, (_BLOCK, _BLOCK), (0, 1))
    step = max(_BLOCK, round(math.sqrt(frame.size / _MOST_BLOCKS)))
    blocks = windows[::step, ::step].reshape(-1, _BLOCK**2).astype(np.float64)
    table = clipped_moments()
    sigmas = []
    for limit, sign in noise.finite_limits():
        clipped = np.mean(blocks == limit, axis=1)
        means = sign * (blocks.mean(axis=1) - limit)
        is_telling = (clipped > 0.1) & (clipped < 0.6) & np.isfinite(means)
        sigmas.append(
            means[is_telling] / np.interp(1 - clipped[is_telling], table.share, table.mean)
        )
    found = np.concatenate(sigmas)
    if not found.size:
        return noise
    return replace(noise, _borne_out=min(1.0, float(np.median(found) / noise.sigma)))


def with_highlights(noise: Noise, known: np.ndarray) -> Noise:
    """`noise`, clipped at the greatest of these values if even a few pile up there.

    A sample misses a few small lamps. That is harmless in denoising, but behind a blur they ring.
    """
    top = known.max()
    count = np.count_nonzero(known == top)
    below = known.max(where=known < top, initial=known.min())
    if count <= _LEAST_PILE * np.count_nonzero(known == below):
        return noise
    if isinstance(noise, ClippedNoise):
        return replace(noise, high=float(top))
    return ClippedNoise(noise, high=float(top))


@dataclass(frozen=True)
class _ClippedMoments:
    clean: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    #: Of the values that are not cut off.
    share: np.ndarray


@functools.cache
def clipped_moments() -> _ClippedMoments:
    """A table of the mean and variance of ``max(clean + N(0, 1), 0)``."""
    clean = np.linspace(-3, 5, 161)
    above = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in clean])
    mean = clean * above + np.exp(-0.5 * clean**2) / _ROOT_TWO_PI
    return _ClippedMoments(clean, mean, clean * mean + above - mean**2, above)


@functools.cache
def _shifts() -> np.ndarray:
    """The clean value less the clipped mean, in sigmas, at each step of the mean from the limit."""
    table = clipped_moments()
    means = np.linspace(0, _REACH, _STEPS + 1)
    shifts = np.interp(means, table.mean, table.clean - table.mean).astype(np.float32)
    shifts[-1] = 0
    return shifts
