"""The sensor: it reads one window of an image, and nothing outside it."""

import math
from dataclasses import dataclass

import numpy as np

from mixtura._kernels.glimpse import read_windows
from mixtura._parallel import split_range
from mixtura.attention.pictures import Pictures

_NOT_FINITE = "an image has NaN or infinite pixels"
#: Fewer resampled pixels take less time than waking a thread.
_PIXELS_A_THREAD = 50_000
#: The most source pixels, along one axis, behind one pixel of a glimpse, and behind one of a
#: saliency map's view. That view is far larger, and with more it would read all of a large image.
_TAPS, _SALIENCY_TAPS = 9, 4
MAX_VIEW = 1024
#: The side of a saliency map's cell, in pixels of the coarse view.
_CELL = 4
#: In an image of up to this many glimpses a side, a view of a glimpse's size shows the objects.
_SMALL_IMAGE = 4.5
#: The coarse view has this many pixels a side for each root of the image's side: half of 224, and
#: under a quarter of 1,000. More finds smaller objects, at a cost that follows its square.
_VIEW_GROWTH = 7.5
#: The smallest window spans this many cells, so it holds an object that is a cell off centre.
_CELLS_IN_A_WINDOW = 3
#: An object holds all of an image's contrast but this share at each of its four sides.
_STRAY_CONTRAST = 0.01
#: A smaller share of the image's side is lost in the smallest window of the paper's model.
_SMALLEST_LONE = 0.125
#: If this share of the images are lone objects, there is nothing for a saliency map to find, and
#: its fixed zoom only cuts off parts of the object.
_MOSTLY_LONE = 0.9


