"""Rows that would each win a component, as a typing error does. A fit leaves them out."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixtura.core.em.fit import Fit
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.base import Rows
from mixtura.models.intake.table import Table

#: A fit is not made again once it has left out this many rows.
MOST_STRAYS = 5

# A component with fewer rows is no cluster, unless the others have few too.
_LONE = 2.5
_AMPLE = 20
# More lone components are the data's tails, which a broad component should cover.
_MOST_LONE = 3
# In nats, beyond one for each column: how much less dense than the median row a stray is.
_FAR = 15


def strays_of(fit: Fit, rows: Rows, n: float) -> np.ndarray:
    """The positions of the rows that are alone in a component, and far from all the others.

    The rows are worth n as evidence.
    """
    mixture = fit.mixture
    lone = mixture.weights * n < _LONE
    if not 0 < lone.sum() <= _MOST_LONE or n < _AMPLE * len(lone) or mixture.background:
        return np.empty(0, np.intp)
    weights = np.where(lone, 0, mixture.weights)
    others = FiniteMixture(weights / weights.sum(), mixture.family, mixture.n_features)
    used = np.flatnonzero(rows.masses)
    densities = others.infer(rows.positive(), "log_density")
    far = used[densities < np.median(densities) - _FAR - mixture.n_features]
    labels = mixture.infer(rows[far], "labels")
    # Many light rows, as a coreset keeps of a rare cluster, are no typing error.
    lone &= np.bincount(labels, minlength=len(lone)) < _LONE
    return far[lone[labels]]


def without(table: Table, strays: np.ndarray) -> Table:
    """The table with no weight on these rows."""
    weights = np.ones(len(table.rows)) if table.weights is None else table.weights.copy()
    weights[strays] = 0
    return replace(table, weights=weights, strays=(*table.strays, *strays.tolist()))


def stray_level(mixture: FiniteMixture[Any], table: Table) -> float | None:
    """A log-density between those of the table's strays and those of its other rows."""
    if not table.strays:
        return None
    rows = table.described(mixture.n_components, None)
    highest = mixture.infer(rows[np.array(table.strays)], "log_density").max()
    lowest = mixture.infer(rows.positive(), "log_density").min()
    return float(min(lowest, (highest + lowest) / 2))
