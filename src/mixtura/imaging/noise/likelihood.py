"""The likelihood of blocks under a scene plus noise, and the noise that maximises it.

A block's cosine coefficients are Gaussian, with the variance ``contrast * shape + noise`` in each
band. The shapes were learned from clean photographs. How often each shape and contrast occurs is
fitted to the picture, but only as a smooth function of contrast. So a scene can explain any broad
spread of energies, and only noise a sharp floor under them (after Portilla, 2004).
"""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import numpy as np

from mixtura._kernels.patches.densities import LEAST_LOG, exp_from_peaks
from mixtura.imaging.noise.bands import KNOTS, Bands, Shape

# The constants here and in `selection` were tuned on the simulated shots and the clean pictures of
# benchmarks/no_flags.py.
_TURNS, _TURNS_OF_WEIGHTS = 10, 4
# In log variance: the spacing of the contrasts, and the width over which their weights are smooth.
_CONTRAST_STEP = _CONTRAST_WIDTH = 0.8
# The precisions, a block, of: the scene's tilt, a bend in the spectrum, and a slope in the curve.
_TILT, _BEND, _SLOPE = 0.02, 0.03, 0.08
# The cost in nats of a block that lacks the noise: outright, and for each of its coefficients.
_QUIET, _QUIET_EACH = 10, 0.12
_BINS = 6
_LEAST_BIN = 16


@functools.cache
def _shapes(shape: Shape) -> np.ndarray:
    """(shapes, bands), as benchmarks/learn_block_shapes.py made them."""
    tables = json.loads(resources.files(__package__).joinpath("shapes.json").read_text())
    return np.exp(tables[str(shape)])


@dataclass(frozen=True)
class Variance:
    """A noise's variance: a spectrum times a curve over brightness, both as logarithms."""

    #: One value for white noise, or else one a knot.
    spectrum: np.ndarray
    #: The Bernstein coefficients of a polynomial over brightness from 0 to 1. One is a constant.
    curve: np.ndarray

    @classmethod
    def white(cls, level: float, degree: int = 0) -> "Variance":
        return cls(np.array([math.log(level)]), np.zeros(degree + 1))

    def curve_terms(self, brightness: np.ndarray) -> np.ndarray:
        """The terms whose sum, along the last axis, is the curve."""
        degree, t = len(self.curve) - 1, brightness
        basis = [math.comb(degree, i) * t**i * (1 - t) ** (degree - i) for i in range(degree + 1)]
        return np.stack(basis, axis=-1) * np.exp(self.curve)

    def spectrum_terms(self, bands: Bands) -> np.ndarray:
        """The terms whose sum, along the last axis, is each band's variance."""
        white = np.ones((len(bands.sizes), 1))
        return (white if len(self.spectrum) == 1 else bands.response) * np.exp(self.spectrum)

    def penalty(self) -> np.ndarray:
        """The quadratic form, a block, that holds a spectrum smooth and its curve nearly flat."""
        knots = len(self.spectrum)
        unit = np.eye(knots + len(self.curve))
        rows = [unit[knots:].sum(axis=0, keepdims=True)]  # The level belongs to the spectrum.
        if knots > 1:
            slopes = np.diff(unit[:knots], axis=0) * (0.15 / np.diff(KNOTS)[:, None])
            rows += [_BEND**0.5 * np.diff(slopes, axis=0, prepend=0)]
            rows += [_SLOPE**0.5 * np.diff(unit[knots:], axis=0)]
        stacked = np.concatenate(rows)
        return stacked.T @ stacked + 1e-4 * np.diag(np.arange(len(unit)) >= knots)


@dataclass(frozen=True)
class _Scene:
    """What is fitted of the clean picture: the weights before smoothing, and its sharpness."""

    weights: np.ndarray
    tilt: np.ndarray


@dataclass(frozen=True)
class _Expectation:
    """One E-step: the next scene, and what the noise's step of Fisher scoring needs."""

    scene: _Scene
    log_likelihood: float
    gradient: np.ndarray
    information: np.ndarray
    bare: float


