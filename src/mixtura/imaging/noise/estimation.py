"""Telling the kind and the amount of noise in an image.

Stripes and impulses are taken out first. What is left is fitted by likelihood, in `selection`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixtura._parallel import serial_blas
from mixtura.imaging.channels import differ_in_scale
from mixtura.imaging.intensity import IntensityMap, clipping_limits, sorted_sample
from mixtura.imaging.layout import Layout, checked_image
from mixtura.imaging.noise.bands import Bands
from mixtura.imaging.noise.blocks import FEWEST_BLOCKS, LARGE, SIDE, Blocks
from mixtura.imaging.noise.clipped import clip_if_limited
from mixtura.imaging.noise.compound import ChannelNoise, ImpulseNoise, StripedNoise
from mixtura.imaging.noise.impulses import find_impulses, impulse_share
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.photons import PoissonGaussianNoise
from mixtura.imaging.noise.selection import ALIKE, Sources, likeliest_noise, quiet_blocks
from mixtura.imaging.noise.stripes import stripe_sigmas, without_stripes

_MOST_FRAMES = 16
# With a smaller share of blocks that are not blank, an image is a drawing or a page of text.
_LEAST_USABLE = 0.2


class Allowed(NamedTuple):
    """What to look for, besides white noise. An operator can make a scene resemble either."""

    correlated: bool
    #: Impulses and stripes.
    faults: bool


ANYTHING = Allowed(correlated=True, faults=True)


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
        Where values pile up at an extreme, that is wrapped in a `ClippedNoise`, and that
        in an `ImpulseNoise` or a `StripedNoise` if there are such faults. Channels that are not a
        photograph's colours may get a `ChannelNoise`.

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


def estimate_frames(frames: Sequence[np.ndarray], allowed: Allowed = ANYTHING) -> Noise:
    """The noise that some frames share. NaN marks what is missing."""
    values = np.sort(np.concatenate([sorted_sample(frame) for frame in frames]))
    if values.size == 0:
        raise ValueError("every pixel is missing")
    intensity = IntensityMap.fit(values, 0.0)
    if _is_by_channel(frames[0]):
        return _by_channel(frames, allowed)
    if values.size > 64 and np.count_nonzero(np.diff(values)) < 2:
        return GaussianNoise(0.0)  # Blank, or black and white: dithering is not noise.
    rows, columns = stripe_sigmas(frames, intensity.scale) if allowed.faults else (0, 0)
    if not (rows or columns):
        return _unstriped(frames, values, allowed)
    frames = [without_stripes(frame, None, rows, columns) for frame in frames]
    values = np.sort(np.concatenate([sorted_sample(frame) for frame in frames]))
    return StripedNoise(_unstriped(frames, values, allowed), rows, columns)


def _is_by_channel(frame: np.ndarray) -> bool:
    """Whether a frame has several channels that are not the colours of a photograph."""
    if frame.shape[2:] != (3,):
        return math.prod(frame.shape[2:]) > 1
    some = frame[:: len(frame) // 32 + 1].astype(np.float64)
    steps = np.ma.masked_invalid(np.diff(np.where(np.isfinite(some), some, np.nan), axis=1))
    return steps.size > 0 and differ_in_scale(frame, abs(steps).mean(axis=(0, 1)).filled(0))


def _by_channel(frames: Sequence[np.ndarray], allowed: Allowed) -> Noise:
    noises = []
    for channel in range(frames[0].shape[2]):
        planes = [frame[..., channel] for frame in frames]
        is_seen = any(np.isfinite(plane).any() for plane in planes)
        noises.append(estimate_frames(planes, allowed) if is_seen else GaussianNoise(0.0))
    if not all(isinstance(noise, GaussianNoise) for noise in noises):
        return ChannelNoise(noises)
    sigmas = np.array([noise.sigma for noise in noises])
    return GaussianNoise(sigmas.mean() if sigmas.max() <= ALIKE * sigmas.min() else sigmas)


def _unstriped(frames: Sequence[np.ndarray], values: np.ndarray, allowed: Allowed) -> Noise:
    """The noise of frames whose sorted sample is `values`."""
    intensity, steps = IntensityMap.fit(values, 0.0), np.diff(values)
    blocks = Blocks.cut(frames, intensity)
    if len(blocks) < FEWEST_BLOCKS or not steps.any():
        return GaussianNoise(_from_differences(frames, intensity))
    low, high = clipping_limits(values, frames)
    quantum = float(steps[steps > 0].min())
    none, one = intensity.forward(values[0] + np.array([0, quantum]))
    if values[0] in (0, low) and _is_counts(blocks, none, one):
        return clip_if_limited(PoissonGaussianNoise(quantum, 0.0, values[0]), -math.inf, high)

    corners = np.append(frames[0][0, 0], frames[0][-1, -1])
    with np.errstate(over="ignore"):
        shown = blocks.without(intensity.forward(np.append(values[[0, -1]], corners)))
    if len(shown) < max(_LEAST_USABLE * len(blocks), FEWEST_BLOCKS) or shown.look_drawn():
        return GaussianNoise(0.0)
    shown = shown.where(~quiet_blocks(shown))
    if share := impulse_share(shown.planes()) if allowed.faults else 0.0:
        shown = shown.less(find_impulses(shown.planes(), share))
    floor, ceiling = intensity.forward(np.array([low, high]))
    if sources := Sources.of(shown, floor, ceiling, quantum / intensity.scale):
        noise = likeliest_noise(sources, intensity, allowed.correlated)
        if _is_near_counts(noise, values, quantum):
            noise, low = PoissonGaussianNoise(quantum), -math.inf
        noise = clip_if_limited(noise, low, high)
    else:
        noise = GaussianNoise(_from_differences(frames, intensity))
    return ImpulseNoise(noise, share) if share else noise


def _is_counts(blocks: Blocks, none: float, one: float) -> bool:
    """Whether the values count photons, with `none` and `one` the values of 0 and 1 of them."""
    if one - none < 1e-3:
        return False
    pixels, means = blocks.evened(-math.inf, math.inf)
    bands, lit = Bands.of(LARGE), means > none + (one - none) / SIDE**2
    fine = bands.frequencies > 0.6
    variances = bands.energies(pixels[lit]) @ fine / (bands.sizes @ fine)
    ratios = variances / ((one - none) * (means[lit] - none))
    if ratios.size < FEWEST_BLOCKS:
        return False
    # It must hold from dark to bright. Texture adds to the variance, so the calmer blocks decide.
    thirds = np.array_split(ratios[np.argsort(means[lit])], 3)
    return all(abs(np.quantile(third, 0.3) - 0.97) < 0.13 for third in thirds)


def _is_near_counts(noise: Noise, values: np.ndarray, quantum: float) -> bool:
    """Whether a fitted photon noise is that of whole counts, but for a texture in the shadows."""
    if not isinstance(noise, PoissonGaussianNoise) or values[0] < 0:
        return False
    levels = np.maximum(np.quantile(values, (0.1, 0.5, 0.9)), quantum)
    ratios = noise.variance(levels) / (quantum * levels)
    return bool(ratios.min() > 0.85 and np.all(ratios < (1.5, 1.15, 1.1)))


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
