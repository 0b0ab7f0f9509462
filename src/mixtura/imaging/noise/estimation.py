"""Telling the kind and the amount of noise from the flattest blocks of an image.

A block is judged flat by some of its cosine coefficients and measured on others, so that the choice
does not bias the measurement (Ponomarenko et al. 2007; Colom and Buades 2013).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mixtura._parallel import serial_blas
from mixtura.imaging.intensity import IntensityMap, clipping_limits, sorted_sample
from mixtura.imaging.layout import Layout, checked_image
from mixtura.imaging.noise.blocks import Blocks
from mixtura.imaging.noise.curve import SIDE, NoiseCurve
from mixtura.imaging.noise.gaps import Gaps
from mixtura.imaging.noise.kinds import GaussianNoise, Noise, PoissonGaussianNoise, clip_if_limited
from mixtura.imaging.noise.spectrum import LARGE_SIDE, correlated_noise

_FEWEST_BLOCKS = 4
_MOST_FRAMES = 16


def estimate_noise(image: ArrayLike, *, channel_axis: int | None = -1) -> Noise:
    """Estimate the kind and the amount of noise in an image, in its own units.

    Parameters
    ----------
    image : array of shape (H, W), (H, W, C), (N, H, W) or (N, H, W, C)
        NaN and masked values are left out. The frames of a stack are pooled.
    channel_axis : int or None
        The axis of the channels. None reads (N, H, W) as a stack. A 2-D array ignores it.

    Returns
    -------
    Noise
        A `GaussianNoise`, with one `sigma` or one a channel; a `PoissonGaussianNoise` if the
        variance grows with brightness; or a `CorrelatedNoise` if neighbours share their noise.
        Where values pile up at an extreme, that is wrapped in a `ClippedNoise`.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> noisy = mx.GaussianNoise(5).sample(np.zeros((200, 200)), 0)
    >>> round(mx.estimate_noise(noisy).sigma)
    5
    """
    array = checked_image(image)
    if np.ma.is_masked(image):
        array = np.where(np.ma.getmask(image), np.nan, array)
    frames = Layout.of(array.shape, channel_axis).split(array)
    with serial_blas():
        return estimate_frames(frames[:: math.ceil(len(frames) / _MOST_FRAMES)])


def estimate_frames(frames: Sequence[np.ndarray], allow_correlated: bool = True) -> Noise:
    """The noise that some frames share. NaN marks what is missing."""
    values = np.sort(np.concatenate([sorted_sample(frame) for frame in frames]))
    if values.size == 0:
        raise ValueError("every pixel is missing")
    if values.size > SIDE**2 and np.count_nonzero(np.diff(values)) < 2:
        return GaussianNoise(0.0)  # Blank, or black and white: dithering is not noise.
    intensity = IntensityMap.fit(values, 0.0)
    blocks = Blocks.cut(frames, SIDE, intensity, values)
    if blocks.look_drawn():
        return GaussianNoise(0.0)
    if blocks.complete < _FEWEST_BLOCKS:
        return GaussianNoise(_from_differences(frames, intensity))
    if not blocks.usable.any():
        return GaussianNoise(0.0)
    low, high = clipping_limits(values, frames)
    curve = None
    if allow_correlated:
        large = Blocks.cut(frames, LARGE_SIDE, intensity, values)
        if gaps := Gaps.find(large):
            curve = gaps.curve(intensity)
        elif shared := correlated_noise(large, intensity):
            return clip_if_limited(shared, low, high)
    curve = curve or NoiseCurve.measure(blocks, intensity)
    if low > -math.inf and curve.is_counts(low, step := float(values[values > low][0] - low)):
        return clip_if_limited(PoissonGaussianNoise(step, 0.0, low), -math.inf, high)
    noise = curve.unclipped(low, high).best_fit(blocks.usable.shape[1])
    return clip_if_limited(noise, low, high)


def _from_differences(frames: Sequence[np.ndarray], intensity: IntensityMap) -> float:
    """Sigma from second differences, for frames too small or too holed to have whole blocks."""
    details = []
    for frame in frames:
        step = math.ceil(frame.size / 2**22)
        values = intensity.forward(np.where(np.isfinite(frame), frame, np.nan))
        if min(frame.shape[:2]) > 1:
            details.append(np.diff(np.diff(values, axis=0), axis=1).ravel()[::step] / 2)
        else:
            line = values.reshape(max(frame.shape[:2]), -1)
            details.append(np.diff(line, 2, axis=0).ravel()[::step] / math.sqrt(6))
    detail = np.concatenate(details)
    detail = detail[np.isfinite(detail)]
    return intensity.scale * float(np.median(abs(detail))) / 0.6745 if detail.size > 3 else 0.0
