"""A sparse grid of 8x8 patches over an image: cutting them out, and averaging them back."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mixtura._kernels.patches.grid import (
    AREA,
    SIDE,
    average_patches,
    cut_patches,
    patch_bases,
    patch_means,
)
from mixtura._memory import empty_floats
from mixtura._parallel import split_range
from mixtura.imaging.cosine import cosine_basis

# Below this many rows of pixels, a second thread costs more than it saves.
_GRAIN = 32


def mean_free_basis(channels: int) -> np.ndarray:
    """Orthonormal rows (63 channels, 64 channels): each channel's DCT, less its constant."""
    cosines = cosine_basis(SIDE, np.float64)
    return np.kron(np.eye(channels), np.kron(cosines, cosines)[1:])


def grid_size(length: int, stride: int) -> int:
    """Patches along one side. It suits any offset up to 2 (stride - 1), so passes share a shape."""
    return -(-(length - SIDE + 2 * (stride - 1)) // stride) + 1


@lru_cache(maxsize=256)
def _corners(length: int, stride: int, shift: int) -> np.ndarray:
    return (np.arange(grid_size(length, stride)) * stride - shift).clip(0, length - SIDE)


def base_reach(stride: int) -> int:
    """The grid steps to the nearest patch that does not overlap this one."""
    return -(-SIDE // stride)


class Grid(NamedTuple):
    """Where the patches lie, their noise, and their bases: the means of their surroundings."""

    tops: np.ndarray  # (grid rows,)
    lefts: np.ndarray  # (grid columns,)
    sigmas: np.ndarray  # (n,)
    bases: np.ndarray  # (n, channels)

    @classmethod
    def over(
        cls, planes: np.ndarray, sigma: float | np.ndarray, stride: int, offset: tuple[int, int]
    ) -> "Grid":
        """Of contiguous float32 `planes`, at least 8x8. Patches at the border move inside it."""
        tops, lefts = map(_corners, planes.shape[1:], (stride, stride), offset)
        count = tops.size * lefts.size

        def means_of(image: np.ndarray) -> np.ndarray:
            means = np.empty((tops.size, lefts.size, len(image)), np.float32)
            split_range(
                patch_means, tops.size, image, tops, lefts, means, grain=16 * _GRAIN // stride
            )
            return means

        if isinstance(sigma, np.ndarray):
            sigmas = np.sqrt(means_of(np.square(sigma, dtype=np.float32, order="C")[None])).ravel()
        else:
            sigmas = np.full(count, sigma, np.float32)
        bases = np.empty((count, len(planes)), np.float32)
        patch_bases(means_of(planes), base_reach(stride), bases)
        return cls(tops, lefts, sigmas, bases)


@dataclass(frozen=True)
class Patches:
    """Patches in units of their noise, each less its base."""

    values: np.ndarray  # (n, 64 channels), in the order of the grid's rows
    grid: Grid

    @classmethod
    def cut(cls, planes: np.ndarray, grid: Grid) -> "Patches":
        """Those of `planes`, on a grid that was laid over them."""
        values = empty_floats(len(grid.sigmas), len(planes) * AREA)
        split_range(cut_patches, len(values), planes, tuple(grid), values, grain=8192)
        return cls(values, grid)

    @property
    def sigmas(self) -> np.ndarray:
        return self.grid.sigmas

    def average(self, filtered: np.ndarray, observed: np.ndarray, blend: float) -> np.ndarray:
        """The patch step's average, moved the fraction `blend` of the way back to `observed`.

        `filtered` (n, parts, size) is in the units of `values`, and its parts are added up.
        """
        out = empty_floats(*observed.shape)
        arguments = filtered, tuple(self.grid), observed, np.float32(blend), out
        split_range(average_patches, out.shape[1], *arguments, grain=_GRAIN)
        return out
