"""`DataTerm`: all that the driver knows of an observation."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.priors.passes import Sigma
from mixtura.imaging.priors.schedules import AnySchedule
from mixtura.imaging.tiling import Window

# The default levels, as shares of the scene's range. They suit a term that says little of the
# scene's detail, like those of inpainting. More turns cost time in proportion, and gain little.
_FIRST_LEVEL, _LAST_LEVEL, _TURNS = 0.15, 0.02, 10


class DataTerm(ABC):
    """How an observation constrains its scene. Subclass it, and give it to `restore`.

    The solver minimises ``cost(x) - log prior(x)`` by half-quadratic splitting (Geman and Yang,
    1995; Zoran and Weiss, 2011). It denoises the `first_guess`, and then in each turn asks for the
    `fit` to the last estimate and denoises that, at a falling noise level. Scenes are (H, W) or
    (H, W, C), in any units. Only those two methods are required.

    Examples
    --------
    A picture that was stored in a few levels, each of which stands for an interval:

    >>> import numpy as np, mixtura as mx
    >>> class Posterised(mx.DataTerm):
    ...     def __init__(self, picture, step):
    ...         self.picture, self.step = picture, step
    ...     def first_guess(self):
    ...         return self.picture
    ...     def fit(self, guess, level):
    ...         return guess.clip(self.picture - self.step / 2, self.picture + self.step / 2)
    ...     def finish(self, estimate):
    ...         return self.fit(estimate, 0)
    >>> ramp = np.add.outer(np.arange(48.0), np.arange(48.0))
    >>> bands = 8 * np.round(ramp / 8)
    >>> bool(np.std(mx.restore(Posterised(bands, 8)) - ramp) < np.std(bands - ramp) / 2)
    True
    """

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
        """The x that minimises ``cost(x) + |x - guess|^2 / (2 level^2)``.

        `cost` is the negative log-likelihood of the data, and `level` is about the guess's error.
        """

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The scene's shape."""
        return np.shape(self.first_guess())

    @functools.cached_property
    def to_prior(self) -> IntensityMap | None:
        """The map from its scenes' units to the priors' scale, or None if they are on that."""
        return IntensityMap.fit(sorted_sample(np.asarray(self.first_guess())), 0.0)

    @functools.cached_property
    def levels(self) -> Sequence[float]:
        """The sigma that the prior is to remove on each turn, in the scene's units."""
        scale = self.to_prior.scale if self.to_prior else 1.0
        return (scale * np.geomspace(_FIRST_LEVEL, _LAST_LEVEL, _TURNS)).tolist()

    def with_schedule(self, schedule: AnySchedule) -> "DataTerm":
        """The same term on the schedule of its task's gate. One with a `task` overrides this."""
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
        """The term of one tile, in the same units. A term that has a `tiling` overrides this.

        Several tiles are solved at once, on different threads.
        """
        return self

    def to_own_units(self, scene: np.ndarray, window: Window) -> np.ndarray:
        """The part of the answer under `window`, in the observation's units."""
        return scene


class ScaledTerm(DataTerm):
    """A term that works on the priors' scale, in float32, which spares two conversions a turn."""

    #: The map from the observation's units to that scale.
    intensity: IntensityMap
    to_prior = None

    def to_own_units(self, scene: np.ndarray, window: Window) -> np.ndarray:
        return self.intensity.backward(scene)
