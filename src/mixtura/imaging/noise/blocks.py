"""The sample of square blocks in which an image's noise is measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mixtura.imaging.intensity import WILDEST, IntensityMap
from mixtura.imaging.interpolation import smooth
from mixtura.imaging.noise.clipped import clipped_moments

#: Large blocks show a noise's spectrum. Strips fit along edges, and between lines of print.
SIDE = 16
LARGE, STRIP = (SIDE, SIDE), (2, 8)

FEWEST_BLOCKS = 8
_MOST_BLOCKS = 768
_MOST_OVERLAP = 6
_MOST_MISSING = 0.12
_MOST_CLIPPED = 0.6
_MOST_REPEATS = 0.6
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Blocks:
    """Blocks on the priors' scale, with NaN where a value is missing."""

    #: (n, C, height, width)
    pixels: np.ndarray
    #: (n, C): the brightness of each block or, for a strip, of the block that it was cut from.
    means: np.ndarray

    @classmethod
    def cut(cls, frames: Sequence[np.ndarray], intensity: IntensityMap) -> "Blocks":
        """Large blocks, spread evenly over the frames and at every phase of a JPEG file's grid."""
        parts = [np.empty((0, math.prod(frames[0].shape[2:]), *LARGE), np.float32)]
        for frame in (np.atleast_3d(frame) for frame in frames if min(frame.shape[:2]) >= SIDE):
            windows = sliding_window_view(frame, LARGE, axis=(0, 1))
            rows, columns = windows.shape[:2]
            count = min(_MOST_BLOCKS // len(frames), _MOST_OVERLAP * rows * columns // SIDE**2)
            turns = np.arange(count) + 0.5
            tops, lefts = turns * rows / max(count, 1), turns * _GOLDEN % 1 * columns
            chosen = windows[tops.astype(int), lefts.astype(int)]
            with np.errstate(over="ignore"):
                parts.append(intensity.forward(np.where(np.isfinite(chosen), chosen, np.nan)))
        pixels = np.concatenate(parts).clip(-WILDEST, WILDEST)
        pixels = pixels[np.isnan(pixels).mean(axis=(2, 3)).max(axis=1) <= _MOST_MISSING]
        return cls(pixels, np.nanmean(pixels, axis=(2, 3)))

    def __len__(self) -> int:
        return len(self.pixels)

    def where(self, kept: np.ndarray) -> "Blocks":
        return Blocks(self.pixels[kept], self.means[kept])

    def planes(self) -> np.ndarray:
        """The pixels as (height, width, n * C)."""
        return np.ascontiguousarray(np.moveaxis(self.pixels.reshape(-1, *LARGE), 0, 2))

    def less(self, marked: np.ndarray) -> "Blocks":
        """With values missing where they are `marked`, in the layout of `planes`."""
        pixels = np.where(np.moveaxis(marked, 2, 0).reshape(self.pixels.shape), np.nan, self.pixels)
        return Blocks(pixels, np.nanmean(pixels, axis=(2, 3)))

    def strips(self) -> "Blocks":
        """Two strips across each large block, and two down it, which are transposed."""
        across, down = self.pixels, self.pixels.mT
        parts = [across[..., :2, :8], across[..., 9:11, 8:], down[..., 4:6, 8:], down[..., 14:, :8]]
        pixels = np.stack(parts, axis=1).reshape(-1, self.pixels.shape[1], *STRIP)
        whole = np.isfinite(pixels).all(axis=(1, 2, 3))
        return Blocks(pixels[whole], self.means.repeat(len(parts), axis=0)[whole])

    def without(self, blanks: np.ndarray) -> "Blocks":
        """Less the blocks in which a whole row or column is padding, of one of these values."""
        padded = np.zeros(len(self), bool)
        for equal in (self.pixels == blank for blank in np.unique(blanks)):
            if equal.any():
                whole = equal.all(axis=1)
                padded |= whole.all(axis=1).any(axis=1) | whole.all(axis=2).any(axis=1)
        return self.where(~padded)

    def clipped(self, low: float, high: float) -> np.ndarray:
        """(n, C): the share of the values that are at these limits."""
        return ((self.pixels <= low) | (self.pixels >= high)).mean(axis=(2, 3))

    def evened(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Mean-free blocks with the variance that holes and clipping took put back; their means."""
        cut = self.clipped(low, high)
        usable = (cut <= _MOST_CLIPPED).all(axis=1)
        pixels, table = self.pixels[usable], clipped_moments()
        missing = np.isnan(pixels)
        kept = np.interp(1 - cut[usable], table.share, table.variance)
        # Clipped noise has heavy tails, so the floor of its blocks' energies lies a little low.
        kept *= 1 - 0.1 * cut[usable]
        kept *= 1 - missing.mean(axis=(2, 3))
        if missing.any():
            known = np.where(missing, 0, pixels).T
            around = smooth(known) / np.maximum(smooth(1 - missing.T.astype(np.float32)), 1e-3)
            pixels = np.where(missing, around.T, pixels)
        pixels = pixels - pixels.mean(axis=(2, 3), keepdims=True)
        return pixels / np.sqrt(kept, dtype=np.float32)[..., None, None], self.means[usable]

    def look_drawn(self) -> bool:
        """Whether most neighbours are exactly equal, which is so in graphics and never in noise."""
        some = self.pixels[:: len(self) // 128 + 1]
        if some.size == 0:
            return False
        # Clipping and low photon counts make equal neighbours too, but only at the extremes.
        inside = ((some != np.nanmin(some)) & (some != np.nanmax(some))).any(axis=1)
        for lines, counted in ((some, inside), (some.swapaxes(2, 3), inside.swapaxes(1, 2))):
            equal = (lines[..., 1:] == lines[..., :-1]).all(axis=1)[counted[..., 1:]]
            if equal.size and equal.mean() > _MOST_REPEATS:
                return True
        return False
