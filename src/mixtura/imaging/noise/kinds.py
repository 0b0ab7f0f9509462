"""`Noise`, and the Gaussian kinds, white and correlated, to which the solver reduces the rest."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy
from numpy.typing import ArrayLike

from mixtura._checks import Seed, generator
from mixtura.imaging.interpolation import smooth
from mixtura.imaging.optional import drop_stale_methods

# Channels whose sigmas are within this ratio count as equally noisy.
_ALIKE = 1.15

#: Rows and columns of an image, and perhaps one channel.
Index = tuple[slice | int, ...]
#: A frame without its stripes and impulses, where the impulses were, and the noise that is left.
Mended = tuple[np.ndarray, np.ndarray | None, "Noise"]


class Noise(ABC):
    """Noise on an observation, in the observation's own units.

    Its term in the solver's objective is ``sum((y - A x)**2 / variance(A x)) / 2``, with the
    variance taken at the current estimate. To add a kind, subclass this with `sample` and
    `variance`. Images are (H, W) or (H, W, C).

    Every other member is optional, and tells the solver more. The built-in kinds have no other way
    to it. A subclass that overrides `variance` does not inherit its parent's, since they would no
    longer be true.

    Attributes
    ----------
    sigma : float or ndarray
        The standard deviation, on every built-in kind.
    """

    #: Whether it is Gaussian, with a `sigma` that is the same whatever the scene.
    is_signal_independent = False
    #: Whether neighbouring pixels' noise is independent.
    is_white = True
    #: What the prior's sigma is multiplied by: a number, or a map (H, W).
    sigma_factor: float | np.ndarray = 1.0

    if TYPE_CHECKING:

        @property
        def sigma(self) -> float | np.ndarray: ...

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        drop_stale_methods(cls, Noise, ("variance",))

    @abstractmethod
    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Return `clean` with this noise on it, as float64."""

    @abstractmethod
    def variance(self, clean: np.ndarray) -> np.ndarray | float:
        """Return the variance at each value of `clean`, or anything that broadcasts to it."""

    def cropped(self, shape: tuple[int, ...], index: Index) -> "Noise":
        """The noise of ``image[index]``, for an image of `shape`.

        The default asks this noise about a whole image each time. One that is the same everywhere
        can return itself, and one with faults or limits must say what becomes of them.
        """
        return _Part(self, shape, index)

    def is_by_channel(self) -> bool:
        """Whether the channels have noises of their own, and are to be restored one at a time."""
        return False

    def is_irregular(self) -> bool:
        """Whether it is only the nearest kind to the real noise, which a blind gate should find."""
        return False

    # Clipping, and faults such as stripes and impulses, lie on top of an underlying noise.

    def underlying(self) -> "Noise":
        """The noise without any clipping or faults."""
        return self

    def clipping_range(self) -> tuple[float, float]:
        """The values at which it is cut off."""
        return -math.inf, math.inf

    def remove_faults(self, frame: np.ndarray, missing: np.ndarray | None) -> Mended:
        """`frame` without faults, where it now holds guesses (or None), and the noise left."""
        return frame, None, self

    def without_faults(self) -> "Noise":
        """The noise that `remove_faults` leaves."""
        return self

    # Behind an operator, the solver takes a noise to be white and Gaussian about its estimate.

    def white_variance(self, clean: np.ndarray) -> np.ndarray:
        """The variance of the white noise that stands in for this one."""
        variance = np.asarray(self.variance(clean), np.float64)
        if not (np.isfinite(variance).all() and variance.min() >= 0):
            raise ValueError("the noise's variance must be finite and not negative")
        return variance

    def uncensored(self, observed: np.ndarray, clean: np.ndarray) -> np.ndarray:
        """`observed`, with each value that is only a bound replaced by its mean given `clean`."""
        return observed

    # With no operator, the solver applies a variance-stabilising transform, value by value.

    def stabilise(self, observed: np.ndarray) -> np.ndarray:
        """Values on a scale where their noise no longer depends on the signal."""
        return observed

    def stabilised(self) -> "Noise":
        """The noise that is left after `stabilise`."""
        return self

    def destabilise(self, denoised: np.ndarray) -> np.ndarray:
        """The clean values whose stabilised observations have the mean `denoised`."""
        return denoised

    def approximated_on(self, frame: np.ndarray) -> "Noise":
        """Itself if it has such a transform, or else Gaussian noise of its variance on `frame`."""
        if self.stabilised().is_signal_independent:
            return self
        variance = self.white_variance(smooth(smooth(frame.astype(np.float64))))
        return GaussianNoise(np.sqrt(np.broadcast_to(variance, frame.shape)))

    def as_correlated(self, shape: tuple[int, ...]) -> "CorrelatedNoise | None":
        """Signal-independent noise as sources with a spectrum each, or None if it is white."""
        return None


