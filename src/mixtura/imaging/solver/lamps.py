"""Clipped lamps in a photograph, which are too bright for the prior to deblur.

A small error on a lamp is a ring as strong as the scene. So it is deblurred apart, by Richardson
and Lucy's steps, which never ring below zero. The solver gets what is left, and trusts it less
where the lamp was (after Whyte, Sivic and Zisserman, 2014).
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from mixtura._parallel import ordered_map
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.spreading import Spreading
from mixtura.imaging.tiling import bounding_windows

_TURNS = 100
# The steps see this many pixels around a clipped one, beyond the PSF's side.
_SURROUNDINGS = 16
# As a share of the range. On it, noise below black counts against noise above.
_PEDESTAL = 0.05
# The solver copes by itself with a scene up to this many times the range that can be observed.
_BLOWN = 1.3
# The share of a source's light that is taken to be wrong.
_ERROR = 0.2


@dataclass(frozen=True)
class Lamps:
    """A part of the scene, and its light in the observation."""

    scene: np.ndarray
    light: np.ndarray
    #: The observed values that say nothing of the rest of the scene.
    hidden: np.ndarray
    #: The least that the whole scene can be.
    least: np.ndarray

    @classmethod
    def find(
        cls, frame: np.ndarray, missing: np.ndarray | None, blur: Blur, noise: Noise
    ) -> "Lamps | None":
        known = np.ones(frame.shape, bool) if missing is None else ~missing
        high = noise.clipping_range()[1]
        found = _blown(frame, known, blur, high)
        return found if found and (known & ~found.hidden).any(axis=(0, 1)).all() else None

    def added_to(self, rest: np.ndarray) -> np.ndarray:
        return np.maximum(rest + self.scene, self.least)

    @property
    def error(self) -> np.ndarray:
        return _ERROR * self.light


def _richardson_lucy(light: np.ndarray, at_least: np.ndarray, psf: np.ndarray) -> np.ndarray:
    """The scene of one channel's `light`, which is only a lower bound where `at_least`."""
    blur = Spreading(psf, light.shape, 2)
    light = np.maximum(light + _PEDESTAL, 0).astype(np.float32)
    seen = blur.adjoint(np.ones_like(light))
    scene = np.maximum(blur.adjoint(light - _PEDESTAL), 0) / np.maximum(seen, 0.01)
    # Steps are longer where clipping hides most of a point's light.
    weights = np.maximum(blur.adjoint(1 - at_least.astype(np.float32)), 0.2)
    for _ in range(_TURNS):
        ratios = light / np.maximum(blur.apply(scene) + _PEDESTAL, 1e-6 * light.max())
        ratios[at_least] = np.maximum(ratios[at_least], 1)
        scene *= np.clip(1 + blur.adjoint(ratios - 1) / weights, 0, 4)
    return scene


def _sharpened_near(observed: np.ndarray, clipped: np.ndarray, blur: Blur) -> np.ndarray:
    """The scene around the `clipped` pixels. Elsewhere there is no lamp, and it is left blurred."""
    scene = blur.rough_inverse(observed).astype(np.float32)
    planes, light, at_least, psfs = map(np.atleast_3d, (scene, observed, clipped, blur.psf))
    height, width, _ = psfs.shape
    psfs = np.broadcast_to(psfs, (height, width, light.shape[2]))
    windows = bounding_windows(clipped, max(height, width) + _SURROUNDINGS)
    parts = [(*window, channel) for window in windows for channel in range(light.shape[2])]

    def sharpened(part: tuple[slice, slice, int]) -> np.ndarray:
        return _richardson_lucy(light[part], at_least[part], psfs[..., part[2]])

    for (down, across, channel), own in zip(parts, ordered_map(sharpened, parts), strict=True):
        rows = slice(down.start, down.stop + height - 1)
        columns = slice(across.start, across.stop + width - 1)
        planes[rows, columns, channel] = own
    return scene


def _blown(frame: np.ndarray, known: np.ndarray, blur: Blur, high: float) -> Lamps | None:
    """What stands above its surroundings, where the scene is far brighter than was recorded."""
    clipped = known & (frame >= high)
    if not clipped.any():
        return None
    dark = float(frame[known].min())
    observed = fill_holes(np.where(known, frame - dark, 0) / (high - dark), ~known)
    whole = _sharpened_near(observed, clipped, blur)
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
    return Lamps(span * scene, span * light, clipped & (light > 0.05), least)
