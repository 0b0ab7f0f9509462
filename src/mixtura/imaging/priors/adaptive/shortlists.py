"""`ShortlistGate`: the likeliest component of each patch, found without trying them all."""

import math

import numpy as np

from mixtura._parallel import split_range
from mixtura.core.backend import cpu_backend
from mixtura.core.mixture import Mixture

# More regions, told apart by more columns, have shorter lists but take longer to look up.
_REGIONS = 32
_COLUMNS = 4
# The draws from each component. More of them make longer lists, which miss fewer rows.
_DRAWS = 256
# Up to this many components, lists save little. There is then one region, and the choice is exact.
_FEW_COMPONENTS = 64
# A component does not fit a row whose squared distance is this many deviations above the mean of
# its chi-squared law. Less sends more rows to all the components, which is slower and surer.
_MISFIT_DEVIATIONS = 2.5
# The rows that are worth a thread.
_TASK_ROWS = 2048


class ShortlistGate:
    """argmax_k log pi_k + log N(row; m_k, S_k), over a shortlist of the components.

    A few of the components divide the first few columns into regions, as the coarse quantiser of an
    inverted index does. A region's shortlist has every component that reaches it with one of its
    draws, however rare that component is. A row that none of them fits tries them all.
    """

    def __init__(self, mixture: Mixture) -> None:
        count = mixture.n_components
        self._n_regions = _REGIONS if count > _FEW_COMPONENTS else 1
        self._exact = _ExactGate(mixture)
        if self._n_regions == 1:
            return
        means = mixture.means[:, :_COLUMNS]
        covariances = mixture.covariances[:, :_COLUMNS, :_COLUMNS]
        # From the commonest component to the rarest, evenly.
        leaders = np.argsort(-mixture.weights)[np.linspace(0, count - 1, _REGIONS, dtype=int)]
        weights = mixture.weights[leaders] / mixture.weights[leaders].sum()
        self._region_of = _ExactGate(Mixture(weights, means[leaders], covariances[leaders]))

        normals = np.random.default_rng(0).standard_normal((_DRAWS, means.shape[1]))
        draws = np.vstack(means[:, None] + normals @ np.linalg.cholesky(covariances).mT)
        reached = np.zeros((_REGIONS, count), bool)
        reached[self._region_of(draws), np.arange(count).repeat(_DRAWS)] = True
        reached[np.arange(_REGIONS), leaders] = True
        self._classify = cpu_backend().grouped_classifier(
            mixture.family.gaussians, mixture.log_weights, list(map(np.flatnonzero, reached))
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The component of each row."""
        label = self._exact if self._n_regions == 1 else self._shortlisted
        labels = np.empty(len(rows), np.intp)

        def fill(start: int, stop: int) -> None:
            labels[start:stop] = label(rows[start:stop])

        split_range(fill, len(rows), grain=_TASK_ROWS)
        return labels

    def _shortlisted(self, rows: np.ndarray) -> np.ndarray:
        regions = self._region_of(rows[:, :_COLUMNS])
        order = np.argsort(regions.astype(np.uint8), kind="stable")  # Bytes get a radix sort.
        ends = np.bincount(regions, minlength=_REGIONS).cumsum()
        grouped = rows.take(order, axis=0)
        found, half_distances = self._classify(grouped, ends)
        d = rows.shape[1]
        misfits = np.flatnonzero(2 * half_distances > d + _MISFIT_DEVIATIONS * math.sqrt(2 * d))
        found[misfits] = self._exact(grouped[misfits])
        labels = np.empty_like(found)
        labels[order] = found
        return labels


class _ExactGate:
    """The same, with every component on one list."""

    def __init__(self, mixture: Mixture) -> None:
        self._classify = cpu_backend().grouped_classifier(
            mixture.family.gaussians, mixture.log_weights, [np.arange(mixture.n_components)]
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._classify(rows, np.array([len(rows)]))[0]
