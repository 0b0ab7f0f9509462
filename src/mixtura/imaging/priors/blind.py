"""The blind gate: a context gate that is told nothing of the noise, and infers it.

Two small networks read a picture's `Survey`. One gives a noise level at each brightness, by which
the patches are scaled. The other gives the context gate its first features at each brightness of
each channel, and the bias that clipping has left. The functions here take NumPy arrays and PyTorch
tensors alike, so training and restoring share them.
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
    # For each channel: its features, the depths of its bias at black and at white, and two reaches.
    hints = channels * (width + 2 * channels + 2)
    for network, outputs in ((LEVELS, 1), (HINTS, hints)):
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
    features: Array  # (knots, channels, width)
    #: Where the values end, (2,): at black and at white.
    limits: Array
    #: (2, channels, channels). A channel near its limit biases them all, by the colour correction.
    depths: Array
    #: (2, channels): how far from the limit that is felt.
    reaches: Array

    @classmethod
    def of(cls, weights: Mapping[str, Array], survey: Survey) -> "Reading":
        log_sigmas = log_levels(weights, survey).clip(*map(math.log, SIGMA_RANGE))
        hints = _read(weights, HINTS, survey)
        channels, lead = survey.channels, hints.shape[:-2]
        hints = hints.reshape(*lead, len(KNOTS), channels, -1)
        features = hints[..., : -2 * channels - 2]
        # Every knot has outputs for both limits. Each limit takes its own, from its own knot.
        at_ends = hints[..., _ENDS, :, :]
        depths = at_ends[..., -2 * channels - 2 : -2].reshape(*lead, 2, channels, 2, channels)
        depths = depths.diagonal(0, -4, -2).swapaxes(-1, -3)
        log_reaches = at_ends[..., -2:].diagonal(0, -3, -1).mT.clip(-3, 3)
        sigmas = math.e ** log_sigmas[..., _ENDS, :]
        reaches = _REACH_IN_SIGMAS * sigmas * math.e**log_reaches
        limits: Any = survey.limits
        return cls(log_sigmas, features, limits, sigmas[..., None] * depths, reaches)

    def unbiased(self, estimate: Array, exp: Any = np.exp) -> Array:
        """An `estimate` (..., C, H, W) of the noisy values' means, less the bias of clipping."""
        values = estimate.reshape(*estimate.shape[:-2], -1)
        limits = [self.limits[..., end, None, None] for end in (0, 1)]
        for end, sign in enumerate((1, -1)):
            inside = (values - limits[end]) * (sign / self.reaches[..., end, :, None])
            nearness = exp(-inside.clip(0, _FURTHEST))
            values = values - (sign * self.depths[..., end, :, :]) @ nearness
        return values.clip(*limits).reshape(estimate.shape)
