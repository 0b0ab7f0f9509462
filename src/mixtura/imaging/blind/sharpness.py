"""Whether a picture is blurred at all. A search finds some kernel in any picture."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from mixtura.imaging.blind.kernels import Search, coarse_to_fine

# A sharp picture gives the least kernel an area of a few pixels, as a cartoon's edges are harder.
_LEAST_KERNEL, _SHARP_AREA = (5, Search(4e-3, 2e-3, 0.05)), 7.5
# The share of a kernel that must lie beyond the least one's reach, to double an edge.
_ECHO = 0.1
# Spectra are of tiles this many kernels wide, within this band of cycles a pixel.
_TILE_IN_SIZES, _BAND = 3, (0.03, 0.25)
_HARMONICS, _DEEPEST_DIP, _IMPRINT = 7, 0.01, 0.6


def has_edges(picture: np.ndarray, sigma: float) -> bool:
    """Whether any edge stands above the noise."""
    return bool(ndimage.gaussian_gradient_magnitude(picture, 2).max() > sigma / 2)


def is_blurred(picture: np.ndarray, sigma: float, kernel: np.ndarray) -> bool:
    """Whether the edges are soft, or are hard but doubled, as by a shake with pauses."""
    side, search = _LEAST_KERNEL
    beyond = 1 - side**2 * ndimage.uniform_filter(kernel, side, mode="constant").max()
    if beyond > _ECHO and imprint(picture, kernel) > _IMPRINT:
        return True
    return bool(1 / np.sum(coarse_to_fine(picture, sigma, side, search) ** 2) >= _SHARP_AREA)


def imprint(picture: np.ndarray, kernel: np.ndarray) -> float:
    """The correlation of a kernel's log spectrum with a picture's, beyond what any scene has.

    A scene's power falls smoothly with frequency and varies with direction. A blur cuts dips into
    it. A repeated pattern, which a search also takes for a blur, raises peaks instead.
    """
    side = min(_TILE_IN_SIZES * len(kernel), *picture.shape)
    tiles = sliding_window_view(picture, (side, side))[:: side // 4, :: side // 4]
    tiles = (tiles - tiles.mean(axis=(2, 3), keepdims=True)) * np.outer(*[np.hanning(side)] * 2)
    power = np.mean(abs(fft.rfft2(tiles)) ** 2, axis=(0, 1)) + np.finfo(np.float32).tiny
    passed = abs(fft.rfft2(kernel, (side, side))) ** 2 + _DEEPEST_DIP
    frequencies = fft.rfftfreq(side) + 1j * fft.fftfreq(side)[:, None]
    band = (abs(frequencies) > _BAND[0]) & (abs(frequencies) < _BAND[1])
    radius = np.log(abs(frequencies[band]))
    angles = 2 * np.outer(np.angle(frequencies[band]), range(_HARMONICS))
    trends = np.column_stack([radius, radius**2, np.cos(angles), np.sin(angles)])
    spectra = np.log([power[band], passed[band]]).T
    return float(np.corrcoef((spectra - trends @ np.linalg.lstsq(trends, spectra)[0]).T)[0, 1])
