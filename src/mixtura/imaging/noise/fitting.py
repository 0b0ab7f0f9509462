"""The plainest kind of noise that explains what a denoiser removed.

A good denoiser removes the posterior mean r of the noise n. What it leaves, n - r, is then
uncorrelated with the noisy values y. So E[r y] = E[n y] is the noise's variance, although r itself
is weaker than the noise. That holds for each cosine coefficient of a block, and so gives the
variance by frequency, by colour and by brightness. Each kind of noise is scored on those by
Whittle's likelihood.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from mixtura.imaging.cosine import cosine_basis, cosine_transform
from mixtura.imaging.intensity import IntensityMap, clipping_limits
from mixtura.imaging.noise.clipped import clip_if_limited, clipped_moments
from mixtura.imaging.noise.kinds import CorrelatedNoise, GaussianNoise, Noise
from mixtura.imaging.noise.photons import PoissonGaussianNoise
from mixtura.imaging.noise.removal import BLOCK_SIDE, Removal

# What a richer kind must gain over even white noise, in nats a value. That is the gain from a sigma
# that varies by a seventh, which is about the denoiser's own error on faint noise beside texture.
_WORTHWHILE = 0.02
# A block is left out if more than this share of it was filled in, or was clipped.
_MOST_FILLED, _MOST_CLIPPED = 0.1, 0.8
# A border or a bar is this much quieter than the picture, in variance.
_QUIETER = 25
# The rings of the spectrum meet at these distances from zero frequency. Nyquist's is 1.
_RING_EDGES = 0.13, 0.23, 0.36, 0.52, 0.7, 0.9, 1.1
_KERNEL_SIDE = 21
# Below this share of its mean, a spectrum is not known, and counts as this.
_FAINTEST = 0.01
# With fewer photons a pixel, Anscombe's transform no longer makes their noise Gaussian.
_FEWEST_PHOTONS = 3
_TINY = 1e-14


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


class _Candidate(NamedTuple):
    #: Over even white noise, in nats a value.
    gain: float
    noise: Noise


def fitted_noise(removals: Sequence[Removal], intensity: IntensityMap, values: Range) -> Fit | None:
    """The likeliest noise of the pieces. None if they have no whole block."""
    blocks = _Blocks.cut(removals, intensity.forward(np.array([values.low, values.high])))
    if blocks is None:
        return None
    channels = _Spectra(blocks, np.eye(blocks.noisy.shape[1], dtype=np.float32))
    levels = _Levels(channels, blocks)
    sigma = intensity.scale * math.sqrt(levels.unclipped_mean())

    # Photons have a head start: a slight slope is real far more often than a slight colour is.
    gain, noise = _photon_noise(levels, intensity)
    richer = [
        _Candidate(gain + 0.7 * _WORTHWHILE, noise),
        _coloured_noise(channels, sigma, intensity),
    ]
    if len(channels.mixing) == 3:
        # Brightness and two differences of colour. The channels themselves are the plainer sources.
        gain, noise = _coloured_noise(_Spectra(blocks, cosine_basis(3).T), sigma, intensity)
        richer.append(_Candidate(gain - _WORTHWHILE / 4, noise))
    # By chance, a few blocks favour a richer kind by about half a nat for each of its parameters.
    price = _WORTHWHILE + 3 * channels.variances.size / blocks.noisy.size
    gain, noise = max([_Candidate(price, GaussianNoise(sigma)), *richer], key=lambda one: one.gain)
    if isinstance(noise, CorrelatedNoise):
        return Fit(clip_if_limited(noise, values.low, values.high), noise.sigma, is_regular=False)

    brightness = intensity.backward(levels.brightness)
    expected = noise.variance(brightness[None]) * levels.unclipped / intensity.scale**2
    low = values.low
    black = low if math.isfinite(low) else 0.0
    if values.least == black or (values.least > black and isinstance(noise, PoissonGaussianNoise)):
        # Whole counts have no parameter to fit, and their zeros are not clipped.
        counts = PoissonGaussianNoise(values.quantum, 0.0, black)
        if_counts = counts.variance(brightness) / intensity.scale**2
        if levels.misfit(if_counts) < levels.misfit(expected) + _WORTHWHILE / 4:
            noise, expected, low = counts, if_counts, -math.inf
    is_regular = levels.misfit(expected) < _WORTHWHILE and not np.ndim(noise.sigma)
    if isinstance(noise, PoissonGaussianNoise):
        is_regular &= np.mean(noise.variance(brightness)) > _FEWEST_PHOTONS * noise.gain**2
    return Fit(clip_if_limited(noise, low, values.high), sigma, bool(is_regular))


@dataclass(frozen=True)
class _Blocks:
    """Blocks (n, C, 16, 16) that show the picture's noise."""

    noisy: np.ndarray
    restored: np.ndarray
    #: (n, C): the shares of the noise's variance that filling holes and clipping have left.
    unfilled: np.ndarray
    unclipped: np.ndarray

    @classmethod
    def cut(cls, removals: Sequence[Removal], limits: np.ndarray) -> "_Blocks | None":
        grids = [removal.blocks() for removal in removals]
        variances = [grid.noisy.var((4, 5)).mean(3) for grid in grids]
        removed = [np.square(grid.residual).mean((3, 4, 5)) for grid in grids]
        typical = [own[variance > 0] for own, variance in zip(removed, variances, strict=True)]
        if not sum(map(len, typical)):
            return None
        quiet = np.median(np.concatenate(typical)) / _QUIETER
        kept = []
        for grid, variance in zip(grids, variances, strict=True):
            # The blocks beside a border hold a part of it.
            is_border = scipy.ndimage.maximum_filter(variance <= quiet, (1, 3, 3))
            is_border = variance <= quiet if is_border.mean() > 0.9 else is_border
            is_usable = ~is_border & (grid.filled.mean((3, 4, 5)) <= _MOST_FILLED)
            kept.append([part[is_usable] for part in grid])
        noisy, restored, filled = map(np.concatenate, zip(*kept, strict=True))
        if not len(noisy):
            return None
        table = clipped_moments()
        unclipped = np.ones(noisy.shape[:2])
        for limit in limits:
            clipped = (noisy == limit).mean((2, 3))
            unclipped *= np.interp(1 - clipped.clip(0, _MOST_CLIPPED), table.share, table.variance)
        return cls(noisy, restored, 1 - filled.mean((2, 3)), unclipped)


