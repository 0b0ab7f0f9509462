"""The `Noise` of a frame, from whatever a user said of it: a kind, a number, or nothing."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mixtura.imaging.channels import as_grey
from mixtura.imaging.intensity import clipping_limits, sorted_sample
from mixtura.imaging.layout import Layout
from mixtura.imaging.noise.clipped import as_borne_out, with_highlights
from mixtura.imaging.noise.compression import compression_sigma
from mixtura.imaging.noise.estimation import estimate_frames
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.operators.base import Operator

NoiseLike = Noise | ArrayLike | None

# Rounding alone gives an integer image a sigma of 0.29.
_LEAST_INTEGER_SIGMA = 0.5


def frame_noises(layout: Layout, noise: NoiseLike) -> Sequence[NoiseLike]:
    """Each frame's part of a user's `noise`."""
    if noise is None or isinstance(noise, Noise):
        return [noise] * len(layout.split(np.broadcast_to(0, layout.shape)))
    return layout.share(noise)


def frame_noise(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: NoiseLike
) -> Noise:
    """The Noise that a user's `noise` means for one frame."""
    if isinstance(noise, Noise):
        return noise
    found = _unnamed_noise(frame, missing, operator, noise)
    if operator.point_spread() is None or (not np.any(found.sigma) and found.is_signal_independent):
        return found
    return with_highlights(found, frame if missing is None else frame[~missing])


def _estimated_noise(frame: np.ndarray, missing: np.ndarray | None, operator: Operator) -> Noise:
    if frame.ndim == 1:
        raise ValueError("the noise of a vector of measurements cannot be estimated: give it")
    known = frame if missing is None else np.where(missing, np.nan, frame)
    # Only these observations are pictures such as the blind gate can restore by itself.
    is_picture = operator.is_identity or operator.problem_kind == "upscale"
    found = estimate_frames(operator.plain_images(known), marked=is_picture)
    is_blurred = any(factor.point_spread() is not None for factor in operator.as_factors())
    if is_blurred and (hidden := compression_sigma(known)):
        variance = found.underlying().white_variance(np.nan_to_num(known[::8, ::8]))
        return GaussianNoise(hidden) if hidden**2 > np.median(variance) else found
    return found


def _unnamed_noise(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: ArrayLike | None
) -> Noise:
    if noise is None or np.ndim(noise) == 0:
        frame, missing = as_grey(frame, missing)
    if noise is None:
        return _estimated_noise(frame, missing, operator)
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
            stacklevel=7,
        )
    return as_borne_out(gaussian, *clipping_limits(values, [known]), frame)
