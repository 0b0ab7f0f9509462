"""Holding an estimate of the noise to what a known blur proves.

Deblurring rings if it is told of too little noise, and stays soft if it is told of too much. A
blurred texture may pass for grain, and faint grain for none. But at the frequencies that the blur
all but stops, the picture has nothing else than noise.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
import scipy

from mixtura.imaging.noise.compound import beneath
from mixtura.imaging.noise.estimation import sigma_from_differences
from mixtura.imaging.noise.kinds import CorrelatedNoise, GaussianNoise, Noise
from mixtura.imaging.risk import own_generator

# Noise is measured at this share of the frequencies of a square, with a margin for chance.
_SIDE, _SHARE, _MARGIN = 256, 0.03, 1.2
# Of a blurred picture's finest detail, at least this share is noise.
_SURE_SHARE = 0.8
# Dips are seen in so many tiles along each side, of at least this side and this many PSFs', within
# this band of cycles a pixel.
_TILES, _TILE, _TILE_IN_PSFS, _BAND = 8, 64, 4, (0.04, 0.25)
# A scene's own spectrum is not quite smooth, so only this share of what is found is believed.
_TRUSTED_SHARE = 0.85
# The least and the most that an estimate is multiplied by. Too little noise does the more harm.
_FACTORS = 0.75, 2.0
# In nats: how far the fit may move from its start, which keeps its powers finite.
_FARTHEST = 8


def at_most_what_the_blur_stops(noise: Noise, frame: np.ndarray, psf: np.ndarray) -> Noise:
    """An estimate, made weaker if it has more power at those frequencies than the frame has."""
    if not isinstance(noise, GaussianNoise | CorrelatedNoise) or not np.any(noise.sigma):
        return noise
    ratio = _MARGIN * _stopped_ratio(noise, frame, psf)
    return replace(noise, sigma=ratio * noise.sigma) if ratio < 1 else noise


def _stopped_ratio(noise: Noise, frame: np.ndarray, psf: np.ndarray) -> float:
    draw = noise.sample(np.zeros(frame[:_SIDE, :_SIDE].shape), own_generator(6))
    return stopped_sigma(frame, psf) / stopped_sigma(draw, psf)


def as_what_fills_the_dips(noise: Noise, frame: np.ndarray, psf: np.ndarray) -> Noise:
    """An estimate of grain, held to the depth of the dips that the blur cuts in the spectrum.

    The gate takes coarse grain for a part of the scene. And a real blur is never quite its PSF,
    which fills the dips as noise does, and rings as noise does.
    """
    grain = noise.underlying()
    side = max(_TILE, _TILE_IN_PSFS * max(psf.shape[:2]))
    if not isinstance(grain, CorrelatedNoise) or min(frame.shape[:2]) < side or not grain.sigma:
        return noise
    # Welch's mean of the tiles' spectra.
    tops, lefts = (np.unique(np.linspace(0, n - side, _TILES, dtype=int)) for n in frame.shape[:2])
    corners = itertools.product(tops, lefts)
    planes = np.atleast_3d(frame)
    tiles = np.stack([planes[y : y + side, x : x + side].mean(2, float) for y, x in corners])
    tiles = tiles[np.isfinite(tiles).all(axis=(1, 2))]
    if not tiles.size:
        return noise
    window = np.outer(*[np.hanning(side + 2)[1:-1]] * 2)
    window /= np.linalg.norm(window)
    tiles = (tiles - tiles.mean(axis=(1, 2), keepdims=True)) * window
    power = np.mean(abs(scipy.fft.rfft2(tiles)) ** 2, axis=0)

    def seen(kernel: np.ndarray) -> np.ndarray:
        """A kernel's power, as the window smears it."""
        pair = (abs(scipy.fft.rfft2(own, (2 * side,) * 2)) ** 2 for own in (kernel, window))
        return scipy.fft.rfft2(math.prod(map(scipy.fft.irfft2, pair))).real[::2, ::2]

    channels = planes.shape[2]
    in_grey = grain.along(frame.shape, np.full(channels, 1 / channels)).as_correlated(frame.shape)
    if in_grey is None:
        return noise
    expected = seen(in_grey.sources(frame.shape[:2])[0][..., 0])
    factor = _noise_factor(power, seen(np.atleast_3d(psf).mean(axis=2)), expected)
    factor = np.clip(1, _TRUSTED_SHARE * factor, 2 * factor)
    # The gate goes by the flat places, but a camera's highlights and edges are often noisier.
    if math.isfinite(stopped := _stopped_ratio(grain, frame, psf)):
        factor = max(factor, _TRUSTED_SHARE * stopped)
    factor = np.clip(factor, *_FACTORS)
    return beneath(noise, replace(grain, sigma=factor * grain.sigma))


