"""How the variance of white noise depends on brightness, and the kind of noise that explains it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mixtura.imaging.cosine import cosine_transform
from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.noise.blocks import Blocks, kurtosis
from mixtura.imaging.noise.kinds import GaussianNoise, Noise, PoissonGaussianNoise, clipped_moments

SIDE = 8
_ORDER = np.add.outer(np.arange(SIDE), np.arange(SIDE))
_LOW, _HIGH = (_ORDER > 0) & (_ORDER < SIDE), _ORDER >= SIDE
_BANDS = np.stack([band / band.sum() for band in (_LOW, _LOW & (_ORDER > 5), _HIGH)], axis=2)
# The median of a block's mean square over the high frequencies, for unit noise.
_MEDIAN = (1 - 2 / (9 * _HIGH.sum())) ** 3
# About this share of a photograph's energy in the middle band shows in the high band too.
_LEAK = 0.25

_MOST_POINTS = 8
_BLOCKS_PER_POINT = 16
_FEWEST_FLAT = 4
# In standard errors: a point further above a model than this is put down to texture.
_OUTLIER = 3.0
# A richer kind of noise must halve the loss of a plainer one, and save at least this much.
_EVIDENCE = 8.0


@dataclass(frozen=True)
class NoiseCurve:
    """The variance of the flattest blocks, at one point for each channel and band of brightness.

    Texture can only add to a variance, so a model is fitted to the points from below.
    """

    channel: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    #: The standard error of the variance's logarithm.
    error: np.ndarray
    #: From 0 to 1, how much the blocks look like noise alone.
    trust: np.ndarray

    @classmethod
    def measure(cls, blocks: Blocks, intensity: IntensityMap) -> "NoiseCurve":
        """The curve of blocks of `SIDE`, at least one of which is usable."""
        points = []
        for channel, usable in enumerate(blocks.usable.T):
            coefficients = cosine_transform(blocks.pixels[usable, channel])
            count = int(len(coefficients) * blocks.independence / _BLOCKS_PER_POINT)
            by_brightness = coefficients[np.argsort(coefficients[:, 0, 0])]
            for band in np.array_split(by_brightness, min(max(count, 1), _MOST_POINTS)):
                if len(band):
                    points.append((channel, *_point(band, blocks.independence)))
        channels, mean, variance, error, trust = np.array(points).T
        variance = variance * intensity.scale**2
        return cls(channels.astype(int), intensity.backward(mean), variance, error, trust)

    def is_counts(self, zero: float, step: float) -> bool:
        """Whether values `step` apart are photons: their pile at `zero` is then not clipping."""
        ratios = self.variance / (step * np.maximum(self.mean - zero, 1e-3 * step))
        return bool(np.median(abs(np.log(ratios))) < 0.2)

    def unclipped(self, low: float, high: float) -> "NoiseCurve":
        """The curve that the noise had before it was cut off at these limits."""
        table = clipped_moments()
        nearer_low = self.mean - low < high - self.mean
        inside = np.where(nearer_low, self.mean - low, high - self.mean) / np.sqrt(self.variance)
        ratios = table.mean / np.sqrt(table.variance)
        kept = np.interp(inside, ratios, table.variance)
        shift = np.interp(inside, ratios, table.clean - table.mean) * np.sqrt(self.variance / kept)
        mean = self.mean + np.where(nearer_low, shift, -shift)
        return replace(self, mean=mean, variance=self.variance / kept, error=self.error / kept**1.5)

    def best_fit(self, channels: int) -> Noise:
        """The plainest kind of noise that explains the curve."""
        level = self._level()
        richer: list[tuple[float, Noise]] = []
        if channels > 1:
            levels = np.array([self._of_channel(channel)._level() for channel in range(channels)])
            if not levels.all():  # A channel without noise, such as alpha, is to be left alone.
                return GaussianNoise(np.sqrt(levels))
            richer.append((float(self._loss(levels[self.channel])), GaussianNoise(np.sqrt(levels))))
        if photons := self._line():
            richer.append((float(self._loss(photons.variance(self.mean))), photons))
        loss, noise = min(richer, key=lambda fit: fit[0], default=(math.inf, None))
        if noise and self._loss(np.array(level)) > max(2 * loss, loss + _EVIDENCE):
            return noise
        return GaussianNoise(math.sqrt(level))

    def _of_channel(self, channel: int) -> "NoiseCurve":
        return NoiseCurve(*(field[self.channel == channel] for field in vars(self).values()))

    def _excess(self, model: np.ndarray) -> np.ndarray:
        """How many standard errors each point lies above a model, or each of several."""
        return np.log(self.variance / np.maximum(model, 1e-6 * self.variance)) / self.error

    def _loss(self, model: np.ndarray) -> np.ndarray:
        excess = self._excess(model)
        above = self.trust * np.minimum(excess, _OUTLIER) ** 2
        return np.where(excess > 0, above, np.minimum(excess**2, (2 * _OUTLIER) ** 2)).sum(axis=-1)

    def _weights(self, candidates: np.ndarray) -> np.ndarray:
        """For least squares, on the points that the best of some rough models explains."""
        best = candidates[np.argmin(self._loss(candidates))]
        return (abs(self._excess(best)) < _OUTLIER) * (self.trust + 1e-3) / self.error**2

    def _level(self) -> float:
        if self.variance.size == 0:
            return 0.0
        weights = self._weights(np.unique(self.variance)[:256, None])
        return math.exp(np.average(np.log(self.variance), weights=weights))

    def _line(self) -> PoissonGaussianNoise | None:
        """The rising line that fits best, if there is one."""
        darkest, span = self.mean.min(), np.ptp(self.mean)
        if len(self.mean) < 3 or span**2 < self.variance.min():
            return None
        x, y = (self.mean - darkest) / span, self.variance
        some = np.argsort(self.trust)[-3 * _MOST_POINTS :]
        start, end = (some[i] for i in np.nonzero(x[some, None] + 0.2 < x[some]))
        if start.size == 0:
            return None
        slopes = (y[end] - y[start]) / (x[end] - x[start])
        rows = np.sqrt(self._weights(y[start, None] + slopes[:, None] * (x - x[start, None]))) / y
        floor, rise = np.linalg.lstsq(np.stack([rows, x * rows], axis=1), y * rows)[0]
        if rise <= 0 or np.count_nonzero(rows) < max(3, len(x) / 2):
            return None
        gain = rise / span
        at_zero = max(floor, y.min() / 2) - gain * darkest
        # Only the line can be told from the data, so black is put at zero if that is consistent.
        if at_zero >= 0 and darkest >= 0:
            return PoissonGaussianNoise(gain, math.sqrt(at_zero))
        return PoissonGaussianNoise(gain, 0.0, -at_zero / gain)


def _point(coefficients: np.ndarray, independence: float) -> tuple[float, float, float, float]:
    """The mean, variance, error and trust of the flattest of some blocks."""
    energies = np.tensordot(coefficients**2, _BANDS, 2)
    order = np.argsort(energies[:, 0])
    flat = order[: max(len(order) // 10, round(_FEWEST_FLAT / independence))]
    # Every block that noise alone could explain is as good as the flattest.
    explained = np.count_nonzero(energies[:, 0] < 1.2 * np.median(energies[flat, 2]))
    flat = order[: max(len(flat), explained)]
    low, middle, high = np.maximum(np.median(energies[flat], axis=0) / _MEDIAN, 1e-16).tolist()
    variance = max(high - _LEAK * max(middle - high, 0), high / 4)
    sampling = math.sqrt(3 / (_HIGH.sum() * len(flat) * independence))
    error = math.hypot(sampling, 0.04, math.log(high / variance) / 2)
    spiky = max(kurtosis(coefficients[flat], _HIGH.astype(np.float32)) - 3, 0)
    trust = 1 / (1 + max(low / high - 1, 0) ** 2 + (spiky / 0.3) ** 2)
    return float(coefficients[flat, 0, 0].mean()) / SIDE, variance, error, trust
