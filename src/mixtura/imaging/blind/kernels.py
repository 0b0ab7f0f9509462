"""Fitting a blur's kernel to a picture's clear edges, from coarse to fine.

Under a prior that allows texture, the likeliest scene is the blurred picture itself. So the scene
is held to be a cartoon, with a price on each pixel of an edge (Xu, Zheng and Jia, 2013).
Pictures are grey float32 on the priors' scale, and kernels are squares of odd side.
"""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import fft, ndimage

_STEP, _COARSEST_SIDE = 2**0.5, 5
_ROUNDS, _KERNEL_STEPS = 6, 100
_GROWTH, _TIGHTEST = 3.0, 100.0
# The price of a rough kernel: outright, and as a share of the edges' energy.
_ROUGHNESS = 2.0, 0.02
# A kernel drops values below this share of its peak, and specks below this share of its main part.
_FAINT, _SPECK = 0.03, 0.05
# An edge costs at least this many noise variances, or the noise would be drawn too.
_NOISE_PRICE = 6.0
_JUDGING_PRICE, _FLAT = 1e-3, 0.01
_LAPLACIAN = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], np.float32)


class Search(NamedTuple):
    """An edge's price falls from `first` to `last`, and the strongest `share` of pixels count."""

    first: float
    last: float
    share: float


def coarse_to_fine(picture: np.ndarray, sigma: float, side: int, search: Search) -> np.ndarray:
    """The kernel that one search ends with."""
    count = max(0, math.ceil(math.log(side / _COARSEST_SIDE, _STEP))) + 1
    prices = np.geomspace(search.first, search.last, count * _ROUNDS).reshape(count, _ROUNDS)
    kernel = np.array([[0, 0.1, 0], [0.1, 0.6, 0.1], [0, 0.1, 0]], np.float32)
    for level in range(count):
        factor = _STEP ** (level + 1 - count)
        size = round(picture.shape[1] * factor), round(picture.shape[0] * factor)
        small = np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC))
        kernel = _enlarged(kernel, _STEP if level else 1, math.ceil(side * factor) | 1)
        for price in np.maximum(prices[level], _NOISE_PRICE * (sigma * factor) ** 2).tolist():
            kernel = refitted(_cartoon(small, kernel, price)[0], small, kernel, search.share)
    return kernel


def cost(picture: np.ndarray, sigma: float, kernel: np.ndarray) -> float:
    """The misfit and the edges of the best cartoon. It ranks kernels, but favours no blur."""
    price, reach = max(_JUDGING_PRICE, _NOISE_PRICE * sigma**2), len(kernel) // 2
    (scene, blurred), inner = _cartoon(picture, kernel, price), np.s_[reach:-reach, reach:-reach]
    edges = np.count_nonzero(np.hypot(*_gradients(scene))[inner] > _FLAT)
    return float(np.sum((blurred - picture)[inner] ** 2) + price * edges)


def refitted(
    scene: np.ndarray, picture: np.ndarray, kernel: np.ndarray, share: float
) -> np.ndarray:
    """The kernel that best turns the strongest `share` of a scene's gradients into a picture's."""
    side, reach = len(kernel), len(kernel) // 2
    shape = [fft.next_fast_len(length + reach, real=True) for length in picture.shape]
    # Nearer the border, an edge's blur is partly out of sight.
    edges = _gradients(scene)[:, reach : -reach - 1, reach : -reach - 1]
    strengths = np.hypot(*edges)
    spectra = fft.rfft2(edges * (strengths >= np.quantile(strengths, 1 - share)), shape)
    lags, middle = np.arange(1 - side, side), np.s_[side - 2 : side + 1]
    own = fft.irfft2((abs(spectra) ** 2).sum(axis=0), shape)[np.ix_(lags, lags)]
    own[middle, middle] += (_ROUGHNESS[0] + _ROUGHNESS[1] * own.max()) * _LAPLACIAN
    cross = fft.irfft2((spectra.conj() * fft.rfft2(_gradients(picture), shape)).sum(axis=0), shape)
    fitted = _least_squares(own, cross[:side, :side], kernel)
    return _pruned(fitted) if edges.any() and fitted.any() else kernel


