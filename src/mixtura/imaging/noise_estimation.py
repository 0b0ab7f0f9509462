"""Telling the kind and the amount of noise from the flattest blocks of an image.

A block is judged flat by some of its cosine coefficients and measured on others, so that the choice
does not bias the measurement (Ponomarenko et al. 2007; Colom and Buades 2013).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mixtura._parallel import serial_blas
from mixtura.imaging.blocks import Blocks, cosine_transform
from mixtura.imaging.intensity import IntensityMap, clipping_limits, sorted_sample
from mixtura.imaging.layout import Layout, with_gaps
from mixtura.imaging.noise import (
    GaussianNoise,
    Noise,
    PoissonGaussianNoise,
    clip_if_limited,
    clipped_moments,
)
from mixtura.imaging.noise_spectrum import correlated_noise

_SIDE = 8
_ORDER = np.add.outer(np.arange(_SIDE), np.arange(_SIDE)).ravel()
_LOW, _HIGH = (_ORDER > 0) & (_ORDER < _SIDE), _ORDER >= _SIDE
_BANDS = np.stack([band / band.sum() for band in (_LOW, _LOW & (_ORDER > 5), _HIGH)], axis=1)
# About this share of a photograph's energy in the middle band shows in the high band too.
_LEAK = 0.25
# The median of a block's mean square over the high frequencies, for unit noise.
_MEDIAN = (1 - 2 / (9 * _HIGH.sum())) ** 3
_MOST_BINS = 8
_BLOCKS_PER_BIN = 16
_FEWEST_BLOCKS = 4
# A plainer kind stands unless it misses the variances by this much, in logarithms, and a richer
# kind halves that.
_TOLERATED_MISFIT = 0.12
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
    array = with_gaps(image)
    frames = Layout.of(array.shape, channel_axis).split(array)
    with serial_blas():
        return estimate_frames(frames[:: math.ceil(len(frames) / _MOST_FRAMES)])


def estimate_frames(frames: Sequence[np.ndarray], allow_correlated: bool = True) -> Noise:
    """The noise that some frames share. NaN marks what is missing."""
    values = np.sort(np.concatenate([sorted_sample(frame) for frame in frames]))
    if values.size == 0:
        raise ValueError("every pixel is missing")
    if values.size > _SIDE**2 and np.count_nonzero(np.diff(values)) < 2:
        return GaussianNoise(0.0)  # Blank, or black and white: dithering is not noise.
    intensity = IntensityMap.fit(values, 0.0)
    blocks = Blocks.cut(frames, _SIDE, intensity, values)
    if blocks.complete < _FEWEST_BLOCKS:
        return GaussianNoise(_from_differences(frames, intensity))
    if not blocks.usable.any():
        return GaussianNoise(0.0)
    low, high = clipping_limits(values)
    if allow_correlated and (noise := correlated_noise(frames, intensity, values)):
        return clip_if_limited(noise, low, high)
    curve = _Curve.measure(blocks, intensity)
    if low > -math.inf and curve.is_counts(low, step := float(values[values > low][0] - low)):
        return clip_if_limited(PoissonGaussianNoise(step, 0.0, low), -math.inf, high)
    noise = curve.unclipped(low, high).best_fit(blocks.usable.shape[1])
    return clip_if_limited(noise, low, high)


@dataclass(frozen=True)
class _Curve:
    """The variance of the flat blocks in each channel and band of brightness."""

    channel: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    #: About the inverse of the squared error in the logarithm of the variance.
    weight: np.ndarray

    @classmethod
    def measure(cls, blocks: Blocks, intensity: IntensityMap) -> "_Curve":
        points = []
        for channel, usable in enumerate(blocks.usable.T):
            coefficients = cosine_transform(blocks.pixels[usable, channel]).reshape(-1, _SIDE**2)
            energies = coefficients**2 @ _BANDS
            means = coefficients[:, 0].astype(np.float64) / _SIDE
            count = int(len(means) * blocks.independence / _BLOCKS_PER_BIN)
            for band in np.array_split(np.argsort(means), min(max(count, 1), _MOST_BINS)):
                if band.size:
                    flat, variance, weight = _flattest(energies[band], blocks.independence)
                    points.append((channel, means[band[flat]].mean(), variance, weight))
        channels, mean, variances, weights = np.array(points).T
        variances = np.maximum(variances, 1e-16) * intensity.scale**2
        return cls(channels.astype(int), intensity.backward(mean), variances, weights)

    def is_counts(self, zero: float, step: float) -> bool:
        """Whether values `step` apart are photons: their pile at `zero` is then not clipping."""
        return self._misfit(step * np.maximum(self.mean - zero, 1e-3 * step)) < 0.25

    def unclipped(self, low: float, high: float) -> "_Curve":
        """The curve that the noise had before it was cut off at these limits."""
        table = clipped_moments()
        nearer_low = self.mean - low < high - self.mean
        inside = np.where(nearer_low, self.mean - low, high - self.mean) / np.sqrt(self.variance)
        ratios = table.mean / np.sqrt(table.variance)
        kept = np.interp(inside, ratios, table.variance)
        shift = np.interp(inside, ratios, table.clean - table.mean) * np.sqrt(self.variance / kept)
        mean = self.mean + np.where(nearer_low, shift, -shift)
        return _Curve(self.channel, mean, self.variance / kept, self.weight * kept**3)

    def best_fit(self, channels: int) -> Noise:
        """The plainest kind of noise that explains the curve."""
        level = self._level(np.s_[:])
        present = [self.channel == channel for channel in range(channels)]
        levels = np.array([self._level(own) if own.any() else 0.0 for own in present])
        richer: list[tuple[float, Noise]] = []
        if channels > 1:
            richer.append((self._misfit(levels[self.channel]), GaussianNoise(np.sqrt(levels))))
            if not levels.all():  # A channel without noise, such as alpha, is to be left alone.
                return richer[0][1]
        if photons := self._line():
            richer.append((self._misfit(photons.variance(self.mean)), photons))
        plain = self._misfit(level)
        chance = math.sqrt(len(self.weight) / self.weight.sum())
        misfit, noise = min(richer, key=lambda fit: fit[0], default=(math.inf, None))
        if noise and plain > max(_TOLERATED_MISFIT, 1.5 * chance, 2 * misfit):
            return noise
        return GaussianNoise(math.sqrt(level))

    def _level(self, chosen: slice | np.ndarray) -> float:
        logs = np.log(self.variance[chosen])
        return math.exp(np.average(logs, weights=self.weight[chosen]))

    def _misfit(self, variance: np.ndarray | float) -> float:
        errors = np.log(self.variance / np.maximum(variance, 1e-3 * self.variance))
        return math.sqrt(np.average(errors**2, weights=self.weight))

    def _line(self) -> PoissonGaussianNoise | None:
        """The rising line with the least relative error, if there is one."""
        darkest, span = self.mean.min(), np.ptp(self.mean)
        if len(self.mean) < 3 or span**2 < self.variance.min():
            return None
        design = np.stack([np.ones_like(self.mean), (self.mean - darkest) / span], axis=1)
        rows = np.sqrt(self.weight) / self.variance
        floor, rise = np.linalg.lstsq(design * rows[:, None], self.variance * rows)[0]
        if rise <= 0:
            return None
        gain = rise / span
        at_zero = max(floor, self.variance.min() / 2) - gain * darkest
        # Only one line can be told from the data: black is put at zero if that is consistent.
        if at_zero >= 0 and darkest >= 0:
            return PoissonGaussianNoise(gain, math.sqrt(at_zero))
        return PoissonGaussianNoise(gain, 0.0, -at_zero / gain)


def _flattest(energies: np.ndarray, independence: float) -> tuple[np.ndarray, float, float]:
    """The flat blocks, given each one's energies, with their variance and its weight."""
    low, middle, high = energies.T
    order = np.argsort(low)
    flat = order[: max(len(order) // 10, round(_FEWEST_BLOCKS / independence))]
    # Every block that noise alone could explain is as good as the flattest.
    flat = order[: max(len(flat), np.count_nonzero(low < 1.2 * np.median(high[flat])))]
    variance = float(np.median(high[flat])) / _MEDIAN
    texture = max(float(np.median(low[flat])) / max(variance, 1e-16) - 1, 0)
    excess = max(float(np.median(middle[flat])) - variance, 0)
    variance = max(variance - _LEAK * excess, variance / 4)
    sampling = 3 / (_HIGH.sum() * len(flat) * independence)
    return flat, variance, 1 / (sampling + 0.03**2 + min(0.1 * texture, 3) ** 2)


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
