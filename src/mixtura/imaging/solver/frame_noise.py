"""The `Noise` of a frame, from whatever a user said of it: a kind, a number, or nothing."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mixtura.imaging.channels import as_grey
from mixtura.imaging.intensity import clipping_limits, sorted_sample
from mixtura.imaging.layout import Layout
from mixtura.imaging.noise.behind_blur import (
    as_what_fills_the_dips,
    at_most_what_the_blur_stops,
    least_sigma,
)
from mixtura.imaging.noise.bright import with_photons
from mixtura.imaging.noise.clipped import as_borne_out, with_highlights
from mixtura.imaging.noise.compound import ChannelNoise, beneath
from mixtura.imaging.noise.compression import compression_sigma
from mixtura.imaging.noise.estimation import estimate_frames
from mixtura.imaging.noise.impulses import median_of_nine
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.operators.base import Operator
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.step import channels_at_once
from mixtura.imaging.swing import is_light_on_a_ground

NoiseLike = Noise | ArrayLike | None

# Rounding alone gives an integer image a sigma of 0.29.
_LEAST_INTEGER_SIGMA = 0.5
# The side of the smallest crops that the bundled blind gates were trained on.
_SMALLEST_BLIND = 80
# The gain of photons is found from about so many values, in bands of so many rows.
_MOST_BANDED, _BAND_ROWS = 1 << 20, 16
# A median leaves more than this share of a broad PSF's light.
_BROAD = 0.75


def frame_noises(layout: Layout, noise: NoiseLike) -> Sequence[NoiseLike]:
    """Each frame's part of a user's `noise`."""
    if noise is None or isinstance(noise, Noise):
        return [noise] * len(layout.split(np.broadcast_to(0, layout.shape)))
    return layout.share(noise)


def frame_noise(
    frame: np.ndarray,
    missing: np.ndarray | None,
    operator: Operator,
    noise: NoiseLike,
    prior: Prior | None = None,
    careful: bool = False,
) -> Noise:
    """The Noise that a user's `noise` means for one frame.

    It is estimated as the `prior` will see the channels: together or apart. `careful` is as in
    `estimate_frames`.
    """
    if isinstance(noise, Noise):
        return noise
    found = _unnamed_noise(frame, missing, operator, noise, prior, careful)
    if operator.point_spread() is None or (not np.any(found.sigma) and found.is_signal_independent):
        return found
    frame, missing = as_grey(frame, missing)  # An opaque alpha is no pile of highlights.
    return with_highlights(found, frame if missing is None else frame[~missing])


def _estimated_noise(
    frame: np.ndarray,
    missing: np.ndarray | None,
    operator: Operator,
    prior: Prior | None,
    careful: bool,
) -> Noise:
    if frame.ndim == 1:
        raise ValueError("the noise of a vector of measurements cannot be estimated: give it")
    known = frame if missing is None else np.where(missing, np.nan, frame)
    # Only these observations are pictures such as the blind gate can restore by itself.
    is_picture = operator.is_identity or operator.reduction_factor() is not None
    # It never learned from pictures as small as an icon, and smooths those too much.
    is_marked = is_picture and math.prod(frame.shape[:2]) >= _SMALLEST_BLIND**2
    parts = operator.plain_images(known)
    apart = channels_at_once(prior, parts[0].shape) == 1
    found = estimate_frames(
        parts, marked=is_marked, faulty=_shows_faults(operator), apart=apart, careful=careful
    )
    if all(factor.point_spread() is None for factor in operator.as_factors()):
        return found
    if (psf := operator.point_spread()) is None:
        return _at_least(found, compression_sigma(known), known)
    if not isinstance(found, ChannelNoise):
        return _behind_blur(found, frame, known, psf)
    psfs = np.broadcast_to(np.atleast_3d(psf), (*psf.shape[:2], frame.shape[2]))
    planes = (np.moveaxis(array, 2, 0) for array in (frame, known, psfs))
    return ChannelNoise(list(map(_behind_blur, found.noises, *planes)))


def _behind_blur(found: Noise, frame: np.ndarray, known: np.ndarray, psf: np.ndarray) -> Noise:
    """An estimate, held to what the blur proves. `known` is the frame with NaN in its holes."""
    # Compression hides the grain that the gate goes by.
    least = compression_sigma(known)
    is_compressed = least > 0
    least = max(least, least_sigma(known, psf))
    found = _at_least(at_most_what_the_blur_stops(found, known, psf), least, known)
    if is_compressed:
        # It has taken the finest noise away, so neither a spectrum nor differences can be trusted.
        variance = found.underlying().white_variance(np.nan_to_num(known[::8, ::8]))
        white = GaussianNoise(math.sqrt(np.mean(variance)))
        return found if found.underlying().is_white else beneath(found, white)
    found = _at_least(as_what_fills_the_dips(found, known, psf), least, known)
    missing = None if known is frame else np.isnan(known)
    if found.underlying().is_signal_independent and is_light_on_a_ground(frame, missing):
        return with_photons(found, _bands(known), 2)
    return found


def _at_least(noise: Noise, sigma: float, frame: np.ndarray) -> Noise:
    variance = noise.underlying().white_variance(np.nan_to_num(frame[::8, ::8]))
    return GaussianNoise(sigma) if sigma**2 > np.median(variance) else noise


def _bands(frame: np.ndarray) -> list[np.ndarray]:
    """All of a small frame, or bands of rows from all over a large one."""
    step = _BAND_ROWS * math.ceil(frame.size / _MOST_BANDED)
    if step == _BAND_ROWS:
        return [frame]
    return [
        frame[top : top + _BAND_ROWS] for top in range(0, max(1, len(frame) - _BAND_ROWS), step)
    ]


def _shows_faults(operator: Operator) -> bool:
    """Whether impulses can be told from the scene. A thinly streaked star is like a cosmic ray."""
    psf = operator.point_spread()
    if psf is None:
        return operator.is_identity
    psf = np.pad(np.atleast_3d(psf).mean(axis=2), 1)
    return bool(np.minimum(median_of_nine(psf), psf).sum() > _BROAD)


def _unnamed_noise(
    frame: np.ndarray,
    missing: np.ndarray | None,
    operator: Operator,
    noise: ArrayLike | None,
    prior: Prior | None,
    careful: bool,
) -> Noise:
    if noise is None or np.ndim(noise) == 0:
        frame, missing = as_grey(frame, missing)
    if noise is None:
        return _estimated_noise(frame, missing, operator, prior, careful)
    gaussian = GaussianNoise(noise)
    gaussian.variance(frame)  # Raises unless its shape suits the frame's.
    largest = float(np.max(gaussian.sigma))
    if largest == 0:
        return gaussian
    known = frame if missing is None else frame[~missing]
    values = sorted_sample(known)
    span = values[-1] - values[0]
    faint = frame.dtype.kind != "f" and largest < _LEAST_INTEGER_SIGMA
    if faint or (len(values) > 16 and 0 < span < np.min(gaussian.sigma)):
        warnings.warn(
            f"sigma is in the image's own units, and {largest:g} is very "
            f"{'little' if faint else 'much'} for {frame.dtype} values from {values[0]:g} to "
            f"{values[-1]:g}",
            stacklevel=9,
        )
    return as_borne_out(gaussian, *clipping_limits(values, [known]), frame)
