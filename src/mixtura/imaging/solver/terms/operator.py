"""Restoring one frame that an operator has degraded.

The image step sees the whole frame and only the patch step is tiled, so there are no seams, and a
user's operator need know nothing about tiles.
"""

import math

import numpy as np

from mixtura._progress import Progress
from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.interpolation import fill_holes, smooth
from mixtura.imaging.noise.kinds import ClippedNoise, CorrelatedNoise, GaussianNoise, Noise
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.solver.splitting import SCHEDULES, alternate

# No observation counts for more than this many typical ones, or the image step would stall.
_HEAVIEST_WEIGHT = 20.0
# The schedule for one operator alone still suits it with this share of its pixels missing.
_FEW_MISSING = 0.02
# A last image step gives back what was observed without noise, and little of a noisy value.
_CLOSING_TIE = 30.0


class _DataTerm:
    """The observation and its noise on the priors' scale, and the image step that they define."""

    sigma: float
    weights: np.ndarray | None

    def __init__(
        self, observed: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: Noise
    ) -> None:
        self.raw, self.missing, self.operator, self.noise = observed, missing, operator, noise
        self.solve = operator._image_step()
        self.flat, self.gain = self._responses()
        self.map = self._provisional_map()
        filled = self._filled(self._to_prior_scale(observed))
        start = np.asarray(operator._rough_inverse(filled), np.float32)
        self._weigh(filled)
        # Only the scene's own range sets the scale, and an operator may have changed that.
        scale = IntensityMap.fit(sorted_sample(start), self.sigma).scale
        self.map = IntensityMap(self.map.offset, self.map.scale * scale)
        self.observed, self.start, self.sigma = filled / scale, start / scale, self.sigma / scale

    def _responses(self) -> tuple[np.ndarray | None, float]:
        """What a scene of ones is observed as, unless that is ones, and the operator's gain."""
        if self.operator._keeps_constants:
            return None, 1.0
        shape = np.shape(self.operator.adjoint(np.ones(self.raw.shape)))
        if len(shape) not in (2, 3):
            raise ValueError(f"the operator's adjoint must return an image, not the shape {shape}")
        flat = np.asarray(self.operator.apply(np.ones(shape)))
        if flat.shape != self.raw.shape or flat.dtype.kind == "c":
            raise ValueError(
                f"the operator returns {flat.dtype} of shape {flat.shape}, and the observation is "
                f"real and of shape {self.raw.shape}"
            )
        return flat, self.operator._gain(shape)

    def _provisional_map(self) -> IntensityMap:
        known = np.s_[...] if self.missing is None else ~self.missing
        values = self.raw[known]
        if self.flat is None:
            return IntensityMap.fit(sorted_sample(values), 0.0)
        flat = self.flat[known]
        blind = np.mean(flat**2) < (1e-6 * self.gain) ** 2
        offset = 0.0 if blind else float(np.vdot(flat, values) / np.vdot(flat, flat))
        return IntensityMap(offset, float(np.std(values - offset * flat)) / self.gain or 1.0)

    def _to_prior_scale(self, observed: np.ndarray) -> np.ndarray:
        if self.missing is not None:
            observed = np.where(self.missing, np.float64(self.map.offset), observed)
        if self.flat is not None:
            observed = observed + self.map.offset * (1 - self.flat)
        return self.map.forward(observed)

    def _to_own_units(self, observed: np.ndarray) -> np.ndarray:
        values = self.map.backward(observed)
        return values if self.flat is None else values - self.map.offset * (1 - self.flat)

    def _filled(self, observed: np.ndarray) -> np.ndarray:
        if self.missing is None:
            return observed
        if observed.ndim == 1:
            return np.where(self.missing, 0, observed)
        return fill_holes(observed, self.missing)

    def _weigh(self, predicted: np.ndarray) -> None:
        """Set `sigma`, the typical noise as the scene feels it, and the relative `weights`."""
        noise = self.noise._unclipped()
        if isinstance(noise, CorrelatedNoise):
            variance = np.array(noise._white_equivalent(self.raw.shape) ** 2)
        elif isinstance(noise, GaussianNoise):
            variance = np.asarray(noise.variance(self.raw))
        else:
            calm = predicted if predicted.ndim == 1 else smooth(predicted)
            variance = checked_variance(noise, self._to_own_units(calm))
        typical = float(np.median(variance) or np.mean(variance))
        self.sigma = math.sqrt(typical) / self.map.scale / self.gain
        self.weights = None
        if typical and variance.ndim:
            self.weights = (1 / np.maximum(variance / typical, 1 / _HEAVIEST_WEIGHT)).astype("f4")
        if self.missing is not None:
            self.weights = ~self.missing * (np.float32(1) if self.weights is None else self.weights)

    def step(self, guess: np.ndarray, tie: float) -> np.ndarray:
        """The image step, with the noise's Gaussian approximation taken at `guess`."""
        observed = self.observed
        if not isinstance(self.noise, GaussianNoise | CorrelatedNoise):
            predicted = self.operator.apply(guess)
            self._weigh(predicted)
            if isinstance(self.noise, ClippedNoise):
                completed = self.noise._completed(self.raw, self._to_own_units(predicted))
                observed = self._to_prior_scale(completed)
        scene = np.asarray(self.solve(observed, self.weights, guess, tie * self.gain**2), "f4")
        if scene.shape != guess.shape or not np.isfinite(scene).all():
            raise ValueError("the operator returned NaN, infinity or an array of the wrong shape")
        return scene


def checked_variance(noise: Noise, clean: np.ndarray) -> np.ndarray:
    """The variance of a noise that may be a user's own."""
    variance = np.asarray(noise.variance(clean), np.float64)
    if not (np.isfinite(variance).all() and variance.min() >= 0):
        raise ValueError("the noise's variance must be finite and not negative")
    return variance


def solve_frame(
    observed: np.ndarray,
    missing: np.ndarray | None,
    operator: Operator,
    noise: Noise,
    prior: Prior | None,
    preset: str,
    progress: Progress,
) -> np.ndarray:
    """The scene behind `observed`, as float64 in its units. `missing` has its shape."""
    data = _DataTerm(observed, missing, operator, noise)
    direct = isinstance(operator, Identity)
    holed = missing is not None and not direct and missing.mean() > _FEW_MISSING
    schedule = SCHEDULES["general" if holed else operator._task]
    prior_step = PriorStep.choose(prior, preset, data.start.shape)
    sigma = max(data.sigma, schedule.least_sigma)
    levels = schedule.levels(sigma)
    needed = missing if direct and sigma == 0 else None

    def patch_step(noisy: np.ndarray, level: float, turn: int) -> np.ndarray:
        progress("restoring", turn, len(levels))
        return prior_step.tiled(noisy, level, turn, needed)

    def image_step(guess: np.ndarray, level: float, tie: float = schedule.tie) -> np.ndarray:
        return data.step(guess, tie * (sigma / level) ** 2)

    scene = alternate(data.start, levels, image_step, patch_step, schedule.carry, schedule.momentum)
    if not schedule.least_sigma:
        scene = image_step(scene, levels[-1], _CLOSING_TIE)
    progress("restoring", len(levels), len(levels))
    return data.map.backward(scene)
