"""The data term of a frame that an operator has degraded. It knows nothing of tiles."""

import copy
import math

import numpy as np

from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.interpolation import fill_holes, smooth
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.base import Operator, operator_gain
from mixtura.imaging.priors.schedules import AnySchedule, Schedule
from mixtura.imaging.solver.terms.base import ScaledTerm

# No observation counts for more than this many typical ones, or the data step would stall.
_HEAVIEST_WEIGHT = 20.0
# The schedule for one operator alone still suits it with this share of its pixels missing.
_FEW_MISSING = 0.02
# A last data step gives back what was observed without noise, and little of a noisy value.
_FINISHING_PENALTY = 30.0

#: Tuned on the crops of benchmarks/restoration/tune_schedules.py, which no benchmark scores.
#: Behind a 2-D blur, a penalty below about 0.3 amplifies the noise past the level that the prior
#: is told.
#: A prior with tuned passes keeps more detail at a given level, and its turns cost more.
#: Its levels are lower than the crops ask for, as whole pictures of bsds500/test prefer.
SCHEDULES = {
    "deblur": Schedule(6, 0.02, 0.017, 2.8, 0.37, 0.5, 0.5, least_sigma=0.002),
    "tuned deblur": Schedule(6, 0.025, 0.026, 4.3, 0.37, 0.5, 0.55, least_sigma=0.002, sketches=5),
    "inpaint": Schedule(10, 0.15, 0.025, 1.0, 0.5, 0.7, 0.3),
    "upscale": Schedule(6, 0.08, 0.03, 1.5, 0.2, 0.5, 0.55),
    "demosaic": Schedule(6, 0.07, 0.011, 0.51, 0.35, 0.55, 0.5),
    "general": Schedule(10, 0.04, 0.017, 2.8, 0.37, 0.5, 0.5, least_sigma=0.002),
    "tuned holed deblur": Schedule(
        12, 0.07, 0.025, 4.2, 0.34, 0.5, 0.5, least_sigma=0.002, sketches=7
    ),
}
#: The same, for the preset "best".
THOROUGH = {
    "deblur": Schedule(16, 0.071, 0.024, 3.9, 0.37, 0.5, 0.5, least_sigma=0.002),
    "tuned deblur": Schedule(16, 0.05, 0.02, 3.4, 0.37, 0.5, 0.6, least_sigma=0.002, sketches=8),
    "inpaint": Schedule(24, 0.21, 0.0071, 1.0, 0.5, 0.7, 0.15),
    "upscale": Schedule(12, 0.11, 0.022, 2.9, 0.2, 0.5, 0.7),
    "demosaic": Schedule(12, 0.07, 0.011, 0.51, 0.35, 0.55, 0.5),
    "general": Schedule(20, 0.1, 0.017, 2.8, 0.37, 0.5, 0.5, least_sigma=0.002),
    "tuned holed deblur": Schedule(20, 0.1, 0.023, 3.9, 0.37, 0.5, 0.5, least_sigma=0.002),
}


