"""Photon noise, and the transform that stabilises its variance."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, generator
from mixtura.imaging.noise.kinds import GaussianNoise, Index, Noise, checked_sigma


@dataclass(frozen=True, repr=False)
class PoissonGaussianNoise(Noise):
    """Photon noise, plus a sensor's read noise: the variance is ``gain (x - offset) + sigma^2``.

    Parameters
    ----------
    gain : float
        The value of one photon. It is 1 for an image of counts.
    sigma : float
        The standard deviation of the read noise.
    offset : float
        The value of black.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> mx.PoissonGaussianNoise(gain=2, sigma=3).variance(np.array([0.0, 10.0]))
    array([ 9., 29.])
    """

    gain: float = 1.0
    sigma: float = 0.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        for name in ("gain", "sigma", "offset"):
            object.__setattr__(self, name, float(getattr(self, name)))
        checked_sigma(self.sigma)
        if not (0 < self.gain < math.inf and math.isfinite(self.offset)):
            raise ValueError("gain must be positive, and gain and offset finite")

    def __repr__(self) -> str:
        offset = f", offset={self.offset:.6g}" if self.offset else ""
        return f"PoissonGaussianNoise(gain={self.gain:.4g}, sigma={self.sigma:.4g}{offset})"

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Return `clean` with this noise on it, as float64."""
        rng = generator(random_state)
        counts = rng.poisson(self._photons(np.asarray(clean)))
        return self.offset + self.gain * counts + self.sigma * rng.standard_normal(np.shape(counts))

    def variance(self, clean: np.ndarray) -> np.ndarray:
        """Return the variance at each value of `clean`."""
        return self.gain**2 * self._photons(clean) + self.sigma**2

    def _photons(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(np.subtract(values, self.offset, dtype=np.float64) / self.gain, 0)

    def cropped(self, shape: tuple[int, ...], index: Index) -> Noise:
        return self

    def stabilised(self) -> Noise:
        return GaussianNoise(1.0)

    def stabilise(self, observed: np.ndarray) -> np.ndarray:
        """The generalised Anscombe transform, after which the noise has about unit variance."""
        counts = np.subtract(observed, self.offset, dtype=np.float64) / self.gain
        return 2 * np.sqrt(np.maximum(counts + (0.375 + (self.sigma / self.gain) ** 2), 0))

    def destabilise(self, denoised: np.ndarray) -> np.ndarray:
        """Its unbiased inverse, in the closed form of Mäkitalo and Foi (2011, 2013)."""
        root = math.sqrt(1.5)
        r = 1 / np.maximum(denoised, root)
        counts = 0.25 / r**2 - 0.125 + r * (0.25 * root + r * (0.625 * root * r - 1.375))
        return self.offset + self.gain * (counts - (self.sigma / self.gain) ** 2)