def _enlarged(kernel: np.ndarray, factor: float, side: int) -> np.ndarray:
    """The kernel magnified about its centre of mass, which goes to the middle."""
    offsets = (np.indices((side, side)) - side // 2) / factor
    places = offsets + np.reshape(ndimage.center_of_mass(kernel), (2, 1, 1))
    larger = ndimage.map_coordinates(kernel, places, order=1, mode="grid-constant")
    return larger / larger.sum()


def _gradients(picture: np.ndarray) -> np.ndarray:
    return np.stack([np.roll(picture, -1, axis) - picture for axis in (0, 1)])


def _wrapped(picture: np.ndarray, border: int) -> np.ndarray:
    """The picture in the corner of a periodic canvas, fading from each edge to the opposite one."""
    for _ in range(2):
        gap = fft.next_fast_len(len(picture) + 2 * border, real=True) - len(picture)
        shares = np.linspace(0, 1, gap + 2, dtype=np.float32)[1:-1, None]
        picture = np.concatenate([picture, picture[-1] + shares * (picture[0] - picture[-1])]).T
    return np.ascontiguousarray(picture)


def _transfer(kernel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    padded = np.zeros(shape, np.float32)
    padded[: len(kernel), : len(kernel)] = kernel
    return fft.rfft2(np.roll(padded, -(len(kernel) // 2), (0, 1)))


def _cartoon(
    picture: np.ndarray, kernel: np.ndarray, price: float
) -> tuple[np.ndarray, np.ndarray]:
    """The scene that fits best at this price for an edge, by splitting, and that scene blurred."""
    scene = _wrapped(picture, len(kernel))
    shape, spectrum, tie = scene.shape, fft.rfft2(scene), 2 * price
    transfer, roughness = _transfer(kernel, shape), abs(_transfer(_LAPLACIAN, shape))
    data, power = transfer.conj() * spectrum, abs(transfer) ** 2
    while tie < _TIGHTEST:
        edges = _gradients(scene)
        edges *= edges[0] ** 2 + edges[1] ** 2 > price / tie
        pull = np.roll(edges[0], 1, 0) - edges[0] + np.roll(edges[1], 1, 1) - edges[1]
        spectrum = (data + tie * fft.rfft2(pull)) / (power + tie * roughness)
        scene, tie = fft.irfft2(spectrum, shape), tie * _GROWTH
    seen = np.s_[: picture.shape[0], : picture.shape[1]]
    return scene[seen], fft.irfft2(transfer * spectrum, shape)[seen]


def _least_squares(own: np.ndarray, cross: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Minimise k . (own * k) / 2 - k . cross for k >= 0, by accelerated projection."""
    side = len(kernel)
    shape = (fft.next_fast_len(2 * side - 1, real=True),) * 2
    transfer, inside = fft.rfft2(own, shape), np.s_[side - 1 : 2 * side - 1]
    rate, ahead = 1 / abs(transfer).max(), kernel
    for step in range(_KERNEL_STEPS):
        slope = fft.irfft2(transfer * fft.rfft2(ahead, shape), shape)[inside, inside] - cross
        kernel, previous = np.maximum(ahead - rate * slope, 0), kernel
        ahead = kernel + step / (step + 3) * (kernel - previous)
    return kernel


def _pruned(kernel: np.ndarray) -> np.ndarray:
    """Without its faint haze and its stray specks, and summing to 1."""
    labels, _ = ndimage.label(kernel > _FAINT * kernel.max(), np.ones((3, 3)))
    masses = np.bincount(labels.ravel(), kernel.ravel())
    masses[0] = 0
    kept = kernel * (masses[labels] > _SPECK * masses.max())
    return kept / kept.sum()
