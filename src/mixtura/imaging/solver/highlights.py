"""Light that is too bright for the prior to deblur: clipped highlights, and stars.

An error of a hundredth of such a source is a ring as strong as the scene. So it is deblurred apart,
by Richardson and Lucy's steps, which never ring below zero. The solver gets what is left, and
trusts it less where the source was (after Whyte, Sivic and Zisserman, 2014).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from mixtura.imaging.intensity import sorted_sample
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.blur import Blur

# A star's peak is this many sigmas high, and this many times the scene's interquartile range.
_STAR_SIGMAS, _STAR_SPREADS = 6, 10
_QUARTILES_IN_SIGMAS = 1.35
# Its flux over its peak is at most this many times a point's.
_STAR_AREA = 2.0
_TURNS = 100
# The solver copes by itself with a scene up to this many times the range that can be observed.
_BLOWN = 1.3
# The share of a source's light that is taken to be wrong.
_ERROR = 0.2


@dataclass(frozen=True)
class Highlights:
    """A part of the scene, and its light in the observation."""

    scene: np.ndarray
    light: np.ndarray
    #: The observed values that say nothing of the rest of the scene.
    hidden: np.ndarray
    #: The least that the whole scene can be.
    least: np.ndarray | float = -math.inf

    @classmethod
    def find(
        cls, frame: np.ndarray, missing: np.ndarray | None, blur: Blur, noise: Noise
    ) -> "Highlights | None":
        known = np.ones(frame.shape, bool) if missing is None else ~missing
        high = noise.clipping_range()[1]
        stars = _stars(frame, known, blur, noise, high)
        found = _blown(frame, known & ~stars.hidden if stars else known, blur, high)
        if stars and found:
            found = replace(
                found, scene=found.scene + stars.scene, hidden=found.hidden | stars.hidden
            )
        found = found or stars
        return found if found and (known & ~found.hidden).any(axis=(0, 1)).all() else None

    def added_to(self, rest: np.ndarray) -> np.ndarray:
        return np.maximum(rest + self.scene, self.least)

    @property
    def error(self) -> np.ndarray:
        return _ERROR * self.light


def _richardson_lucy(
    light: np.ndarray, at_least: np.ndarray, blur: Blur, pedestal: float, faintest: float = 0.0
) -> np.ndarray:
    """The scene of `light`, which is only a lower bound where `at_least`.

    On a `pedestal`, noise below zero counts against noise above it. Halfway, whatever is below
    `faintest` is dropped as noise, unless it is the core of a faint source.
    """
    light = np.maximum(light + pedestal, 0).astype(np.float32)
    seen = blur.adjoint(np.ones_like(light))
    scene = np.maximum(blur.adjoint(light - pedestal), 0) / np.maximum(seen, 0.01)
    # Steps are longer where clipping hides most of a point's light.
    weights = np.maximum(blur.adjoint(1 - at_least.astype(np.float32)), 0.2)
    for turn in range(_TURNS):
        if faintest and turn == _TURNS // 2:
            peaks = scipy.ndimage.maximum_filter(scene, 2 * max(blur.psf.shape) + 1, axes=(0, 1))
            scene[scene < np.minimum(faintest, peaks / 2)] = 0
        ratios = light / np.maximum(blur.apply(scene) + pedestal, 1e-6 * light.max())
        ratios[at_least] = np.maximum(ratios[at_least], 1)
        scene *= np.clip(1 + blur.adjoint(ratios - 1) / weights, 0, 4)
    return scene


def _blown(frame: np.ndarray, known: np.ndarray, blur: Blur, high: float) -> Highlights | None:
    """What stands above its surroundings, where the scene is far brighter than was recorded."""
    clipped = known & (frame >= high)
    if not clipped.any():
        return None
    dark = float(frame[known].min())
    observed = fill_holes(np.where(known, frame - dark, 0) / (high - dark), ~known)
    whole = _richardson_lucy(observed, clipped, blur, 0.05)
    if not (whole > _BLOWN).any():
        return None
    unseen = blur.adjoint(clipped.astype(np.float32))
    white = (whole > 1) & (unseen > 0.5)
    # All of a lamp must go. The solver would ring around a part that is left, since it is clipped.
    bright = (whole > 1) | ((whole > 0.8) & (unseen > 0.5)) | (unseen > 0.95)
    beside = scipy.ndimage.generate_binary_structure(2, 1).reshape(3, 3, *[1] * (frame.ndim - 2))
    lamps = scipy.ndimage.binary_propagation(whole > _BLOWN, beside, bright)
    lamps = scipy.ndimage.binary_dilation(lamps, beside)
    scene = np.maximum(whole - fill_holes(whole, lamps), 0)
    light = np.maximum(blur.apply(scene), 0)
    span, least = high - dark, np.where(white, high, -math.inf)
    return Highlights(span * scene, span * light, clipped & (light > 0.05), least)


def _stars(
    frame: np.ndarray, known: np.ndarray, blur: Blur, noise: Noise, high: float
) -> Highlights | None:
    """The points that stand far above the rest of the picture."""
    values = sorted_sample(frame if known.all() else frame[known])
    if values.size == 0:
        return None
    lower, sky, upper = np.quantile(values, (0.25, 0.5, 0.75))
    sigma = math.sqrt(np.mean(noise.variance(np.broadcast_to(sky, frame.shape))))
    spread = math.sqrt(max((upper - lower) ** 2 - (_QUARTILES_IN_SIGMAS * sigma) ** 2, 0))
    least = max(_STAR_SPREADS * spread, _STAR_SIGMAS * sigma)
    if frame.max(where=known, initial=frame.dtype.type(sky)) - sky <= least:
        return None
    observed = fill_holes(np.where(known, frame - sky, 0), ~known)
    planes = np.moveaxis(np.atleast_3d(observed), 2, 0)
    psfs = np.broadcast_to(np.atleast_3d(blur.psf), (*blur.psf.shape[:2], len(planes)))
    pairs = zip(planes, np.moveaxis(psfs, 2, 0), strict=True)
    points = [_points(plane, psf, sigma, least) for plane, psf in pairs]
    lit = np.dstack(points).reshape(frame.shape)
    cores = blur.adjoint(lit.astype(np.float32)) > 0.7
    lit |= blur.apply(cores.astype(np.float32)) > 0.003  # Their faint wings.
    if not lit.any() or lit.mean() > 0.5:
        return None
    light = observed - fill_holes(observed, lit)
    unit = light.max()
    faintest = 2 * sigma / unit / np.linalg.norm(np.atleast_3d(blur.psf)[..., 0])
    scene = unit * _richardson_lucy(light / unit, frame >= high, blur, 4 * sigma / unit, faintest)
    return Highlights(scene, np.zeros(frame.shape), lit)


def _points(plane: np.ndarray, psf: np.ndarray, sigma: float, least: float) -> np.ndarray:
    """Where `plane` holds a source of at least this peak that is little wider than the PSF."""
    reach = 2 * max(psf.shape) + 1
    light = plane - scipy.ndimage.grey_opening(scipy.ndimage.uniform_filter(plane, 3), reach)
    above = scipy.ndimage.binary_dilation(light > max(5 * sigma, least / 8), np.ones((3, 3)))
    labels, count = scipy.ndimage.label(above)
    index = np.arange(count + 1)
    peaks = np.zeros(count + 1)
    np.maximum.at(peaks, labels[above], light[above])
    areas = scipy.ndimage.sum_labels(light, labels, index) * psf.max()
    is_star = (index > 0) & (peaks > least) & (areas < _STAR_AREA * peaks)
    return scipy.ndimage.binary_dilation(is_star[labels], iterations=2)
