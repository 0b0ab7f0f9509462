"""Gaussians of low rank under white noise, and the Wiener filters of a mixture of them.

Patches are rows, in units of their noise, which is white. So a component's covariance is the
identity plus a signal of low rank: the spiked covariance model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from mixtura._kernels.patches.any_shape import apply_low_rank_filters
from mixtura._parallel import split_map
from mixtura.core.backend import cpu_backend, label_moments
from mixtura.core.mixture import Mixture
from mixtura.imaging.priors.adaptive.shortlists import ShortlistGate

# A `Mixture` must have some variance in every direction. This is a part of the noise's.
_VARIANCE_FLOOR = 1e-6
# An axis with less than this part of the noise's variance has too small a gain to be worth using.
_NEGLIGIBLE_VARIANCE = 0.01
# Components are fitted together up to so many columns in all. Fewer would spend the time in Python,
# and more would leave threads idle.
_BATCH_COLUMNS = 256


@dataclass(frozen=True)
class SpikedGaussian:
    """Clean patches, which have `variances` along the columns of `axes` and none across them."""

    #: In proportion to its mixing weight.
    count: float
    mean: np.ndarray  # (d,)
    axes: np.ndarray  # (d, rank)
    variances: np.ndarray  # (rank,)

    @classmethod
    def fit(cls, rows: np.ndarray) -> "SpikedGaussian":
        """From noisy rows."""
        return fit_groups(rows, [np.arange(len(rows))])[0]

    @classmethod
    def shrunk(
        cls, count: int, mean: np.ndarray, eigenvalues: np.ndarray, axes: np.ndarray
    ) -> "SpikedGaussian":
        """From the sample covariance of n noisy rows, by shrinking its rising eigenvalues.

        With g = d / n, noise alone gives eigenvalues up to (1 + sqrt(g))^2. A larger one, l, comes
        from a signal of variance s, where l = (1 + s) (1 + g / s). Its eigenvector has a squared
        cosine of c = (1 - g / s^2) / (1 + g / s) with the true axis, so it gets the variance s c.

        Gavish and Donoho (2017), "Optimal shrinkage of singular values".
        """
        ratio = len(mean) / count
        kept = np.flatnonzero(eigenvalues > (1 + math.sqrt(ratio)) ** 2)[::-1]
        excess = eigenvalues[kept] - 1 - ratio
        signal = (excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2
        squared_cosines = np.maximum((1 - ratio / signal**2) / (1 + ratio / signal), 0)
        return cls(count, mean, axes[:, kept], signal * squared_cosines)

    @property
    def covariance(self) -> np.ndarray:
        """That of the clean patches."""
        return self.axes * self.variances @ self.axes.T

    def mapped(self, matrix: np.ndarray) -> "SpikedGaussian":
        """That of ``rows @ matrix``. Its axes need not be orthonormal."""
        return replace(self, mean=self.mean @ matrix, axes=matrix.T @ self.axes)


def fit_groups(rows: np.ndarray, groups: Sequence[np.ndarray]) -> list[SpikedGaussian]:
    """A component for each group of the rows."""

    def fitted(some: Sequence[np.ndarray]) -> list[SpikedGaussian]:
        counts = [len(group) for group in some]
        labels = np.arange(len(some)).repeat(counts)
        members = rows.take(np.concatenate(some), axis=0)
        moments = label_moments(cpu_backend(), members, labels, len(some))
        spectra, axes = np.linalg.eigh(moments.spreads)
        return list(map(SpikedGaussian.shrunk, counts, moments.means, spectra, axes))

    step = max(1, _BATCH_COLUMNS // rows.shape[1])
    batches = [groups[start : start + step] for start in range(0, len(groups), step)]
    return list(chain(*split_map(fitted, batches)))


def to_mixture(components: Sequence[SpikedGaussian], floor: np.ndarray) -> Mixture:
    """The mixture of these components, with the matrix `floor` added to every covariance."""
    means = [component.mean for component in components]
    covariances = [component.covariance + floor for component in components]
    return Mixture(_mixing_weights(components), means, covariances)


def clean_mixture(components: Sequence[SpikedGaussian], unwhitener: np.ndarray) -> Mixture:
    """The mixture of the clean patches ``rows @ unwhitener``."""
    floor = _VARIANCE_FLOOR * unwhitener.T @ unwhitener
    return to_mixture([component.mapped(unwhitener) for component in components], floor)


def whitened_components(mixture: Mixture, whitener: np.ndarray) -> list[SpikedGaussian]:
    """The inverse of `clean_mixture`, for the noise that `whitener` makes white."""
    all_variances, all_axes = np.linalg.eigh(whitener.T @ mixture.full_covariances @ whitener)
    components = []
    for k, (variances, axes) in enumerate(zip(all_variances, all_axes, strict=True)):
        kept = variances > _NEGLIGIBLE_VARIANCE
        mean = mixture.means[k] @ whitener
        components.append(SpikedGaussian(mixture.weights[k], mean, axes[:, kept], variances[kept]))
    return components


def noisy_gate(components: Sequence[SpikedGaussian]) -> ShortlistGate:
    """The gate for rows that hold the noise too."""
    return ShortlistGate(to_mixture(components, np.eye(len(components[0].mean))))


def principal_axes(scatter: np.ndarray, count: int) -> np.ndarray:
    """The eigenvectors of the `count` largest eigenvalues, as columns, the largest first."""
    return np.linalg.eigh(scatter)[1][:, ::-1][:, :count].copy()


class LowRankFilters:
    """Each patch y through the Wiener filter of its likeliest component.

        x = m + U diag(s / (1 + s)) U' (y - m)

    The gate sees only the mixture's first `gate_size` principal components. Unlike a `FilterBank`,
    this takes patches of any size, and its work is in proportion to each component's rank.
    """

    def __init__(self, components: Sequence[SpikedGaussian], gate_size: int) -> None:
        weights = _mixing_weights(components)
        means = np.array([component.mean for component in components])
        # The whole mixture's covariance is root @ root.T: that within components, and between them.
        within = [c.axes * np.sqrt(weights[k] * c.variances) for k, c in enumerate(components)]
        between = (means - weights @ means).T * np.sqrt(weights)
        root = np.hstack([*within, between])
        self._basis = principal_axes(root @ root.T, gate_size).astype(np.float32)
        self._gate = noisy_gate([component.mapped(self._basis) for component in components])

        gains = [component.variances / (1 + component.variances) for component in components]
        axes = np.vstack([component.axes.T for component in components])
        self._means = np.ascontiguousarray(means, np.float32)
        self._axes = np.ascontiguousarray(axes, np.float32)
        self._gains = np.hstack(gains).astype(np.float32)
        self._starts = np.cumsum([0, *map(len, gains)])
        # A filter counts for less in the average of the patches, the more noise it lets through.
        self._confidences = np.array([(1 + own.sum()) ** -0.5 for own in gains], np.float32)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Denoise float32 `rows` in place, and return the weight that each should be given."""
        labels = self._gate(rows @ self._basis)
        apply_low_rank_filters(rows, labels, self._means, self._axes, self._gains, self._starts)
        return np.asarray(self._confidences[labels])


def _mixing_weights(components: Sequence[SpikedGaussian]) -> np.ndarray:
    counts = np.array([component.count for component in components])
    return np.asarray(counts / counts.sum())
