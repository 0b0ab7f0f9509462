"""Restoring one frame: which data terms its operator, its noise and its holes call for."""

import numpy as np

from mixtura.imaging.channels import Redundancy
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Downsample
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.terms.noise import NoiseTerm
from mixtura.imaging.solver.terms.operator import OperatorTerm
from mixtura.imaging.tiling import bounding_window

# While the known pixels lack up to this share of their neighbours, it is better to fill the holes
# first and then denoise. How large the holes are does not matter.
_FEW_MISSING = 0.25
# Holes are filled from this many pixels around them, so a small one in a large image is cheap.
_CONTEXT = 128


def restore_frame(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: Noise, solver: Solver
) -> np.ndarray:
    """The scene behind `frame`, in its type and units."""
    if _takes_planes(operator, noise, solver) and (found := Redundancy.find(frame, missing)):

        def plane(channel: int) -> np.ndarray:
            index = np.s_[:, :, channel]
            holes = missing[index] if missing is not None and missing[index].any() else None
            own = noise._part(frame.shape, index)
            return restore_frame(frame[index], holes, operator, own, solver)

        return found.rebuilt(plane)
    if not isinstance(operator, Identity):
        return solver.solve(OperatorTerm(frame, missing, operator, noise), frame.dtype)
    if missing is not None:
        noiseless = noise._is_steady and not np.any(noise.sigma)
        if not noiseless and _lost_neighbours(missing) > _FEW_MISSING:
            return solver.solve(OperatorTerm(frame, missing, operator, noise), frame.dtype)
        window, frame = bounding_window(missing, _CONTEXT), frame.copy()
        holes = OperatorTerm(frame[window], missing[window], operator, GaussianNoise(0.0))
        np.copyto(frame[window], solver.solve(holes, frame.dtype), where=missing[window])
        del holes  # It holds several copies of the window.
    return _denoise(frame, noise._built_in(frame), solver)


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


def _denoise(frame: np.ndarray, noise: Noise, solver: Solver) -> np.ndarray:
    if PriorStep(solver.prior, solver.preset, frame.shape).channels > 1 or frame.ndim == 2:
        term = NoiseTerm(frame, noise)
        return frame.copy() if term.is_negligible else solver.solve(term, frame.dtype)
    # Unrelated channels may differ a hundredfold in range, so each gets its own scale.
    result = np.empty(frame.shape, frame.dtype)
    for channel in range(frame.shape[2]):
        index = np.s_[:, :, channel]
        result[index] = _denoise(frame[index], noise._part(frame.shape, index), solver)
    return result
