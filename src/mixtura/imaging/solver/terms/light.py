"""The data term of blurred light, in a picture or a volume: it lies on a ground, and only adds.

Least squares rings around a bright source, as far below the ground as a part of the source's
height. This term holds the scene above the ground, weighs each value by its own noise, and takes
steps in proportion to the light, as Richardson's and Lucy's are. Those are scaled projected
gradients (Bonettini, Zanella and Zanni, 2009) with Nesterov's momentum. The prior sees the light's
square root, on which photon noise is even.
"""

import math

import numpy as np
import scipy

from mixtura.imaging.intensity import sample_grid
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.spreading import Spreading
from mixtura.imaging.solver.terms.base import DataTerm
from mixtura.imaging.swing import Swing

#: Less effort than any preset's: enough to tell a lamp from a white wall.
GLANCE = "glance"
# Turns, and the steps in each. More steps sharpen bright points further, and little else.
_EFFORT = {GLANCE: (2, 8), "fast": (5, 8), "balanced": (6, 8), "best": (10, 12)}
# These were tuned together, on drawn stars, filaments and tissue in two dimensions and three.
# The prior's level is made of a share of the noise and a share of the picture's range.
_NOISE_SHARE, _RANGE_SHARE = 0.9, 0.02
# In sigmas. A wider range does not count, or faint stars would vanish beside bright ones.
_WIDEST_SPAN = 50
# The weight of the prior's estimate, whose error is taken to be that level and a part of the light.
_PENALTY, _OWN_ERROR = 0.067, 0.02
# That level is at least this many times the noise that the data step leaves in the scene.
_AMPLIFIED = 1.5
# A last data step gives sources back the flux that the prior shaved. It trusts the prior as if its
# level were this share of the others', or it would give back the noise too.
_FINISHING_LEVEL = 0.4
_MOST_MOMENTUM = 0.9
# In sigmas: a step is as long as if there were this much more light, so darkness can brighten.
_SEED = 0.3
# Whatever the noise, the prior sees the square root of light that is this many sigmas high.
_LINEAR_SIGMAS = 50
# Light above this many sigmas is weighed as photons are, which keeps its flux.
_EXACT_SIGMAS = 500
# No noise counts as less than this share of the brightest light, which float32 could not resolve.
_LEAST_SIGMA = 1e-5
# Nor, on the ground, as less than this share of ordinary light, since no PSF is exact.
_LEAST_SHARE = 0.002
# The levels that the prior is told lie between these shares of the range that it is shown.
_LEVELS = 0.02, 0.25
# The ground is the least mean of so many values a side, within so many of the PSF's deviations.
_BOX, _REACH = 5, 12
# The ground sinks by this many times the light that the faintest quarter has too much of, beyond a
# sigma, which chance explains.
_SINKING = 1.5
# A clipped value does not resist more light, so it shortens a step by only this share of what
# another would. A lamp then has time to reach its height, which may be fifty times the limit.
_BOUND_LOAD = 0.01
# It asks for more light with this share of its weight, or such long steps would overshoot.
_BOUND_WEIGHT = 0.2


