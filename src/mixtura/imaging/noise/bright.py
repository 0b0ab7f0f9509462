"""The photon noise of blurred light, from the differences between neighbours.

The blind gate measures noise where a picture is flat. Among stars that is the sky alone, so it does
not see the noise grow with the light. But a blur leaves little else than noise in high differences,
however bright the source.
"""

import math
from collections.abc import Sequence

import numpy as np

from mixtura.imaging.noise.compound import beneath
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.noise.photons import PoissonGaussianNoise

# Values are grouped by brightness at these quantiles, since few are bright.
_QUANTILES = 0.3, 0.6, 0.8, 0.9, 0.96, 0.985, 0.995
_SMALLEST_GROUP, _MOST_VALUES = 50, 1 << 20
# The median square of a standard normal value.
_MEDIAN_SQUARE = 0.455
# A group shows the gain if it is this many sigmas brighter than the darkest.
_TELLING = 3


def with_photons(noise: Noise, blocks: Sequence[np.ndarray], axes: int) -> Noise:
    """An estimate, with the photon noise that some `blocks` show, if they do.

    Each is a picture or a volume along its first `axes`, in which NaN marks what is missing.
    """
    found = noise.underlying()
    if noise.is_by_channel() or min(blocks[0].shape[:axes]) < 5:
        return noise
    if not found.is_white:
        # Haze passes for grain in one slice. But grain would be as strong from slice to slice.
        across = _groups(blocks, {0: 4}, noise) if axes == 3 else []
        if not across or across[0][1] > np.mean(found.variance(blocks[0][0])) / 2:
            return noise
    groups = _groups(blocks, dict.fromkeys(range(axes), 2), noise)
    if not groups:
        return noise
    (dark, floor), *others = groups
    gains = [
        (variance - floor) / (brightness - dark)
        for brightness, variance in others
        if brightness - dark > _TELLING * math.sqrt(floor)
    ]
    # Some of a bright source leaks into the differences, above all behind a streak. But black is
    # not below zero, and a photon is not much more than the noise of the darkest places.
    most = floor / max(dark, math.sqrt(floor / 2)) if floor else 0.0
    gain = min(float(np.median(gains)), most) if gains else 0.0
    if gain <= 0 or gain * (others[-1][0] - dark) < floor / 2:
        return noise
    return beneath(noise, PoissonGaussianNoise(gain, 0.0, dark - floor / gain))


def _groups(
    blocks: Sequence[np.ndarray], orders: dict[int, int], noise: Noise
) -> list[tuple[float, float]]:
    """Each group's brightness and variance, from differences of these even orders along axes."""
    squares, means = [], []
    for block in blocks:
        details = mean = block.astype(np.float64)
        for axis, order in orders.items():
            details = np.diff(details, order, axis) / math.sqrt(math.comb(2 * order, order))
            lines = np.lib.stride_tricks.sliding_window_view(mean, order + 1, axis)
            mean = lines.mean(axis=-1)
        step = 1 + len(blocks) * details.size // _MOST_VALUES
        squares.append(details.ravel()[::step] ** 2)
        means.append(mean.ravel()[::step])
    square, mean = np.concatenate(squares), np.concatenate(means)
    is_usable = np.isfinite(square) & (mean < noise.clipping_range()[1])
    order_of = np.argsort(mean[is_usable])
    cuts = (np.array(_QUANTILES) * len(order_of)).astype(int)
    square, mean = square[is_usable], mean[is_usable]
    return [
        (float(np.median(mean[group])), float(np.median(square[group])) / _MEDIAN_SQUARE)
        for group in np.split(order_of, cuts)
        if len(group) >= _SMALLEST_GROUP
    ]
