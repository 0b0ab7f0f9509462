"""The data term of a frame that has only noise on it."""

import copy
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from mixtura._parallel import thread_count
from mixtura.imaging.intensity import IntensityMap, sample_grid, sorted_sample
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.solver.terms.base import ScaledTerm
from mixtura.imaging.tiling import Window

# On the priors' scale, noise this faint is not worth removing.
_NEGLIGIBLE = 1e-5


@dataclass(frozen=True)
class ColouredSchedule:
    """Levels, as multiples of the noise's white equivalent, and the data step's penalty."""

    turns: int
    first: float
    last: float
    penalty: float
    #: The level of a closing data step, as a share of the last turn's.
    closing: float


#: Chosen on simulated camera shots and noisy JPEGs, with the noise estimated.
COLOURED = ColouredSchedule(2, 1.0, 0.45, 0.2, 0.05)


class NoiseTerm(ScaledTerm):
    """The noise is first made Gaussian. If it is then white, the prior removes it in one turn."""

    denoises = True

    def __init__(self, frame: np.ndarray, noise: Noise) -> None:
        self.frame, self.noise, self.shape = frame, noise, frame.shape
        gaussian = noise.underlying().stabilised()
        sampled = gaussian.cropped(self.shape, sample_grid(self.shape)).sigma
        values = noise.underlying().stabilise(sorted_sample(frame))
        self.intensity = IntensityMap.fit(values, math.sqrt(np.mean(np.square(sampled))))
        self.is_negligible = np.max(gaussian.sigma) < _NEGLIGIBLE * self.intensity.scale
        self.coloured = gaussian.as_correlated(self.shape)
        if self.coloured:
            level = self.coloured.white_equivalent(self.shape) / self.intensity.scale
            shares = np.geomspace(COLOURED.first, COLOURED.last, COLOURED.turns)
            self.levels = (level * shares).tolist()
        else:
            self.levels = [math.sqrt(np.mean(np.square(sampled / self.intensity.scale)))]

    def tiling(self, margin: int, period: int) -> tuple[int, int]:
        return len(self.levels) * margin, period

    def within(self, window: Window) -> Self:
        part = copy.copy(self)
        part.frame, part.noise = self.frame[window], self.noise.cropped(self.shape, window)
        part.shape = part.frame.shape
        return part

    def first_guess(self) -> np.ndarray:
        self.observed = self.intensity.forward(self.noise.underlying().stabilise(self.frame))
        return self.observed

    def sigma(self, level: float) -> float | np.ndarray:
        sigma = self.noise.underlying().stabilised().sigma
        if np.ndim(sigma) < 2:
            return level * self.noise.sigma_factor
        # The prior takes one map for all channels.
        shared = np.sqrt(np.mean(np.atleast_3d(sigma / self.intensity.scale) ** 2, axis=2))
        return np.maximum(shared * self.noise.sigma_factor, _NEGLIGIBLE).astype(np.float32)

    def fit(self, guess: np.ndarray, level: float) -> np.ndarray:
        """Weigh each frequency of each source apart: the noise is independent between them."""
        assert self.coloured, "white noise takes no second turn"
        mixing = self.coloured.sources(self.shape)[1].astype(np.float32)
        spectrum = self.coloured.spectrum(self.shape) / self.intensity.scale**2
        options = {"axes": (0, 1), "norm": "ortho", "workers": thread_count(), "overwrite_x": True}
        residual = scipy.fft.dctn(np.atleast_3d(self.observed - guess) @ mixing, **options)
        residual /= 1 + spectrum.astype(np.float32, order="C") * np.float32(
            COLOURED.penalty / level**2
        )
        return guess + (scipy.fft.idctn(residual, **options) @ mixing.T).reshape(self.shape)

    def finish(self, estimate: np.ndarray) -> np.ndarray:
        """Give back the frequencies that had next to no noise, which the prior smoothed too."""
        if not self.coloured:
            return estimate
        return NoiseTerm.fit(self, estimate, COLOURED.closing * self.levels[-1])

    def to_own_units(self, scene: np.ndarray, window: Window) -> np.ndarray:
        return self.noise.cropped(self.shape, window).destabilise(self.intensity.backward(scene))


class ImpulseTerm(NoiseTerm):
    """The same, where the values at `impulses` are only guesses, which each turn improves."""

    def __init__(self, frame: np.ndarray, noise: Noise, impulses: np.ndarray) -> None:
        super().__init__(frame, noise)
        self.impulses = impulses
        self.levels = [self.levels[0], self.levels[-1]]

    def within(self, window: Window) -> Self:
        part = super().within(window)
        part.impulses = self.impulses[window]
        return part

    def fit(self, guess: np.ndarray, level: float) -> np.ndarray:
        self.observed = np.where(self.impulses, guess, self.observed)
        return super().fit(guess, level) if self.coloured else self.observed
