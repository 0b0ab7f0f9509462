"""Kinds of noise that are made of others: with impulses, with stripes, or one a channel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, generator
from mixtura.imaging.noise.impulses import without_impulses
from mixtura.imaging.noise.kinds import Index, Mended, Noise
from mixtura.imaging.noise.stripes import without_stripes
from mixtura.imaging.priors.survey import Surveyor


@dataclass(frozen=True, eq=False, repr=False)
class _Faulty(Noise):
    """Another noise, and something besides that the solver sees to first."""

    noise: Noise

    def __post_init__(self) -> None:
        if not isinstance(self.noise, Noise):
            raise ValueError(f"noise must be a Noise, not {self.noise!r}")

    @property
    def sigma(self) -> float | np.ndarray:
        """The standard deviation of the other noise."""
        return self.noise.sigma

    def variance(self, clean: np.ndarray) -> np.ndarray | float:
        """Return the variance of the other noise."""
        return self.noise.variance(clean)

    def cropped(self, shape: tuple[int, ...], index: Index) -> Noise:
        return replace(self, noise=self.noise.cropped(shape, index))

    def underlying(self) -> Noise:
        return self.noise.underlying()

    def is_by_channel(self) -> bool:
        return self.noise.is_by_channel()

    def is_irregular(self) -> bool:
        return self.noise.is_irregular()

    def clipping_range(self) -> tuple[float, float]:
        return self.noise.clipping_range()

    def without_faults(self) -> Noise:
        return self.noise.without_faults()


@dataclass(frozen=True, eq=False, repr=False)
class ImpulseNoise(_Faulty):
    """Another noise, with hot and dead pixels, salt and pepper, or the tracks of cosmic rays.

    A spike is taken for an impulse unless it lifts its neighbours, as a star does.

    Parameters
    ----------
    noise : Noise
    share : float
        Roughly the share of values that are wrong: above 0 and at most 0.5.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> image = np.zeros((32, 32))
    >>> image[9, 9] = 100
    >>> noise = mx.ImpulseNoise(mx.GaussianNoise(1), 0.001)
    >>> bool(mx.denoise(noise.noise.sample(image, 0), noise).max() < 1)
    True
    """

    share: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.share <= 0.5:
            raise ValueError(f"share must be above 0 and at most 0.5, not {self.share!r}")

    def __repr__(self) -> str:
        return f"ImpulseNoise({self.noise!r}, share={self.share:.2g})"

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Return `clean` with this noise on it. An impulse has its least or its greatest value."""
        rng, clean = generator(random_state), np.asarray(clean)
        noisy = self.noise.sample(clean, rng)
        extremes = rng.choice([clean.min(), clean.max()], clean.shape)
        return np.where(rng.random(clean.shape) < self.share, extremes, noisy)

    def remove_faults(self, frame: np.ndarray, missing: np.ndarray | None) -> Mended:
        frame, others, noise = self.noise.remove_faults(frame, missing)
        frame, impulses = without_impulses(frame, missing, self.share)
        return frame, impulses if others is None else impulses | others, noise


