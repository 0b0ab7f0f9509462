"""A small filter after which correlated noise is white.

Applied to a blurred picture and to its PSF alike, it weighs each frequency by the noise that is
there. What is left is a problem with white noise, such as the gates were trained on.
"""

import math

import numpy as np

from mixtura.imaging.noise.kinds import CorrelatedNoise

# These were chosen on blurred pictures of open/tune, with estimated noise.
# The filter's reach. A shorter one cannot follow the spectrum; a longer one spoils the borders.
REACH = 2
# No frequency counts as having less than this share of the strongest one's power.
_LEAST_POWER = 0.01
# The prior removes coloured blotches easily, so a grey source counts this much more.
_GREY_WEIGHT = 8
# The level is taken below this many cycles a pixel, where pictures are. The gate removes little of
# the noise there, so an estimate is low, and too low a level rings.
_BAND, _CAUTION = 0.2, 1.07
# The most that the filter multiplies white noise by. With more, the prior is told of far more noise
# than most frequencies have, and smooths them away.
_MOST_GAIN = 3.5
_SIDE = 32


def whitening_filter(noise: CorrelatedNoise, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
    """For an image of `shape`: a filter that sums to 1, and the sigma of the noise behind it."""
    kernels, mixing = noise.sources(shape)
    sides = [max(_SIDE, side) for side in kernels.shape[:2]]
    powers = abs(np.fft.fft2(kernels, sides, (0, 1))) ** 2
    weights = 1 + _GREY_WEIGHT * mixing.sum(axis=0) ** 2 / len(mixing)
    power = np.maximum(np.average(powers, 2, weights), powers.mean(axis=2))
    radii = np.hypot(np.fft.fftfreq(sides[0])[:, None], np.fft.fftfreq(sides[1]))
    # For the same reason, no frequency is taken to have less noise than a higher one.
    falling = np.argsort(-radii, axis=None, kind="stable")
    power.flat[falling] = np.maximum.accumulate(power.flat[falling])
    response = np.fft.ifft2((power + _LEAST_POWER * power.max()) ** -0.5).real
    lags = np.arange(-REACH, REACH + 1)
    kernel = response[np.ix_(lags, lags)]
    # Coarse grain calls for a wider filter than this, whose cut-off sum may be nearly zero.
    kernel = kernel / max(kernel.sum(), np.linalg.norm(kernel) / _MOST_GAIN)
    kernel += (1 - kernel.sum()) / kernel.size
    left = power * abs(np.fft.fft2(kernel, sides)) ** 2
    return kernel, _CAUTION * math.sqrt(left[radii < _BAND].mean())
