"""The plainest kind of noise that explains the variances that the blind gate's work shows.

Each kind is scored by Whittle's likelihood, in nats a value.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixtura.imaging.cosine import cosine_basis
from mixtura.imaging.intensity import IntensityMap, clipping_limits
from mixtura.imaging.noise.clipped import clip_if_limited
from mixtura.imaging.noise.kinds import CorrelatedNoise, GaussianNoise, Noise
from mixtura.imaging.noise.photons import PoissonGaussianNoise
from mixtura.imaging.noise.removal import Removal
from mixtura.imaging.noise.variances import TINY, Blocks, Spectra

# What a richer kind must gain over even white noise. That is the gain from a sigma that varies by a
# seventh, which is about the gate's own error on faint noise beside texture.
_WORTHWHILE = 0.02
# With fewer photons a pixel, Anscombe's transform no longer makes their noise Gaussian.
_FEWEST_PHOTONS = 3
# With less of the picture flat, the level may be a tenth off, which costs more than going blind.
_LEAST_TRUST = 0.02
# If the gate removes less than the inverse of this, the picture is more likely clean.
_MOST_SHORTFALL = 4
# The share of the pixels that count as highlights.
_HIGHLIGHTS = 0.02
_KERNEL_SIDE = 21


class Range(NamedTuple):
    """What a picture's own values show, in its own units."""

    #: Where they are cut off, or infinity.
    low: float
    high: float
    least: float
    #: The smallest step between two of them.
    quantum: float

    @classmethod
    def of(cls, values: np.ndarray, frames: Sequence[np.ndarray]) -> "Range":
        """From the sorted sample `values` of the `frames`."""
        steps = np.diff(values)
        quantum = float(steps[steps > 0].min()) if steps.any() else 1.0
        return cls(*clipping_limits(values, frames), float(values[0]), quantum)


class Fit(NamedTuple):
    """A noise in the picture's own units, and its typical standard deviation."""

    noise: Noise
    sigma: float
    #: Whether it is white, can be made Gaussian, and explains every block. Told such a noise, a
    #: gate does better than one that has to find it.
    is_regular: bool
    #: Whether enough of the picture is flat to show the noise bare.
    is_bare: bool = True


class _Candidate(NamedTuple):
    #: Over even white noise, in nats a value.
    gain: float
    noise: Noise


def fitted_noise(removals: Sequence[Removal], intensity: IntensityMap, values: Range) -> Fit | None:
    """The likeliest noise of the pieces. None if they have no whole block."""
    blocks = Blocks.of(removals, intensity.forward(np.array([values.low, values.high])))
    if blocks is None:
        return None
    sigmas = intensity.scale * np.sqrt(blocks.unclipped_variances())
    is_bare = bool(blocks.trust.mean() > _LEAST_TRUST)
    if not is_bare:
        # Amid so much detail the gate is cautious, and leaves some noise even in the gaps.
        sigmas *= math.sqrt(np.clip(blocks.shortfall(), 1, _MOST_SHORTFALL))
    sigma = math.sqrt(np.mean(sigmas**2))

    channels = Spectra(blocks, np.eye(len(sigmas), dtype=np.float32))
    # By chance, a small sample favours a richer kind by about half a nat for each parameter.
    price = _WORTHWHILE + channels.variances.size / channels.size
    white = GaussianNoise(sigma * math.sqrt(blocks.ordinary_share()))
    candidates = [_Candidate(price, white), _coloured_noise(channels, sigmas)]
    if len(sigmas) == 3:
        # Brightness and two differences of colour. The channels themselves are the plainer sources.
        gain, noise = _coloured_noise(Spectra(blocks, cosine_basis(3).T), sigmas)
        candidates.append(_Candidate(gain - _WORTHWHILE / 4, noise))
    # Photons have a head start: a slight slope is real far more often than a slight colour is.
    gain, noise = _photon_noise(blocks, intensity)
    candidates.append(_Candidate(gain + _WORTHWHILE / 2, noise))
    noise = max(candidates, key=lambda candidate: candidate.gain).noise
    if not noise.is_white:
        return Fit(clip_if_limited(noise, values.low, values.high), sigma, is_regular=False)

    brightness = intensity.backward(blocks.brightness)
    expected = noise.variance(brightness[None]) * blocks.unclipped / intensity.scale**2
    misfit = blocks.misfit(expected.reshape(brightness.shape))
    low = values.low
    black = low if math.isfinite(low) else 0.0
    if values.least == black or (values.least > black and not noise.is_signal_independent):
        # Whole counts have no parameter to fit, and their zeros are not clipped.
        counts = PoissonGaussianNoise(values.quantum, 0.0, black)
        expected = counts.variance(brightness) * blocks.left_by_clipping[1] / intensity.scale**2
        as_counts = blocks.misfit(expected)
        # On patchy grain, the fitted level is that of the quiet parts. It explains the rest so
        # badly that far too much noise would beat it, so counts must beat the mean level too.
        as_even = blocks.misfit(blocks.unclipped_variances() * blocks.unclipped)
        if as_counts < min(misfit, as_even) + _WORTHWHILE / 4:
            noise, misfit, low = counts, as_counts, -math.inf
    is_regular = bool(misfit < _WORTHWHILE and is_bare)
    is_regular &= _explains_the_highlights(noise, removals, intensity)
    if isinstance(noise, PoissonGaussianNoise):
        is_regular &= bool(np.mean(noise.variance(brightness)) > _FEWEST_PHOTONS * noise.gain**2)
    return Fit(clip_if_limited(noise, low, values.high), sigma, is_regular, is_bare)


