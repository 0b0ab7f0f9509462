"""Finding hot and dead pixels, salt and pepper, and the tracks of cosmic rays.

Light passes through a lens, so a real point lifts its neighbours too. A fault of the sensor does
not (van Dokkum, 2001).
"""

import math

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.tiling import tiles

# The standard deviation of white noise, over its median distance from a 3 x 3 median.
_SCATTER = 1.3
# The share of a spike's height by which its neighbours may be lifted.
_FAINT_HALO = 0.25
# From this share on, impulses may be salt and pepper. It takes so many of one value to show that.
_DENSE, _LEAST_COUNT = 0.002, 6
# A longer track is a line in the scene.
_LONGEST_TRACK = 24
_BEYOND = 1.5
_HUGE = 1e30
_RING = np.pad(np.zeros((3, 3), bool), 1, constant_values=True)
_NEAREST = np.hypot(*np.ogrid[-2:3, -2:3]) == 1
_TOUCHING = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))


def median_of_nine(image: np.ndarray) -> np.ndarray:
    """The 3 x 3 median over the first two axes. It is ten times quicker than SciPy's."""

    def middle(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))

    padded = _mirrored(image, 1)
    a, b, c = padded[:-2], padded[1:-1], padded[2:]
    ranks = np.minimum(np.minimum(a, b), c), middle(a, b, c), np.maximum(np.maximum(a, b), c)
    low, mid, high = ((rank[:, :-2], rank[:, 1:-1], rank[:, 2:]) for rank in ranks)
    return middle(np.maximum.reduce(low), middle(*mid), np.minimum.reduce(high))


def _mirrored(image: np.ndarray, width: int) -> np.ndarray:
    return np.pad(image, [(width, width)] * 2 + [(0, 0)] * (image.ndim - 2), "reflect")


def without_impulses(
    frame: np.ndarray, missing: np.ndarray | None, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """A copy of `frame` with a median in place of each likely impulse, and where those are."""
    if frame.ndim == 1:
        raise ValueError("impulses can be found only in an image, not in a vector of measurements")
    intensity = IntensityMap.fit(sorted_sample(frame if missing is None else frame[~missing]), 0.0)
    mended, found = frame.copy(), np.zeros(frame.shape, bool)
    for tile in tiles(frame.shape, _LONGEST_TRACK, 1):
        values = frame[tile.read]
        values = values if missing is None else np.where(missing[tile.read], np.nan, values)
        with np.errstate(over="ignore"):
            planes = np.atleast_3d(intensity.forward(values).clip(-_HUGE, _HUGE))
        impulses = find_impulses(planes, share).reshape(values.shape)[tile.inner]
        medians = median_of_nine(values)[tile.inner]
        found[tile.kept], mended[tile.kept][impulses] = impulses, medians[impulses]
    return mended, found


def find_impulses(planes: np.ndarray, share: float) -> np.ndarray:
    """Where (H, W, planes) that have this `share` of impulses are likely to have one."""
    # The rarer they are, the further a value must stand out before it is more than noise.
    spikes = _Spikes(planes)
    signs = spikes.above(math.sqrt(2 * math.log(2 / share)), _FAINT_HALO)
    found = _tracks(signs, _LONGEST_TRACK)
    if share < _DENSE:
        return found
    # Where most have one value, as salt and pepper do, that tells them from the scene's own points.
    for sign in (1, -1):
        values, counts = np.unique(planes[found & (signs == sign)], return_counts=True)
        if counts.size and 2 * counts.max() > max(counts.sum(), _LEAST_COUNT):
            found &= (signs != sign) | (sign * spikes.excess > _BEYOND / 2)
            found |= (planes == values[counts.argmax()]) & (sign * spikes.excess > spikes.typical)
    return found


def halos(planes: np.ndarray, spikes: np.ndarray) -> np.ndarray:
    """How far the nearest neighbours of each of the `spikes` are lifted, as a share of its height.

    Neighbours that are spikes too do not count, since a cosmic ray's track has them.
    """
    where = np.nonzero(spikes)
    around = _around(planes, where)
    ground = np.median(around[:, _RING], axis=1)
    is_plain = ~_around(spikes, where)[:, _NEAREST]
    lifts = (around[:, _NEAREST] - ground[:, None]) * is_plain
    heights = (planes[where] - ground) * is_plain.sum(axis=1)
    return np.divide(lifts.sum(axis=1), heights, out=np.zeros(len(heights)), where=heights != 0)


def _around(image: np.ndarray, where: tuple[np.ndarray, ...]) -> np.ndarray:
    """The 5 x 5 values around each of some places in (H, W, planes)."""
    return sliding_window_view(_mirrored(image, 2), (5, 5), axis=(0, 1))[where]


class _Spikes:
    """How far each value of (H, W, planes) stands from its 3 x 3 median. NaN does not."""

    def __init__(self, planes: np.ndarray) -> None:
        self.median = median_of_nine(planes)
        self.excess = np.nan_to_num(planes - self.median, copy=False)
        some = abs(self.excess.ravel()[:: planes.size // 20_000 | 1])
        self.typical = _SCATTER * float(np.median(some[some > 0])) if some.any() else 0.0

    def above(self, height: float, halo: float) -> np.ndarray:
        """The sign of those of `height` local scatters that have no more than this `halo`."""
        places = np.flatnonzero(abs(self.excess) > height * self.typical)
        where = np.unravel_index(places, self.excess.shape)
        size, sign = abs(self.excess[where]), np.sign(self.excess[where])
        scatter = _SCATTER * np.sort(abs(_around(self.excess, where)).reshape(-1, 25))[:, 15]
        # The medians are free of other spikes and of most of the noise, so they show a halo well.
        lift = self.median[where] - np.median(_around(self.median, where)[:, _RING], axis=1)
        signs = np.zeros(self.excess.shape, np.int8)
        signs[where] = sign * (size > height * scatter) * (sign * lift < halo * size)
        return signs


def _tracks(spikes: np.ndarray, longest: int) -> np.ndarray:
    """The spikes that stand alone, or in a clump of four, or in a short and straight track."""
    spikes = np.ascontiguousarray(np.moveaxis(spikes, 2, 0))  # SciPy is quick along long lines.
    found = np.zeros(spikes.shape, bool)
    for sign in (1, -1):
        where = np.unravel_index(np.flatnonzero(marked := spikes == sign), spikes.shape)
        labels, count = scipy.ndimage.label(marked, _TOUCHING)
        own, lengths = labels[where] - 1, np.zeros(count, np.intp)
        for along in where[1:]:
            first, last = np.full(count, max(spikes.shape)), np.zeros(count, np.intp)
            np.minimum.at(first, own, along)
            np.maximum.at(last, own, along)
            lengths = np.maximum(lengths, last - first + 1)
        sizes = np.bincount(own, minlength=count)
        found[where] = ((lengths <= longest) & (sizes <= 1.2 * lengths + 2))[own]
    return np.moveaxis(found, 0, 2)