class OperatorTerm(ScaledTerm):
    """Weighted least squares, with the noise taken as white and Gaussian about each guess.

    `missing` has the shape of `observed`, and its values get no weight. `error` is a further
    standard deviation of each value. A part of a larger scene is given that
    one's range, as `span`. `tuned` says whether the prior's passes are.
    """

    def __init__(
        self,
        observed: np.ndarray,
        missing: np.ndarray | None,
        operator: Operator,
        noise: Noise,
        preset: str,
        error: np.ndarray | None = None,
        span: float | None = None,
        tuned: bool = False,
    ) -> None:
        self.error = error
        self.raw, self.missing, self.operator, self.noise = observed, missing, operator, noise
        self.flat, self.gain = self._responses()
        self.intensity = self._provisional_map()
        filled = self._filled(self._to_prior_scale(observed))
        start = np.asarray(operator.rough_inverse(filled), np.float32)
        sigma, self.weights = self._weigh(filled)
        # Only the scene's own range sets the scale, and an operator may have changed that.
        scale = IntensityMap.fit(sorted_sample(start), sigma).scale
        scale = span / self.intensity.scale if span else scale
        self.intensity = IntensityMap(self.intensity.offset, self.intensity.scale * scale)
        self.observed, self.start, self.shape = filled / scale, start / scale, start.shape
        self.operator = operator.prepared_for(self.shape)

        direct = operator.is_identity
        holed = missing is not None and not direct and missing.mean() > _FEW_MISSING
        schedules = THOROUGH if preset == "best" else SCHEDULES
        task = "general" if holed else operator.problem_kind
        # Gates know only white noise. Around noisy holes, the deeper denoisers do better anyway.
        self.task = task if noise.underlying().is_white and not (direct and sigma) else ""
        self.typical_sigma = sigma / scale
        if tuned and operator.problem_kind == "deblur":
            task = "tuned holed deblur" if holed else "tuned deblur"
        self.follow(schedules[task])
        self.unknown = missing if direct and self.typical_sigma == 0 else None

    def follow(self, schedule: Schedule) -> None:
        """Take this schedule from now on."""
        self.schedule = schedule
        self.carry = schedule.carry
        self.momentum = schedule.momentum
        self.sketches = schedule.sketches
        self.typical_sigma = max(self.typical_sigma, schedule.least_sigma)
        self.levels = schedule.levels(self.typical_sigma)

    def with_schedule(self, schedule: AnySchedule) -> "OperatorTerm":
        assert isinstance(schedule, Schedule)
        other = copy.copy(self)
        other.follow(schedule)
        return other

    def first_guess(self) -> np.ndarray:
        return self.fit(self.start, self.levels[0])

    def fit(self, guess: np.ndarray, level: float) -> np.ndarray:
        return self._step(guess, self.schedule.penalty * (self.typical_sigma / level) ** 2)

    def finish(self, estimate: np.ndarray) -> np.ndarray:
        if self.schedule.least_sigma:  # Such an operator would amplify what the step gives back.
            return estimate
        return self._step(
            estimate, _FINISHING_PENALTY * (self.typical_sigma / self.levels[-1]) ** 2
        )

    def _step(self, guess: np.ndarray, penalty: float) -> np.ndarray:
        observed, weights = self.observed, self.weights
        if not self.noise.is_signal_independent:
            predicted = self.operator.apply(guess)
            _, weights = self._weigh(predicted)
            completed = self.noise.uncensored(self.raw, self._to_observed_units(predicted))
            if completed is not self.raw:
                observed = self._to_prior_scale(completed)
        if weights is None:
            scene = self.operator.solve(observed, guess, penalty * self.gain**2)
        else:
            scene = self.operator.solve_weighted(observed, weights, guess, penalty * self.gain**2)
        scene = np.asarray(scene, np.float32)
        if scene.shape != guess.shape or not np.isfinite(scene).all():
            raise ValueError("the operator returned NaN, infinity or an array of the wrong shape")
        return scene

    def _weigh(self, predicted: np.ndarray) -> tuple[float, np.ndarray | None]:
        """The typical sigma, as an error in the scene, and each value's weight relative to it."""
        noise, clean = self.noise.underlying(), self.raw
        if not noise.is_signal_independent:
            clean = self._to_observed_units(predicted if predicted.ndim == 1 else smooth(predicted))
        variance = noise.white_variance(clean)
        typical = float(np.median(variance) or np.mean(variance))
        weights = None
        if self.error is not None:
            variance = variance + self.error**2
        if typical and variance.ndim:
            weights = (1 / np.maximum(variance / typical, 1 / _HEAVIEST_WEIGHT)).astype(np.float32)
        if self.missing is not None:
            weights = ~self.missing * (np.float32(1) if weights is None else weights)
        return math.sqrt(typical) / self.intensity.scale / self.gain, weights

    def _responses(self) -> tuple[np.ndarray | None, float]:
        """The observation of a scene of ones (None if it is ones too), and the operator's gain."""
        if self.operator.keeps_constants:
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
        return flat, operator_gain(self.operator, shape)

    def _provisional_map(self) -> IntensityMap:
        """A map from the observation alone, which brings it within the precision of float32."""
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
            observed = np.where(self.missing, np.float64(self.intensity.offset), observed)
        if self.flat is not None:
            observed = observed + self.intensity.offset * (1 - self.flat)
        return self.intensity.forward(observed)

    def _to_observed_units(self, observed: np.ndarray) -> np.ndarray:
        values = self.intensity.backward(observed)
        return values if self.flat is None else values - self.intensity.offset * (1 - self.flat)

    def _filled(self, observed: np.ndarray) -> np.ndarray:
        if self.missing is None:
            return observed
        if observed.ndim == 1:
            return np.where(self.missing, 0, observed)
        return fill_holes(observed, self.missing)
