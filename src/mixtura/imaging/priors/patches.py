"""A sparse grid of 8x8 patches over an image: cutting them out, and averaging them back."""

from dataclasses import dataclass

import numpy as np

from mixtura._kernels.patches.grid import AREA, SIDE, average_patches, cut_patches, patch_means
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


def base_reach(stride: int) -> int:
    """The grid steps to the nearest patch that does not overlap this one."""
    return -(-SIDE // stride)


@dataclass(frozen=True)
class Patches:
    """Patches in units of their noise, each less its base: the mean of its surroundings."""

    values: np.ndarray  # (n, 64 channels), in the order of the grid's rows
    sigmas: np.ndarray  # (n,)
    bases: np.ndarray  # (n, channels)
    tops: np.ndarray  # (grid rows,)
    lefts: np.ndarray  # (grid columns,)

    @classmethod
    def cut(
        cls, planes: np.ndarray, sigma: float | np.ndarray, stride: int, offset: tuple[int, int]
    ) -> "Patches":
        """Cut contiguous float32 `planes`, at least 8x8. Patches at the border move inside it."""
        channels = len(planes)
        tops, lefts = (
            np.clip(np.arange(grid_size(length, stride)) * stride - shift, 0, length - SIDE)
            for length, shift in zip(planes.shape[1:], offset, strict=True)
        )
        count, grain = tops.size * lefts.size, _GRAIN // stride

        def means_of(image: np.ndarray) -> np.ndarray:
            means = np.empty((tops.size, lefts.size, len(image)), np.float32)
            split_range(patch_means, tops.size, image, tops, lefts, means, grain=16 * grain)
            return means

        if isinstance(sigma, np.ndarray):
            sigmas = np.sqrt(means_of(np.square(sigma, dtype=np.float32, order="C")[None])).ravel()
        else:
            sigmas = np.full(count, sigma, np.float32)
        values = empty_floats(count, channels * AREA)
        bases = np.empty((count, channels), np.float32)
        arguments = planes, tops, lefts, means_of(planes), base_reach(stride), sigmas, bases, values
        split_range(cut_patches, tops.size, *arguments, grain=grain)
        return cls(values, sigmas, bases, tops, lefts)

    def average(
        self,
        filtered: np.ndarray,
        codes: np.ndarray,
        observed: np.ndarray,
        blend: float,
        centred: np.ndarray | None = None,
    ) -> np.ndarray:
        """The patch step's average, moved the fraction `blend` of the way back to `observed`.

        `filtered` (n, parts, size) is in the units of `values`, and its parts are added up.
        `codes` ends with the logits of each patch's 64 pixel weights, or has no columns.
        `centred` is what was filtered, if that was not `values`.
        """
        out = empty_floats(*observed.shape)
        grid = self.tops, self.lefts, self.sigmas, self.bases
        inputs = self.values, self.values[:0] if centred is None else centred
        arguments = filtered, *inputs, *grid, codes, observed, np.float32(blend), out
        split_range(average_patches, out.shape[1], *arguments, grain=_GRAIN)
        return out
