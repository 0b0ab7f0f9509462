"""Restoring one frame: which data terms its operator, its noise and its holes call for."""

import math
from functools import partial

import numpy as np

from mixtura.imaging.channels import Redundancy, differ_in_scale
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Downsample
from mixtura.imaging.priors.step import has_blind_gate, prior_for
from mixtura.imaging.solver.border import inside_border
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.highlights import Highlights
from mixtura.imaging.solver.terms.blind import BlindTerm
from mixtura.imaging.solver.terms.noise import ImpulseTerm, NoiseTerm
from mixtura.imaging.solver.terms.operator import OperatorTerm
from mixtura.imaging.tiling import Window, bounding_window
from mixtura.io.images.gaps import mirrored

# While the known pixels lack up to this share of their neighbours, it is better to fill the holes
# first and then denoise. How large the holes are does not matter.
_FEW_MISSING = 0.25
# A filled pixel lacks about this share of the variance of its neighbours' noise.
_FILLING_SMOOTHS = 0.5
# Holes are filled from this many pixels around them, so a small one in a large image is cheap.
_CONTEXT = 128


def restore_frame(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: Noise, solver: Solver
) -> np.ndarray:
    """The scene behind `frame`, in its type and units."""

    def plane(channel: int) -> np.ndarray:
        index = np.s_[:, :, channel]
        holes = missing[index] if missing is not None and missing[index].any() else None
        return restore_frame(frame[index], holes, operator, noise._part(frame.shape, index), solver)

    if isinstance(operator, Blur) and (window := inside_border(frame, missing, noise)):
        return _restore_inside(window, frame, missing, operator, noise, solver)
    if frame.ndim == 3 and _takes_planes(operator, noise, solver):
        if found := Redundancy.find(frame, missing):
            return found.rebuilt(plane)
        if _has_own_scales(frame, missing, noise):
            return np.dstack([plane(channel) for channel in range(frame.shape[2])])
    return _restore_together(frame, missing, operator, noise, solver)


def _restore_inside(
    window: Window,
    frame: np.ndarray,
    missing: np.ndarray | None,
    blur: Blur,
    noise: Noise,
    solver: Solver,
) -> np.ndarray:
    """Deblur the picture in `window`, and keep the border around it as it is."""
    holes = missing[window] if missing is not None and missing[window].any() else None
    picture = restore_frame(frame[window], holes, blur, noise._part(frame.shape, window), solver)
    if missing is not None:
        frame = cast(fill_holes(frame.astype(np.float64), missing), frame.dtype)
    scene = blur._rough_inverse(frame)
    blur.crop(scene)[window] = blur.crop(picture)
    return scene


def _has_own_scales(frame: np.ndarray, missing: np.ndarray | None, noise: Noise) -> bool:
    """Whether one intensity scale for all channels would drown some of them."""
    if missing is not None and missing.all(axis=(0, 1)).any():
        return False
    if noise._is_by_channel():
        return True
    sigma = noise._unclipped().sigma
    return np.ndim(sigma) == 1 and differ_in_scale(frame, np.asarray(sigma))


