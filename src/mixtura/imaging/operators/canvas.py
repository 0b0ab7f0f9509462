"""A convolution in the Fourier domain, and its data step."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import scipy

from mixtura._parallel import thread_count
from mixtura.imaging.operators.conjugate import conjugate_gradients

_TOLERANCE, _MOST_PRODUCTS = 0.015, 12
# With more rows and columns than this in its margin, a canvas is quicker to transform whole.
_WIDEST_MARGIN = 256
# A transform of fewer is done before another thread has woken.
_PIXELS_A_THREAD = 250_000


def fft_workers(shape: Sequence[int]) -> int:
    """The threads that a transform of this shape is worth."""
    return 1 + min(thread_count() - 1, math.prod(shape) // _PIXELS_A_THREAD)


class Canvas:
    """A periodic canvas that holds the scene. No observed pixel sees across its seam."""

    def __init__(
        self, psf: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, axes: int = 2
    ) -> None:
        if axes == 2:
            check_channels(psf, shape)
        self.axes = tuple(range(axes))
        self.shape = tuple(scipy.fft.next_fast_len(side, real=True) for side in shape[:axes])
        self.scene = tuple(slice(side) for side in shape[:axes])
        self.observed = tuple(slice(shape[axis] - psf.shape[axis] + 1) for axis in self.axes)
        flipped = np.flip(psf, self.axes).reshape(psf.shape + (1,) * (len(shape) - psf.ndim))
        self.transposed = self.forward(flipped.astype(dtype))
        self.transfer = self.transposed.conj()

    @functools.cached_property
    def power(self) -> np.ndarray:
        return abs(self.transfer) ** 2

    @functools.cached_property
    def margin(self) -> "Margin":
        return Margin(self.shape, self.observed, self.transfer.dtype)

    @property
    def has_narrow_margin(self) -> bool:
        return sum(self.shape) - sum(part.stop for part in self.observed) <= _WIDEST_MARGIN

    @property
    def workers(self) -> int:
        return fft_workers(self.shape)

    def forward(self, image: np.ndarray) -> np.ndarray:
        return scipy.fft.rfftn(image, self.shape, self.axes, workers=self.workers)

    def inverse(self, spectrum: np.ndarray) -> np.ndarray:
        return scipy.fft.irfftn(spectrum, self.shape, self.axes, workers=self.workers)

    def blurred(self, spectrum: np.ndarray) -> np.ndarray:
        return self.inverse(self.transfer * spectrum)[self.observed]

    def dot(self, a: np.ndarray, b: np.ndarray) -> float:
        """The inner product of two images, from their half spectra."""
        unpaired = [0] if self.shape[-1] % 2 else [0, -1]
        return float(2 * np.vdot(a, b).real - np.vdot(a[..., unpaired], b[..., unpaired]).real)

    def solve(
        self, observed: np.ndarray, weights: np.ndarray | None, guess: np.ndarray, penalty: float
    ) -> np.ndarray:
        """The data step of one channel, by conjugate gradients on the spectrum.

        The periodic problem is the preconditioner, so only the borders and the weights are left to
        iterate on, at two transforms a time.
        """

        def pull_back(residual: np.ndarray) -> np.ndarray:
            weighted = residual if weights is None else weights * residual
            return self.transposed * self.forward(weighted)

        typical = 1.0 if weights is None else float(weights.mean())
        periodic = 1 / (typical * self.power + np.float32(penalty))
        change = conjugate_gradients(
            lambda spectrum: pull_back(self.blurred(spectrum)) + penalty * spectrum,
            pull_back(observed - self.blurred(self.forward(guess))),
            tolerance=_TOLERANCE,
            limit=_MOST_PRODUCTS,
            precondition=lambda spectrum: periodic * spectrum,
            dot=self.dot,
        )
        return guess + self.inverse(change)[self.scene]

    def solve_in_margin(self, seen: np.ndarray, guess: np.ndarray, penalty: float) -> np.ndarray:
        """The iterates of `solve` with no weights, from the observation's spectrum `seen`.

        It is for a flat canvas, and has no whole transform in its loop. A product changes a
        residual only in the margin, so each is a multiple of the first, and values there. Those
        numbers are a vector's first row. A direction's second row has the same parts of what a
        periodic step would explain of it, and a residual's repeats the first.
        """
        margin, periodic = self.margin, 1 / (self.power + np.float32(penalty))
        left = (
            np.float32(penalty) * periodic
        )  # What is not explained: taking it from 1 would round.
        spare = self.forward(guess)
        residual = seen - np.multiply(self.transfer, spare, spare)
        residual -= margin.spectrum(margin.values(residual), spare)
        spill = -margin.values(np.multiply(left, residual, spare))
        size = self.dot(residual, np.subtract(residual, spare, spare)) / math.prod(self.shape)
        first = np.zeros((2, 1 + spill.size), spill.dtype)
        first[:, 0] = 1

        def explained(vector: np.ndarray) -> np.ndarray:
            multiple, values, result = vector[0, 0], vector[0, 1:], vector.copy()
            result[1, 0] = multiple * size + spill @ values
            result[1, 1:] += multiple * spill
            if values.any():
                spectrum = margin.spectrum(values, spare)
                result[1, 1:] -= margin.values(np.multiply(left, spectrum, spare))
            return result

        found = conjugate_gradients(
            lambda direction: np.tile(direction[0] - np.insert(direction[1, 1:], 0, 0), (2, 1)),
            first,
            tolerance=_TOLERANCE,
            limit=_MOST_PRODUCTS,
            precondition=explained,
            dot=lambda a, b: float(a[1] @ b[1]),
        )[0]
        residual *= found[0]
        residual += margin.spectrum(found[1:], spare)
        residual *= self.transposed
        residual *= periodic
        return guess + self.inverse(residual)[self.scene]


class Margin:
    """The part of a flat canvas that is not observed: some rows below, and some columns beside.

    Across so few lines, a product with their waves is much quicker than a transform.
    """

    def __init__(
        self, shape: tuple[int, ...], observed: tuple[slice, ...], dtype: np.dtype
    ) -> None:
        (height, width), (top, left) = shape, (part.stop for part in observed)
        self.shape, self.below, self.beside = shape, (height - top, width), (top, width - left)
        down = np.outer(scipy.fft.fftfreq(height), np.arange(top, height))
        across = np.outer(np.arange(left, width), scipy.fft.rfftfreq(width))
        self.down, self.across = (
            np.exp(-2j * np.pi * turns).astype(dtype) for turns in (down, across)
        )
        self.down_back, self.across_back = self.down.conj().T / height, self.across.conj().T / width
        self.across_back[1 : (width + 1) // 2] *= 2  # These stand for their mirror images too.

    def spectrum(self, values: np.ndarray, out: np.ndarray) -> np.ndarray:
        """The half spectrum of a canvas that has these values in its margin, and else zeros."""
        split = math.prod(self.below)
        rows = scipy.fft.rfft(values[:split].reshape(self.below))
        columns = scipy.fft.fft(values[split:].reshape(self.beside), self.shape[0], axis=0)
        return np.matmul(np.hstack([self.down, columns]), np.vstack([rows, self.across]), out)

    def values(self, spectrum: np.ndarray) -> np.ndarray:
        """The margin of the canvas that has this half spectrum."""
        below = scipy.fft.irfft(self.down_back @ spectrum, self.shape[1])
        beside = scipy.fft.ifft(spectrum @ self.across_back, axis=0)[: self.beside[0]].real
        return np.concatenate([below, beside], axis=None)


def check_channels(psf: np.ndarray, shape: tuple[int, ...]) -> None:
    if psf.ndim == 3 and psf.shape[2:] != shape[2:]:
        raise ValueError(f"the PSF has {psf.shape[2]} different channels, and the image does not")
