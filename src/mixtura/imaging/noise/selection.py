"""The plainest noise that the likelihood supports: white, photon, uneven in colour, or coloured."""

import math
from dataclasses import dataclass

import numpy as np

from mixtura.imaging.cosine import cosine_basis
from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.noise.bands import KNOTS, Bands, kernel_of
from mixtura.imaging.noise.blocks import FEWEST_BLOCKS, Blocks
from mixtura.imaging.noise.kinds import CorrelatedNoise, GaussianNoise, Noise
from mixtura.imaging.noise.likelihood import Fit, Sample, Variance, fit
from mixtura.imaging.noise.photons import PoissonGaussianNoise

# Evidence is in nats a large block. This much is added if every block shows the noise bare.
_BARE = 10
# What each form must gain over even white noise.
_PHOTON, _UNEVEN, _COLOURED = 0.7, 3.0, 2.5
_PHOTON_IN_ALL = 250
# What a coloured noise must gain besides: for a sigma of the whole range, and for being steep.
_RISK, _MOST_RISK, _STEEP = 40, 4.5, 8
# In squared levels, the variance that rounding and compression blur.
_BLURRED_IN_BLOCKS, _BLURRED_IN_STRIPS = 0.1, 1.0
_EDGES = np.s_[:2], np.s_[-2:]
_QUIETER = 25
_FINEST = 1e-12
#: Sigmas within this ratio are as good as one.
ALIKE = 1.1


@dataclass(frozen=True)
class Sources:
    """Independent sources of noise: a sample of large blocks of each, and mostly one of strips."""

    samples: list[list[Sample]]
    #: The same, with each strip at its block's brightness. At its own, a free curve would explain
    #: the gaps between lines of print.
    coarsely: list[list[Sample]]
    #: Column i is the colour of source i. None where the channels are the sources.
    mixing: np.ndarray | None
    #: What brightness 0 and 1 stand for.
    brightness: IntensityMap

    @classmethod
    def of(cls, blocks: Blocks, low: float, high: float, quantum: float) -> "Sources | None":
        """None if too few blocks are clear of clipping at `low` and `high`."""
        # A strip is too small to tell how much of its noise was cut off.
        whole = blocks.where(blocks.clipped(low, high).max(axis=1) < 0.25)
        strips = whole.strips()
        alone = Blocks(strips.pixels, strips.pixels.mean(axis=(2, 3)))
        large, *small = (part.evened(low, high) for part in (blocks, alone, strips))
        if len(large[0]) < FEWEST_BLOCKS:
            return None
        mixing = _opponent_colours(large[0])
        unmixing = np.eye(large[0].shape[1]) if mixing is None else mixing.T
        means = large[1] @ unmixing.T**2
        brightness = IntensityMap(float(means.min()), float(np.ptp(means)) or 1.0)

        def sampled(pixels: np.ndarray, means: np.ndarray, blurred: float) -> list[list[Sample]]:
            if len(pixels) < FEWEST_BLOCKS:
                return [[] for _ in unmixing]
            shape, resolution, samples = pixels.shape[2:], blurred * quantum**2 + _FINEST, []
            for colour in unmixing.astype(np.float32):
                energies = Bands.of(shape).energies(np.einsum("c,ncij->nij", colour, pixels))
                levels = brightness.forward(means @ colour**2).clip(0, 1)
                samples.append([Sample(energies, levels, shape, resolution)])
            return samples

        first = sampled(large[0], large[1], _BLURRED_IN_BLOCKS)
        fine, coarse = (
            [a + b for a, b in zip(first, sampled(*part, _BLURRED_IN_STRIPS), strict=True)]
            for part in small
        )
        return cls(fine, coarse, mixing, brightness)

    @property
    def bright(self) -> int:
        """How many of the sources, from the first, are brightnesses and not colour differences."""
        return len(self.samples) if self.mixing is None else 1

    def evidence(self, fits: list[Fit]) -> float:
        """Nats a large block. Noise that is seen bare counts for more than what is inferred."""
        nats = sum(own.log_likelihoods.sum() for own in fits) / self.samples[0][0].count
        bare = np.concatenate([own.bare for own in fits])[:: len(self.samples[0])]
        count = len(self.samples)
        return float(nats + _BARE * count * bare[: self.bright].mean()) / math.sqrt(count)


