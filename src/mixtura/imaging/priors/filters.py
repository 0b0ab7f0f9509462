"""A mixture over patches as a bank of Wiener filters."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mixtura._kernels.patches.grid import AREA, SIDE
from mixtura._kernels.patches.wiener import apply_filters, sort_choices
from mixtura._kernels.vectors.product import pack
from mixtura._memory import empty_floats
from mixtura._parallel import split_range
from mixtura.core.mixture import Mixture
from mixtura.imaging.priors.patches import Patches, mean_free_basis

# The mixture says nothing of a patch's mean, and this variance lets it through unchanged.
_MEAN_VARIANCE = 1e6
_MIN_VARIANCE = 1e-12


Matrices = TypeVar("Matrices", bound=Any)


def orthonormalised(axes: Matrices) -> Matrices:
    """Arrays or tensors that are nearly orthonormal, with their error squared (Newton-Schulz)."""
    return 1.5 * axes - 0.5 * axes @ (axes.mT @ axes)


@dataclass(frozen=True)
class Components:
    """A mixture of mean-free patches, with each covariance as its principal axes.

    The axes are in pixels. The first of them, one a channel, are the patch's means; the others
    follow by falling variance.
    """

    weights: np.ndarray  # (k,)
    axes: np.ndarray  # (k, size, size), one axis a column
    variances: np.ndarray  # (k, size), along the axes
    centres: np.ndarray  # (k, size), along the axes

    @classmethod
    def of(cls, mixture: Mixture) -> "Components":
        """Decompose a mixture over the coefficients of `mean_free_basis`."""
        count, dimension = mixture.means.shape
        channels = dimension // (AREA - 1)
        variances, vectors = np.linalg.eigh(mixture.full_covariances)
        variances = np.maximum(variances[:, ::-1], _MIN_VARIANCE)
        vectors = vectors[:, :, ::-1]
        flat = np.kron(np.eye(channels), np.full((AREA, 1), 1 / SIDE))
        axes = np.broadcast_to(flat, (count, *flat.shape)), mean_free_basis(channels).T @ vectors
        centres = np.einsum("ki,kij->kj", mixture.means, vectors)
        lead = (0, 0), (channels, 0)
        return cls(
            np.array(mixture.weights, np.float64),
            np.concatenate(axes, axis=2).astype(np.float32),
            np.pad(variances, lead, constant_values=_MEAN_VARIANCE).astype(np.float32),
            np.pad(centres, lead).astype(np.float32),
        )

    @property
    def channels(self) -> int:
        return self.axes.shape[1] // AREA

    def mixture(self) -> Mixture:
        """The inverse of `of`, to float32 precision."""
        shape = slice(self.channels, None)
        vectors = mean_free_basis(self.channels) @ self.axes[:, :, shape]
        covariances = vectors * self.variances[:, None, shape] @ vectors.swapaxes(1, 2)
        means = np.einsum("kij,kj->ki", vectors, self.centres[:, shape])
        return Mixture(self.weights, means, (covariances + covariances.swapaxes(1, 2)) / 2)


@dataclass(frozen=True)
class Choice:
    """A gate's answer for each of n patches."""

    components: np.ndarray  # (n, blended)
    shares: np.ndarray  # (n, blended), summing to 1
    codes: np.ndarray  # (n, any): what else the filters are told


@dataclass(frozen=True)
class FilterBank:
    """Every component's Wiener filter, for any noise level, laid out for the kernels.

        x = m + U diag(s / (s + sigma^2)) U' (y - m)

    for a component with the mean m, the axes U and the variances s (Zoran and Weiss, 2011).
    """

    axes: np.ndarray
    inverses: np.ndarray
    centres: np.ndarray
    spectra: np.ndarray  # (k, size) log-variances
    modes: np.ndarray  # How a gate's code moves the spectra.
    boost: np.ndarray  # (size,) the part of a coefficient's own square that counts as variance

    @classmethod
    def of(cls, components: Components) -> "FilterBank":
        """The mixture's own filters."""
        count, size = components.variances.shape
        spectra = np.log(components.variances)
        modes = np.empty((count, 0, size))
        return cls.packed(components.axes, components.centres, spectra, modes)

    @classmethod
    def packed(
        cls,
        axes: np.ndarray,
        centres: np.ndarray,
        spectra: np.ndarray,
        modes: np.ndarray,
        rough: bool = False,
    ) -> "FilterBank":
        """Filters whose spectra (k, size) a code moves along `modes` (k, code, size)."""
        centres, spectra = (np.array(part, np.float32, order="C") for part in (centres, spectra))
        boost = np.zeros(axes.shape[1], np.float32)
        return cls(pack(axes, rough), pack(axes.mT, rough), centres, spectra, pack(modes), boost)

    def __call__(self, patches: Patches, choice: Choice) -> np.ndarray:
        """Each chosen filter's estimate, times its share: (n, blended, size)."""
        chosen = choice.components, choice.shares, choice.codes
        return self.apply(self.arguments(patches.values, patches.sigmas, *chosen))

    def arguments(
        self,
        values: np.ndarray,
        sigmas: np.ndarray,
        components: np.ndarray,
        shares: np.ndarray,
        codes: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        """What both the filtering kernel and its gradient read."""
        ends = np.zeros(len(self.spectra), np.int64)
        order = np.empty(components.size, np.int64)
        sort_choices(components.ravel(), ends, order)
        bank = self.axes, self.inverses, self.centres, self.spectra, self.modes, self.boost
        return order, ends, values, sigmas, shares, codes, *bank

    def apply(self, arguments: tuple[np.ndarray, ...]) -> np.ndarray:
        """Run the filtering kernel."""
        order, _, values, *_ = arguments
        out = empty_floats(len(values), len(order) // len(values), values.shape[1])
        split_range(apply_filters, len(order), *arguments, out, grain=256)
        return out