def _restore_together(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: Noise, solver: Solver
) -> np.ndarray:
    dtype = frame.dtype
    # The blind gate takes the place of an estimate that is only the nearest kind.
    is_blind = noise._is_irregular() and has_blind_gate(prior_for(solver.prior, frame.shape))
    frame, impulses, noise = noise._mended(frame, missing)
    noiseless = noise._is_steady and not np.any(noise.sigma)
    lost = 0.0 if missing is None or noiseless else _lost_neighbours(missing)
    if lost > _FEW_MISSING or not isinstance(operator, Identity):
        if impulses is not None:
            missing = impulses if missing is None else missing | impulses
        term_of = partial(OperatorTerm, preset=solver.preset, tuned=solver.tuned)
        if isinstance(operator, Blur) and (
            found := Highlights.find(frame, missing, operator, noise)
        ):
            missing = found.hidden if missing is None else found.hidden | missing
            term = term_of(frame - found.light, missing, operator, noise, error=found.error)
            return cast(found.added_to(solver.solve(term, np.dtype(float))), dtype)
        return solver.solve(term_of(frame, missing, operator, noise), dtype)

    def denoised(whole: np.ndarray) -> np.ndarray:
        if is_blind:
            return _denoise_blindly(whole, missing, noise, solver, dtype)
        left = math.sqrt(1 - _FILLING_SMOOTHS * lost)
        return _denoise(whole, impulses, noise._built_in(whole), solver, dtype, left)

    if missing is None:
        return denoised(frame)
    rest = np.ma.masked_array(frame, missing)
    # A gate would take a wide, smooth filling as a sign that its neighbours are smooth too.
    rest = rest if noiseless else mirrored(rest)
    scene = denoised(_filled(rest.data, np.ma.getmaskarray(rest), solver))
    return scene if np.array_equal(rest.mask, missing) else _filled(scene, missing, solver)


def _filled(frame: np.ndarray, missing: np.ndarray, solver: Solver) -> np.ndarray:
    """The frame with its holes filled, and its other values as they are."""
    if not missing.any():
        return frame
    window, frame = bounding_window(missing, _CONTEXT), frame.copy()
    exact = GaussianNoise(0.0)
    holes = OperatorTerm(frame[window], missing[window], Identity(), exact, solver.preset)
    np.copyto(frame[window], solver.solve(holes, frame.dtype), where=missing[window])
    return frame


def _lost_neighbours(missing: np.ndarray) -> float:
    """The share of the known pixels' neighbours that are missing."""
    borders = sum(np.count_nonzero(np.diff(missing, axis=axis)) for axis in (0, 1))
    return borders / (4 * (missing.size - np.count_nonzero(missing)))


def _takes_planes(operator: Operator, noise: Noise, solver: Solver) -> bool:
    """Whether a channel can go alone. A user's operator or noise may need to see them all."""
    alike = all(
        type(factor) in (Identity, Downsample) or (type(factor) is Blur and factor.psf.ndim == 2)
        for factor in operator._factors()
    )
    is_built_in = type(noise._unclipped()).__module__.startswith("mixtura.")
    return alike and is_built_in and (solver.prior is None or solver.prior.channels == 1)


def _denoise_blindly(
    frame: np.ndarray, filled: np.ndarray | None, nearest: Noise, solver: Solver, dtype: np.dtype
) -> np.ndarray:
    prior = prior_for(solver.prior, frame.shape)
    if frame.ndim == 2 or prior.channels > 1:
        return solver.solve(BlindTerm(frame, prior, nearest, filled), dtype)
    planes = []
    for channel in range(frame.shape[2]):
        index = np.s_[:, :, channel]
        own = None if filled is None else filled[index]
        part = nearest._part(frame.shape, index)
        planes.append(_denoise_blindly(frame[index], own, part, solver, dtype))
    return np.dstack(planes)


def _denoise(
    frame: np.ndarray,
    impulses: np.ndarray | None,
    noise: Noise,
    solver: Solver,
    dtype: np.dtype,
    left: float,
) -> np.ndarray:
    """`left` is the share of the noise's sigma that the frame still has."""
    if prior_for(solver.prior, frame.shape).channels > 1 or frame.ndim == 2:
        term = NoiseTerm(frame, noise) if impulses is None else ImpulseTerm(frame, noise, impulses)
        if not term.is_negligible:
            term.levels = [left * level for level in term.levels]
            return solver.solve(term, dtype)
        return frame.copy() if frame.dtype == dtype else cast(frame, dtype)
    # Unrelated channels may differ a hundredfold in range, so each gets its own scale.
    result = np.empty(frame.shape, dtype)
    for channel in range(frame.shape[2]):
        index = np.s_[:, :, channel]
        own = None if impulses is None else impulses[index]
        part = noise._part(frame.shape, index)
        result[index] = _denoise(frame[index], own, part, solver, dtype, left)
    return result
