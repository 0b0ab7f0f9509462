"""The data term of a frame whose noise is left for a blind gate to find."""

import copy
from typing import Self

import numpy as np

from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.noise import Noise
from mixtura.imaging.priors.blind import Reading
from mixtura.imaging.priors.gates import Weights
from mixtura.imaging.priors.presets import BLIND
from mixtura.imaging.priors.survey import Surveyor
from mixtura.imaging.solver.terms.base import ScaledTerm
from mixtura.imaging.tiling import Window


class BlindTerm(ScaledTerm):
    """The whole frame is surveyed once, so that all its tiles are given one reading.

    `reader` is the blind gate's. `frame` is finite, and `nearest` is the kind of noise that is most
    like its own. The survey keeps away from the values that were `filled` in.
    """

    task = BLIND
    denoises = True

    def __init__(
        self,
        frame: np.ndarray,
        reader: Weights,
        nearest: Noise,
        surveyor: Surveyor,
        filled: np.ndarray | None,
    ) -> None:
        self.frame = frame
        self.shape = frame.shape
        self.levels = [1.0]  # The reading stands in for it.
        self.intensity = IntensityMap.fit(sorted_sample(frame), 0.0)
        reading = Reading.of(reader, surveyor.survey(frame, self.intensity, filled))
        # A picture keeps its brightness unless it was cut off. A photon count of zero was not.
        is_clipped = np.isfinite(nearest.clipping_range()).any()
        is_biased = is_clipped and nearest.underlying().is_signal_independent
        # A camera cuts its sensor's values off too, but demosaicing leaves no pile to show for it.
        is_biased |= frame.shape[2:] == (3,) and not nearest.underlying().is_white
        self.reading = reading if is_biased else reading._replace(depths=0 * reading.depths)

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
