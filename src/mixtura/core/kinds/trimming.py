"""Starts that outliers cannot spoil, for the kinds of mixture that allow for them."""

import numpy as np

from mixtura.core.em.m_step import Finder
from mixtura.core.mixture import Mixture

# The share of the weight that each further start leaves out.
_TRIMMED = (0.3, 0.15)
# Log-densities that differ by less are equal but for rounding.
_TIE = 1e-4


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
