"""Finding noise that neighbouring pixels share, and measuring its spectrum."""

import math

import numpy as np

from mixtura.imaging.cosine import cosine_basis, cosine_transform
from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.noise.blocks import Blocks, kurtosis
from mixtura.imaging.noise.kinds import CorrelatedNoise

LARGE_SIDE = 16
_DOWN, _ACROSS = np.indices((LARGE_SIDE, LARGE_SIDE))
_RADIUS = np.hypot(_DOWN, _ACROSS)
# Shading and straight edges lie on the axes, so those frequencies are left out.
_BAND = np.where(_DOWN * _ACROSS > 0, np.digitize(_RADIUS, (3, 4.5, 6.5, 9, 12, 16)), -1)
_MEMBERS = np.equal.outer(np.arange(_BAND.max() + 1), _BAND)
_BANDS = _MEMBERS / _MEMBERS.sum(axis=(1, 2), keepdims=True)
_CENTRES = np.sum(_BANDS * _RADIUS, axis=(1, 2))
_COARSE = (_BAND >= 0) & (_BAND < 4)
_HALVES = [parity == (_DOWN + _ACROSS) % 2 for parity in (0, 1)]

_FEWEST_BLOCKS, _MANY_BLOCKS = 9, 50
_FLAT_SHARE = 0.08
# A texture with edges in it has more, and is not to be taken for noise.
_MOST_KURTOSIS = 3.35
_MOST_STRENGTH = 5.0


def correlated_noise(blocks: Blocks, intensity: IntensityMap) -> CorrelatedNoise | None:
    """The noise in blocks of `LARGE_SIDE`, or None if it seems to be white."""
    pixels = blocks.pixels[blocks.usable.all(axis=1)]
    if len(pixels) * blocks.independence < _FEWEST_BLOCKS:
        return None
    # A camera treats brightness and colour apart, so those are the sources of its noise.
    mixing = cosine_basis(3).T if pixels.shape[1] == 3 else None
    coefficients = cosine_transform(pixels)
    if mixing is not None:
        coefficients = (mixing.T @ coefficients.reshape(len(pixels), 3, -1)).reshape(pixels.shape)
    count = max(round(_FLAT_SHARE * len(pixels)), round(4 / blocks.independence))
    squares = coefficients**2
    power = np.zeros(pixels.shape[1:])
    for judged, measured in (_HALVES, _HALVES[::-1]):
        roughness = np.tensordot(squares, _COARSE & judged, 2).sum(axis=1)
        flat = np.argsort(roughness)[:count]
        power[:, measured] = squares[flat].mean(axis=0)[:, measured]
    bands = np.tensordot(power, _BANDS, ((1, 2), (1, 2))) + 1e-16
    if not _is_coloured(bands.sum(axis=0), few=len(pixels) * blocks.independence < _MANY_BLOCKS):
        return None
    if kurtosis(coefficients[flat, 0], _COARSE * bands[0, _BAND] ** -0.5) > _MOST_KURTOSIS:
        return None
    strengths = np.tensordot(squares.sum(axis=1), _BANDS, ((1, 2), (1, 2))) / bands.sum(axis=0)
    bands *= _typical_strength(strengths, coefficients[:, 0, 0, 0])
    # The coarsest band is the one that the picture leaks into most.
    bands[:, 0] = np.minimum(bands[:, 0], 2 * bands[:, 1])
    kernel = np.stack([_kernel(own) for own in bands], axis=2)
    sigma = intensity.scale * math.sqrt(np.sum(kernel**2) / len(bands))
    return CorrelatedNoise(sigma, kernel, mixing)


def _is_coloured(bands: np.ndarray, few: bool) -> bool:
    """Whether the middle bands stand further above the finest than white noise on texture would.

    Noise levels off towards the coarsest band and texture goes on rising, so the steeper that rise
    is, the more it takes. It takes the most where the blocks are too `few` for any to be flat.
    """
    needed = 8 if few else np.clip(2 * bands[0] / bands[2], 2.5, 8)
    return bool(bands[1:3].mean() / bands[-2:].mean() > needed)


def _typical_strength(strengths: np.ndarray, brightness: np.ndarray) -> float:
    """How much stronger the noise is over the whole picture than in its flattest blocks.

    A camera's noise varies with brightness, and the flattest blocks are where it is weakest. So
    each band of brightness is asked, through its blocks whose spectrum has the noise's shape.
    `strengths` is each block's power over the flattest blocks', in each band of frequency.
    """
    coarse, fine = strengths[:, :3].mean(axis=1), strengths[:, 3:6].mean(axis=1)
    alike = (coarse < 1.6 * fine) & (fine < 1.6 * coarse)
    found = [
        np.quantile(fine[band][alike[band]], 0.25)
        for band in np.array_split(np.argsort(brightness), 6)
        if alike[band].sum() >= 4
    ]
    return float(np.clip(found, 1, _MOST_STRENGTH).mean()) if found else 1.0


def _kernel(bands: np.ndarray) -> np.ndarray:
    """The symmetric kernel whose power, by distance from zero frequency, is `bands`."""
    frequencies = 2 * LARGE_SIDE * np.fft.fftfreq(LARGE_SIDE - 1)
    radius = np.hypot(frequencies[:, None], frequencies)
    amplitude = np.exp(np.interp(radius, _CENTRES, np.log(bands)) / 2)
    return np.fft.fftshift(np.fft.ifft2(amplitude).real)
