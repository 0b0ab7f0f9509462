"""The noise's variance by block, colour and frequency, from what the blind gate removed.

A good denoiser removes the posterior mean r of the noise n. What it misses, n - r, is then
uncorrelated with the noisy values y. So E[r y] = E[n y] is the noise's variance, although r itself
is weaker than the noise. That also holds for each cosine coefficient of a block. It is surest where
the restored picture is flat, so each pixel is weighted by that.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from mixtura.imaging.cosine import cosine_transform
from mixtura.imaging.noise.clipped import clipped_moments
from mixtura.imaging.noise.removal import BLOCK_SIDE, Removal, as_blocks
from mixtura.imaging.planar import box_mean

# A pixel counts for half where the restored detail by it has this share of the noise's variance.
_FLAT = 0.03
# A block is left out if more than this share of it was filled in.
_MOST_FILLED = 0.1
# Beyond this clipped share, the variance that is left says little of the noise's.
_MOST_CLIPPED = 0.8
# A border or a bar is this much quieter than the picture's noise, in variance.
_QUIETER = 25
# The rings of the spectrum meet at these distances from zero frequency. Nyquist's is 1.
_RING_EDGES = 0.13, 0.23, 0.36, 0.52, 0.7, 0.9, 1.1
# Below this share of its mean, a variance is not known, and counts as this.
_LEAST_SHARE = 0.01
# In standard errors of a block's variance.
_FAR = 4
TINY = 1e-14


@dataclass(frozen=True)
class Blocks:
    """Blocks (n, C, 16, 16) that show the picture's noise, on the priors' scale."""

    #: r, and y less its smooth part, each times the pixels' weights, whose mean square is 1.
    removed: np.ndarray
    noisy: np.ndarray
    #: (n,): how far each block is trusted, from 0 to 1, and how many pixels it is worth.
    trust: np.ndarray
    sizes: np.ndarray
    #: (n, C): the mean where it is trusted.
    brightness: np.ndarray
    #: (2, n, C): the shares of the variance that clipping at black, and at white, has left.
    left_by_clipping: np.ndarray

    @classmethod
    def of(cls, removals: Sequence[Removal], limits: np.ndarray) -> "Blocks | None":
        """None if there is no such block. `limits` are where the values are cut off."""
        parts = zip(*map(_weighted_blocks, removals), strict=True)
        values, removed, detail, weights = map(np.concatenate, parts)
        is_usable = weights.any((1, 2, 3))
        if not is_usable.any():
            return None
        values, removed, detail, weights = (
            a[is_usable] for a in (values, removed, detail, weights)
        )
        trust = np.mean(weights.astype(np.float64) ** 2, (1, 2, 3)) + TINY
        weights = (weights / np.sqrt(trust)[:, None, None, None]).astype(np.float32)
        shares = weights**2 / BLOCK_SIDE**2
        table = clipped_moments()
        clipped = (np.sum(shares * (values == limit), (2, 3)) for limit in limits)
        left = [
            np.interp(1 - own.clip(0, _MOST_CLIPPED), table.share, table.variance)
            for own in clipped
        ]
        sizes = 1 / (np.sum(shares**2, (1, 2, 3)) + TINY)
        brightness = np.sum(shares * values, (2, 3)).astype(np.float64)
        return cls(
            weights * removed,
            weights * (removed + detail),
            trust,
            sizes,
            brightness,
            np.array(left),
        )

    @property
    def unclipped(self) -> np.ndarray:
        """(n, C): the share of the variance that all clipping has left."""
        return self.left_by_clipping.prod(0)

    @functools.cached_property
    def variances(self) -> np.ndarray:
        """(n, C): each block's estimate."""
        return np.mean(self.removed * self.noisy, (2, 3)).astype(np.float64)

    @functools.cached_property
    def cosines(self) -> list[np.ndarray]:
        """The cosine coefficients of `removed` and of `noisy`, each (n, C, 256)."""
        shape = *self.noisy.shape[:2], -1
        return [cosine_transform(part).reshape(shape) for part in (self.removed, self.noisy)]

    def unclipped_variances(self) -> np.ndarray:
        """(C,): the variance of even noise in each channel, before any clipping."""
        return np.maximum(self.trust @ self.variances / (self.trust @ self.unclipped), TINY)

    def ordinary_share(self) -> float:
        """What is left of even noise's variance without the blocks that stand far above it.

        There the gate has taken texture for noise.
        """
        limits = 1 + _FAR * np.sqrt(2 / self.sizes)
        ratios = self.variances.mean(1) / (self.unclipped * self.unclipped_variances()).mean(1)
        weights = self.trust * self.unclipped.mean(1) * (ratios < limits)
        return float(np.clip(weights @ ratios / (weights.sum() + TINY**2), _LEAST_SHARE, 1))

    def shortfall(self) -> float:
        """By what factor the variances are too low, if the trusted pixels hold only noise."""
        removed = np.mean(self.removed**2, (2, 3))
        return float(np.sum(self.trust @ self.variances) / (np.sum(self.trust @ removed) + TINY**2))

    @property
    def votes(self) -> np.ndarray:
        """(n,): weights for comparing blocks. By `trust` alone, a sky would speak for them all."""
        return np.cbrt(self.trust)

    def misfit(self, expected: np.ndarray) -> float:
        """The nats a value by which these variances (n, C) are less likely than the blocks' own.

        What chance alone would give is taken off.
        """
        ratios = self.variances / np.maximum(expected, TINY)
        costs = (ratios - 1 - np.log(ratios.clip(_LEAST_SHARE))).mean(1) - 1 / self.sizes
        return float(np.average(costs, weights=self.votes)) / 2


