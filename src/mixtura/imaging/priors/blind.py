"""The blind gate: a context gate that is told nothing of the noise, and infers it.

Two small networks read a picture's `Survey`. One gives a noise level at each brightness, by which
the patches are scaled. The other gives the context gate its first features at each brightness,
and the bias that clipping has left. The functions here take NumPy arrays and PyTorch tensors
alike, so training and restoring share them.
"""

import math
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from mixtura.imaging.priors.network import SIGMA_RANGE
from mixtura.imaging.priors.survey import KNOTS, Survey, feature_counts

Array = TypeVar("Array", bound=Any)

#: The names of the two networks, with which their weights' names begin.
LEVELS, HINTS = "levels", "hints"
_HIDDEN = 96
# The depth and the reach of the bias at black, and the same at white.
_CLIPPING_OUTPUTS = 4
# Gaussian noise that is cut off at zero raises a mean m by about sigma exp(-m / (0.43 sigma)).
_REACH_IN_SIGMAS = 0.43
# No bias reaches further than this many times its reach.
_FURTHEST = 30
# The knots nearest to the picture's usual black and white speak for the limits: the second, and the
# third from the end. A list of them would be copied to a GPU at each step of training.
_ENDS = slice(1, -2, len(KNOTS) - 4)


def reader_shapes(channels: int, width: int) -> dict[str, tuple[int, ...]]:
    """The shapes of both networks' weights, for a context gate with `width` features."""
    overall, by_brightness = feature_counts(channels)
    shapes: dict[str, tuple[int, ...]] = {}
    for network, outputs in ((LEVELS, 1), (HINTS, width + _CLIPPING_OUTPUTS)):
        layers = {
            "overall": (overall, _HIDDEN),
            "by_brightness": (by_brightness, _HIDDEN),
            "bias": (len(KNOTS), _HIDDEN),
            "neighbours": (len(KNOTS), len(KNOTS)),
            "across": (_HIDDEN, _HIDDEN),
            "own": (_HIDDEN, _HIDDEN),
            "out": (_HIDDEN, outputs),
        }
        shapes |= {f"{network}_{name}": shape for name, shape in layers.items()}
    return shapes


def _read(weights: Mapping[str, Array], network: str, survey: Survey) -> Array:
    """One network's outputs at each knot. Its second layer lets the knots consult each other."""
    w = {name.removeprefix(f"{network}_"): array for name, array in weights.items()}
    hidden = survey.overall @ w["overall"] + survey.by_brightness @ w["by_brightness"]
    hidden = (hidden + w["bias"]).clip(min=0)
    mixed = w["neighbours"] @ hidden @ w["across"] + hidden @ w["own"]
    return (hidden + mixed.clip(min=0)) @ w["out"]


def log_levels(weights: Mapping[str, Array], survey: Survey) -> Array:
    """The log of the noise level at each knot, (..., knots, 1)."""
    return survey.log_sigma + _read(weights, LEVELS, survey)


class Reading(NamedTuple, Generic[Array]):
    """What the networks make of a survey. Each part may have a leading axis, for a batch."""

    log_sigmas: Array  # (knots, 1)
    features: Array  # (knots, width)
    #: At black and at white, each (2,): where the values end, the bias there, and its reach.
    limits: Array
    depths: Array
    reaches: Array

    @classmethod
    def of(cls, weights: Mapping[str, Array], survey: Survey) -> "Reading":
        log_sigmas = log_levels(weights, survey).clip(*map(math.log, SIGMA_RANGE))
        hints = _read(weights, HINTS, survey)
        sigmas = math.e ** log_sigmas[..., _ENDS, 0]
        depths = hints[..., _ENDS, -4:-2].diagonal(0, -2, -1)
        log_reaches = hints[..., _ENDS, -2:].diagonal(0, -2, -1).clip(-3, 3)
        reaches = _REACH_IN_SIGMAS * sigmas * math.e**log_reaches
        features = hints[..., :-_CLIPPING_OUTPUTS]
        limits: Any = survey.limits
        return cls(log_sigmas, features, limits, sigmas * depths, reaches)

    def unbiased(self, estimate: Array, exp: Any = np.exp) -> Array:
        """An `estimate` (..., C, H, W) of the noisy values' means, less the bias of clipping."""
        for end, sign in enumerate((1, -1)):
            limit, depth, reach = (part[..., end, None, None, None] for part in self[2:])
            inside = ((estimate - limit) * (sign / reach)).clip(0, _FURTHEST)
            estimate = estimate - sign * depth * exp(-inside)
        return estimate.clip(*(self.limits[..., end, None, None, None] for end in (0, 1)))
