"""`estimate_blur`: several searches for a kernel, and a verdict on the best."""

import math
import warnings
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from mixtura._checks import check_count
from mixtura._parallel import ordered_map, serial_blas
from mixtura._progress import Progress, silent
from mixtura.imaging.blind.kernels import Search, coarse_to_fine, cost, refitted
from mixtura.imaging.blind.sharpness import has_edges, imprint, is_blurred
from mixtura.imaging.blind.widening import CLEAR_IMPRINT, padded, wider_side
from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.interpolation import fill_holes
from mixtura.imaging.layout import Layout, checked_image
from mixtura.imaging.noise.estimation import estimate_frames
from mixtura.imaging.noise.kinds import GaussianNoise
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.solver.restore import missing_values, restore

# Each fails on other pictures.
# All constants were tuned by benchmarks/restoration/unknown_blur.py --tuning.
_SEARCHES = (
    Search(3e-2, 2e-3, 0.1),
    Search(1.5e-2, 3e-3, 1.0),
    Search(8e-3, 1.5e-3, 0.06),
    Search(2e-3, 7e-4, 0.03),
)
# Rounds under the patch prior, which is told of this much more noise, and the edges that count.
_POLISHES, _MORE_NOISE, _LEAST_SIGMA, _POLISHING_SHARE = 3, 1.5, 0.01, 0.1
_SIZE, _LARGEST_SIZE, _PICTURE_IN_SIZES, _SMALLEST_PICTURE = 31, 101, 4, 48
# A picture must have room for a search this many times wider than the first.
_WORTH_WIDENING = 1.3
# The wider search costs time and invents more, so its imprint must be clearer by this much.
_CLEARER = 0.03
# The part of a large picture that is searched, at least, and in sizes of the kernel.
_WINDOW, _WINDOW_IN_SIZES = 512, 10
# Below this correlation with every other search's kernel, or above this mass on its rim.
_AGREEMENT, _RIM = 0.85, 0.02


def estimate_blur(
    image: ArrayLike,
    *,
    size: int | None = None,
    channel_axis: int | None = -1,
    progress: Progress | None = None,
) -> np.ndarray:
    """Estimate the point spread function of a picture that is blurred alike all over.

    It needs some clear edges in several directions, and warns if the estimate is in doubt.

    Parameters
    ----------
    image : array of shape (H, W) or (H, W, C)
        At least 48 pixels a side, in any units. NaN and masked values are filled in first.
    size : int, optional
        The widest blur to look for, in pixels: at most 101, and a quarter of the shorter side. By
        default the search starts at 31, and widens if the picture shows a wider blur.
    channel_axis, progress
        As for `restore`.

    Returns
    -------
    ndarray
        The PSF, which sums to 1, with its centre of mass in its middle. For a picture that is
        sharp, or has no edges, it is ``[[1.0]]``.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> squares = np.kron(np.random.default_rng(0).random((8, 8)), np.ones((12, 12)))
    >>> mx.estimate_blur(squares)
    array([[1.]])
    """
    array, tell = checked_image(image), progress or silent
    layout = Layout.of(array.shape, channel_axis)
    if layout.is_stack:
        raise ValueError(f"a blur is estimated from one picture, and {array.shape} is a stack")
    (frame,) = layout.split(np.asanyarray(image))
    most = _widest_side(frame.shape)
    side = (min(_SIZE, most) if size is None else check_count(size, "size", 3, most)) | 1
    picture, sigma = _prepared(frame, side)
    if not has_edges(picture, sigma):
        return np.ones((1, 1))

    done, total = count(1), len(_SEARCHES) + 1

    def searched(picture: np.ndarray, sigma: float, side: int) -> list[np.ndarray]:
        """Every search's kernel, the best first."""
        kernels = []
        for kernel in ordered_map(partial(coarse_to_fine, picture, sigma, side), _SEARCHES):
            kernels.append(kernel)
            tell("estimating the blur", next(done), total)
        return sorted(kernels, key=partial(cost, picture, sigma))

    kernels = searched(picture, sigma, side)
    is_sharp = not is_blurred(picture, sigma, kernels[0])
    can_widen = size is None and most > _WORTH_WIDENING * side
    if can_widen and (wider := wider_side(picture, sigma, kernels[0], most, _SEARCHES[::3])):
        total += len(_SEARCHES)
        larger, its_sigma = _prepared(frame, wider)
        found = searched(larger, its_sigma, wider)
        found.sort(key=lambda kernel: -imprint(larger, kernel))
        narrow = CLEAR_IMPRINT if is_sharp else imprint(larger, padded(kernels[0], wider))
        if imprint(larger, found[0]) > narrow + _CLEARER:
            picture, sigma, kernels, is_sharp = larger, its_sigma, found, False
    kernel, *others = kernels
    if is_sharp:
        tell("estimating the blur", total, total)
        return np.ones((1, 1))
    _warn_of_doubt(kernel, others)
    told = GaussianNoise(_MORE_NOISE * max(sigma, _LEAST_SIGMA))
    for _ in range(_POLISHES):
        blur = Blur(kernel)
        scene = blur.crop(restore(picture, blur, told, preset="fast"))
        kernel = refitted(scene, picture, kernel, _POLISHING_SHARE)
    tell("estimating the blur", total, total)
    return _centred(kernel.astype(np.float64))