def _noise_factor(power: np.ndarray, passed: np.ndarray, expected: np.ndarray) -> float:
    """Whittle's fit of ``power = scene * passed + factor**2 * expected``, over half spectra.

    A scene's power falls smoothly with frequency, and varies smoothly with direction.
    """
    side = len(power)
    frequencies = scipy.fft.rfftfreq(side) + 1j * scipy.fft.fftfreq(side)[:, None]
    band = (abs(frequencies) > _BAND[0]) & (abs(frequencies) < _BAND[1])
    radius, angle = np.log(abs(frequencies[band]) / _BAND[0]), np.angle(frequencies[band])
    waves = [wave(turns * angle) for turns in (2, 4) for wave in (np.cos, np.sin)]
    trends = np.column_stack([np.ones_like(radius), radius, *waves])
    power, passed, expected = (
        own[band].clip(1e-9 * own.max()) for own in (power, passed, expected)
    )
    if not power.any():
        return 1.0

    def misfit(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scene, noise = np.exp(trends @ parameters[1:]) * passed, np.exp(parameters[0]) * expected
        total = scene + noise
        slopes = (1 - power / total) / total
        cost = np.mean(np.log(total) + power / total)
        return float(cost), np.append(slopes @ noise, (slopes * scene) @ trends) / len(power)

    # In units of the power, so that the fit does not depend on the picture's.
    power, expected = power / power.mean(), expected / power.mean()
    start = np.append(0, np.linalg.lstsq(trends, np.log(power / passed.clip(0.01)))[0])
    bounds = [(value - _FARTHEST, value + _FARTHEST) for value in start]
    return math.exp(scipy.optimize.minimize(misfit, start, jac=True, bounds=bounds).x[0] / 2)


def least_sigma(frame: np.ndarray, psf: np.ndarray) -> float:
    """White noise that the blurred frame surely has."""
    return _SURE_SHARE * min(sigma_from_differences([frame]), stopped_sigma(frame, psf))


def stopped_sigma(frame: np.ndarray, psf: np.ndarray) -> float:
    """The amplitude where the blur lets least through. Infinity if the frame cannot tell."""
    # A blank square has no noise, so the noisiest of several speaks for the picture.
    starts = (set(np.linspace(0, max(0, side - _SIDE), 3, dtype=int)) for side in frame.shape[:2])
    return max(
        _stopped_in(frame[top : top + _SIDE, left : left + _SIDE], psf)
        for top, left in itertools.product(*starts)
    )


def _stopped_in(square: np.ndarray, psf: np.ndarray) -> float:
    part = np.atleast_3d(square).astype(np.float64)
    if np.greater(psf.shape[:2], part.shape[:2]).any() or not np.isfinite(part).all():
        return math.inf
    window = np.outer(*(np.hanning(side + 2)[1:-1] for side in part.shape[:2]))[..., None]
    part = (part - part.mean((0, 1))) * window / np.linalg.norm(window)
    powers, passed = (
        abs(scipy.fft.rfft2(each, part.shape[:2], (0, 1))).max(2).ravel() ** 2
        for each in (part, np.atleast_3d(psf))
    )
    weakest = np.argsort(passed)[: max(64, round(_SHARE * len(passed)))]
    return math.sqrt(powers[weakest].mean())
