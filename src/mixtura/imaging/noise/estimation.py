"""Telling the kind and the amount of noise in an image, from what the blind gate removes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mixtura._parallel import ordered_map, serial_blas, side_by_side
from mixtura.imaging.channels import differ_in_scale
from mixtura.imaging.intensity import IntensityMap, sample_grid, sorted_sample
from mixtura.imaging.layout import Layout, checked_image
from mixtura.imaging.noise.compound import ChannelNoise, IrregularNoise
from mixtura.imaging.noise.faults import Faults
from mixtura.imaging.noise.fitting import Fit, Range, fitted_noise
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.removal import FAINTEST, Removal
from mixtura.imaging.priors.survey import Surveyor
from mixtura.imaging.tiling import frames_at_once

_MOST_FRAMES, _MOST_DIFFERENCES = 16, 50_000
# Channels' sigmas within this ratio are as good as one.
_ALIKE = 1.1


def estimate_noise(image: ArrayLike, *, channel_axis: int | None = -1) -> Noise:
    """Estimate the kind and the amount of noise in an image, in its own units.

    The bundled prior's blind gate denoises some pieces of the image, and the plainest kind of noise
    that explains what it removed is fitted by likelihood.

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


def estimate_frames(
    frames: Sequence[np.ndarray],
    *,
    marked: bool = False,
    faulty: bool = True,
    apart: bool = False,
    careful: bool = False,
) -> Noise:
    """The noise that some frames share. NaN marks what is missing.

    If `marked`, one that no kind describes well comes as an `IrregularNoise`. Stripes and
    impulses are looked for only if the frames may be `faulty`. Channels are taken `apart`
    if they are known not to be red, green and blue, which is all that the colour gate has seen.
    A `marked` noise is for denoising, to which a rough look suffices, unless it must be `careful`.
    """
    rough = marked and not careful
    values = _pooled_sample(frames)
    if values.size == 0:
        raise ValueError("every pixel is missing")
    if (apart and math.prod(frames[0].shape[2:]) > 1) or _is_by_channel(frames[0]):
        return _by_channel(frames, marked, faulty)
    if values.size > 64 and all(map(_is_bilevel, frames)):
        return GaussianNoise(0.0)  # Blank, or in two colours: dithering is not noise.
    frames = [frame for frame in frames if frame.dtype.kind != "f" or np.isfinite(frame).any()]
    intensity = IntensityMap.fit(values, 0.0)
    surveyor = Surveyor()
    removals = _removals(frames, intensity, surveyor, rough)
    # Faults are rare, so the fit does not wait to hear of them.
    faults, fit = side_by_side(
        lambda: Faults.of(removals, intensity.scale) if faulty else Faults(0, 0, 0),
        lambda: fitted_noise(removals, intensity, Range.of(values, frames)),
        None,
    )
    if any(faults):
        frames = [faults.taken_from(frame) for frame in frames]
        values = _pooled_sample(frames)
        intensity = IntensityMap.fit(values, 0.0)
        removals = _removals(frames, intensity, surveyor, rough)
        fit = fitted_noise(removals, intensity, Range.of(values, frames))

    if fit is None:
        return faults.around(GaussianNoise(sigma_from_differences(frames)))
    if not (fit.is_bare or marked) and frames[0].shape[2:] == (3,):
        # Amid dense detail, such as print, the grey gate finds faint white noise more surely.
        planes = [plane for frame in frames for plane in np.moveaxis(frame, 2, 0)]
        return faults.around(estimate_frames(planes, faulty=False))
    if fit.sigma < FAINTEST * intensity.scale:
        # The gate takes such a picture for clean, so what it removed is no measure of the noise.
        sigma = min(sigma_from_differences(frames), FAINTEST * intensity.scale)
        fit = Fit(GaussianNoise(sigma), sigma, is_regular=False)
    is_blind = marked and not fit.is_regular
    return faults.around(IrregularNoise(fit.noise, surveyor) if is_blind else fit.noise)


def _removals(
    frames: Sequence[np.ndarray], intensity: IntensityMap, surveyor: Surveyor, rough: bool
) -> list[Removal]:
    def removal(frame: np.ndarray) -> Removal:
        return Removal.of(frame, intensity, surveyor, len(frames), rough)

    return list(ordered_map(removal, frames, at_once=frames_at_once(frames[0].shape)))


def _pooled_sample(frames: Sequence[np.ndarray]) -> np.ndarray:
    return np.sort(np.concatenate([sorted_sample(frame) for frame in frames]))


def _is_bilevel(frame: np.ndarray) -> bool:
    """Whether no channel has a value between its extremes."""
    # A sample rules out nearly every frame.
    for part in (frame[sample_grid(frame.shape)], frame):
        low, high = np.fmin.reduce(part, (0, 1)), np.fmax.reduce(part, (0, 1))
        if np.any((part > low) & (part < high)):
            return False
    return True


def _is_by_channel(frame: np.ndarray) -> bool:
    """Whether a frame has several channels that are not the colours of a photograph."""
    if frame.shape[2:] != (3,):
        return math.prod(frame.shape[2:]) > 1
    some = frame[:: len(frame) // 32 + 1].astype(np.float64)
    planes = np.ascontiguousarray(np.moveaxis(np.where(np.isfinite(some), some, np.nan), 2, 0))
    steps = abs(np.diff(planes)).reshape(3, -1)
    counts = np.maximum(np.isfinite(steps).sum(1), 1)
    return differ_in_scale(frame, np.nansum(steps, 1) / counts)


def _by_channel(frames: Sequence[np.ndarray], marked: bool, faulty: bool) -> Noise:
    noises = []
    for channel in range(frames[0].shape[2]):
        planes = [frame[..., channel] for frame in frames]
        is_seen = any(np.isfinite(plane).any() for plane in planes)
        noises.append(
            estimate_frames(planes, marked=marked, faulty=faulty) if is_seen else GaussianNoise(0.0)
        )
    if not all(isinstance(noise, GaussianNoise) for noise in noises):
        return ChannelNoise(noises)
    sigmas = np.array([noise.sigma for noise in noises])
    return GaussianNoise(sigmas.mean() if sigmas.max() <= _ALIKE * sigmas.min() else sigmas)


def sigma_from_differences(frames: Sequence[np.ndarray]) -> float:
    """The sigma of white noise, from the median second difference (Donoho and Johnstone, 1994).

    It needs no whole block of pixels, but takes fine texture for noise.
    """
    intensity = IntensityMap.fit(_pooled_sample(frames), 0.0)
    details = []
    for frame in frames:
        if min(frame.shape[:2]) > 1:
            # Pairs of rows from all over a large frame are enough.
            tops = np.arange(0, len(frame) - 1, math.ceil(frame.size / _MOST_DIFFERENCES))
            values, order, spread = frame[np.stack([tops, tops + 1])], 1, 2.0
        else:
            values, order, spread = frame.reshape(1, 1, max(frame.shape[:2]), -1), 2, math.sqrt(6)
        with np.errstate(over="ignore", invalid="ignore"):
            along = np.diff(intensity.forward(values), order, axis=2)
            details.append(np.diff(along, len(along) - 1, axis=0).ravel() / spread)
    detail = np.concatenate(details)
    detail = detail[np.isfinite(detail)]
    return intensity.scale * float(np.median(abs(detail))) / 0.6745 if detail.size > 3 else 0.0
