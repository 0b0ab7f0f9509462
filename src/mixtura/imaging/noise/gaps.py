"""Small print has no flat block, and passes for correlated noise. Its gaps show the real noise."""

from dataclasses import dataclass

import numpy as np

from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.noise.blocks import Blocks
from mixtura.imaging.noise.curve import NoiseCurve

_FLAT_SHARE = 0.08
_FEWEST_BLOCKS = 16
# A flat block holds ink if it varies this much on the priors' scale, and mostly downwards.
_LEAST_VARIANCE, _MOST_SKEWNESS = 0.04**2, -0.5
# Values of `Gaps.quiet` below which there are gaps at all, and below which they can be measured.
_PRESENT, _CLEAR = 0.67, 0.4
# A row with this many times the median energy was no gap after all.
_OUTLIER = 4.0


@dataclass(frozen=True)
class Gaps:
    """The quietest row, or the quietest column, of each block of a page."""

    #: Their variance over that of all the rows. Noise alone gives about 1.
    quiet: float
    #: (n, C)
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def find(cls, blocks: Blocks) -> "Gaps | None":
        """None unless the blocks are full of dark print."""
        pixels = blocks.pixels[blocks.usable.all(axis=1)]
        if len(pixels) < _FEWEST_BLOCKS or not _all_inked(pixels.mean(axis=1)):
            return None
        gaps = min(cls._in_rows(pixels), cls._in_rows(pixels.mT), key=lambda found: found.quiet)
        return gaps if gaps.quiet < _PRESENT else None

    @classmethod
    def _in_rows(cls, pixels: np.ndarray) -> "Gaps":
        """Half of a row's pairs of pixels choose it and the others measure it, to avoid a bias."""
        squares = (pixels[..., 1::2] - pixels[..., ::2]) ** 2 / 2
        quietest = squares[..., ::2].sum(axis=(1, 3)).argmin(axis=1)
        rows = np.arange(len(pixels)), slice(None), quietest
        variances = squares[rows][..., 1::2].mean(axis=2)
        quiet = float((variances.mean() + 1e-16) / (squares.mean() + 1e-16))
        return cls(quiet, pixels[rows].mean(axis=2), variances)

    def curve(self, intensity: IntensityMap) -> NoiseCurve | None:
        """One point a channel, or None if the noise is so strong that whole blocks do better."""
        if self.quiet > _CLEAR:
            return None
        energies = self.variances.mean(axis=1)
        kept = energies <= _OUTLIER * np.median(energies)
        variance = np.maximum(self.variances[kept].mean(axis=0, dtype=float), 1e-16)
        return NoiseCurve(
            channel=np.arange(len(variance)),
            mean=intensity.backward(self.means[kept].mean(axis=0)),
            variance=variance * intensity.scale**2,
            error=np.full(len(variance), max(kept.sum() ** -0.5, 0.04)),
            trust=np.ones(len(variance)),
        )


def _all_inked(grey: np.ndarray) -> bool:
    """Whether even the flattest of these blocks hold dark marks."""
    centred = grey - grey.mean(axis=(1, 2), keepdims=True)
    variances = np.mean(centred**2, axis=(1, 2)) + 1e-16
    flat = np.argsort(variances)[: max(_FEWEST_BLOCKS, round(_FLAT_SHARE * len(grey)))]
    skewness = np.mean(centred[flat] ** 3, axis=(1, 2)) / variances[flat] ** 1.5
    return bool(
        np.median(variances[flat]) > _LEAST_VARIANCE and np.median(skewness) < _MOST_SKEWNESS
    )