def _prepared(frame: np.ndarray, side: int) -> tuple[np.ndarray, float]:
    """The grey window to search for a kernel of this side, and its noise, on the priors' scale."""
    picture = _grey_window(frame, side)
    with serial_blas():
        noise = estimate_frames([picture], faulty=False).underlying()
        sigma = math.sqrt(np.mean(noise.white_variance(picture)))
    intensity = IntensityMap.fit(sorted_sample(picture), sigma)
    return intensity.forward(picture).clip(-1, 2), sigma / intensity.scale


def _widest_side(shape: tuple[int, ...]) -> int:
    if min(shape[:2]) < _SMALLEST_PICTURE:
        raise ValueError(
            f"{shape[0]} x {shape[1]} pixels are too few to estimate a blur from: it takes "
            f"{_SMALLEST_PICTURE} a side"
        )
    return min(_LARGEST_SIZE, min(shape[:2]) // _PICTURE_IN_SIZES)


def _grey_window(frame: np.ndarray, side: int) -> np.ndarray:
    """The mean of the channels, in the window that has the most edges of a coarse copy."""
    length = max(_WINDOW, _WINDOW_IN_SIZES * side)
    step = math.ceil(max(frame.shape[:2]) / length)
    window = np.s_[:, :]
    if step > 1:
        coarse = ndimage.gaussian_gradient_magnitude(_grey(frame[::step, ::step]), 1.5)
        cells = length // step
        scores = ndimage.uniform_filter(coarse, cells, mode="constant")
        corner = step * np.subtract(np.unravel_index(scores.argmax(), scores.shape), cells // 2)
        top, left = np.minimum(corner, np.subtract(frame.shape[:2], length)).clip(0)
        window = np.s_[top : top + length, left : left + length]
    return _grey(frame[window])


def _grey(frame: np.ndarray) -> np.ndarray:
    values = np.ma.filled(frame.astype(np.float64), np.nan)
    if (missing := missing_values(values, [])) is not None:
        values = fill_holes(np.where(missing, 0, values), missing)
    return np.atleast_3d(values).mean(axis=2)


def _warn_of_doubt(kernel: np.ndarray, others: list[np.ndarray]) -> None:
    shape = (2 * len(kernel),) * 2
    own, *spectra = (fft.rfft2(one / np.linalg.norm(one), shape) for one in (kernel, *others))
    if max(fft.irfft2(own * other.conj(), shape).max() for other in spectra) < _AGREEMENT:
        cause = "the picture has too few clear edges, or its blur is uneven or very large"
    elif 1 - kernel[1:-1, 1:-1].sum() > _RIM:
        cause = f"it may be wider than the {len(kernel)} pixels that were searched"
    else:
        return
    warnings.warn(f"the estimate of the blur is in doubt: {cause}", stacklevel=3)


def _centred(kernel: np.ndarray) -> np.ndarray:
    """The kernel with its centre of mass in the middle, and a rim of zeros.

    The rim shows that it does not wrap around its corners, if it is given back as a PSF.
    """
    offsets = np.argwhere(kernel) - np.rint(ndimage.center_of_mass(kernel)).astype(int)
    reach = abs(offsets).max(axis=0) + 1
    psf = np.zeros(2 * reach + 1)
    psf[tuple((offsets + reach).T)] = kernel[kernel != 0]
    return psf / psf.sum()
