"""Starts that outliers cannot spoil, for the kinds of mixture that allow for them."""

from collections.abc import Sequence

import numpy as np

from mixtura.core.em.fit import Fit, best_of
from mixtura.core.em.m_step import Finder
from mixtura.core.kinds.extended import weighted_rows
from mixtura.core.mixture import Mixture

# The share of the weight that each further start leaves out.
_TRIMMED = (0.3, 0.15)
# Log-densities that differ by less are equal but for rounding.
_TIE = 1e-4
# In nats: how much thinner a far row is for each column, and a clear lead for each row.
_FAR, _CLEAR = 2.0, 0.05


def trimmed_starts(find: Finder, X: np.ndarray, weights: np.ndarray | None) -> list[Mixture]:
    """Gaussians for all the rows, and then for those where the last were densest.

    Outliers may take a component of the first, but it is a thin one. The first is still needed for
    a true cluster that is thin.
    """
    starts, kept = (
        [find(weights)],
        np.arange(len(X)) if weights is None else np.flatnonzero(weights),
    )
    masses = np.ones(len(X)) if weights is None else weights
    for share in _TRIMMED:
        densities = starts[-1].log_density(X if weights is None else X[kept])
        least = np.quantile(densities, share, weights=masses[kept], method="inverted_cdf")
        trimmed = masses.copy()
        trimmed[kept[densities < least - _TIE]] = 0
        starts.append(find(trimmed))
    return starts


def least_spoiled(heats: Sequence[Fit], X: np.ndarray, weights: np.ndarray | None) -> Fit:
    """The likeliest, if a row far thinner than most counts the same wherever it is put.

    Outliers that are far enough always gain by a component of their own, at the cost of a cluster.
    """
    X, masses = weighted_rows(X, weights)
    densities = np.array([fit.mixture.log_density(X) for fit in heats], np.float64)
    typical = np.quantile(densities[0], 0.5, weights=masses, method="inverted_cdf")
    scores = np.maximum(densities, typical - _FAR * (X.shape[1] + 2)) @ masses / masses.sum()
    return best_of(
        fit for fit, score in zip(heats, scores, strict=True) if score > scores.max() - _CLEAR
    )