def _weighted_blocks(removal: Removal) -> tuple[np.ndarray, ...]:
    """Blocks of y, of r, of the restored picture's detail, and of the pixels' weights."""
    noisy, restored, filled = (np.ascontiguousarray(np.moveaxis(a, 3, 1)) for a in removal)
    finest = restored - box_mean(restored, 3)
    activity = box_mean(np.mean(finest**2, 1, keepdims=True), 3)
    # Taking a smooth part from y leaves E[r y] as it is, and makes it far steadier.
    detail = restored - box_mean(restored, 5)
    pieces = noisy, noisy - restored, detail, activity, filled
    values, removed, detail, activity, filled = (as_blocks(np.moveaxis(a, 1, 3)) for a in pieces)
    whole = 3, 4, 5
    strengths = np.mean(removed**2, whole, keepdims=True)
    weights = (
        strengths / (strengths + activity.clip(0) / _FLAT + TINY) * ~filled.any(3, keepdims=True)
    )

    variances = values.var((4, 5)).mean(3)
    shown = strengths.reshape(variances.shape)[variances > 0]
    quiet = np.median(shown) / _QUIETER if shown.size else math.inf
    is_border = variances <= quiet
    # The blocks beside a border hold a part of it.
    is_near = scipy.ndimage.maximum_filter(is_border, (1, 3, 3))
    weights[is_border if is_near.sum() > 0.9 * is_near.size else is_near] = 0
    # A bar may be narrower than a block.
    down, across = (noisy.var(axis, keepdims=True).mean(1) <= quiet for axis in (2, 3))
    if down.any() or across.any():
        bars = scipy.ndimage.maximum_filter((down | across)[..., None], (1, 17, 17, 1))
        weights[as_blocks(bars)] = 0
    weights[filled.mean(whole) > _MOST_FILLED] = 0
    return tuple(part.reshape(-1, *part.shape[3:]) for part in (values, removed, detail, weights))


class Spectra:
    """The noise's variance by source and ring. Column i of `mixing` is the colour of source i."""

    def __init__(self, blocks: Blocks, mixing: np.ndarray) -> None:
        self.mixing = mixing
        radii = np.hypot(*np.indices((BLOCK_SIDE, BLOCK_SIDE))).ravel() / BLOCK_SIDE
        members = np.digitize(radii, _RING_EDGES)[:, None] == np.arange(len(_RING_EDGES) + 1)
        self._sizes = members.sum(0)
        averages = members / self._sizes
        self.radii = radii @ averages

        removed, noisy = (mixing.T @ part for part in blocks.cosines)
        products = np.tensordot(blocks.trust / blocks.trust.sum(), removed * noisy, 1) @ averages
        self.variances = np.maximum(products, _LEAST_SHARE * max(self.mean(products).mean(), TINY))
        #: How many values the estimates are worth.
        self.size = np.sum(blocks.trust) ** 2 / np.sum(blocks.trust**2 / blocks.sizes) * len(mixing)

    def mean(self, by_ring: np.ndarray) -> np.ndarray:
        """The mean over all frequencies."""
        return by_ring @ self._sizes / self._sizes.sum()