@dataclass(frozen=True, eq=False)
class _Part(Noise):
    """The noise of ``image[index]``, from one that knows only whole images of `shape`."""

    whole: Noise
    shape: tuple[int, ...]
    index: Index

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        return self.whole.sample(self._embedded(np.asarray(clean)), random_state)[self.index]

    def variance(self, clean: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.whole.variance(self._embedded(clean)), self.shape)[self.index]

    def _embedded(self, part: np.ndarray) -> np.ndarray:
        image = np.full(self.shape, part.mean(), np.float64)
        # One channel is put into them all, as if the picture were grey.
        image[self.index[:2]] = part[..., None] if part.ndim < image.ndim else part
        return image

    def stabilise(self, observed: np.ndarray) -> np.ndarray:
        return self.whole.stabilise(observed)

    def stabilised(self) -> Noise:
        left = self.whole.stabilised()
        return self if left is self.whole else left.cropped(self.shape, self.index)

    def destabilise(self, denoised: np.ndarray) -> np.ndarray:
        return self.whole.destabilise(denoised)


def checked_sigma(value: ArrayLike) -> float | np.ndarray:
    """A float, or a read-only array, of finite values that are not negative."""
    array = np.array(value)
    if array.dtype.kind not in "uif" or array.size == 0:
        raise ValueError(f"sigma must be a number or an array of numbers, not {value!r}")
    if not (np.isfinite(array).all() and array.min() >= 0):
        raise ValueError("sigma must be finite and not negative")
    if array.ndim == 0:
        return float(array)
    array = array if array.dtype == np.float32 else array.astype(np.float64)
    array.flags.writeable = False
    return array


