"""Removing less, or more, than the denoiser did."""

import numbers
from dataclasses import replace

import numpy as np

from mixtura._progress import silent
from mixtura.imaging.intensity import sample_grid
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.kinds import GaussianNoise
from mixtura.imaging.operators.base import Identity
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame import restore_frame

_GREATEST = 10


def check_strength(strength: object) -> None:
    """Raise a ValueError unless this is a strength."""
    if not (isinstance(strength, numbers.Real) and 0 <= float(strength) <= _GREATEST):
        raise ValueError(f"strength must be a number from 0 to {_GREATEST}, not {strength!r}")


def at_strength(
    frame: np.ndarray, missing: np.ndarray | None, scene: np.ndarray, solver: Solver
) -> np.ndarray:
    """The `scene` that denoising `frame` gave, at the solver's strength and in its own type."""
    if solver.strength == 1:
        return scene
    exact = np.result_type(frame.dtype, scene.dtype, np.float32)
    noisy = frame if missing is None else np.where(missing, scene, frame)
    removed = np.subtract(noisy, scene, dtype=exact)
    if solver.strength < 1:
        removed *= -solver.strength
        return cast(np.add(removed, noisy, out=removed), scene.dtype)
    # Taking away more than all of the noise would only put its negative in. So the prior goes on.
    sampled = removed[sample_grid(frame.shape)].astype(np.float64)
    sigmas = (solver.strength - 1) * np.sqrt(np.mean(sampled**2, axis=(0, 1)))
    return restore_frame(
        scene, None, Identity(), GaussianNoise(sigmas), replace(solver, progress=silent)
    )
