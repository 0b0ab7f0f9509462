"""`DataTerm`: all that the driver knows of an observation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.priors.passes import Sigma
from mixtura.imaging.tiling import Window


class DataTerm(ABC):
    """How one frame's data constrain its scene. Scenes and levels are on the priors' scale."""

    #: The scene's shape, and the map between its own units and the priors' scale.
    shape: tuple[int, ...]
    intensity: IntensityMap
    #: The typical sigma that the prior is to remove on each turn.
    levels: Sequence[float]
    #: The share of what the prior removed that it is shown again. ADMM shows it all.
    carry = 0.0
    #: Each estimate is extrapolated by this share of its last change.
    momentum = 0.0
    #: So many of the first turns only set the later ones up, and need no more than a fast prior.
    sketches = 0
    #: The kind of problem, for which a prior may have a gate.
    task = ""
    #: Whether each turn is a whole denoising, and not one step of an inverse problem.
    denoises = False
    #: Where the scene is in doubt, if the data settle the rest.
    unknown: np.ndarray | None = None

    @abstractmethod
    def first_guess(self) -> np.ndarray:
        """A scene that fits the data, for the prior's first turn."""

    @abstractmethod
    def fit(self, guess: np.ndarray, level: float) -> np.ndarray:
        """The scene that best fits both the data and a `guess` whose error is about `level`."""

    def gated(self, gate: str) -> "DataTerm":
        """The same term, with the schedule that this gate of its task is trained for."""
        raise NotImplementedError

    def sigma(self, level: float) -> Sigma:
        """The noise that the prior is told of at this level: a map, where it is uneven."""
        return level

    def confine(self, estimate: np.ndarray) -> np.ndarray:
        """An estimate of the prior's, held to the values that a scene can have."""
        return estimate

    def finish(self, estimate: np.ndarray) -> np.ndarray:
        """The answer, given the prior's last estimate."""
        return estimate

    def tiling(self, margin: int, period: int) -> tuple[int, int] | None:
        """The margin and period of its tiles, given a prior's. None if it cannot be cut up."""
        return None

    def within(self, window: Window) -> "DataTerm":
        """The term of one tile, on the same scale. A term that has a `tiling` overrides this."""
        return self

    def to_own_units(self, scene: np.ndarray, window: Window) -> np.ndarray:
        """The part of the answer under `window`, in the observation's units."""
        return self.intensity.backward(scene)