class _Spectra:
    """The noise's variance by source and ring. Column i of `mixing` is the colour of source i."""

    def __init__(self, blocks: _Blocks, mixing: np.ndarray) -> None:
        self.mixing = mixing
        radii = np.hypot(*np.indices((BLOCK_SIDE, BLOCK_SIDE))).ravel() / BLOCK_SIDE
        members = np.digitize(radii, _RING_EDGES)[:, None] == np.arange(len(_RING_EDGES) + 1)
        members[0] = False  # A block's mean is the scene's.
        self.sizes = members.sum(0)
        averages = (members / self.sizes).astype(np.float32)
        self.radii = radii @ averages

        shape = *blocks.noisy.shape[:2], -1
        noisy, scene = (
            mixing.T @ cosine_transform(own).reshape(shape)
            for own in (blocks.noisy, blocks.restored)
        )
        removed = noisy - scene
        #: (n, sources, rings): each block's estimates of the variance, and the trust in them.
        self.products = (removed * noisy) @ averages / blocks.unfilled[..., None]
        energies = removed**2 @ averages + _TINY
        strengths = (energies @ self.sizes).mean(1)[:, None, None]
        expected = strengths * energies.mean(0) / strengths.mean()
        # An estimate is best where the scene is faint beside the noise. If it has detail in any
        # ring, some of what was removed from the others may have been texture.
        detail = (scene**2 @ averages).astype(np.float64)
        texture = (detail[..., 1:] @ self.sizes[1:]).mean(1)[:, None, None] / strengths
        self.weights = ((1 + detail / expected) * (1 + texture)) ** -2
        # Rings trust different blocks, whose noise may differ in strength but not in shape.
        levels = (self.weights * self.products / (self.weights * expected).sum(0)).sum(0)
        variances = levels.clip(0) * energies.mean(0)
        self.variances = np.maximum(variances, _FAINTEST * self.mean(variances).mean() + _TINY)

    def mean(self, by_ring: np.ndarray) -> np.ndarray:
        """The mean over all frequencies."""
        return by_ring @ self.sizes / self.sizes.sum()


