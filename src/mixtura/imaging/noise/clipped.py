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

    def _part(self, shape: tuple[int, ...], index: Index) -> "ClippedNoise":
        return replace(self, noise=self.noise._part(shape, index))

    def _unclipped(self) -> Noise:
        return self.noise._unclipped()

    def _is_by_channel(self) -> bool:
        return self.noise._is_by_channel()

    def _mended(self, frame: np.ndarray, missing: np.ndarray | None) -> Mended:
        frame, impulses, noise = self.noise._mended(frame, missing)
        return frame, impulses, replace(self, noise=noise._unclipped())

    def _without_faults(self) -> Noise:
        return replace(self, noise=self.noise._without_faults())

    def _built_in(self, frame: np.ndarray) -> Noise:
        return replace(self, noise=self.noise._built_in(frame))

    def _limits(self) -> list[tuple[float, int]]:
        """Each finite limit, with the direction that leads from it into the range."""
        return [(at, sign) for at, sign in ((self.low, 1), (self.high, -1)) if math.isfinite(at)]

    def _destabilise(self, denoised: np.ndarray) -> np.ndarray:
        """Also undo the shift of the mean that clipping causes near a limit."""
        mean, table = self.noise._destabilise(denoised), clipped_moments()
        sigma = np.broadcast_to(np.sqrt(self.variance(mean)), mean.shape)
        clean = mean.copy()
        for limit, sign in self._limits():
            inside = sign * (mean - limit)
            near = (inside < 3 * sigma) & (sigma > 0)
            unit = sigma[near]
            shift = np.interp(inside[near] / unit, table.mean, table.clean - table.mean)
            clean[near] += sign * unit * shift
        return np.clip(clean, self.low, self.high, out=clean)

    def _completed(self, observed: np.ndarray, clean: np.ndarray) -> np.ndarray:
        sigma = np.broadcast_to(np.sqrt(self.variance(clean)), clean.shape)
        completed = observed.astype(np.float64)
        for limit, sign in self._limits():
            cut = (sign * (completed - limit) <= 0) & (sigma > 0)
            inside = sign * (clean[cut] - limit) / sigma[cut]
            hazard = 2 / _ROOT_TWO_PI / scipy.special.erfcx(inside / math.sqrt(2))
            completed[cut] = clean[cut] - sign * sigma[cut] * hazard
        return completed


def clip_if_limited(noise: Noise, low: float, high: float) -> Noise:
    """`noise`, clipped if either limit is finite."""
    return ClippedNoise(noise, low, high) if math.isfinite(low) or math.isfinite(high) else noise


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
