"""A convolution in any number of dimensions, made for many products with one block of light."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import scipy

from mixtura.imaging.operators.canvas import fft_workers


class Spreading:
    """A PSF along the first `axes` of float32 arrays. Any further axis is the channels'.

    The scene goes on beyond an observation of `shape` as far as the PSF reaches, but along each
    axis for no more than its `margins`. Further out it is dark, which spares a wide PSF's
    transforms much of their size.
    """

    def __init__(
        self, psf: np.ndarray, shape: Sequence[int], axes: int, margins: Sequence[int] | None = None
    ) -> None:
        self.psf = psf.reshape(psf.shape + (1,) * (len(shape) - psf.ndim))
        self.axes = tuple(range(axes))
        sides = psf.shape[:axes]
        self.borders = [
            (min((side - 1) // 2, most), min(side // 2, most))
            for side, most in zip(sides, margins or sides, strict=True)
        ]
        self.seen = tuple(slice(b[0], b[0] + n) for b, n in zip(self.borders, shape, strict=False))
        self._observed = tuple(shape[:axes])
        self._scene = tuple(n + sum(b) for b, n in zip(self.borders, shape, strict=False))
        # Long enough that nothing wraps around from the scene into the observation.
        self._canvas = [
            scipy.fft.next_fast_len(max(n + after + side // 2, side), real=True)
            for n, (_, after), side in zip(self._observed, self.borders, sides, strict=True)
        ]
        canvas = np.zeros((*self._canvas, *self.psf.shape[axes:]), np.float32)
        canvas[tuple(map(slice, sides))] = self.psf
        shifts = [-(b[0] + side // 2) for b, side in zip(self.borders, sides, strict=True)]
        self._transfer = scipy.fft.rfftn(np.roll(canvas, shifts, self.axes), axes=self.axes)
        self._transposed = self._transfer.conj()

    def apply(self, scene: np.ndarray) -> np.ndarray:
        return self._filtered(scene, self._transfer, self._observed)

    def adjoint(self, observed: np.ndarray) -> np.ndarray:
        return self._filtered(observed, self._transposed, self._scene)

    def extended(self, observed: np.ndarray) -> np.ndarray:
        """An array of the observation's shape, with its outer values repeated to the scene's."""
        return np.pad(observed, self.borders + [(0, 0)] * (observed.ndim - len(self.axes)), "edge")

    @functools.cached_property
    def absolute(self) -> "Spreading | None":
        """The same with the PSF's absolute values, or None if it has no negative ones."""
        if self.psf.min() >= 0:
            return None
        shape = *self._observed, *self.psf.shape[len(self.axes) :]
        return Spreading(abs(self.psf), shape, len(self.axes), [after for _, after in self.borders])

    def noise_gain(self, penalty: float) -> float:
        """The factor by which least squares, with this penalty on the scene, amplifies noise."""
        power = abs(self._transfer) ** 2
        return math.sqrt(np.mean(power / (power + penalty) ** 2))

    def deviations(self) -> list[float]:
        return psf_deviations(self.psf, len(self.axes))

    def _filtered(self, values: np.ndarray, gains: np.ndarray, kept: Sequence[int]) -> np.ndarray:
        """Axis by axis, so that lines that are all padding, or are not kept, cost nothing."""
        *others, last = self.axes
        workers = fft_workers(self._canvas)
        spectrum = scipy.fft.rfft(values, self._canvas[last], last, workers=workers)
        for axis in reversed(others):
            spectrum = scipy.fft.fft(spectrum, self._canvas[axis], axis, None, True, workers)
        spectrum *= gains
        for axis in others:
            spectrum = scipy.fft.ifft(spectrum, None, axis, None, True, workers)
            spectrum = spectrum[(slice(None),) * axis + (slice(kept[axis]),)]
        result = scipy.fft.irfft(spectrum, self._canvas[last], last, workers=workers)
        return np.ascontiguousarray(result[tuple(map(slice, kept))])


def psf_deviations(psf: np.ndarray, axes: int) -> list[float]:
    """The root mean square distance of a PSF's light from its centre, along each axis."""
    found = []
    for axis in range(axes):
        light = abs(np.moveaxis(psf, axis, 0)).reshape(psf.shape[axis], -1).sum(axis=1)
        offsets = np.arange(len(light)) - len(light) // 2
        found.append(math.sqrt(np.average(offsets**2, weights=light)))
    return found
