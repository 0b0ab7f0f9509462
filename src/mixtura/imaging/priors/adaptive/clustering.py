"""Grouping noisy patches by hard EM, from one component to many by splitting."""

import math

import numpy as np

from mixtura.imaging.priors.adaptive.spiked import (
    SpikedGaussian,
    fit_groups,
    noisy_gate,
    principal_axes,
)

# The rows that suffice for the principal axes and the first few components. More only take longer.
_FIRST_ROWS = 8000
# A split looks at this many of a component's axes, the widest ones.
_SPLIT_AXES = 24
# A group is split only if it has this many times the rows of the smallest that is kept.
_LEAST_SPLIT = 4


def cluster(rows: np.ndarray, n_components: int, n_axes: int, growth: float) -> list[np.ndarray]:
    """The indices of the members of each of up to `n_components` groups of whitened patches.

    This is classification EM (Celeux and Govaert, 1992), on the first `n_axes` principal
    components. Each row goes wholly to argmax_k log pi_k + log N(row; m_k, S_k + I), and each S_k
    is then a `SpikedGaussian`'s. Before each M-step, splits give `growth` times as many components,
    as in Linde, Buzo and Gray (1980). It is never run to convergence: speed matters more.
    """
    order = np.random.default_rng(0).permutation(len(rows))
    sample = rows[:: len(rows) // _FIRST_ROWS + 1]
    centred = sample - sample.mean(axis=0)
    X = (rows @ principal_axes(centred.T @ centred, n_axes))[order]
    fewest = max(1, rows.shape[1] // 2)

    def maximise(batch: np.ndarray, labels: np.ndarray) -> list[SpikedGaussian]:
        return fit_groups(batch, _groups(labels, fewest))

    components = [SpikedGaussian.fit(X[:_FIRST_ROWS])]
    for _ in range(math.ceil(math.log(n_components, growth))):
        count = len(components)
        n_splits = min(n_components - count, math.ceil((growth - 1) * count))
        # A few components need only a few of the rows.
        batch = X[: max(_FIRST_ROWS, len(X) * (count + n_splits) // n_components)]
        labels = noisy_gate(components)(batch)
        for k in _worth_splitting(components, labels, fewest)[:n_splits]:
            members = np.flatnonzero(labels == k)
            labels[members[_one_half(batch[members], components[k])]] = count + k
        components = maximise(batch, labels)
        if len(batch) < len(X) / 2:  # A second iteration, while that is cheap.
            components = maximise(batch, noisy_gate(components)(batch))
    return [order[group] for group in _groups(noisy_gate(components)(X), fewest)]


def _groups(labels: np.ndarray, fewest: int) -> list[np.ndarray]:
    """The members of each label that has enough of them."""
    counts = np.bincount(labels)
    order = np.argsort(labels.astype(np.int16), kind="stable")  # Short integers get a radix sort.
    groups = np.split(order, counts.cumsum()[:-1])
    return [group for group in groups if len(group) >= min(fewest, counts.max())]


def _worth_splitting(
    components: list[SpikedGaussian], labels: np.ndarray, fewest: int
) -> np.ndarray:
    """Their indices, the best first: a split can gain most where many rows hold much signal."""
    counts = np.bincount(labels, minlength=len(components))
    log_determinants = [np.log1p(component.variances).sum() for component in components]
    priorities = counts * (counts > _LEAST_SPLIT * fewest) * log_determinants
    return np.argsort(priorities)[::-1][: np.count_nonzero(priorities)]


def _one_half(rows: np.ndarray, component: SpikedGaussian) -> np.ndarray:
    """Split along whatever varies most: the rows' coefficients, or the energies of those."""
    coefficients = (rows - component.mean) @ component.axes[:, :_SPLIT_AXES]
    standardised = coefficients / np.sqrt(1 + component.variances[:_SPLIT_AXES])
    features = np.hstack([np.log1p(coefficients**2), standardised])
    features -= features.mean(axis=0)
    return np.asarray(features @ principal_axes(features.T @ features, 1)[:, 0] > 0)
