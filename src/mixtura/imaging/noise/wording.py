"""A noise in a photographer's words."""

import math

import numpy as np

from mixtura.imaging.intensity import IntensityMap, sample_grid, sorted_sample
from mixtura.imaging.noise.clipped import ClippedNoise
from mixtura.imaging.noise.compound import ChannelNoise, ImpulseNoise, IrregularNoise, StripedNoise
from mixtura.imaging.noise.kinds import CorrelatedNoise, Noise
from mixtura.imaging.noise.photons import PoissonGaussianNoise
from mixtura.imaging.noise.removal import FAINTEST

# The words for a noise of up to these shares of the range.
_STRENGTHS = {0.015: "faint", 0.05: "moderate", math.inf: "strong"}
# Neighbouring pixels of a coarse grain are more alike than this correlation.
_COARSE = 0.55


def described(noise: Noise, frame: np.ndarray) -> str:
    """What an estimate of the frame's noise means, such as "faint fine grain (sigma 2.1)".

    It is empty if there is no noise to speak of.
    """
    if isinstance(noise, IrregularNoise):
        return described(noise.noise, frame)
    if isinstance(noise, StripedNoise):
        return " and ".join(filter(None, ["stripes", described(noise.noise, frame)]))
    if isinstance(noise, ImpulseNoise):
        return " and ".join(filter(None, ["hot or dead pixels", described(noise.noise, frame)]))
    if isinstance(noise, ChannelNoise):
        each = (described(own, frame[..., at]) for at, own in enumerate(noise.noises))
        return "; ".join(f"{text} in channel {at}" for at, text in enumerate(each, 1) if text)
    if isinstance(noise, ClippedNoise):
        return described(noise.noise, frame)

    sample = frame[sample_grid(frame.shape)].astype(np.float64)
    variances = np.broadcast_to(noise.variance(sample), sample.shape)
    known = variances[np.isfinite(sample)]
    sigma = math.sqrt(known.mean()) if known.size else 0.0
    share = sigma / IntensityMap.fit(sorted_sample(frame), 0.0).scale
    if share <= 1.01 * FAINTEST:
        return ""
    strength = next(word for most, word in _STRENGTHS.items() if share <= most)
    return f"{strength} {_kind(noise, frame.shape)} (sigma {float(f'{sigma:.2g}'):g})"


def _kind(noise: Noise, shape: tuple[int, ...]) -> str:
    if isinstance(noise, PoissonGaussianNoise):
        return "shot noise, which grows with the light"
    if not isinstance(noise, CorrelatedNoise):
        return "fine grain"
    kernels, mixing = noise.sources(shape)
    # Each source's variance, and its covariance between neighbours.
    variances = np.sum(kernels**2, axis=(0, 1))
    shared = np.sum(kernels[1:] * kernels[:-1], axis=(0, 1))
    grain = "coarse grain" if shared[0] > _COARSE * variances[0] else "fine grain"
    is_coloured = len(mixing) == 3 and (
        noise.mixing is None or variances[1:].sum() > variances[0] / 4
    )
    if not is_coloured:
        return grain
    is_blotchy = shared[1:].sum() > _COARSE * variances[1:].sum()
    return f"{grain} with {'colour blotches' if is_blotchy else 'colour speckle'}"