@dataclass(frozen=True, eq=False, repr=False)
class StripedNoise(_Faulty):
    """Another noise, with an independent offset on each row or column of each channel.

    Parameters
    ----------
    noise : Noise
    rows, columns : float
        The standard deviations of the offsets.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> striped = mx.StripedNoise(mx.GaussianNoise(1), columns=5).sample(np.zeros((99, 99)), 0)
    >>> bool(mx.denoise(striped).std() < 1)
    True
    """

    rows: float = 0.0
    columns: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 <= self.rows < math.inf and 0 <= self.columns < math.inf):
            raise ValueError("rows and columns must be finite and not negative")

    def __repr__(self) -> str:
        sigmas = {"rows": self.rows, "columns": self.columns}
        listed = "".join(f", {key}={sigma:.4g}" for key, sigma in sigmas.items() if sigma)
        return f"StripedNoise({self.noise!r}{listed})"

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Return `clean` with this noise on it, as float64."""
        rng, (height, width, *channels) = generator(random_state), np.shape(clean)
        rows = rng.normal(0, self.rows, (height, 1, *channels))
        return (
            self.noise.sample(clean, rng) + rows + rng.normal(0, self.columns, (width, *channels))
        )

    def remove_faults(self, frame: np.ndarray, missing: np.ndarray | None) -> Mended:
        level = without_stripes(frame, missing, self.rows, self.columns)
        return self.noise.remove_faults(level, missing)


@dataclass(frozen=True, eq=False)
class IrregularNoise(_Faulty):
    """An estimate that is only the nearest kind. A blind gate denoises better without it."""

    #: It may already have surveyed the frame for that gate.
    surveyor: Surveyor = field(default_factory=Surveyor, repr=False)

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        return self.noise.sample(clean, random_state)

    def is_irregular(self) -> bool:
        return True

    def remove_faults(self, frame: np.ndarray, missing: np.ndarray | None) -> Mended:
        return self.noise.remove_faults(frame, missing)


@dataclass(frozen=True, eq=False, repr=False)
class ChannelNoise(Noise):
    """A noise of its own for each channel. The channels are then restored one at a time.

    Parameters
    ----------
    noises : sequence of Noise

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> noise = mx.ChannelNoise([mx.GaussianNoise(2), mx.PoissonGaussianNoise()])
    >>> noise.variance(np.full((1, 1, 2), 9.0))
    array([[[4., 9.]]])
    """

    noises: Sequence[Noise]

    def __post_init__(self) -> None:
        object.__setattr__(self, "noises", tuple(self.noises))
        if not self.noises or not all(isinstance(noise, Noise) for noise in self.noises):
            raise ValueError("noises must hold a Noise for each channel")

    def __repr__(self) -> str:
        return f"ChannelNoise({list(self.noises)!r})"

    @property
    def sigma(self) -> np.ndarray:
        """Each channel's standard deviation."""
        return np.stack(np.broadcast_arrays(*(noise.sigma for noise in self.noises)), axis=-1)

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        """Return `clean` with this noise on it, as float64."""
        rng = generator(random_state)
        return np.dstack([noise.sample(plane, rng) for noise, plane in self._paired(clean)])

    def variance(self, clean: np.ndarray) -> np.ndarray:
        """Return the variance at each value of `clean`."""
        pairs = self._paired(clean)
        return np.dstack([np.broadcast_to(own.variance(x), x.shape) for own, x in pairs])

    def _paired(self, image: ArrayLike) -> list[tuple[Noise, np.ndarray]]:
        self._check(np.shape(image))
        return list(zip(self.noises, np.moveaxis(np.asarray(image), 2, 0), strict=True))

    def _check(self, shape: tuple[int, ...]) -> None:
        if shape[2:] != (len(self.noises),):
            raise ValueError(f"the noise's channels do not match an image of shape {shape}")

    def cropped(self, shape: tuple[int, ...], index: Index) -> Noise:
        self._check(shape)
        parts = [noise.cropped(shape[:2], index[:2]) for noise in self.noises]
        return parts[index[-1]] if isinstance(index[-1], int) else ChannelNoise(parts)

    def is_by_channel(self) -> bool:
        return True

    def is_irregular(self) -> bool:
        return any(noise.is_irregular() for noise in self.noises)

    def without_faults(self) -> Noise:
        return ChannelNoise([noise.without_faults() for noise in self.noises])

    def remove_faults(self, frame: np.ndarray, missing: np.ndarray | None) -> Mended:
        holes = np.broadcast_to(False, frame.shape) if missing is None else missing
        planes, impulses, noises = zip(
            *(
                own.remove_faults(x, holes[..., c])
                for c, (own, x) in enumerate(self._paired(frame))
            ),
            strict=True,
        )
        marked = [np.zeros(frame.shape[:2], bool) if one is None else one for one in impulses]
        return np.dstack(planes), np.dstack(marked), ChannelNoise(noises)


@dataclass(frozen=True, eq=False, repr=False)
class ScaledNoise(Noise):
    """A signal-independent noise times a number or a map (H, W), as averaging frames leaves it."""

    noise: Noise
    sigma_factor: float | np.ndarray
    is_signal_independent = True

    @property
    def sigma(self) -> float | np.ndarray:
        return self.noise.sigma

    def sample(self, clean: ArrayLike, random_state: Seed = None) -> np.ndarray:
        draw = self.noise.sample(np.zeros(np.shape(clean)), random_state)
        return np.asarray(clean) + (draw.T * np.transpose(self.sigma_factor)).T

    def variance(self, clean: np.ndarray) -> np.ndarray:
        whole = np.broadcast_to(self.noise.variance(clean), clean.shape)
        return (whole.T * np.transpose(self.sigma_factor) ** 2).T

    def cropped(self, shape: tuple[int, ...], index: Index) -> Noise:
        factor = (
            self.sigma_factor[index[:2]]
            if isinstance(self.sigma_factor, np.ndarray)
            else self.sigma_factor
        )
        return ScaledNoise(self.noise.cropped(shape, index), factor)

    def underlying(self) -> Noise:
        return self.noise

    def is_by_channel(self) -> bool:
        return self.noise.is_by_channel()


def beneath(noise: Noise, underlying: Noise) -> Noise:
    """The clipping and the faults of an estimate, on another underlying noise."""
    if noise.underlying() is noise:
        return underlying
    return replace(noise, noise=beneath(noise.noise, underlying))  # type: ignore
