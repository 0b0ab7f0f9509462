"""The error that JPEG compression left in a decoded picture, as a level of white noise.

Compression removes the fine grain by which noise is usually measured, and leaves a coarser error
that deblurring would amplify. The lattice of the cosine coefficients proves that a picture was
compressed, and the seams between its blocks show the error, with the noise that it hides.
"""

import math

import numpy as np
import scipy

_SIDE = 8
_MOST_BLOCKS, _MOST_LINES = 1024, 256
_LUMA = np.array([0.299, 0.587, 0.114])
# The coefficients that even a blurred picture keeps.
_COARSE = (0, 1), (1, 0), (1, 1)
_STEPS = np.arange(1, 121)
# In standard errors. The best of so many steps reaches about 3 by chance.
_SURE = 5.5
# Fitted on blurred crops of open/tune, at qualities from 30 to 92. A bend of more than so many
# coarse steps and levels is mostly the scene's own.
_SEAM_SHARE, _MOST_STEPS, _MOST_LEVELS = 0.7, 3, 10


def compression_sigma(frame: np.ndarray) -> float:
    """For a picture (H, W) or (H, W, 3), with NaN in its holes. Zero if it shows no compression."""
    if min(frame.shape[:2]) < 4 * _SIDE or frame.shape[2:] not in ((), (1,), (3,)):
        return 0.0
    frame = np.atleast_3d(frame)
    lines = [_some(np.moveaxis(frame, axis, 1), _MOST_LINES).astype(float) for axis in (0, 1)]
    levels = np.unique(lines[0][np.isfinite(lines[0])])
    if not 2 < len(levels) <= 256:
        return 0.0
    unit = np.diff(levels).min()
    bends = [np.ma.masked_invalid(np.diff(each, 2, axis=1) / unit) ** 2 for each in lines]
    # A seam bends the picture at the last pixel of one block and the first of the next.
    gentle = (_by_place(np.ma.log(1 + each)) for each in bends)
    seams = tuple(int(np.argmax(each + np.roll(each, 1))) for each in gentle)
    step = max(_lattice_step(frame, corner, unit) for corner in {(0, 0), seams})
    if not step:
        return 0.0
    most = (_MOST_STEPS * step + _MOST_LEVELS) ** 2
    excess = [np.ptp(_by_place(np.ma.minimum(each, most))) for each in bends]
    return float(_SEAM_SHARE * unit * np.sqrt(np.mean(excess)))


def _some(array: np.ndarray, most: int) -> np.ndarray:
    # An odd stride meets every place in a block.
    return array[:: math.ceil(len(array) / most) | 1]


def _by_place(bends: np.ma.MaskedArray) -> np.ndarray:
    """The mean along lines (n, length, C) that start at their second pixel, by place in a block."""
    parts = (bends[:, (place - 1) % _SIDE :: _SIDE] for place in range(_SIDE))
    return np.array([part.mean() if part.count() else 0.0 for part in parts])


def _lattice_step(frame: np.ndarray, corner: tuple[int, ...], unit: float) -> float:
    """The step, in `unit`, of the coarse coefficients of blocks from this corner on, or zero."""
    windows = np.lib.stride_tricks.sliding_window_view(frame, (_SIDE, _SIDE), (0, 1))
    grid = windows[corner[0] :: _SIDE, corner[1] :: _SIDE]
    chosen = _some(np.arange(math.prod(grid.shape[:2])), _MOST_BLOCKS)
    blocks = grid[np.unravel_index(chosen, grid.shape[:2])] / unit
    luma = np.tensordot(_LUMA, blocks, (0, 1)) if blocks.shape[1] == 3 else blocks[:, 0]
    spectra = scipy.fft.dctn(luma[np.isfinite(luma).all((1, 2))], axes=(1, 2), norm="ortho")
    scores = [_agreement(abs(spectra[:, row, column, None]) / _STEPS) for row, column in _COARSE]
    is_sure = np.median(np.max(scores, axis=1)) > _SURE
    return float(np.median(_STEPS[np.argmax(scores, axis=1)])) if is_sure else 0.0


def _agreement(multiples: np.ndarray) -> np.ndarray:
    """How near to whole numbers each column lies, in standard errors."""
    whole = np.rint(multiples)
    counted = whole > 0  # Any lattice holds zero.
    total = np.sum(np.cos(2 * np.pi * multiples), axis=0, where=counted)
    # A chart repeats a few values, which lie on some lattice but do not fill it.
    is_filled = (whole == 1).any(axis=0) & (whole == 2).any(axis=0)
    return is_filled * total * np.sqrt(2 / np.maximum(counted.sum(axis=0), 1))
