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

from mixtura.imaging.noise.estimation import sigma_from_differences
from mixtura.imaging.noise.kinds import CorrelatedNoise, GaussianNoise, Noise
from mixtura.imaging.risk import own_generator

# Noise is measured at this share of the frequencies of a square, with a margin for chance.
_SIDE, _SHARE, _MARGIN = 256, 0.03, 1.2
# Of a blurred picture's finest detail, at least this share is noise.
_SURE_SHARE = 0.8


def at_most_what_the_blur_stops(noise: Noise, frame: np.ndarray, psf: np.ndarray) -> Noise:
    """An estimate, made weaker if it has more power at those frequencies than the frame has."""
    if not isinstance(noise, GaussianNoise | CorrelatedNoise) or not np.any(noise.sigma):
        return noise
    draw = noise.sample(np.zeros(frame[:_SIDE, :_SIDE].shape), own_generator(6))
    ratio = _MARGIN * stopped_sigma(frame, psf) / stopped_sigma(draw, psf)
    return replace(noise, sigma=ratio * noise.sigma) if ratio < 1 else noise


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
