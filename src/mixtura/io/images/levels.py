"""What a page's integers would lose of a result, by saturation or by rounding.

Eight bits usually make a picture for the eye, whose highlights are expected to clip, so it is
judged as a whole. More bits make a measurement, where each channel and each star counts.
"""

import math

import numpy as np

from mixtura.io.images import gaps
from mixtura.io.images.page import OPPONENT, Page

# A picture is faint if most of it is within so many levels of its floor, and of its neighbours.
_FAINT, _FAINT_STEP = 16, 4
_SAMPLE_SIDE = 64
# A larger picture for the eye is judged by some of its rows, which spares several copies of it.
_MOST_JUDGED = 1 << 23
# The shares of the light that may be clipped, rounded away, and moved about by rounding.
_MOST_CLIPPED, _MOST_LOST, _MOST_MOVED = 0.1, 0.03, 0.1
# A Gaussian star whose peak is this much too high loses 2% of its flux.
_MOST_OVERSHOOT = 1.25
# In levels: a background with less than this is empty.
_LEAST_BACKGROUND = 0.02


def stored_type(page: Page) -> np.dtype:
    """The type of the numbers in the page's file."""
    return page.scaling[0] if page.scaling else page.pixels.dtype


def has_levels(page: Page) -> bool:
    """Whether a page is stored as integers, for which floats could stand."""
    return stored_type(page).kind != "f" and page.colour not in OPPONENT


def is_faint(page: Page) -> bool:
    """Whether a page spans so few levels that rounding may matter. Only a sample is read."""
    rows, columns = (math.ceil(side / _SAMPLE_SIDE) for side in page.pixels.shape[:2])
    observed = gaps.observed(page)
    left, right = observed[::rows, :-1:columns], observed[::rows, 1::columns]
    unknown = np.ma.getmaskarray(left) | np.ma.getmaskarray(right)
    parts = zip(_parts(page, left.data, unknown), _parts(page, right.data, unknown), strict=True)
    return any(
        _quantile(own, 0.5) - _floor(page, own) <= _FAINT
        and _quantile(abs(own - beside), 0.75) <= _FAINT_STEP
        for own, beside in parts
    )


def loss(page: Page, result: np.ndarray) -> str | None:
    """In words, what `page`'s integers would lose of its `result`, if that matters."""
    observed = gaps.observed(page)
    unknown = gaps.nearest(np.ma.getmaskarray(observed), result.shape)
    before = gaps.nearest(observed.data, result.shape)
    if not _is_measurement(page):
        some = np.s_[:: math.ceil(result.size / _MOST_JUDGED)]
        unknown, before, result = unknown[some], before[some], result[some]
    faint = is_faint(page)
    for old, new in zip(_parts(page, before, unknown), _parts(page, result, unknown), strict=True):
        if _saturates(page, old, new):
            return f"{stored_type(page)} would clip its bright points"
        if faint and _rounds_away(page, new, _floor(page, old)):
            return f"rounding to {stored_type(page)} would lose much of its faint light"
    return None


def _is_measurement(page: Page) -> bool:
    return stored_type(page).itemsize > 1


def _parts(page: Page, values: np.ndarray, unknown: np.ndarray) -> list[np.ndarray]:
    """The known `values` in the file's levels, as the lists that are judged apart."""
    if _is_measurement(page) and values.ndim == 3:
        parts = [values[..., index][~unknown[..., index]] for index in range(values.shape[2])]
    else:
        parts = [values[~unknown]]
    _, scale, zero = page.scaling or (None, 1, 0)
    dtype = np.promote_types(values.dtype, np.float32)
    return [(part.astype(dtype, copy=False) - zero) / scale for part in parts if part.size]


def _quantile(values: np.ndarray, share: float) -> float:
    sample = values[:: values.size // _SAMPLE_SIDE**3 | 1]
    rank = int(share * sample.size)
    return float(np.partition(sample, rank)[rank])


def _floor(page: Page, values: np.ndarray) -> float:
    """The level of no light. A camera that measures adds an offset."""
    return _quantile(values, 0.01) if _is_measurement(page) else 0.0


def _saturates(page: Page, old: np.ndarray, new: np.ndarray) -> bool:
    """Whether bright points on a dark ground lose their flux.

    Elsewhere, as around print on paper, what lies beyond the range is ringing, and better clipped.
    """
    low, high = np.iinfo(stored_type(page)).min, page.top() or np.iinfo(stored_type(page)).max
    ground = _quantile(new, 0.5)
    if not _is_measurement(page):
        # What was white already had been clipped before it came here.
        clipped = (new[old < high] - high).clip(min=0).sum()
        bright = new[new > ground + _FAINT] - ground
        return ground < high / 4 and clipped > _MOST_CLIPPED * bright.sum()
    zero = min(ground, 0)
    too_high = new.max() - zero > _MOST_OVERSHOOT * (high - zero)
    clipped = abs((new - new.clip(low - 0.5, high + 0.5)).sum())
    return ground < 0.75 * high and (too_high or clipped > _MOST_CLIPPED * abs(new - ground).sum())


def _rounds_away(page: Page, new: np.ndarray, floor: float) -> bool:
    error, light = np.rint(new) - new, abs(new - floor)
    total = light.sum()
    if abs(error.sum()) > _MOST_LOST * total or abs(error).sum() > _MOST_MOVED * total:
        return True
    # A few bright stars may have nearly all the light, over a background that still counts.
    usual = _quantile(abs(error), 0.5)
    least = max(_LEAST_BACKGROUND, _MOST_MOVED * _quantile(light, 0.5))
    return _is_measurement(page) and usual > least
