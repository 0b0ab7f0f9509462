"""The sensor: it reads one window of an image, and nothing outside it."""

from dataclasses import dataclass

import numpy as np

from mixtura._kernels.glimpse import read_windows
from mixtura.attention.pictures import Pictures

_NOT_FINITE = "an image has NaN or infinite pixels"


@dataclass(frozen=True)
class Sensor:
    """Resamples square windows to `size` pixels a side, and standardises each channel.

    A location is a row and a column as fractions of the image's height and width. A scale is an
    index into `scales`, the windows' sides as fractions of the image's shorter side.
    """

    size: int
    scales: tuple[float, ...]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.scales or not all(0 < scale <= 4 for scale in self.scales):
            raise ValueError(f"scales must be fractions above 0 and up to 4, not {self.scales}")
        finite = np.isfinite(self.mean + self.deviation).all()
        if len(self.mean) != len(self.deviation) or not finite or min(self.deviation) <= 0:
            raise ValueError("the sensor needs a mean and a positive deviation for each channel")

    @classmethod
    def for_pictures(
        cls, pictures: Pictures, size: int, scales: tuple[float, ...] | None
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
        if scales is None:
            scales = default_scales(float(np.median(pictures.shapes.min(axis=1))), size)
        deviation[deviation <= 1e-6 * np.abs(values).max(axis=0)] = 1
        return cls(size, scales, tuple(values.mean(axis=0).tolist()), tuple(deviation.tolist()))

    def windows(self, shapes: np.ndarray, locations: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The row, column, height and width in pixels, (n, m, 4), of (n, m, 2) locations."""
        sides = np.asarray(self.scales)[scales] * shapes.min(axis=1)[:, None]
        return np.dstack([locations * shapes[:, None, :], sides, sides])

    def read(self, pictures: Pictures, locations: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Several glimpses of each image: (n, m, size, size, channels)."""
        return self._resample(pictures, self.windows(pictures.shapes, locations, scales))

    def overview(self, pictures: Pictures) -> np.ndarray:
        """The coarse view of each whole image: (n, size, size, channels)."""
        windows = np.hstack([pictures.shapes / 2, pictures.shapes])
        return self._resample(pictures, windows[:, None])[:, 0]

    def _resample(self, pictures: Pictures, windows: np.ndarray) -> np.ndarray:
        if pictures.channels != len(self.mean):
            raise ValueError(f"the images have {pictures.channels} channels, not {len(self.mean)}")
        out = np.empty((*windows.shape[:2], self.size, self.size, pictures.channels), np.float32)
        read_windows(
            pictures.pixels,
            np.ascontiguousarray(pictures.starts),
            np.ascontiguousarray(pictures.shapes),
            np.ascontiguousarray(np.nan_to_num(windows).clip(-1e9, 1e9)),
            np.array(self.mean, np.float32) * pictures.white,
            out,
        )
        out /= np.array(self.deviation, np.float32) * pictures.white
        if not np.isfinite(out).all():
            raise ValueError(_NOT_FINITE)
        return out


def default_scales(side: float, size: int) -> tuple[float, ...]:
    """Three windows, from about a quarter to two thirds of a large image; more of a small one."""
    smallest = min(max(0.25, 1.4 * size / side), 0.7)
    largest = min(max(0.65, 2 * smallest), 1.0)
    return tuple(np.geomspace(smallest, largest, 3).round(3).tolist())