class _Levels:
    """Each block's variance in each channel, (n, C), if the noise is white."""

    def __init__(self, channels: _Spectra, blocks: _Blocks) -> None:
        self.weights = channels.mean(channels.weights)
        products = channels.mean(channels.weights * channels.products)
        self.variances = products / self.weights
        self.brightness = blocks.noisy.mean((2, 3), np.float64)
        self.unclipped = blocks.unclipped

    def unclipped_mean(self) -> float:
        """The variance of the likeliest even noise, before any clipping."""
        weights = self.weights * self.unclipped
        return max(float(np.average(self.variances / self.unclipped, weights=weights)), _TINY)

    def misfit(self, expected: np.ndarray) -> float:
        """The nats a value by which these variances are less likely than each block's own."""
        ratios = self.variances / np.maximum(expected, _TINY)
        costs = ratios - 1 - np.log(ratios.clip(_FAINTEST))
        return float(np.sum(costs * self.weights) / self.weights.sum()) / 2


def _photon_noise(levels: _Levels, intensity: IntensityMap) -> _Candidate:
    """A variance that rises in line with the brightness, by reweighted least squares."""
    darkest, span = levels.brightness.min(), np.ptp(levels.brightness) + _TINY
    place = (levels.brightness - darkest) / span
    design = np.stack([1 - place, place], 2) * levels.unclipped[..., None]
    even = levels.unclipped_mean()
    ends = np.full(2, even)
    for _ in range(8):
        trust = np.sqrt(levels.weights) / (design @ ends)
        weighted = (design * trust[..., None]).reshape(-1, 2)
        found = np.linalg.lstsq(weighted, (levels.variances * trust).ravel())[0]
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
    return _Candidate(levels.misfit(even * levels.unclipped) - levels.misfit(design @ ends), noise)


def _coloured_noise(spectra: _Spectra, sigma: float, intensity: IntensityMap) -> _Candidate:
    """Sources of unequal strength, each with a spectrum of its own if that is worth it.

    `sigma` is the level that the same blocks have if their noise is white.
    """
    variances = spectra.variances
    strengths = spectra.mean(variances)
    uneven = (math.log(strengths.mean()) - np.log(strengths).mean()) / 2
    sloped = np.mean(np.log(strengths) - spectra.mean(np.log(variances))) / 2
    is_channels = np.array_equal(spectra.mixing, np.eye(len(strengths)))
    if is_channels and sloped < _WORTHWHILE:
        return _Candidate(uneven, GaussianNoise(sigma * np.sqrt(strengths / strengths.mean())))

    frequencies = 2 * np.fft.fftfreq(_KERNEL_SIDE)
    radii = np.hypot(frequencies[:, None], frequencies)
    powers = np.exp([np.interp(radii, spectra.radii, np.log(own)) for own in variances])
    kernels = np.fft.fftshift(np.fft.ifft2(np.sqrt(powers)).real, (1, 2))
    mixing = None if is_channels else spectra.mixing
    level = intensity.scale * math.sqrt(strengths.mean())
    return _Candidate(uneven + sloped, CorrelatedNoise(level, np.moveaxis(kernels, 0, 2), mixing))
