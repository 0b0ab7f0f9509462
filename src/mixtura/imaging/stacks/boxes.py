"""`BoxMixture`: a mixture over patches of any shape, learned from noisy ones alone.

Patches are rows, in units of their white noise. So each covariance is the identity plus a signal
of low rank, and the eigenvalues of a sample tell how much of that signal is real.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mixtura._kernels.stacks import filter_rows
from mixtura.core.mixture import Mixture
from mixtura.imaging.stacks.gate import Gate

# The rows that suffice for the first few components.
_FIRST_ROWS = 8000
# A split looks at this many of a component's axes.
_SPLIT_AXES = 24


@dataclass(frozen=True)
class Component:
    """A Gaussian of clean patches, with `variances` along the columns of `axes` and none across."""

    count: float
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
        return cls(count, mean, axes[:, kept], true * alignment)


@dataclass(frozen=True)
class BoxMixture:
    """Wiener filters for patches, and a gate that sees the patches' leading directions."""

    basis: np.ndarray
    gate: Gate
    #: The means, every component's axes as rows with their gains, and where each one's end.
    filters: tuple[np.ndarray, ...]
    #: A filter counts for less, the more noise it lets through.
    weights: np.ndarray

    @classmethod
    def of(cls, found: list[Component], gate_size: int) -> "BoxMixture":
        """Lay components out for the kernels."""
        shares = np.array([own.count for own in found]) / sum(own.count for own in found)
        means = np.array([own.mean for own in found])
        roots = [own.axes * np.sqrt(shares[k] * own.variances) for k, own in enumerate(found)]
        spread = np.hstack([*roots, (means - shares @ means).T * np.sqrt(shares)])
        basis = np.linalg.eigh(spread @ spread.T)[1][:, : -gate_size - 1 : -1].astype(np.float32)
        gate = _gate(
            [replace(own, mean=own.mean @ basis, axes=basis.T @ own.axes) for own in found]
        )
        gains = [own.variances / (1 + own.variances) for own in found]
        parts = [own.mean for own in found], np.vstack([own.axes.T for own in found])
        filters = (np.ascontiguousarray(part, np.float32) for part in (*parts, np.hstack(gains)))
        ends = np.cumsum([0, *map(len, gains)])
        weights = np.array([(1 + own.sum()) ** -0.5 for own in gains], np.float32)
        return cls(basis, gate, (*filters, ends), weights)

    def filter(self, rows: np.ndarray) -> np.ndarray:
        """Denoise `rows` in place, and return the weight of each."""
        labels = self.gate(rows @ self.basis)
        filter_rows(rows, labels, *self.filters)
        return np.asarray(self.weights[labels])


def cluster(rows: np.ndarray, n_components: int, gate_size: int, growth: float) -> list[np.ndarray]:
    """Group noisy patches by hard EM. Each round of splits gives `growth` times the components."""
    order = np.random.default_rng(0).permutation(len(rows))
    leading, fewest = (rows @ _leading_axes(rows, gate_size))[order], max(1, rows.shape[1] // 2)
    found = [Component.fit(leading[:_FIRST_ROWS])]
    for _ in range(math.ceil(math.log(n_components, growth))):
        room = min(n_components - len(found), math.ceil((growth - 1) * len(found)))
        # A few components need only a few of the rows.
        some = leading[: max(_FIRST_ROWS, len(rows) * (len(found) + room) // n_components)]
        labels = _gate(found)(some)
        counts = np.bincount(labels, minlength=len(found))
        # A split can gain most where many patches hold much signal.
        signals = [np.log1p(own.variances).sum() for own in found]
        stakes = counts * (counts > 4 * fewest) * signals
        for index in np.argsort(stakes)[::-1][: min(room, np.count_nonzero(stakes))]:
            members = np.flatnonzero(labels == index)
            labels[members[_one_half(some[members], found[index])]] = len(found) + index
        found = [Component.fit(some[group]) for group in _groups(labels, fewest)]
        if len(some) < len(rows) / 2:  # A second step, while that is cheap.
            found = [Component.fit(some[group]) for group in _groups(_gate(found)(some), fewest)]
    return [order[group] for group in _groups(_gate(found)(leading), fewest)]


def _gate(found: list[Component]) -> Gate:
    """The gate for noisy rows."""
    counts = np.array([own.count for own in found])
    noisy = [own.axes * own.variances @ own.axes.T + np.eye(len(own.mean)) for own in found]
    return Gate(Mixture(counts / counts.sum(), [own.mean for own in found], noisy))


def _leading_axes(rows: np.ndarray, count: int) -> np.ndarray:
    some = rows[:: len(rows) // _FIRST_ROWS + 1]
    centred = some - some.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred)[1][:, : -count - 1 : -1].copy()


def _groups(labels: np.ndarray, fewest: int) -> list[np.ndarray]:
    """The members of each label that has enough of them."""
    counts = np.bincount(labels)
    groups = np.split(np.argsort(labels.astype(np.int16), kind="stable"), counts.cumsum()[:-1])
    return [group for group in groups if len(group) >= min(fewest, counts.max())]


def _one_half(rows: np.ndarray, component: Component) -> np.ndarray:
    """Split along whatever varies most: the rows' places, or their energies."""
    along = (rows - component.mean) @ component.axes[:, :_SPLIT_AXES]
    places = along / np.sqrt(1 + component.variances[:_SPLIT_AXES])
    features = np.hstack([np.log1p(along**2), places])
    features -= features.mean(axis=0)
    return np.asarray(features @ np.linalg.eigh(features.T @ features)[1][:, -1] > 0)
