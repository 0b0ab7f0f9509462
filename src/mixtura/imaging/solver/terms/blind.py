"""The data term of a frame whose noise is left for a blind gate to find."""

import copy
import math
from typing import Self

import numpy as np

from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.noise import ClippedNoise, Noise
from mixtura.imaging.priors.blind import Reading
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.presets import BLIND
from mixtura.imaging.priors.step import blind_reading
from mixtura.imaging.priors.survey import survey
from mixtura.imaging.solver.terms.base import DataTerm
from mixtura.imaging.tiling import Window


class BlindTerm(DataTerm):
    """The whole frame is surveyed once, so that all its tiles are given one reading.

    `frame` is finite, and `nearest` is the kind of noise that is most like its own. The survey
    keeps away from the values that were `filled` in.
    """

    task = BLIND
    denoises = True
    levels = (1.0,)

    def __init__(
        self, frame: np.ndarray, prior: Prior, nearest: Noise, filled: np.ndarray | None
    ) -> None:
        self.frame = frame
        self.shape = frame.shape
        self.intensity = IntensityMap.fit(sorted_sample(frame), 0.0)
        reading = blind_reading(prior, survey(frame, self.intensity, filled))
        # The picture keeps its brightness unless it was cut off. A photon count of zero was not.
        is_cut = [False, False]
        if isinstance(nearest, ClippedNoise):
            is_cut = [nearest.low > -math.inf and nearest.noise._is_steady, nearest.high < math.inf]
        self.reading = reading._replace(depths=reading.depths * is_cut)

    def tiling(self, margin: int, period: int) -> tuple[int, int]:
        return margin, period

    def within(self, window: Window) -> Self:
        part = copy.copy(self)
        part.frame = self.frame[window]
        part.shape = part.frame.shape
        return part

    def first_guess(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.intensity.forward(self.frame)

    def sigma(self, level: float) -> Reading[np.ndarray]:
        return self.reading

    def fit(self, guess: np.ndarray, level: float) -> np.ndarray:
        raise AssertionError("a blind gate takes no second turn")
