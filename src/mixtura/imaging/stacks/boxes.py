"""`BoxMixture`: a mixture over patches of any shape, learned from noisy ones alone.

Patches are rows, in units of their white noise. So each covariance is the identity plus a signal
of low rank, and the eigenvalues of a sample tell how much of that signal is real.
"""

import math
from dataclasses import dataclass

import numpy as np

from mixtura._parallel import ordered_map

# Components are told apart in this many of the patches' principal directions.
_GATE_SIZE = 40
_EM_STEPS = 2
# A split looks at this many of a component's axes.
_SPLIT_AXES = 12


@dataclass(frozen=True)
class Component:
    """A Gaussian of clean patches, with `variances` along the columns of `axes` and none across."""

    count: int
    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray) -> "Component":
        """Keep the axes that stand out of the noise, shrunk as Gavish and Donoho (2017) show."""
        (count, size), mean = rows.shape, rows.mean(axis=0, dtype=np.float64)
        centred = rows - mean
        seen, axes = np.linalg.eigh(centred.T @ centred / count)
        ratio = size / count
        kept = np.flatnonzero(seen > (1 + math.sqrt(ratio)) ** 2)[::-1]
        above = seen[kept] - 1 - ratio
        true = (above + np.sqrt(np.maximum(above**2 - 4 * ratio, 0))) / 2
        alignment = np.maximum((1 - ratio / true**2) / (1 + ratio / true), 0)
        parts = mean, axes[:, kept], true * alignment
        return cls(count, *(np.ascontiguousarray(part, np.float32) for part in parts))

    @property
    def gains(self) -> np.ndarray:
        """Of the Wiener filter, along each axis."""
        return self.variances / (1 + self.variances)


class _Gate:
    """The likeliest of some components, from one matrix product."""

    def __init__(self, components: list[Component]) -> None:
        whiteners, constants = [], []
        for own in components:
            shrink = 1 - 1 / np.sqrt(1 + own.variances)
            whitener = np.eye(len(own.mean)) - own.axes * shrink @ own.axes.T
            whiteners.append(np.vstack([whitener, -own.mean @ whitener]))
            constants.append(np.log1p(own.variances).sum() - 2 * math.log(own.count))
        self.matrix = np.hstack(whiteners).astype(np.float32)
        self.constants = np.array(constants, np.float32)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        labels, rows = [], np.hstack([rows, np.ones((len(rows), 1), np.float32)])
        for start in range(0, len(rows), 256):  # So that the products stay in the cache.
            white = rows[start : start + 256] @ self.matrix
            white = white.reshape(len(white), len(self.constants), -1)
            labels.append((np.einsum("nki,nki->nk", white, white) + self.constants).argmin(axis=1))
        return np.concatenate(labels)


@dataclass(frozen=True)
class BoxMixture:
    """Components over patches of `shape`, and a gate that sees their leading directions."""

    shape: tuple[int, ...]
    basis: np.ndarray
    gate: _Gate
    components: list[Component]

    @classmethod
    def fit(cls, boxes: np.ndarray, groups: list[np.ndarray]) -> "BoxMixture":
        """One component for each group of noisy float32 patches (n, *shape)."""
        rows = boxes.reshape(len(boxes), -1)
        basis = _leading_axes(rows)
        gate = _Gate([Component.fit(rows[group] @ basis) for group in groups])
        components = list(ordered_map(lambda group: Component.fit(rows[group]), groups))
        return cls(boxes.shape[1:], basis, gate, components)

    def filter(self, rows: np.ndarray) -> np.ndarray:
        """Denoise `rows` in place, and return a weight for each: less, the more noise it keeps."""
        labels, weights = self.gate(rows @ self.basis), np.empty(len(rows), np.float32)
        for label in np.unique(labels):
            own, members = self.components[label], np.flatnonzero(labels == label)
            coefficients = (rows[members] @ own.axes - own.mean @ own.axes) * own.gains
            rows[members] = coefficients @ own.axes.T + own.mean
            weights[members] = (1 + own.gains.sum()) ** -0.5
        return weights


def cluster(boxes: np.ndarray, n_components: int) -> list[np.ndarray]:
    """Group noisy patches by hard EM, doubling the components as it goes."""
    rows = boxes.reshape(len(boxes), -1)
    leading, labels = rows @ _leading_axes(rows), np.zeros(len(rows), np.intp)
    found, fewest = [Component.fit(leading)], rows.shape[1] // 2
    for _ in range(math.ceil(math.log2(n_components))):
        for index, own in enumerate(found):
            if own.count > 8 * fewest and own.variances.size:
                members = np.flatnonzero(labels == index)
                labels[members[_one_half(leading[members], own)]] = len(found) + index
        for _ in range(_EM_STEPS):
            found = [Component.fit(leading[group]) for group in _groups(labels, fewest)]
            labels = _Gate(found)(leading)
    return _groups(labels, fewest)


def _leading_axes(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred)[1][:, : -_GATE_SIZE - 1 : -1].copy()


def _groups(labels: np.ndarray, fewest: int) -> list[np.ndarray]:
    """The members of each label that has enough of them."""
    counts = np.bincount(labels)
    enough = np.flatnonzero(counts >= min(max(fewest, 1), counts.max()))
    return [np.flatnonzero(labels == label) for label in enough]


def _one_half(rows: np.ndarray, component: Component) -> np.ndarray:
    """Split along whatever varies most: the rows' places, or their energies."""
    along = (rows - component.mean) @ component.axes[:, :_SPLIT_AXES]
    places = along / np.sqrt(1 + component.variances[:_SPLIT_AXES])
    features = np.hstack([np.log1p(along**2), places])
    features -= features.mean(axis=0)
    return np.asarray(features @ np.linalg.eigh(features.T @ features)[1][:, -1] > 0)
