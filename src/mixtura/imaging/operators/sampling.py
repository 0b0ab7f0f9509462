"""Operators that keep only some of a scene: a mask, a reduction, and a colour mosaic."""

import functools
import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
import scipy
from numpy.typing import ArrayLike

from mixtura.imaging.interpolation import interpolate_mosaic
from mixtura.imaging.operators.base import Operator, real_array, solve_selection
from mixtura.io.images.page import MAX_PIXELS

MAX_FACTOR = 16
# Fewer greens than a mosaic of this side has prove no imbalance, and so many are plenty.
_SMALLEST_BALANCED, _MOST_GREENS = 24, 20_000
# In standard errors, and as a share of the greens' spread.
_SIGNIFICANT, _VISIBLE = 6, 0.005
_PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")


class Mask(Operator):
    """Lose some pixels: `apply` sets them to zero, and `restore` ignores what they hold.

    Parameters
    ----------
    missing : array of shape (H, W) or (H, W, C)
        True, or not zero, where a pixel is missing.

    Attributes
    ----------
    missing : ndarray of bool
        A read-only copy.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> mx.Mask([[0, 255]]).apply(np.array([[3.0, 4.0]]))
    array([[3., 0.]])
    """

    def __init__(self, missing: ArrayLike) -> None:
        values = np.asarray(missing)
        if values.ndim not in (2, 3) or values.dtype.kind not in "buif":
            raise ValueError(
                f"a mask must be 2-D or 3-D and boolean, not {values.dtype} of {values.shape}"
            )
        self.missing = values != 0
        self.missing.flags.writeable = False

    def __repr__(self) -> str:
        return f"Mask(<{self.missing.mean():.1%} missing>)"

    def apply(self, scene: np.ndarray) -> np.ndarray:
        """Set the missing pixels to zero."""
        return np.where(Mask.missing_in(self, np.shape(scene)), 0, real_array(scene))

    def adjoint(self, observed: np.ndarray) -> np.ndarray:
        """The same as `apply`."""
        return self.apply(observed)

    def missing_in(self, shape: tuple[int, ...]) -> np.ndarray:
        """The mask as a view of an image's `shape`."""
        if self.missing.shape not in (shape, shape[:2], (*shape[:2], 1)):
            raise ValueError(f"the mask has the shape {self.missing.shape}, and the image {shape}")
        channels = (-1,) * (len(shape) - 2)
        return np.broadcast_to(self.missing.reshape(shape[:2] + channels), shape)


class Downsample(Operator):
    """Reduce a scene by `factor` with an anti-aliased bicubic filter, as Pillow and MATLAB do.

    Parameters
    ----------
    factor : float
        From 1 to 16. An observed side of n comes from a scene's side of ``round(n * factor)``.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> mx.Downsample(2).apply(np.ones((6, 8, 3))).shape
    (3, 4, 3)
    """

    problem_kind = "upscale"
    keeps_constants = True

    def __init__(self, factor: float) -> None:
        if not isinstance(factor, Real) or not 1 <= float(factor) <= MAX_FACTOR:
            raise ValueError(f"the factor must be from 1 to {MAX_FACTOR}, not {factor!r}")
        self.factor: float = float(factor)

    def __repr__(self) -> str:
        return f"Downsample({self.factor:g})"

    def apply(self, scene: np.ndarray) -> np.ndarray:
        """Reduce a scene whose sides are multiples of the factor."""
        sides = np.shape(scene)[:2]
        small = [round(side / self.factor) for side in sides]
        if enlarged_sides(small, self.factor) != sides:
            raise ValueError(f"the scene's sides, {sides}, are not multiples of {self.factor:g}")
        return resampled(np.asarray(scene), small)

    def adjoint(self, observed: np.ndarray) -> np.ndarray:
        """Spread each observed pixel back over the scene that it came from."""
        small = np.shape(observed)[:2]
        down, across = map(_bicubic, enlarged_sides(small, self.factor), small)
        return _separably(observed, down.T, across.T)

    def treats_channels_alike(self) -> bool:
        return True

    def reduction_factor(self) -> float:
        return self.factor

    def rough_inverse(self, observed: np.ndarray) -> np.ndarray:
        return resampled(observed, enlarged_sides(observed.shape, self.factor))


def enlarged_sides(shape: Sequence[int], factor: float) -> tuple[int, ...]:
    """The height and width of the scene that an image of `shape` is a reduction of."""
    height, width = (round(side * factor) for side in shape[:2])
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width:,} x {height:,} pixels is over the limit of {MAX_PIXELS:,}")
    return height, width