@dataclass(frozen=True, init=False, eq=False, repr=False)
class GaussianNoise(Noise):
    """White Gaussian noise.

    Parameters
    ----------
    sigma : float, or array of shape (C,), (H, W) or (H, W, C)
        The standard deviation: overall, of each channel, or of each pixel.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> round(float(mx.GaussianNoise(2).sample(np.zeros((99, 99)), 0).std()))
    2
    """

    sigma: float | np.ndarray
    is_signal_independent = True

    def __init__(self, sigma: ArrayLike) -> None:
        object.__setattr__(self, "sigma", checked_sigma(sigma))

    def __repr__(self) -> str:
        if np.ndim(self.sigma) > 1:
            return f"GaussianNoise(sigma=<map of {np.shape(self.sigma)}>)"
        listed = ", ".join(f"{value:.4g}" for value in np.ravel(self.sigma))
        return f"GaussianNoise(sigma={f'[{listed}]' if np.ndim(self.sigma) else listed})"

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Return `clean` with this noise on it, as float64."""
        shape = np.shape(clean)
        white = generator(random_state).standard_normal(shape)
        return np.asarray(clean) + self._aligned(shape) * white

    def variance(self, clean: np.ndarray) -> np.ndarray | float:
        """Return sigma squared, shaped to broadcast to `clean`."""
        return self._aligned(np.shape(clean)) ** 2

    def _aligned(self, shape: tuple[int, ...]) -> float | np.ndarray:
        own = np.shape(self.sigma)
        if own in ((), shape, shape[2:]):
            return self.sigma
        if own in (shape[:2], (*shape[:2], 1)):
            return np.reshape(self.sigma, shape[:2] + (1,) * (len(shape) - 2))
        raise ValueError(
            f"sigma has the shape {own}, which is neither one value a channel nor one a pixel of "
            f"an image of shape {shape}"
        )

    def cropped(self, shape: tuple[int, ...], index: Index) -> Noise:
        ndim = np.ndim(self._aligned(shape))
        if ndim == 0:
            return self
        sigma = np.asarray(self.sigma)
        return GaussianNoise(sigma[index[2:] if ndim == 1 else index[: sigma.ndim]])

    def as_correlated(self, shape: tuple[int, ...]) -> "CorrelatedNoise | None":
        sigma = np.asarray(self.sigma)
        if sigma.ndim != 1 or sigma.max() <= _ALIKE * sigma.min():
            return None
        # Unequal channels are sources whose spectra are flat, and of different heights.
        return CorrelatedNoise(math.sqrt(np.mean(sigma**2)), sigma.reshape(1, 1, -1))


@dataclass(frozen=True, eq=False, repr=False)
class CorrelatedNoise(Noise):
    """Gaussian noise that neighbouring pixels share, as in a camera's processed pictures.

    It is white noise convolved with `kernel`, mixed across channels, and scaled to `sigma`.

    Parameters
    ----------
    sigma : float
        The standard deviation of a pixel, as a root mean square over the channels.
    kernel : array of shape (h, w) or (h, w, C)
        One kernel for all C sources of white noise, or one for each. Its scale does not matter.
    mixing : array of shape (C, C), optional
        An orthogonal matrix whose column i is the colour of source i. By default each channel is
        its own source.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> grain = mx.CorrelatedNoise(5, np.ones((2, 2))).sample(np.zeros((99, 99)), 0)
    >>> round(float(grain.std()))
    5
    """

    sigma: float
    kernel: np.ndarray
    mixing: np.ndarray | None = None
    is_signal_independent = True
    is_white = False

    def __post_init__(self) -> None:
        kernel = np.array(self.kernel, np.float64)
        if kernel.ndim not in (2, 3) or not (np.isfinite(kernel).all() and kernel.any()):
            raise ValueError("the kernel must be a finite 2-D or 3-D array that is not all zero")
        kernel /= np.sqrt(np.mean(np.sum(kernel**2, axis=(0, 1))))
        kernel.flags.writeable = False
        object.__setattr__(self, "sigma", checked_sigma(float(self.sigma)))
        object.__setattr__(self, "kernel", kernel)
        if self.mixing is not None:
            mixing = np.array(self.mixing, np.float64, ndmin=2)
            square = mixing.shape == (len(mixing),) * 2
            if not (square and np.allclose(mixing @ mixing.T, np.eye(len(mixing)), atol=1e-3)):
                raise ValueError("mixing must be an orthogonal matrix")
            mixing.flags.writeable = False
            object.__setattr__(self, "mixing", mixing)

    def __repr__(self) -> str:
        height, width = self.kernel.shape[:2]
        return f"CorrelatedNoise(sigma={self.sigma:.4g}, kernel=<{height} x {width}>)"

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Return `clean` with this noise on it, as float64."""
        shape = np.shape(clean)
        kernels, mixing = self.sources(shape)
        height, width = np.add(shape[:2], kernels.shape[:2]) - 1
        white = generator(random_state).standard_normal((height, width, len(mixing)))
        sources = scipy.signal.fftconvolve(white, kernels, axes=(0, 1), mode="valid")
        return np.asarray(clean) + (sources @ mixing.T).reshape(shape)

    def variance(self, clean: np.ndarray) -> np.ndarray | float:
        """Return the variance of a pixel in each channel."""
        kernels, mixing = self.sources(np.shape(clean))
        return (mixing**2 @ np.sum(kernels**2, axis=(0, 1))).reshape(np.shape(clean)[2:])

    def sources(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """For an image of `shape`, the (h, w, C) kernels at their true scale, and the mixing."""
        channels = math.prod(shape[2:])
        kernels = self.sigma * np.atleast_3d(self.kernel)
        mixing = np.eye(channels) if self.mixing is None else self.mixing
        if kernels.shape[2] not in (1, channels) or len(mixing) != channels:
            raise ValueError(f"the noise's channels do not match an image of shape {shape}")
        return np.broadcast_to(kernels, (*kernels.shape[:2], channels)), mixing

    def spectrum(self, shape: tuple[int, ...]) -> np.ndarray:
        """The variance of each source at each cosine frequency of an image, as (H, W, C)."""
        kernels, _ = self.sources(shape)
        sides = [2 * side - 1 for side in kernels.shape[:2]]
        power = abs(np.fft.fft2(kernels, sides, axes=(0, 1))) ** 2
        covariance = np.fft.ifft2(power, axes=(0, 1)).real
        down, across = (
            np.cos(np.outer(np.arange(n) * np.pi / n, np.fft.fftfreq(side, 1 / side)))
            for n, side in zip(shape, sides, strict=False)
        )
        return np.maximum(down @ covariance.transpose(2, 0, 1) @ across.T, 0).transpose(1, 2, 0)

    def patch_correlation(self, shape: tuple[int, ...]) -> np.ndarray:
        """Between the pixels of a patch of one channel, in row order."""
        kernel = np.pad(np.atleast_3d(self.kernel)[..., 0], [(0, side) for side in shape])
        shifted = np.array([np.roll(kernel, at, (0, 1)).ravel() for at in np.ndindex(*shape)])
        return shifted @ shifted.T

    def white_equivalent(self, shape: tuple[int, ...]) -> float:
        """The sigma of white noise that is as strong at the frequencies where pictures are."""
        spectrum = self.spectrum((16, 16, *shape[2:]))
        # A picture's detail lies mostly in its brightness, so a grey source counts for most.
        weights = 1 + 3 * self.sources(shape)[1].sum(axis=0) ** 2 / spectrum.shape[2]
        weights /= weights.sum()
        return math.sqrt(np.mean(spectrum[:6, :6] @ weights, dtype=np.float64))

    def white_variance(self, clean: np.ndarray) -> np.ndarray:
        return np.array(self.white_equivalent(clean.shape) ** 2)

    def as_correlated(self, shape: tuple[int, ...]) -> "CorrelatedNoise":
        return self

    def cropped(self, shape: tuple[int, ...], index: Index) -> Noise:
        if len(index) < 3:
            return self
        return self.along(shape, np.eye(math.prod(shape[2:]))[index[2]])

    def along(self, shape: tuple[int, ...], weights: np.ndarray) -> Noise:
        """The noise of a weighted sum of the channels."""
        kernels, mixing = self.sources(shape)
        # A channel's power is the sum of its sources', which one symmetric kernel reproduces.
        power = abs(np.fft.fft2(kernels, axes=(0, 1))) ** 2 @ (weights @ mixing) ** 2
        kernel = np.fft.fftshift(np.fft.ifft2(np.sqrt(power)).real)
        sigma = float(np.linalg.norm(kernel))
        return CorrelatedNoise(sigma, kernel) if sigma else GaussianNoise(0)