def _explains_the_highlights(
    noise: Noise, removals: Sequence[Removal], intensity: IntensityMap
) -> bool:
    """Whether the brightest pixels lost no more than this noise. Small ones are never flat."""
    restored = np.concatenate([own.restored for own in removals])
    removed = np.concatenate([own.residual for own in removals])
    brightness = restored.mean(3)
    is_bright = brightness >= np.quantile(brightness[:, ::3, ::3], 1 - _HIGHLIGHTS)
    expected = np.mean(noise.variance(intensity.backward(restored[is_bright])[None]))
    lost = intensity.scale * removed[is_bright]
    # The median square of white noise is 0.45 variances.
    is_more = np.median(lost**2) > 1.2 * expected
    # A loss that grows with the light is the gate's own error, on stars too fine for it.
    light = restored[is_bright]
    is_shaved = np.mean(lost * (light - light.mean())) > lost.std() * light.std() / 4
    return bool(is_shaved or not is_more)


def _photon_noise(blocks: Blocks, intensity: IntensityMap) -> _Candidate:
    """A variance that is linear in the brightness, by iteratively reweighted least squares."""
    darkest = blocks.brightness.min()
    span = np.ptp(blocks.brightness) + TINY
    place = (blocks.brightness - darkest) / span
    design = np.stack([1 - place, place], 2) * blocks.unclipped[..., None]
    variances = blocks.variances
    even = max(np.mean(blocks.votes @ variances) / np.mean(blocks.votes @ blocks.unclipped), TINY)
    ends = np.full(2, even)
    for _ in range(8):
        roots = np.sqrt(blocks.votes)[:, None] / (design @ ends)
        weighted = (design * roots[..., None]).reshape(-1, 2)
        found = np.linalg.lstsq(weighted, (variances * roots).ravel())[0]
        ends = np.maximum(found, ends / 4)
    dark, bright = intensity.scale**2 * ends
    if bright <= dark:
        return _Candidate(-math.inf, GaussianNoise(0.0))
    slope = (bright - dark) / (intensity.scale * span)
    black = float(intensity.backward(darkest))
    at_zero = dark - slope * black
    # Only the line can be told from the data, so black is put at zero if that is consistent.
    if at_zero >= 0 and black >= 0:
        noise = PoissonGaussianNoise(slope, math.sqrt(at_zero))
    else:
        noise = PoissonGaussianNoise(slope, 0.0, -at_zero / slope)
    return _Candidate(blocks.misfit(even * blocks.unclipped) - blocks.misfit(design @ ends), noise)


def _coloured_noise(spectra: Spectra, sigmas: np.ndarray) -> _Candidate:
    """Sources of unequal strength, each with a spectrum of its own if that is worth it.

    `sigmas` are the channels' standard deviations.
    """
    variances = spectra.variances
    strengths = spectra.mean(variances)
    uneven = (math.log(strengths.mean()) - np.log(strengths).mean()) / 2
    sloped = np.mean(np.log(strengths) - spectra.mean(np.log(variances))) / 2
    is_channels = np.array_equal(spectra.mixing, np.eye(len(strengths)))
    if is_channels and sloped < _WORTHWHILE:
        return _Candidate(uneven, GaussianNoise(sigmas))

    frequencies = 2 * np.fft.fftfreq(_KERNEL_SIDE)
    radii = np.hypot(frequencies[:, None], frequencies)
    powers = np.exp([np.interp(radii, spectra.radii, np.log(own)) for own in variances])
    kernels = np.fft.fftshift(np.fft.ifft2(np.sqrt(powers)).real, (1, 2))
    mixing = None if is_channels else spectra.mixing
    noise = CorrelatedNoise(math.sqrt(np.mean(sigmas**2)), np.moveaxis(kernels, 0, 2), mixing)
    return _Candidate(uneven + sloped, noise)