@dataclass(frozen=True)
class Sensor:
    """Resamples square windows to `size` pixels a side, and standardises each channel.

    A location is a row and a column as fractions of the image's height and width. A scale is an
    index into `scales`, the windows' sides as fractions of the image's shorter side. The coarse
    view has `view` pixels a side, or `size` if that is None.
    """

    size: int
    scales: tuple[float, ...]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    view: int | None = None

    def __post_init__(self) -> None:
        if not self.scales or not all(0 < scale <= 4 for scale in self.scales):
            raise ValueError(f"scales must be fractions above 0 and up to 4, not {self.scales}")
        finite = np.isfinite(self.mean + self.deviation).all()
        if len(self.mean) != len(self.deviation) or not finite or min(self.deviation) <= 0:
            raise ValueError("the sensor needs a mean and a positive deviation for each channel")

    @classmethod
    def for_pictures(
        cls, pictures: Pictures, size: int, scales: tuple[float, ...] | None, view: int | None
    ) -> "Sensor":
        """A sensor that suits the size and the brightness of a sample of the training images."""
        values = np.concatenate(
            [
                image[:: len(image) // 128 + 1, :: image.shape[1] // 128 + 1].reshape(-1)
                for image in pictures.arrays()
            ]
        ).reshape(-1, pictures.channels) / np.float64(pictures.white)
        if not np.isfinite(values).all():
            raise ValueError(_NOT_FINITE)
        deviation = values.std(axis=0)
        deviation[deviation <= 1e-6 * np.abs(values).max(axis=0)] = 1
        side = float(np.median(pictures.shapes.min(axis=1)))
        if view is None:
            lone = np.mean([is_lone_object(image, size) for image in pictures.arrays()])
            view = size if lone >= _MOSTLY_LONE else default_view(side, size)
        if scales is None:
            scales = default_scales(side, size, view)
        mean = values.mean(axis=0)
        return cls(size, scales, tuple(mean.tolist()), tuple(deviation.tolist()), view)

    @property
    def view_size(self) -> int:
        return self.view or self.size

    @property
    def has_saliency(self) -> bool:
        """Whether the coarse view is larger than a glimpse, and so is read by a saliency map."""
        return self.view_size > self.size

    @property
    def grid(self) -> int:
        """The cells along each side of the coarse view, among which a glimpse is placed."""
        return self.view_size // _CELL if self.has_saliency else self.view_size

    def windows(self, shapes: np.ndarray, locations: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The row, column, height and width in pixels, (n, m, 4), of (n, m, 2) locations."""
        sides = np.asarray(self.scales)[scales] * shapes.min(axis=1)[:, None]
        return np.dstack([locations * shapes[:, None, :], sides, sides])

    def read(self, pictures: Pictures, locations: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Several glimpses of each image: (n, m, size, size, channels)."""
        windows = self.windows(pictures.shapes, locations, scales)
        return self._resample(pictures, windows, self.size, _TAPS)

    def overview(self, pictures: Pictures, shifts: np.ndarray | float = 0.0) -> np.ndarray:
        """The coarse view of each image, moved by `shifts` cells: (n, view, view, channels)."""
        windows = np.hstack([pictures.shapes * (0.5 + shifts / self.grid), pictures.shapes])
        taps = _SALIENCY_TAPS if self.has_saliency else _TAPS
        return self._resample(pictures, windows[:, None], self.view_size, taps)[:, 0]

    def _resample(
        self, pictures: Pictures, windows: np.ndarray, size: int, taps: int
    ) -> np.ndarray:
        if pictures.channels != len(self.mean):
            raise ValueError(f"the images have {pictures.channels} channels, not {len(self.mean)}")
        out = np.empty((*windows.shape[:2], size, size, pictures.channels), np.float32)
        starts, shapes = map(np.ascontiguousarray, (pictures.starts, pictures.shapes))
        windows = np.ascontiguousarray(np.nan_to_num(windows).clip(-1e9, 1e9))
        background = np.array(self.mean, np.float32) * pictures.white
        deviations = np.tile(np.array(self.deviation, np.float32) * pictures.white, size)

        def read(start: int, stop: int) -> None:
            at = slice(start, stop)
            where = starts[at], shapes[at], windows[at]
            read_windows(pictures.pixels, *where, taps, background, out[at])
            # Whole rows at a time, since NumPy is slow along an axis as short as the channels.
            rows = out[at].reshape(-1, len(deviations))
            rows /= deviations

        split_range(read, len(out), grain=math.ceil(_PIXELS_A_THREAD / windows.shape[1] / size**2))
        if not np.isfinite(out).all():
            raise ValueError(_NOT_FINITE)
        return out


def is_lone_object(image: np.ndarray, size: int) -> bool:
    """Whether `image` is one object on a plain ground, which glimpses of this `size` can show.

    Such an object is no larger than a small image, and no speck in this one.
    """
    step = min(image.shape[:2]) // 128 + 1
    pixels = np.atleast_3d(image[::step, ::step]).astype(np.float64)
    contrast = np.square(pixels - np.median(pixels, axis=(0, 1))).sum(axis=2)
    extent = 0
    for axis in (0, 1):
        running = contrast.sum(axis).cumsum()
        ends = running[-1] * np.array([_STRAY_CONTRAST, 1 - _STRAY_CONTRAST])
        first, last = np.searchsorted(running, ends)
        extent = max(extent, step * int(last - first + 1))
    return bool(_SMALLEST_LONE * min(image.shape[:2]) <= extent <= _SMALL_IMAGE * size)


def default_view(side: float, size: int) -> int:
    """The coarse view's side, for images of this `side` and glimpses of this `size`."""
    if side <= _SMALL_IMAGE * size:
        return size
    return _CELL * int(min(side / 2, _VIEW_GROWTH * math.sqrt(side), MAX_VIEW) / _CELL)


def default_scales(side: float, size: int, view: int) -> tuple[float, ...]:
    """Three or more windows, up to two thirds of a large image and more of a small one.

    The smallest is a quarter of the image, or less if a saliency map can place it that finely.
    Each is at most twice the one before.
    """
    finest = min(0.25, _CELLS_IN_A_WINDOW * _CELL / view) if view > size else 0.25
    smallest = min(max(finest, 1.4 * size / side), 0.7)
    largest = min(max(0.65, 2 * smallest), 1.0)
    count = max(3, math.ceil(math.log2(largest / smallest)) + 1)
    return tuple(np.geomspace(smallest, largest, count).round(3).tolist())