def resampled(image: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """An image with this height and width, by bicubic interpolation or reduction."""
    return _separably(image, *map(_bicubic, image.shape[:2], sides))


@functools.lru_cache(maxsize=8)
def _bicubic(source: int, target: int) -> "scipy.sparse.sparray":
    """The sparse matrix that resamples a line. A filter cut by the border is scaled to sum to 1."""
    stretch = max(source / target, 1.0)
    centres = (np.arange(target)[:, None] + 0.5) * (source / target) - 0.5
    reach = math.ceil(2 * stretch)
    taps = np.floor(centres).astype(np.intp) + np.arange(1 - reach, reach + 1)
    t = abs(taps - centres) / stretch
    weights = np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
    used = (t < 2) & (taps >= 0) & (taps < source)
    weights /= weights.sum(axis=1, keepdims=True, where=used)
    entries = (weights[used], (np.nonzero(used)[0], taps[used]))
    return scipy.sparse.csr_array(entries, shape=(target, source))


def _separably(image: np.ndarray, *matrices: "scipy.sparse.sparray") -> np.ndarray:
    """Resample down by the first matrix, and across by the second."""
    image = real_array(image)
    for matrix in matrices:
        lines = matrix.astype(image.dtype) @ image.reshape(len(image), -1)
        image = lines.reshape(-1, *image.shape[1:]).swapaxes(0, 1)
    return np.ascontiguousarray(image)


def _typical_difference(first: np.ndarray, second: np.ndarray) -> np.polynomial.Polynomial | None:
    """The median of ``first - second`` as a line over their mean, or None if it may be zero."""
    is_known = np.isfinite(first) & np.isfinite(second)
    if is_known.sum() < _SMALLEST_BALANCED:
        return None
    means = (first + second)[is_known] / 2
    differences = (first - second)[is_known]
    # The sign test, which edges do not sway.
    excess = abs(np.sign(differences).sum())
    if excess <= _SIGNIFICANT * math.sqrt(np.count_nonzero(differences)):
        return None
    groups = np.array_split(np.argsort(means), 4)
    levels = np.array([np.median(means[group]) for group in groups])
    medians = np.array([np.median(differences[group]) for group in groups])
    if abs(medians).max() <= _VISIBLE * means.std():
        return None
    # Over a narrow range of brightness, a slope would be mostly noise.
    if np.ptp(levels) < 10 * abs(medians).max():
        return np.polynomial.Polynomial(medians.mean())
    return np.polynomial.Polynomial.fit(levels, medians, 1)


class Bayer(Operator):
    """Keep one colour at each pixel, as a camera's sensor does: (H, W, 3) becomes (H, W).

    Parameters
    ----------
    pattern : {"RGGB", "BGGR", "GRBG", "GBRG"}
        The colours of the top left 2 x 2 pixels, row by row.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> mx.Bayer("RGGB").apply(np.ones((2, 2, 3)) * [1, 2, 3])
    array([[1., 2.],
           [2., 3.]])
    """

    problem_kind = "demosaic"
    keeps_constants = True
    solve_weighted = solve_selection

    def __init__(self, pattern: str) -> None:
        if not isinstance(pattern, str) or pattern.upper() not in _PATTERNS:
            raise ValueError(f"the pattern must be one of {', '.join(_PATTERNS)}, not {pattern!r}")
        self.pattern = pattern.upper()

    def __repr__(self) -> str:
        return f"Bayer({self.pattern!r})"

    def apply(self, scene: np.ndarray) -> np.ndarray:
        """Sample an RGB scene."""
        scene = real_array(scene)
        if scene.shape[2:] != (3,):
            raise ValueError(f"a mosaic is made from an RGB scene, not one of shape {scene.shape}")
        raw = np.empty(scene.shape[:2], scene.dtype)
        for site in self._sites():
            raw[site[:2]] = scene[site]
        return raw

    def adjoint(self, observed: np.ndarray) -> np.ndarray:
        """Put each sample in its own channel, and zero in the other two."""
        observed = real_array(observed)
        if observed.ndim != 2:
            raise ValueError(f"a mosaic has one value a pixel, not the shape {observed.shape}")
        scene = np.zeros((*observed.shape, 3), observed.dtype)
        for site in self._sites():
            scene[site] = observed[site[:2]]
        return scene

    def calibrated(self, observed: np.ndarray) -> np.ndarray:
        """With its two greens made equal, since light leaks into them unequally from red and blue.

        The greens beside a pixel are of one kind, and those above and below it of the other. Their
        typical difference, as a line over the brightness, is shared out between the two.
        """
        if observed.ndim != 2 or min(observed.shape) < _SMALLEST_BALANCED:
            return observed
        upper, lower = (site[:2] for site in self._sites() if site[2] == 1)
        rows, columns = np.array(observed.shape) // 2 - 1
        step = 1 + math.isqrt(rows * columns // _MOST_GREENS)

        def green(site: tuple[slice, slice], dy: int, dx: int) -> np.ndarray:
            return observed[site][dy : rows + dy : step, dx : columns + dx : step].astype(
                np.float64
            )

        shift = upper[1].start
        beside = (green(upper, 1, 0) + green(upper, 1, 1)) / 2
        above_and_below = (green(lower, 0, shift) + green(lower, 1, shift)) / 2
        line = _typical_difference(beside.ravel(), above_and_below.ravel())
        if line is None:
            return observed
        balanced = observed.astype(np.float64)
        balanced[upper] -= line(balanced[upper]) / 2
        balanced[lower] += line(balanced[lower]) / 2
        return balanced

    def plain_images(self, observed: np.ndarray) -> list[np.ndarray]:
        """The pixels at each site of the pattern."""
        if min(observed.shape) == 1:
            return [observed]
        return [observed[site[:2]] for site in self._sites()]

    def _sites(self) -> list[tuple[slice, slice, int]]:
        return [
            (slice(index // 2, None, 2), slice(index % 2, None, 2), "RGB".index(colour))
            for index, colour in enumerate(self.pattern)
        ]

    def rough_inverse(self, observed: np.ndarray) -> np.ndarray:
        return interpolate_mosaic(observed, self.adjoint(np.ones_like(observed)) > 0)
