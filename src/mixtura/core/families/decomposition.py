"""Covariances that share a volume, a shape or an orientation (Celeux and Govaert, 1995).

A covariance is ``volume * axes @ diag(shape) @ axes.T``, where the shape's product is 1. As in
mclust, three letters say whether these are Equal, Variable or the Identity.
"""

from dataclasses import dataclass

import numpy as np

from mixtura.core import covariance
from mixtura.core.buffers import read_only
from mixtura.core.moments import scaled

#: From the fewest parameters to the most. The plain types are VII, VVI, EEE and VVV.
NAMES = (
    *("EII", "spherical", "EEI", "VEI", "EVI", "diag", "tied"),
    *("VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "full"),
)
ALIASES = {"VII": "spherical", "VVI": "diag", "EEE": "tied", "VVV": "full"}

# Sweeps of Jacobi rotations for a start.
_FIRST_SWEEPS = 5
# A later step goes on from the last axes, and needs fewer.
_SWEEPS = 2


def parse(name: str) -> tuple[str, "Decomposition | None"]:
    """The covariance type that holds a named model's covariances, and what else constrains them."""
    # The noise of a mixture of factor analysers is diagonal.
    name = "diag" if name == "factor" else ALIASES.get(name, name)
    if name in covariance.TYPES:
        return name, None
    kind = "spherical" if name[1] == "I" else "diag" if name[2] == "I" else "full"
    return kind, Decomposition(*name)


@dataclass(frozen=True)
class Decomposition:
    """What the components share: each field is "E", "V" or "I"."""

    volume: str
    shape: str
    orientation: str

    def n_parameters(self, k: int, d: int) -> int:
        """The free numbers in the covariances of k components in d columns."""
        copies = {"I": 0, "E": 1, "V": k}
        angles = copies[self.orientation] * d * (d - 1) // 2
        return copies[self.volume] + copies[self.shape] * (d - 1) + angles

    def fitted(self, stack: np.ndarray, masses: np.ndarray, last: np.ndarray | None) -> np.ndarray:
        """The allowed stack that best fits a stack of these `masses`, and no worse than `last`."""
        roots = covariance.repaired_roots(stack)
        if self.orientation == "I":
            return self._variances(stack, masses)
        if self.shape == "E" == self.orientation:
            return _proportional(stack, masses)
        if self.orientation == "V":
            # Unlike the matrix's eigenvalues, these stay positive in columns of very unlike scales.
            axes, deviations, _ = np.linalg.svd(roots)
            variances = self._variances(deviations**2, masses)
        else:
            guide, sweeps = (stack, _FIRST_SWEEPS) if last is None else (last, _SWEEPS)
            first = np.linalg.eigh(np.einsum("k,kij->ij", masses, guide))[1]
            axes, variances = self._swept(first, roots, masses, sweeps)
        halves = axes * np.sqrt(variances)[:, None]
        return halves @ halves.mT

    def _swept(
        self, first: np.ndarray, roots: np.ndarray, masses: np.ndarray, sweeps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Shared axes (d, d) and the variances along them, fitted in turn from the `first` axes."""
        # Imported here so that opening a model does not load the compiler.
        from mixtura._kernels.em.axes import sweep

        axes = first.T.copy()
        along = (axes @ roots).swapaxes(0, 1).copy()
        variances = self._variances(np.vecdot(along, along).T, masses)
        for _ in range(sweeps):
            sweep(axes, along, (masses / variances.T).copy())
            variances = self._variances(np.vecdot(along, along).T, masses)
        return axes.T, variances

    def _variances(self, spreads: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """The most likely variances along fixed axes, given the rows' own, (K, d)."""
        if self.volume == "V":
            return spreads if self.shape == "V" else _proportional(spreads, masses)
        if self.shape == "V":
            volumes = np.exp(np.log(spreads).sum(1) / spreads.shape[1])
            return spreads * (masses @ volumes / volumes)[:, None]
        pooled = masses @ spreads
        return np.full(spreads.shape, pooled.mean() if self.shape == "I" else pooled)


def _proportional(stack: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """The most likely multiples of one entry, found by fitting it and its multipliers in turn."""
    from mixtura._kernels.em.volumes import fit_proportional  # Late, as `sweep` is.

    entries = read_only(stack.reshape(*stack.shape[:2], -1))
    volumes = np.ones(len(stack))
    shared, inverse = np.empty((2, *entries.shape[1:]))
    fit_proportional(entries, read_only(masses), volumes, shared, inverse)
    return scaled(shared.reshape(1, *stack.shape[1:]), volumes)
