"""Mending a PSF that comes with a background, or in the layout of an FFT."""

import functools
import math
import warnings

import numpy as np
import scipy

from mixtura.imaging.operators.blur import Blur

# A smaller PSF has too few pixels outside its core to tell a background from its shape.
_FEWEST_PIXELS = 49
# The shares of the pixels that are the corners, and the corners with the band inside them.
_CORNERS, _OUTSKIRTS = 0.06, 0.2
# Wings that fall as 1 / r² or faster lose more than this of their height over those.
_LEVEL = 0.2
# Below this share of the peak, a part of the PSF is dark.
_DARK = 0.05
_NEGLIGIBLE_WEIGHT = 0.005
# How much more firmly a wrapped PSF is joined across its edges than across its middle.
_STRONGER = 8
# And how far its centre of mass may lie from its first pixel, as a share of the array's side.
_DRIFT = 0.25

_WRAPS = "the PSF wraps around its corners, as for an FFT: its centre is taken to be [0, 0]"
_BACKGROUND = "the PSF has a flat background, {:.0%} of its sum, which is taken away"
_SHIFTED = "the PSF lies {:.0f} pixels from its array's centre, so the result is shifted"


def mended(blur: Blur) -> Blur:
    """The blur that a measured PSF stands for. A warning says what was changed."""
    psf = np.atleast_3d(blur.psf)
    origin = _wrapped_origin(psf.sum(axis=2))
    if origin:
        psf = np.roll(psf, origin, axis=(0, 1))
        _warn(_WRAPS)
    cleaned = np.dstack([_without_background(plane) for plane in np.moveaxis(psf, 2, 0)])
    if has_background := not np.array_equal(cleaned, psf):
        _warn(_BACKGROUND.format(1 - cleaned.sum() / psf.sum()))
    if origin:
        after = np.subtract(psf.shape[:2], 1) - origin
        margins = [(max(b - a, 0), max(a - b - 1, 0)) for a, b in zip(origin, after, strict=True)]
        cleaned = np.pad(cleaned, [*margins, (0, 0)])
    elif (shift := _offset(cleaned.sum(axis=2))) > max(2, max(psf.shape[:2]) / 4):
        _warn(_SHIFTED.format(shift))
    return Blur(cleaned) if origin or has_background else blur


def mended_volume(psf: np.ndarray) -> np.ndarray:
    """The same for a PSF (d, h, w)."""
    if _wrapped_origin(psf.sum(axis=0)):
        psf = np.fft.fftshift(psf)
        _warn(_WRAPS)
    cleaned = _without_background(psf.squeeze()).reshape(psf.shape)
    if not np.array_equal(cleaned, psf):
        _warn(_BACKGROUND.format(1 - cleaned.sum() / psf.sum()))
    if (shift := _offset(cleaned)) > max(2, max(psf.shape) / 4):
        _warn(_SHIFTED.format(shift))
    return cleaned


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)


def _offset(psf: np.ndarray) -> float:
    """The distance from the array's centre to the centre of mass."""
    return math.dist(scipy.ndimage.center_of_mass(abs(psf)), [side // 2 for side in psf.shape])


def _wrapped_origin(psf: np.ndarray) -> tuple[int, int] | None:
    """If the PSF is one piece only across the array's edges, the roll that makes it whole."""
    light = np.maximum(psf - np.quantile(psf, _CORNERS), 0)
    if np.count_nonzero(light) <= 2:  # A ghost image, which really is that far away.
        return None
    roll, at_edges, at_cuts = [], 0.0, 0.0
    for rows in (light, light.T):
        # How much light joins each row to the one before it.
        before = scipy.ndimage.maximum_filter1d(np.roll(rows, 1, axis=0), 3, axis=1)
        links = np.sum(rows * before, axis=1) * (len(rows) > 1)
        cuts = np.flatnonzero(links <= links.min() + _DARK**3 * np.ptp(links))
        cut = int(cuts[np.argmin(abs(cuts - (len(rows) + 1) // 2))])
        roll.append(-cut % len(rows))
        at_edges, at_cuts = at_edges + links[0], at_cuts + links[cut]
    is_joined = at_edges > max(_STRONGER * at_cuts, (_DARK * light.max()) ** 2)
    has_gap = psf[-roll[0], -roll[1]] < 1.2 * _DARK * psf.max()
    # An FFT's layout has the middle of the light at the first pixel. A shake that fills a tight
    # array may join across its edges by chance, but then lies elsewhere.
    whole = np.roll(light, roll, axis=(0, 1))
    drift = abs(np.subtract(scipy.ndimage.center_of_mass(whole), roll))
    is_at_the_origin = np.all(drift <= np.maximum(_DRIFT * np.array(psf.shape), 1))
    return (roll[0], roll[1]) if is_joined and has_gap and is_at_the_origin else None


def _without_background(psf: np.ndarray) -> np.ndarray:
    """`psf` less the level at which its outskirts flatten out, if they do, and less their noise."""
    if psf.size < _FEWEST_PIXELS:
        return psf
    squares = (np.linspace(-1, 1, side) ** 2 for side in psf.shape)
    inwards = np.argsort(-functools.reduce(np.add.outer, squares), axis=None, kind="stable")
    count = max(4, round(_CORNERS * psf.size))
    values = psf.ravel()[inwards[: round(count * _OUTSKIRTS / _CORNERS)]]
    level, rise = np.median(values), np.median(values[count:]) - np.median(values[:count])
    noise, height = _noise(psf), psf.max() - level
    doubt = 3 * noise / math.sqrt(count)
    is_flat = abs(rise) <= min(_LEVEL * level, _DARK * height) + doubt
    matters = max(doubt, _NEGLIGIBLE_WEIGHT * psf.mean()) < level < psf.mean()
    if not (is_flat and matters and noise < _DARK * height):
        return psf
    lit = scipy.ndimage.uniform_filter(psf - level, 3) > noise
    return np.where(scipy.ndimage.binary_dilation(lit), psf - level, 0)


def _noise(psf: np.ndarray) -> float:
    """The sigma of the noise, which is neither smooth nor symmetric. A PSF is one or the other."""
    turned = np.flip(psf)
    about_a_pixel = np.roll(turned, [1 - side % 2 for side in psf.shape], tuple(range(psf.ndim)))
    details = [(psf - other) / math.sqrt(2) for other in (turned, about_a_pixel)]
    details.append(np.diff(psf, 4, axis=int(np.argmax(psf.shape))) / math.sqrt(70))
    return min(float(np.median(abs(detail))) for detail in details) / 0.6745