class LightTerm(DataTerm):
    """`missing` has the shape of `observed`, and its values get no weight.

    The term's scenes are the light above the ground, on the priors' scale. A clipped value is a
    bound. Each data step carries on from where the last one ended.
    """

    to_prior = None
    carry = 0.37
    momentum = 0.7

    def __init__(
        self,
        observed: np.ndarray,
        missing: np.ndarray | None,
        blur: Spreading,
        noise: Noise,
        preset: str,
    ) -> None:
        self.blur, self.missing, self.noise = blur, missing, noise.underlying()
        values = observed.astype(np.float64)
        if missing is not None:
            values = fill_holes(values, missing)
        low, high = noise.clipping_range()
        self.at_least, self.at_most = np.nonzero(values >= high), np.nonzero(values <= low)
        # The offset goes first and in full precision: it may dwarf the detail.
        self.offset = values.min(blur.axes, keepdims=True)
        self.unit = float(np.max(values - self.offset)) or 1.0
        self.observed = ((values - self.offset) / self.unit).astype(np.float32)
        means = scipy.ndimage.uniform_filter(self.observed, _BOX, axes=blur.axes)
        self._find_ground(means, Swing.of(self.observed, len(blur.axes)).slack)
        self.light = blur.extended(np.maximum(means - self.ground, 0))
        self.shape = self.light.shape
        self.predicted = blur.apply(self.light)
        self.steps_taken = 0
        turns, self.steps = _EFFORT[preset]
        self.sketches = turns - 1
        self._find_scale()
        self.levels = [self.level / self.span] * turns

    def _variance(self, clean: np.ndarray) -> np.ndarray:
        own_units = clean * np.float64(self.unit) + self.offset
        return self.noise.white_variance(own_units) / self.unit**2

    def _find_ground(self, means: np.ndarray, slack: float) -> None:
        axes = self.blur.axes
        sides = [2 * round(_REACH * deviation) + _BOX for deviation in self.blur.deviations()]
        lowest = scipy.ndimage.minimum_filter(means, sides, axes=axes)
        ground = scipy.ndimage.uniform_filter(lowest, sides, axes=axes)
        sigma = np.sqrt(np.broadcast_to(self._variance(ground), ground.shape).mean(axes))
        # The least of many means is too low. More than this would leave noise no room to dip.
        ground += 0.5 * sigma / math.sqrt(_BOX ** len(axes))
        # Unless the data themselves are below zero, zero is no light at all.
        zero = (-self.offset / self.unit).astype(np.float32)
        self.black = np.where(ground.min(axes, keepdims=True) + sigma >= zero, zero, -np.inf)
        self.ground = np.maximum(ground - slack, self.black)

    def _find_scale(self) -> None:
        """The noise's variance as a line over the light, and the level and range of its root."""
        dark, bright = (float(np.mean(self._variance(self.ground + top))) for top in (0, 1))
        gain = max(bright - dark, 0.0)
        # Where less than a photon is expected, one is still no surprise.
        light = np.maximum(self.observed - self.ground, 0)[sample_grid(self.observed.shape)]
        least_sigma = max(_LEAST_SIGMA, _LEAST_SHARE * float(np.quantile(light, 0.9)))
        self.least_variance = max(gain**2 / 2, least_sigma**2)
        self.dark_sigma = math.sqrt(max(dark, self.least_variance))
        self.gain = max(gain, self.dark_sigma / _LINEAR_SIGMAS)
        span = float(np.ptp(np.quantile(self._in_sigmas(light), (0.005, 0.995))))
        level = math.hypot(_NOISE_SHARE, _RANGE_SHARE * min(span, _WIDEST_SPAN))
        # A streak passes most frequencies a little, and so lets far more noise into the scene.
        amplified = self.blur.noise_gain(_PENALTY / level**2)
        self.level = max(level, _AMPLIFIED * amplified)
        self.penalty = _PENALTY * (self.level / level) ** 2
        self.span = float(np.clip(span, self.level / _LEVELS[1], self.level / _LEVELS[0]))

    def _in_sigmas(self, light: np.ndarray) -> np.ndarray:
        """Anscombe's transform, moved so that no light gives zero."""
        return 2 * light / (np.sqrt(self.dark_sigma**2 + self.gain * light) + self.dark_sigma)

    def _as_light(self, scene: np.ndarray) -> np.ndarray:
        sigmas = self.span * np.maximum(scene, 0)
        return sigmas * (self.dark_sigma + self.gain / 4 * sigmas)

    def first_guess(self) -> np.ndarray:
        return self._descend(self.light, np.float32(0))

    def fit(self, guess: np.ndarray, level: float) -> np.ndarray:
        self._sink()
        return self._drawn_to(guess, self.level)

    def _drawn_to(self, guess: np.ndarray, level: float) -> np.ndarray:
        wanted = self._as_light(guess)
        variance = level**2 * (self.dark_sigma**2 + self.gain * wanted) + (_OWN_ERROR * wanted) ** 2
        return self._descend(wanted, self.penalty / variance)

    def _sink(self) -> None:
        """A wide PSF's haze covers the true ground, which shows as too much light where faint."""
        grid = sample_grid(self.observed.shape)
        predicted = self.predicted[grid]
        is_bright = predicted > np.quantile(predicted, 0.25, self.blur.axes)
        excess = np.where(is_bright, np.nan, predicted + self.ground[grid] - self.observed[grid])
        drop = _SINKING * (np.nanmedian(excess, self.blur.axes) - self.dark_sigma).clip(0)
        self.ground = np.maximum(self.ground - drop, self.black)

    def _descend(self, wanted: np.ndarray, pull: np.ndarray | np.float32) -> np.ndarray:
        """Fit the data with light that is not negative, and is drawn to what the prior `wanted`."""
        blur, seed = self.blur, _SEED * self.dark_sigma
        target = self.observed - self.ground
        variance = np.maximum(self._variance(self.predicted + self.ground), self.least_variance)
        variance = np.maximum(variance, self.dark_sigma / _EXACT_SIGMAS * self.predicted)
        weights = (1 / variance).astype(np.float32)
        # Negative values in a PSF do not shorten a step, though they lessen the prediction.
        reach = blur.absolute.apply(self.light + seed) if blur.absolute else self.predicted
        load = weights * (np.maximum(reach, target).clip(0) + seed)
        # With this curvature each pixel can step alone. It is bounded where little is seen.
        least = 0.003 * blur.extended(load)
        if self.missing is not None:
            weights, load = weights * ~self.missing, load * ~self.missing
        load[self.at_least] *= _BOUND_LOAD
        curvature = np.maximum((blur.absolute or blur).adjoint(load), least)
        light = ahead = self.light
        for _ in range(self.steps):
            self.predicted = blur.apply(ahead)
            residual = target - self.predicted
            residual[self.at_least] = _BOUND_WEIGHT * np.maximum(residual[self.at_least], 0)
            residual[self.at_most] = np.minimum(residual[self.at_most], 0)
            slope = blur.adjoint(weights * residual) + pull * (wanted - ahead)
            previous, light = light, ahead + slope / (curvature / (ahead + seed) + pull)
            np.maximum(light, 0, out=light)
            momentum = min(self.steps_taken / (self.steps_taken + 3), _MOST_MOMENTUM)
            # A pixel that overshot to zero would take long to come back.
            ahead = np.maximum(light + momentum * (light - previous), 0.3 * light)
            self.steps_taken += 1
        self.light = light
        return self._in_sigmas(light) / self.span

    def finish(self, estimate: np.ndarray) -> np.ndarray:
        return self._drawn_to(estimate, _FINISHING_LEVEL * self.level)

    def to_own_units(self, scene: np.ndarray, window: tuple[slice, slice]) -> np.ndarray:
        whole = self._as_light(scene) + self.blur.extended(self.ground)[window]
        values = whole * np.float64(self.unit) + self.offset
        # Rounding must not take black below zero.
        return np.maximum(values, np.where(np.isfinite(self.black), 0, -np.inf))
