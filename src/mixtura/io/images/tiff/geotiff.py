"""Keeping an enlarged map in its place on the ground."""

import numpy as np

SCALE, TIE_POINTS, MATRIX, POLYNOMIALS, KEYS = 33550, 33922, 34264, 50844, 34735
#: The tags that tie pixels to the ground.
GEO_TAGS = (SCALE, TIE_POINTS, MATRIX, POLYNOMIALS)

_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2


def counts_from_centres(keys: np.ndarray) -> bool:
    """Whether, by GeoTIFF's `keys`, (0, 0) is the first pixel's centre and not its corner."""
    entries = keys[: len(keys) // 4 * 4].reshape(-1, 4)
    return any((key, value) == (_RASTER_TYPE, _PIXEL_IS_POINT) for key, _, _, value in entries[1:])


def rescaled(
    code: int, values: np.ndarray, zoom: tuple[float, float], from_centres: bool
) -> np.ndarray:
    """The `values` of one of `GEO_TAGS`, for a map that has grown by `zoom`, across first."""
    values, factors = values.astype(np.float64), np.array(zoom)
    # A position p in pixels becomes p * factors + shift. The polynomials always count from centres.
    shift = (factors - 1) / 2 * (from_centres or code == POLYNOMIALS)
    if code == SCALE:
        values[:2] /= factors
    elif code == TIE_POINTS:
        points = values.reshape(-1, 6)
        points[:, :2] = points[:, :2] * factors + shift
    elif code == MATRIX:
        matrix = values.reshape(4, 4)
        matrix[:, :2] /= factors
        matrix[:, 3] -= matrix[:, :2] @ shift
    else:  # The offsets and the scales of the line and the sample, in that order.
        values[2:4] = values[2:4] * factors[::-1] + shift[::-1]
        values[7:9] *= factors[::-1]
    return values
