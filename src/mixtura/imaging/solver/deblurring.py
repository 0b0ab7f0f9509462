"""Deblurring one frame, block by block."""

import math
from dataclasses import replace

import numpy as np

from mixtura._progress import silent
from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.base import Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.canvas import check_channels
from mixtura.imaging.solver.blurred_frame import BlurredFrame, paste, scene_shape
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.tiling import tiles

# A block has about this many values. A larger one takes more memory, and spends less of its time
# on margins. A frame of up to two blocks is solved whole.
_BLOCK_VALUES = 2_500_000
# Its margin is this many of the PSF's sides, and this many pixels more. Less shows seams sooner.
_MARGIN_SIDES, _MARGIN_PIXELS = 2, 32


def deblurred(
    frame: np.ndarray,
    missing: np.ndarray | None,
    operator: Operator,
    blur: Blur,
    noise: Noise,
    solver: Solver,
    dtype: np.dtype,
) -> np.ndarray:
    """The scene behind `frame`, for an `operator` that is the convolution `blur`."""
    check_channels(blur.psf, frame.shape)
    margin = _MARGIN_SIDES * max(blur.psf.shape[:2]) + _MARGIN_PIXELS
    side = max(math.isqrt(_BLOCK_VALUES // math.prod(frame.shape[2:])), 4 * margin)
    blocks = tiles(frame.shape, margin, 1, side)
    if len(blocks) == 1 or frame.size <= 2 * _BLOCK_VALUES:
        return BlurredFrame(_floats(frame), missing, operator, blur, noise).solved(solver, dtype)
    scene = np.empty(scene_shape(frame, blur), dtype)
    span = IntensityMap.fit(sorted_sample(frame), 0.0).scale
    for done, block in enumerate(blocks, 1):
        holes = None if missing is None else missing[block.read]
        values = frame[block.read]
        if holes is not None and holes.all():
            values, holes = np.full_like(values, np.median(frame[~missing])), None  # type: ignore
        own = noise.cropped(frame.shape, block.read)
        problem = BlurredFrame(_floats(values), holes, blur, blur, own, span=span)
        part = problem.solved(replace(solver, progress=silent), dtype)
        paste(part, scene, block, blur)
        solver.progress("restoring", done, len(blocks))
    return scene


def _floats(values: np.ndarray) -> np.ndarray:
    """Integers take the arithmetic of their floats, so that both give the very same result."""
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)
