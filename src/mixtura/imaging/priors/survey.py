"""What a whole picture shows of its noise, as a fixed list of numbers for a blind gate.

A patch alone cannot tell noise from fine texture, but a picture's calmest blocks can: nothing
there is calmer than the noise. So blocks are ranked by their energy, over the whole picture and
at each level of brightness, and each stratum's spectrum is averaged. Nothing is decided here. The
gate learns what the numbers mean.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from mixtura._kernels.patches.grid import SIDE
from mixtura.imaging.cosine import cosine_basis, cosine_transform
from mixtura.imaging.intensity import WILDEST, IntensityMap

#: The levels of brightness, on the priors' scale, at which the noise is described. They crowd
#: towards black, where photon noise changes fastest.
KNOTS = np.array([0, 0.08, 0.18, 0.32, 0.5, 0.7, 0.95, 1.5, 6])

# A window is two blocks across, so it also gives one block of the halved picture.
_WINDOW = 2 * SIDE
# More windows cost time, and tell little more.
_MOST_WINDOWS = 400
# So many filled values hardly change a window.
_FEW_HOLES = 6
# The strata lie between these shares of the blocks, from the calmest on.
_STRATA = np.array([0, 0.05, 0.25, 0.7, 1], np.float32)
# A band of the cosine spectrum starts at each of these sums of the two frequencies.
_RINGS = 1, 2, 3, 4, 5, 7, 9, 11
# On the priors' scale, a variance that is as good as none.
_NO_ENERGY = 1e-7
# The statistics of a block that are not energies, and those of the picture as a whole.
_N_SHAPES, _N_EXTRAS = 4, SIDE + 6
# Brings the logarithm of a ratio of energies to about the unit size that a network likes.
_LOG_SPREAD = 4


class Survey(NamedTuple):
    """The numbers of one picture, or with a leading axis those of a batch."""

    overall: np.ndarray  # (1, features)
    by_brightness: np.ndarray  # (knots, features)
    #: The log of a crude noise level, (1, 1). The energies are relative to it.
    log_sigma: np.ndarray
    #: The least and the greatest value, (2,), at which noise may have been cut off.
    limits: np.ndarray

    @property
    def channels(self) -> int:
        """Those of the picture, which its number of features tells."""
        return 1 if self.overall.shape[-1] == feature_counts(1)[0] else 3


def feature_counts(channels: int) -> tuple[int, int]:
    """The lengths of a survey's `overall`, and of a row of its `by_brightness`."""
    each = (len(_STRATA) - 1) * (channels * (len(_RINGS) + 2) + _N_SHAPES)
    return 2 * each + _N_EXTRAS, each + 1


def knot_weights(brightness: np.ndarray) -> np.ndarray:
    """The weights (..., knots) that interpolate linearly between the `KNOTS`."""
    places = np.arange(len(KNOTS), dtype=np.float32)
    # With the knots first, NumPy's inner loops are long.
    weights = np.subtract.outer(places, np.interp(brightness, KNOTS, places).astype(np.float32))
    return np.moveaxis(np.maximum(1 - abs(weights), 0), 0, -1)


def survey(frame: np.ndarray, intensity: IntensityMap, missing: np.ndarray | None = None) -> Survey:
    """Survey a finite frame (H, W) or (H, W, C), away from the values that were `missing`."""
    extremes = np.array([frame.min(), frame.max()])
    with np.errstate(over="ignore"):
        limits = intensity.forward(extremes).clip(-WILDEST, WILDEST)
        windows = intensity.forward(_windows(frame, missing)).clip(-WILDEST, WILDEST)
    count, channels = windows.shape[:2]
    quarters = windows.reshape(count, channels, 2, SIDE, 2, SIDE).transpose(0, 2, 4, 1, 3, 5)
    fine = _Blocks(quarters.reshape(-1, channels, SIDE, SIDE), limits)
    rows = windows[:, :, ::2] + windows[:, :, 1::2]
    coarse = _Blocks((rows[..., ::2] + rows[..., 1::2]) / 4, limits)

    shares = knot_weights(fine.brightness)
    overall = fine.strata(np.ones((len(shares), 1), np.float32))
    # A level of brightness that the picture lacks takes after the whole.
    by_brightness = fine.strata(shares, overall)
    halved = coarse.strata(np.ones((len(coarse.brightness), 1), np.float32))
    log_energy = math.log(overall[0, 1, : len(_RINGS)].mean() + _NO_ENERGY)

    def relative(strata: np.ndarray) -> np.ndarray:
        energies = (np.log(strata[..., :-_N_SHAPES] + _NO_ENERGY) - log_energy) / _LOG_SPREAD
        return np.concatenate([energies, strata[..., -_N_SHAPES:]], 2).reshape(len(strata), -1)

    steps = np.diff(np.unique(windows[:, 0, ::5, ::5]))
    extras = [
        log_energy / _LOG_SPREAD + 2,
        math.log(np.clip(steps.min(initial=1), 1e-3, 1)) / _LOG_SPREAD + 1,  # Of rounding.
        fine.flat_share,
        math.log(min(count, _MOST_WINDOWS / 2) / _MOST_WINDOWS) / _LOG_SPREAD,
        *np.log1p(abs(limits - (0, 1))),
        *_seams(windows),
    ]
    masses = np.log(shares.mean(0) + 0.002)[:, None] / _LOG_SPREAD + 1
    return Survey(
        np.hstack([relative(overall), relative(halved), [extras]], dtype=np.float32),
        np.hstack([relative(by_brightness), masses], dtype=np.float32),
        np.full((1, 1), log_energy / 2, np.float32),
        limits,
    )


