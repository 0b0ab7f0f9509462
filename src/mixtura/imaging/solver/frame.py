"""Restoring one frame: which data terms its operator, its noise and its holes call for."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mixtura.imaging.channels import Redundancy, differ_in_scale
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.compound import IrregularNoise
from mixtura.imaging.noise.kinds import GaussianNoise, Index, Noise
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.blur import Blur, blur_of
from mixtura.imaging.priors.presets import BLIND
from mixtura.imaging.priors.step import PriorStep, channels_at_once
from mixtura.imaging.priors.survey import Surveyor
from mixtura.imaging.solver.border import inside_border
from mixtura.imaging.solver.deblurring import deblurred
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.enlarging import enlarged
from mixtura.imaging.solver.terms.base import DataTerm
from mixtura.imaging.solver.terms.blind import BlindTerm
from mixtura.imaging.solver.terms.noise import ImpulseTerm, NoiseTerm
from mixtura.imaging.solver.terms.operator import OperatorTerm
from mixtura.imaging.tiling import Window, bounding_windows
from mixtura.io.images.gaps import mirrored

# While the known pixels lack up to this share of their neighbours, it is better to fill the holes
# first and then denoise. How large the holes are does not matter.
_FEW_MISSING = 0.25
# A filled pixel lacks about this share of the variance of its neighbours' noise.
_FILLING_SMOOTHS = 0.5
# Holes are filled from this many pixels around them, so a small one in a large image is cheap.
_CONTEXT = 128


def missing_values(frame: np.ndarray, masks: Sequence[Operator]) -> np.ndarray | None:
    """Where a frame has no value, or None if it has them all."""
    missing = None
    if frame.dtype.kind == "f" and not np.isfinite(frame).all():
        missing = ~np.isfinite(frame)
    for mask in masks:
        lost = mask.missing_in(frame.shape)
        missing = lost if missing is None else missing | lost
    if missing is None or not missing.any():
        return None
    if missing.all():
        raise ValueError("every pixel is missing: a mask is True, or not zero, only in the holes")
    return missing


def restore_frame(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: Noise, solver: Solver
) -> np.ndarray:
    """The scene behind `frame`, in its type and units."""

    def plane(channel: int) -> np.ndarray:
        index = np.s_[:, :, channel]
        holes = missing[index] if missing is not None and missing[index].any() else None
        return restore_frame(
            frame[index], holes, operator, noise.cropped(frame.shape, index), solver
        )

    blur = blur_of(operator)
    if blur and (window := inside_border(frame, missing, noise)):
        return _restore_inside(window, frame, missing, operator, blur, noise, solver)
    if frame.ndim == 3 and operator.treats_channels_alike():
        if found := Redundancy.find(frame, missing):
            return found.rebuilt(plane)
        if _has_own_scales(frame, missing, noise):
            return np.dstack([plane(channel) for channel in range(frame.shape[2])])
    return _restore_together(frame, missing, operator, noise, solver)


def _restore_inside(
    window: Window,
    frame: np.ndarray,
    missing: np.ndarray | None,
    operator: Operator,
    blur: Blur,
    noise: Noise,
    solver: Solver,
) -> np.ndarray:
    """Deblur the picture in `window`, and keep the border around it as it is."""
    holes = missing[window] if missing is not None and missing[window].any() else None
    picture = restore_frame(
        frame[window], holes, operator, noise.cropped(frame.shape, window), solver
    )
    if missing is not None:
        frame = cast(fill_holes(frame.astype(np.float64), missing), frame.dtype)
    scene = blur.rough_inverse(frame)
    blur.crop(scene)[window] = blur.crop(picture)
    return scene


def _has_own_scales(frame: np.ndarray, missing: np.ndarray | None, noise: Noise) -> bool:
    """Whether one intensity scale for all channels would drown some of them."""
    if missing is not None and missing.all(axis=(0, 1)).any():
        return False
    if noise.is_by_channel():
        return True
    if not noise.underlying().is_signal_independent:
        return False
    sigma = noise.underlying().sigma
    return np.ndim(sigma) == 1 and differ_in_scale(frame, np.asarray(sigma))


def _restore_together(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: Noise, solver: Solver
) -> np.ndarray:
    dtype = frame.dtype
    if factor := operator.reduction_factor():
        step = PriorStep(solver.prior, solver.preset, frame.shape, operator.problem_kind)
        enlarger = step.denoiser.enlarger
        if enlarger or noise.is_irregular():
            # Enlarging would sharpen grain and blocks, which gates know at their own size.
            floats = frame.astype(np.result_type(dtype, np.float32))
            plain = _restore_together(floats, missing, Identity(), noise, solver)
            if enlarger:
                return enlarged(plain, factor, enlarger, step.channels, dtype, solver.progress)
            exact = GaussianNoise(0.0)
            return cast(_restore_together(plain, None, operator, exact, solver), dtype)
    # The blind gate takes the place of an estimate that is only the nearest kind.
    reader = None
    if noise.is_irregular():
        reader = PriorStep(solver.prior, solver.preset, frame.shape, BLIND).denoiser.reader
    surveyor = noise.surveyor if isinstance(noise, IrregularNoise) else Surveyor()
    frame, impulses, noise = noise.remove_faults(frame, missing)
    noiseless = noise.is_signal_independent and not np.any(noise.sigma)
    lost = 0.0 if missing is None or noiseless else _lost_neighbours(missing)
    if lost > _FEW_MISSING or not operator.is_identity:
        if impulses is not None:
            missing = impulses if missing is None else missing | impulses
        frame = operator.calibrated(frame if missing is None else np.where(missing, np.nan, frame))
        if blur := blur_of(operator):
            return deblurred(frame, missing, operator, blur, noise, solver, dtype)
        term = OperatorTerm(frame, missing, operator, noise, solver.preset, tuned=solver.tuned)
        return solver.solve(term, dtype)

    def noise_term(part: np.ndarray, own: Noise, index: Index) -> DataTerm | None:
        if reader:
            filled = None if missing is None else missing[index]
            return BlindTerm(part, reader, own, surveyor, filled)
        term = NoiseTerm(part, own) if impulses is None else ImpulseTerm(part, own, impulses[index])
        term.levels = [math.sqrt(1 - _FILLING_SMOOTHS * lost) * level for level in term.levels]
        return None if term.is_negligible else term

    def denoised(whole: np.ndarray) -> np.ndarray:
        return _denoise(whole, noise.approximated_on(whole), noise_term, solver, dtype)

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
    frame = frame.copy()
    exact = GaussianNoise(0.0)
    for window in bounding_windows(missing, _CONTEXT):
        holes = OperatorTerm(frame[window], missing[window], Identity(), exact, solver.preset)
        np.copyto(frame[window], solver.solve(holes, frame.dtype), where=missing[window])
    return frame


def _lost_neighbours(missing: np.ndarray) -> float:
    """The share of the known pixels' neighbours that are missing."""
    borders = sum(np.count_nonzero(np.diff(missing, axis=axis)) for axis in (0, 1))
    return borders / (4 * (missing.size - np.count_nonzero(missing)))


def _denoise(
    frame: np.ndarray,
    noise: Noise,
    term_of: Callable[[np.ndarray, Noise, Index], DataTerm | None],
    solver: Solver,
    dtype: np.dtype,
) -> np.ndarray:
    """Solve ``term_of(part, its noise, its index)`` for the frame, or for each of its channels."""

    def solved(part: np.ndarray, own: Noise, index: Index) -> np.ndarray:
        if term := term_of(part, own, index):
            return solver.solve(term, dtype)
        return part.copy() if part.dtype == dtype else cast(part, dtype)

    if frame.ndim == 2 or channels_at_once(solver.prior, frame.shape) > 1:
        return solved(frame, noise, np.s_[:, :])
    # Unrelated channels may differ a hundredfold in range, so each gets its own scale.
    result = np.empty(frame.shape, dtype)
    for channel in range(frame.shape[2]):
        index = np.s_[:, :, channel]
        result[index] = solved(frame[index], noise.cropped(frame.shape, index), index)
    return result