def _opponent_colours(pixels: np.ndarray) -> np.ndarray | None:
    """Brightness and two colour differences, unless the channels' noise is more independent."""
    if pixels.shape[1] != 3:
        return None
    detail = np.diff(np.diff(pixels[..., ::2, :], axis=2), axis=3).reshape(len(pixels), 3, -1)
    products = (detail @ detail.mT).astype(np.float64)
    flat = np.argsort(np.einsum("ncc->n", products))[: len(pixels) // 2]
    covariance, mixing = products[flat].sum(axis=0), cosine_basis(3, np.float64).T
    # Of two bases, the one with the smaller product of variances is nearer to diagonal.
    opponent = np.diag(mixing.T @ covariance @ mixing).prod()
    return None if np.diag(covariance).prod() < 0.96 * opponent else mixing


def _white_start(samples: list[Sample]) -> Variance:
    """The finest detail of the flattest blocks. From above, EM would stop at a texture."""
    levels = []
    for sample in samples:
        fine = sample.bands.sizes * (sample.bands.frequencies > 0.6)
        levels.append(sample.floor(0.05) @ fine / fine.sum())
    return Variance.white(min(levels))


def _coloured_start(sample: Sample) -> Variance:
    floor, response = sample.floor(0.25), sample.bands.response
    weights, spectrum = response.T * sample.bands.sizes, np.full(len(KNOTS), floor.min())
    for _ in range(20):
        model = response @ spectrum
        spectrum *= weights @ (floor / model**2) / (weights @ (1 / model))
    return Variance(np.log(spectrum), np.zeros(3))


def quiet_blocks(blocks: Blocks) -> np.ndarray:
    """Which blocks lack a white noise that the rest of the picture plainly has."""
    grey = blocks.evened(-math.inf, math.inf)[0].mean(axis=1)
    detail = np.diff(np.diff(grey), axis=1) ** 2 / 4
    # The least of its four edges' variances, so that a block which straddles a bar counts too.
    edges = [side[:, at].mean(axis=(1, 2)) for side in (detail, detail.mT) for at in _EDGES]
    variances = np.min(edges, axis=0)
    quiet = variances < np.median(variances) / _QUIETER
    return quiet & (_QUIETER * variances < np.quantile(variances[~quiet], 0.2))


def likeliest_noise(sources: Sources, intensity: IntensityMap, allow_coloured: bool) -> Noise:
    """Each richer form must beat the plainer ones by its price in evidence."""
    samples, scale = sources.samples, intensity.scale
    pooled = [sample for own in samples for sample in own]
    starts = [_white_start(own) for own in samples]
    even = fit(pooled, min(starts, key=lambda start: start.spectrum[0]))
    photon = fit(pooled, Variance(even.variance.spectrum + 1, np.zeros(2)))
    found: list[tuple[float, Noise]] = [
        (sources.evidence([even]), GaussianNoise(scale * math.sqrt(_level(even)))),
    ]
    if line := _photon_noise(photon.variance, sources.brightness, intensity):
        # In a small picture, one textured patch could make the line.
        price = _PHOTON + _PHOTON_IN_ALL / pooled[0].count
        found.append((sources.evidence([photon]) - price, line))
    if len(samples) > 1 and (allow_coloured or sources.mixing is None):
        uneven = [fit(own, start) for own, start in zip(samples, starts, strict=True)]
        noise: Noise = GaussianNoise(scale * np.sqrt([_level(own) for own in uneven]))
        if sources.mixing is not None:
            noise = _coloured_noise(uneven, sources, scale)
        found.append((sources.evidence(uneven) - _UNEVEN, noise))
    if allow_coloured:
        coloured = _coloured_fits(sources)
        # It has a curve too, and would otherwise take photon noise with a little texture on top.
        price = max(sources.evidence([photon]) - sources.evidence([even]), 0) / 3
        price += _COLOURED + min(max(map(_risk, coloured)), _MOST_RISK)
        found.append(
            (sources.evidence(coloured) - price, _coloured_noise(coloured, sources, scale))
        )
    return max(found, key=lambda pair: pair[0])[1]


def _coloured_fits(sources: Sources) -> list[Fit]:
    # Cameras smooth colour far more than brightness, so its spectrum may well be steep.
    bright, colours = sources.coarsely[: sources.bright], sources.coarsely[sources.bright :]
    return [*map(_cautious_fit, bright), *(fit(own, _coloured_start(own[0])) for own in colours)]


def _risk(coloured: Fit) -> float:
    """The harm, in nats a block, of removing this noise if it is really texture."""
    return _RISK * float(np.linalg.norm(kernel_of(np.exp(coloured.variance.spectrum))))


def _cautious_fit(samples: list[Sample]) -> Fit:
    """A coloured noise that levels off towards low frequencies, unless a steep one is far better.

    A scene's power goes on rising there. Noise that was smoothed rises no faster than a Gaussian.
    """

    def merit(found: Fit) -> float:
        nats = found.log_likelihoods.sum() / samples[0].count
        return nats + _BARE * found.bare[0] - _risk(found)

    free = fit(samples, _coloured_start(samples[0]))
    ceiling, squares = free.variance.spectrum.copy(), KNOTS**2
    slope = max((ceiling[3] - ceiling[4]) / (squares[4] - squares[3]), 1)
    ceiling[:3] = np.minimum(ceiling[:3], ceiling[3] + slope * (squares[3] - squares[:3]))
    if np.all(free.variance.spectrum < ceiling + 0.3):
        return free
    level = fit(samples, Variance(ceiling, free.variance.curve), ceiling)
    return free if merit(free) > merit(level) + _STEEP else level


def _level(white: Fit) -> float:
    return math.exp(white.variance.spectrum[0] + white.variance.curve[0])


def _photon_noise(
    variance: Variance, brightness: IntensityMap, intensity: IntensityMap
) -> PoissonGaussianNoise | None:
    """The noise whose variance is this line, if it rises by enough to matter."""
    dark, bright = intensity.scale**2 * np.exp(variance.spectrum + variance.curve)
    darkest, brightest = intensity.backward(brightness.backward(np.arange(2.0)))
    if bright <= ALIKE**2 * dark:
        return None
    gain = (bright - dark) / (brightest - darkest)
    at_zero = dark - gain * darkest
    # Only the line can be told from the data, so black is put at zero if that is consistent.
    if at_zero >= 0 and darkest >= 0:
        return PoissonGaussianNoise(gain, math.sqrt(at_zero))
    return PoissonGaussianNoise(gain, 0.0, -at_zero / gain)


def _coloured_noise(fits: list[Fit], sources: Sources, scale: float) -> CorrelatedNoise:
    spectra = np.empty((len(fits), len(KNOTS)))
    for spectrum, own, (sample, *_) in zip(spectra, fits, sources.samples, strict=True):
        strengths = own.variance.curve_terms(sample.brightness).sum(axis=1)
        # One textured band of brightness must not set the strength for all.
        spectrum[:] = min(strengths.mean(), 1.5 * np.median(strengths)) * np.exp(
            own.variance.spectrum
        )
    # No noise is strongest at the very finest detail, but an aliased texture can be.
    spectra[:, -1] = spectra[:, -2:].min(axis=1)
    # Noise that is seldom seen bare is partly texture, so less of it is removed.
    for index in range(sources.bright):
        spectra[index] *= np.interp(fits[index].bare[0], (0, 0.2), (0.5, 1))
    coarse = spectra[0, :3].mean()
    is_smooth = (spectra[1:, -1] < coarse / 50) & (spectra[1:, 3] < spectra[0, 3] / 3)
    if sources.mixing is not None and is_smooth.all():
        # Compression leaves colour noise as sparse steps, which show no floor but are still there.
        blotches = np.minimum(spectra[0], coarse * np.exp(-((KNOTS / 0.3) ** 2)))
        spectra[1:] = np.maximum(spectra[1:], blotches)
        # Such processing also leaves more noise near edges than on the floor that was measured.
        spectra *= 1.3
    kernel = np.stack([kernel_of(spectrum) for spectrum in spectra], axis=2)
    sigma = scale * math.sqrt(np.sum(kernel**2) / len(spectra))
    return CorrelatedNoise(sigma, kernel, sources.mixing)