class Surveyor:
    """It keeps its last survey, since estimating a frame's noise and removing it both need one."""

    def __init__(self) -> None:
        self._last: tuple[np.ndarray, IntensityMap, Survey] | None = None

    def survey(
        self, frame: np.ndarray, intensity: IntensityMap, missing: np.ndarray | None
    ) -> Survey:
        """See `survey`. The frame must not change between calls."""
        if missing is not None:
            return survey(frame, intensity, missing)
        frame, last = np.atleast_3d(frame), self._last
        if last and last[1] == intensity and _is_same_view(last[0], frame):
            return last[2]
        found = survey(frame, intensity)
        self._last = frame, intensity, found
        return found


def _is_same_view(one: np.ndarray, other: np.ndarray) -> bool:
    return one.__array_interface__ == other.__array_interface__


def _windows(frame: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    """Windows (n, C, 16, 16) from all over the frame, on the grid that a JPEG's blocks have."""

    def tiled(image: np.ndarray) -> np.ndarray:
        image = np.atleast_3d(image)
        if min(image.shape[:2]) < _WINDOW:
            growth = [(0, max(0, _WINDOW - side)) for side in image.shape[:2]]
            image = np.pad(image, [*growth, (0, 0)], "symmetric")
        view = np.lib.stride_tricks.sliding_window_view(image, (_WINDOW, _WINDOW), (0, 1))
        return view[::_WINDOW, ::_WINDOW]

    grid = tiled(frame)
    places = np.arange(math.prod(grid.shape[:2]))
    if missing is not None:
        holes = tiled(missing).sum((2, 3, 4)).ravel()
        places = places[holes <= max(np.quantile(holes, 0.1), _FEW_HOLES)]
    if len(places) > _MOST_WINDOWS:
        places = np.random.default_rng(0).choice(places, _MOST_WINDOWS, replace=False)
    return grid[np.unravel_index(places, grid.shape[:2])]


@functools.cache
def _band_averages() -> np.ndarray:
    """(64, bands). After the rings come the bands of stripes along the rows and the columns."""
    down, across = np.indices((SIDE, SIDE)).reshape(2, -1)
    ring = np.digitize(down + across, _RINGS) - 1
    members = [ring == index for index in range(len(_RINGS))]
    members += [(across == 0) & (down > 1), (down == 0) & (across > 1)]
    return np.array([band / band.sum() for band in members], np.float32).T


class _Blocks:
    """The statistics of blocks (n, C, 8, 8), calmest first. Flat ones show no noise, and go."""

    def __init__(self, blocks: np.ndarray, limits: np.ndarray) -> None:
        count, channels = blocks.shape[:2]
        pixels = blocks.reshape(count, channels, SIDE * SIDE)
        # Across the channels, the cosines are the brightness and two differences of colour.
        opponents = cosine_basis(channels, np.float32) @ pixels
        spectra = cosine_transform(opponents.reshape(-1, SIDE, SIDE)).reshape(-1, SIDE * SIDE)
        energies = (np.square(spectra, out=spectra) @ _band_averages()).reshape(count, -1)

        # Products with a vector are several times quicker than means along a short axis.
        average = np.full(SIDE * SIDE, 1 / SIDE**2, np.float32)
        means = opponents[:, 0] @ average
        grey = opponents[:, 0] - means[:, None]
        squares = grey**2
        variance = squares @ average + _NO_ENERGY
        skewness = np.vecdot(squares, grey) / SIDE**2 / variance**1.5
        log_kurtosis = np.log(np.vecdot(squares, squares) / SIDE**2 / variance**2 / 3 + 0.1)
        piles = [np.sqrt(_share_of(pixels.reshape(count, -1) == limit)) for limit in limits]

        total = energies.sum(1)
        is_flat = total < _NO_ENERGY
        order = np.argsort(total)[min(is_flat.sum(), count - 1) :]
        self.flat_share = is_flat.mean()
        self.brightness = means[order] / np.float32(math.sqrt(channels))
        self.statistics = np.column_stack([energies, skewness, log_kurtosis, *piles])[order]

    def strata(self, shares: np.ndarray, prior: np.ndarray | None = None) -> np.ndarray:
        """Mean statistics (groups, strata, statistics), for blocks with `shares` (n, groups).

        A `prior` counts as a fraction of a block in each stratum.
        """
        after = np.cumsum(shares.T, 1)[:, None]
        before = after - shares.T[:, None]
        edges = after[..., -1:] * _STRATA[:, None]
        weights = (np.minimum(after, edges[:, 1:]) - np.maximum(before, edges[:, :-1])).clip(0)
        sums, masses = weights @ self.statistics, weights.sum(2, keepdims=True)
        return sums / masses if prior is None else (sums + 0.1 * prior) / (masses + 0.1)


def _share_of(marked: np.ndarray) -> np.ndarray:
    """That of each row's values which are true. The rows' length is a multiple of 64."""
    counts = np.bitwise_count(np.packbits(marked).view(np.uint64)).reshape(len(marked), -1)
    return counts.sum(1, np.float32) / marked.shape[1]


def _seams(windows: np.ndarray) -> np.ndarray:
    """How rough the picture is at each place in a block, smoothest first. JPEG's seams show."""
    grey = functools.reduce(np.add, windows.swapaxes(0, 1)) / windows.shape[1]
    roughness = []
    for lines in (grey, grey.mT):
        steps = np.sqrt(abs(np.diff(lines[:, ::2, : SIDE + 1]))).mean((0, 1)) + 1e-3
        roughness.append(np.sort(steps) / steps.mean())
    return 4 * np.log(np.mean(roughness, 0))
