"""What the blind gate removes from some pieces of a picture: the evidence for its noise."""

import math
from typing import NamedTuple

import numpy as np

from mixtura._parallel import ordered_map
from mixtura.imaging.intensity import WILDEST, IntensityMap
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.priors.blind import Reading
from mixtura.imaging.priors.presets import BLIND
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.priors.survey import Surveyor

#: The faintest noise that the blind gate was trained to find, as a share of the picture's range.
FAINTEST = 0.003
#: Pieces are cut into blocks of this side, and start at multiples of it.
BLOCK_SIDE = 16
# The gate has its reading of the whole picture, so a small piece is context enough.
_PIECE_SIDE = 4 * BLOCK_SIDE
# The share of a picture that is looked at, which is about the share of the time. Within these
# numbers of pieces, that fixes a level to 1% or better.
_SHARE, _FEWEST_PIECES, _MOST_PIECES = 0.12, 9, 64
# A `rough` look takes this part of those. It costs denoising about 0.01 dB on the tuning set.
_ROUGH = 2 / 3
# The pieces go in so many columns side by side. One would be too narrow to share out well, and
# each has an overhead.
_COLUMNS = 2


class Removal(NamedTuple):
    """Pieces (n, h, w, C) of a frame before and after the blind gate, on a scale of the priors'."""

    noisy: np.ndarray
    restored: np.ndarray
    #: True where a value was missing, and has been filled in.
    filled: np.ndarray

    @classmethod
    def of(
        cls,
        frame: np.ndarray,
        intensity: IntensityMap,
        surveyor: Surveyor,
        n_frames: int,
        rough: bool,
    ) -> "Removal":
        """From a frame of one channel or three, in which NaN marks what is missing.

        It may be one of `n_frames` that share their noise and the map `intensity`. A `rough` look
        is enough to denoise by, and quicker.
        """
        frame = np.atleast_3d(frame)
        missing = None
        if frame.dtype.kind == "f" and not np.isfinite(frame).all():
            missing = ~np.isfinite(frame)
            frame = fill_holes(np.where(missing, 0, frame).astype(np.float64), missing)
        step = PriorStep(None, "balanced", frame.shape, BLIND)
        assert step.denoiser.reader, "the bundled priors have blind gates"
        reading = Reading.of(step.denoiser.reader, surveyor.survey(frame, intensity, missing))
        # The bias of clipping is no part of the noise's variance.
        reading = reading._replace(depths=0 * reading.depths)

        windows = _pieces(frame, missing, n_frames, _ROUGH if rough else 1)
        with np.errstate(over="ignore"):
            noisy = intensity.forward(np.stack([frame[own] for own in windows]))
        noisy = noisy.clip(-WILDEST, WILDEST)
        filled = np.zeros(noisy.shape, bool)
        if missing is not None:
            filled = np.stack([missing[own] for own in windows])
        # One above the other, many pieces take one call. Their seams are edges like any other.
        groups = np.array_split(noisy, min(_COLUMNS, len(noisy)))
        columns = (group.reshape(-1, *noisy.shape[2:]) for group in groups)
        restored = np.concatenate(list(ordered_map(lambda own: step.whole(own, reading), columns)))
        return cls(noisy, restored.reshape(noisy.shape), filled)

    @property
    def residual(self) -> np.ndarray:
        return self.noisy - self.restored


def as_blocks(pieces: np.ndarray) -> np.ndarray:
    """Pieces (n, h, w, C) as whole blocks, (n, rows, columns, C, 16, 16)."""
    count, height, width, channels = pieces.shape
    rows = height // BLOCK_SIDE
    columns = width // BLOCK_SIDE
    whole = pieces[:, : rows * BLOCK_SIDE, : columns * BLOCK_SIDE]
    split = whole.reshape(count, rows, BLOCK_SIDE, columns, BLOCK_SIDE, channels)
    return np.ascontiguousarray(split.transpose(0, 1, 3, 5, 2, 4))


def _pieces(
    frame: np.ndarray, missing: np.ndarray | None, n_frames: int, part: float
) -> list[tuple[slice, ...]]:
    """Windows of one shape, which are spread from the frame's darkest part to its brightest."""
    height, width = frame.shape[:2]
    in_all = np.clip(
        _SHARE * n_frames * height * width / _PIECE_SIDE**2, _FEWEST_PIECES, _MOST_PIECES
    )
    count = math.ceil(part * in_all / n_frames)
    if height * width <= count * _PIECE_SIDE**2:
        return [np.s_[:, :]]
    # A narrow frame has longer pieces, of about the same area.
    down = min(height, max(_PIECE_SIDE, _PIECE_SIDE**2 // width))
    across = min(width, max(_PIECE_SIDE, _PIECE_SIDE**2 // height))
    tops = _starts(height, down)
    lefts = _starts(width, across)

    def means(image: np.ndarray) -> np.ndarray:
        rows = tops[:, None] + np.arange(0, down, 7)
        columns = lefts[:, None] + np.arange(0, across, 7)
        return image[rows[:, None, :, None], columns[:, None]].mean((2, 3, 4), np.float64).ravel()

    order = np.argsort(means(frame))
    if missing is not None:
        holes = means(missing)[order]
        order = order[holes <= np.median(holes)]
    # A few stars or hot pixels on a dark ground must not be missed.
    by_rows = np.array([frame[top : top + down].max(0) for top in tops])
    peaks = np.maximum.reduceat(by_rows.max(2), lefts, 1).ravel()
    extremes = order[np.argsort(peaks[order])[::-1][: count // 4]]
    order = order[~np.isin(order, extremes)]
    ranks = np.linspace(0, len(order) - 1, min(count - len(extremes), len(order)) * 2 + 1)[1::2]
    chosen = np.divmod(np.append(order[ranks.round().astype(int)], extremes), len(lefts))
    corners = zip(tops[chosen[0]], lefts[chosen[1]], strict=True)
    return [np.s_[top : top + down, left : left + across] for top, left in corners]


def _starts(length: int, side: int) -> np.ndarray:
    spread = np.linspace(0, length - side, round(length / side))
    return spread.astype(int) // BLOCK_SIDE * BLOCK_SIDE
