"""Recognising a convolution by what it does, so that it is solved as one whoever wrote it."""

import numpy as np

from mixtura.imaging.operators.base import Operator
from mixtura.imaging.operators.blur import MAX_SIDE, Blur

# Allows for an operator that works in float32.
_TOLERANCE = 1e-5


def simplest(operator: Operator, observed_shape: tuple[int, ...]) -> Operator:
    """The `Blur` that a general operator amounts to, or else the operator itself.

    The response to one point gives the PSF, and a random scene shows whether it holds everywhere.
    An operator with a direct solve of its own is left to use it.
    """
    has_own_solve = any(
        getattr(type(operator), name) is not getattr(Operator, name)
        for name in ("solve", "solve_weighted")
    )
    if has_own_solve or operator.problem_kind != "general" or len(observed_shape) < 2:
        return operator
    shape = np.shape(operator.adjoint(np.zeros(observed_shape)))
    if len(shape) != len(observed_shape) or shape[2:] != observed_shape[2:]:
        return operator
    height, width = sides = np.subtract(shape[:2], observed_shape[:2]) + 1
    is_seen_whole = (sides >= 1) & (sides <= np.minimum(observed_shape[:2], MAX_SIDE))
    if not is_seen_whole.all() or height * width == 1:
        return operator

    point = np.zeros(shape)
    point[height - 1, width - 1] = 1
    psf = np.asarray(operator.apply(point))[:height, :width]
    if psf.dtype.kind != "f" or not np.allclose(psf.sum(axis=(0, 1)), 1, atol=_TOLERANCE):
        return operator
    blur = Blur(psf.round(12))  # A transform leaves its rounding where the PSF is zero.
    scene = np.random.default_rng(0).random(shape)
    expected, found = blur.apply(scene), operator.apply(scene)
    is_same = np.shape(found) == expected.shape and np.allclose(found, expected, atol=_TOLERANCE)
    return blur if is_same else operator
