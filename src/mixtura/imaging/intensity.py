"""The map between an image's own units and those of the priors. It never looks at the type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixtura.imaging.tiling import in_bands

#: A prior sees no value beyond this, on its own scale: it squares patches in float32.
WILDEST = 100.0

_SAMPLED_PIXELS = 8192
_TAIL = 0.005
_LEAST_RANGE_IN_SIGMAS = 2.5
_LEAST_PILE = 0.002


def sample_grid(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """An index of a few thousand pixels. Its step is odd, so it sees every colour of a mosaic."""
    spacing = math.prod(shape[:2]) / _SAMPLED_PIXELS
    step = int(spacing if len(shape) == 1 else math.sqrt(spacing)) | 1
    return (slice(None, None, step),) * min(len(shape), 2)


def sorted_sample(image: np.ndarray) -> np.ndarray:
    """The finite values on `sample_grid`, or of the whole image if it has none there."""
    values = image[sample_grid(image.shape)].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    if values.size == 0:
        values = image[np.isfinite(image)].astype(np.float64)
    values.sort()
    return values


def clipping_limits(values: np.ndarray, images: Sequence[np.ndarray]) -> tuple[float, float]:
    """The extremes at which the sorted sample `values` of `images` piles up, or else infinity."""

    def is_pile(ordered: np.ndarray) -> bool:
        count = int(np.searchsorted(ordered, ordered[0], side="right"))
        if not max(4, _LEAST_PILE * len(ordered)) <= count < len(ordered):
            return False
        return bool(count > np.searchsorted(ordered, ordered[count], side="right") - count)

    # The sample may have missed a few values beyond its extremes, which no clipping would leave.
    low, high = float(values[0]), float(values[-1])
    if not is_pile(values) or any((image < low).any() for image in images):
        low = -math.inf
    if not is_pile(-values[::-1]) or any((image > high).any() for image in images):
        high = math.inf
    return low, high


@dataclass(frozen=True)
class IntensityMap:
    """``(value - offset) / scale`` puts an image on the priors' scale."""

    offset: float
    scale: float

    @classmethod
    def fit(cls, values: np.ndarray, sigma: float) -> "IntensityMap":
        """The map of an image, from a sorted sample of its values and its noise level."""
        cut = int(_TAIL * len(values))
        low, high = float(values[cut]), float(values[-1 - cut])
        scale = max(high - low, _LEAST_RANGE_IN_SIGMAS * sigma)
        return cls(low, scale or float(values[-1] - values[0]) or 1.0)

    def forward(self, image: np.ndarray) -> np.ndarray:
        """`image` on the priors' scale, as float32."""
        result = np.empty(image.shape, np.float32)
        source, target = np.atleast_1d(image, result)

        def fill(rows: slice) -> None:
            # The offset goes first and in full precision: it may dwarf the detail.
            centred = np.subtract(source[rows], self.offset, dtype=np.float64)
            np.multiply(centred, 1 / self.scale, out=target[rows])

        in_bands(fill, len(source), math.prod(source.shape[1:]))
        return result

    def backward(self, image: np.ndarray) -> np.ndarray:
        """The inverse of `forward`, as float64."""
        result = np.multiply(image, self.scale, dtype=np.float64)
        result += self.offset
        return result