class Sample:
    """The energies of one source of noise in blocks of one size, sorted into bins of brightness.

    `brightness` runs from 0 to 1. Variances below `resolution` are not told apart.
    """

    def __init__(
        self, energies: np.ndarray, brightness: np.ndarray, shape: Shape, resolution: float
    ) -> None:
        self.bands, self.resolution = Bands.of(shape), np.float32(resolution)
        self.is_strips = shape[0] < shape[1]
        sizes, bins = self.bands.sizes, min(max(len(energies) // _LEAST_BIN, 1), _BINS)
        self.count = len(energies) // bins * bins
        order = np.argsort(brightness[: self.count], kind="stable").reshape(bins, -1)
        self.brightness = brightness[order].mean(axis=1)
        self.energies = (energies[order] + sizes * resolution).astype(np.float32)
        # With a row of ones, one product gives a whole log-density.
        ones = (0, 0), (0, 1), (0, 0)
        self.statistics = np.pad(self.energies.mT, ones, constant_values=1).copy()

        contrasts = np.log(self.energies / sizes) @ sizes / sizes.sum()
        low, high = np.quantile(contrasts, (0.02, 0.995)) + np.array([-5.6, 1.5])
        steps, shapes = np.arange(0, high - low, _CONTRAST_STEP), _shapes(shape)
        # Each shape's contrasts are offset, so that together they leave no gap.
        staggered = low + steps + _CONTRAST_STEP * (np.arange(len(shapes))[:, None] * 0.618 % 1)
        self.clean = (shapes[:, None] * np.exp(staggered)[..., None]).reshape(-1, len(sizes))
        self.clean = self.clean.astype(np.float32)
        self.smoothing = np.exp(-0.5 * ((steps[:, None] - steps) / _CONTRAST_WIDTH) ** 2)
        self.smoothing /= self.smoothing.sum(axis=1, keepdims=True)
        self.start = _Scene(np.full(staggered.shape, 1 / staggered.size), np.zeros(len(KNOTS)))

        frequencies = self.bands.frequencies
        self.tilts = self.bands.response - sizes @ self.bands.response / sizes.sum()
        self.middle = sizes * ((frequencies > 0.1) & (frequencies < 0.7))
        # A block may lack the noise, as in a caption, but that is held to be very unlikely.
        noiseless = self._log_densities((self.clean + self.resolution)[None]).max(axis=1)
        cost = math.log(len(self.clean)) + _QUIET + _QUIET_EACH * float(sizes.sum())
        self.without_noise = noiseless - cost

    def floor(self, quantile: float) -> np.ndarray:
        """A rough start: each band's variance, in the blocks up to this quantile of energy."""
        variances = (self.energies / self.bands.sizes).reshape(self.count, -1)
        order = np.argsort(np.log(variances) @ self.middle)
        flat = order[int(quantile * self.count / 2) : int(quantile * self.count) + 1]
        return np.median(variances[flat], axis=0).astype(np.float64)

    def _log_densities(self, variances: np.ndarray) -> np.ndarray:
        """(bins, components, blocks), given variances of (bins, components, bands)."""
        determinants = (np.log(variances) @ self.bands.sizes)[..., None]
        return np.concatenate([-0.5 / variances, -0.5 * determinants], axis=2) @ self.statistics

    def expect(self, noise: Variance, scene: _Scene) -> _Expectation:
        spectrum, curve = noise.spectrum_terms(self.bands), noise.curve_terms(self.brightness)
        added = np.outer(curve.sum(axis=1), spectrum.sum(axis=1)).astype(np.float32)[:, None]
        clean = self.clean * np.exp(self.tilts @ scene.tilt).astype(np.float32)
        variances = clean + (added + self.resolution)
        weights, counts, energies, log_likelihood = self._posterior(variances, scene.weights)
        freedom = counts[..., None] * self.bands.sizes / 2
        excess = energies / (2 * variances) - freedom

        # The slope and the information in the log of the noise, for each bin and band.
        shares = added / variances
        slope = np.einsum("bkj,bkj->bj", excess, shares).ravel()
        information = np.einsum("bkj,bkj->bj", freedom, shares**2).ravel()
        by_knot, by_term = (terms / terms.sum(axis=1, keepdims=True) for terms in (spectrum, curve))
        jacobian = np.hstack([np.tile(by_knot, (len(curve), 1)), by_term.repeat(len(spectrum), 0)])

        # The tilt takes a shorter step than Fisher's, or with the noise it would overshoot.
        own, stiffness = clean / variances, _TILT * self.count
        pull, bound = (np.einsum("bkj,bkj->j", part, own) for part in (excess, freedom))
        curvature = self.tilts.T * bound @ self.tilts + stiffness * np.eye(len(KNOTS))
        change = np.linalg.solve(curvature, pull @ self.tilts - stiffness * scene.tilt)

        bare = np.vdot(counts, (shares**2 @ self.middle / self.middle.sum()) ** 2) / self.count
        return _Expectation(
            _Scene(weights, scene.tilt + change.clip(-1, 1)),
            log_likelihood,
            slope @ jacobian,
            jacobian.T * information @ jacobian,
            float(bare),
        )

    def _posterior(
        self, variances: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Better `free` weights; each component's count and energies by bin; the log-likelihood."""
        densities = self._log_densities(variances)
        peak = self.without_noise.copy()
        exp_from_peaks(densities, peak)
        quiet = np.exp(np.maximum(self.without_noise - peak, LEAST_LOG))
        for _ in range(_TURNS_OF_WEIGHTS):
            weights = (free @ self.smoothing).astype(np.float32).ravel()
            total = weights @ densities + quiet
            ratios = (densities @ (1 / total)[..., None])[..., 0]
            free = free * (ratios.sum(axis=0).reshape(free.shape) @ self.smoothing.T) + 1e-9
            free /= free.sum()
        energies = weights[:, None] * (densities @ (self.energies / total[..., None]))
        return free, weights * ratios, energies, float(np.sum(peak + np.log(total), dtype=float))


@dataclass(frozen=True)
class Fit:
    """A noise, and how well it explains some samples."""

    variance: Variance
    #: For each sample: its log-likelihood, and the share of its blocks that hold little but noise.
    log_likelihoods: np.ndarray
    bare: np.ndarray


def fit(samples: Sequence[Sample], start: Variance, ceiling: np.ndarray | float = math.inf) -> Fit:
    """The noise of the form of `start` that these samples share, by EM with Fisher scoring.

    The log spectrum stays below `ceiling`. The number of turns is fixed, so that every form has
    had the same chance.
    """
    noise, scenes = start, [sample.start for sample in samples]
    penalty, knots = samples[0].count * start.penalty(), len(start.spectrum)
    change, haste = np.zeros(1), 1
    for _ in range(_TURNS):
        steps = [sample.expect(noise, scene) for sample, scene in zip(samples, scenes, strict=True)]
        scenes, values = [step.scene for step in steps], np.append(noise.spectrum, noise.curve)
        # A camera smooths and compresses unevenly, so strips test a spectrum but do not set it.
        heeded = steps if knots == 1 else steps[:1]
        information = sum(step.information for step in heeded) + penalty + np.eye(len(values))
        gradient = sum(step.gradient for step in heeded) - penalty @ values
        previous, change = change, np.linalg.solve(information, gradient)
        strips = [step for step, own in zip(steps, samples, strict=True) if own.is_strips]
        if knots == 1 and strips:
            # A texture can fill every large block, so white noise is no more than strips allow.
            slope, curvature = np.sum(
                [(s.gradient[0], s.information[0, 0]) for s in strips], axis=0
            )
            change[0] += min(slope / (curvature + 1) - gradient[0] / information[0, 0], 0)
        # EM creeps where a scene could stand in for even noise, so steps one way grow longer.
        haste = min(2 * haste, 8) if len(values) == 2 and previous[0] * change[0] > 0 else 1
        values += np.append(haste * change[0], change[1:]) / max(haste * abs(change).max(), 1)
        noise = Variance(np.minimum(values[:knots], ceiling), values[knots:])
    likelihoods, bare = np.array([(step.log_likelihood, step.bare) for step in steps]).T
    return Fit(noise, likelihoods, bare)
