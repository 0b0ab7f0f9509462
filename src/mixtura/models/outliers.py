"""Finding outliers, also among the rows that are trained on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, clone

from mixtura._checks import Seed
from mixtura._progress import Progress, silent
from mixtura.core.normality import normal_part, typical_scores
from mixtura.core.product_mixture import ProductMixture
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.sources import twice
from mixtura.models.applied import (
    SIZES,
    AppliedMixture,
    check_share,
    density_in,
    density_state,
)
from mixtura.models.base import unchanged_on_failure
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.intake.rows import chunks_for
from mixtura.models.intake.table import Table
from mixtura.models.intake.weights import Tally
from mixtura.models.latent.columns import Columns

# With more rows than this for each parameter, a fit flatters them by under a hundredth of a nat.
_ROWS_PER_PARAMETER = 100
_FOLDS = 10
_MOST_CELLS = 1 << 24


class MixtureOutlierDetector(OutlierMixin, AppliedMixture):
    """Scores rows by their density under a Gaussian mixture whose rare components are set aside.

    Anomalies that resemble each other get a component of their own, where the density is high. So
    after the fit, each component's *support* is found: the weight of the components near it, on the
    scale of the whole table. Those with little are removed.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, 2, 4, 8, 16)
    covariance_type : str or sequence of str, default="full"
        Of several sizes or types, BIC chooses.
    contamination : float, default=0.1
        The share of new rows like the training rows that `predict` flags. It changes no score.
    min_support : float, default=0.1
        A group that stands apart is normal if it has this share of the rows, or a third of the
        median row's support. 0 keeps every component, which suits training rows known to be clean.
    smoothing : float, default=1e-3
        This share of each column's variance is added to every component's.
    max_iter, n_init, coreset_size, random_state, n_jobs, weight_type
        As for `GaussianMixture`.
    columns : dict or str, optional
        As for `LatentClassMixture`, which is fitted if any column is categorical or a count.

    Attributes
    ----------
    mixture_ : Mixture
        The density of normal rows.
    set_aside_ : float
        The weight of the components that were removed: at most 0.25.
    offset_ : float
        Rows that score below it are outliers.
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import MixtureOutlierDetector
    >>> rng = np.random.default_rng(0)
    >>> X = np.vstack([rng.normal(0, 1, (950, 2)), rng.normal(9, 0.1, (50, 2))])
    >>> MixtureOutlierDetector(random_state=0).fit(X).predict([[0, 0], [9, 9]])
    array([ 1, -1])
    """

    def __init__(
        self,
        n_components: int | Sequence[int] = SIZES,
        *,
        covariance_type: str | Sequence[str] = "full",
        contamination: float = 0.1,
        min_support: float = 0.1,
        smoothing: float = 1e-3,
        max_iter: int = 100,
        n_init: int = 1,
        coreset_size: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        columns: Columns = None,
        weight_type: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.contamination = contamination
        self.min_support = min_support
        self.smoothing = smoothing
        self.max_iter = max_iter
        self.n_init = n_init
        self.coreset_size = coreset_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.columns = columns
        self.weight_type = weight_type

    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: Weights = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Fit to whatever `GaussianMixture.fit` takes. `y` is ignored."""
        self._fit(X, sample_weight, progress)
        return self

    def _fit(self, X: Data, sample_weight: Weights, progress: Progress | None) -> float:
        """Return the threshold for these rows themselves."""
        check_share(self.contamination, "contamination", 0.5)
        check_share(self.min_support, "min_support", 1)
        check_share(self.smoothing, "smoothing", 1)
        X, sample_weight = twice(X, sample_weight, self.wanted_categories)
        model = self._select(X, sample_weight, progress)
        with unchanged_on_failure(self):
            self.mixture_, self.set_aside_ = normal_part(
                model.mixture_, self.smoothing, self.min_support
            )
            self.n_iter_ = model.n_iter_
            self._take_schema(model.schema)
            return self._set_threshold(model, X, sample_weight)

    def fit_predict(
        self,
        X: Data,
        y: object = None,
        sample_weight: Weights = None,
        *,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """`fit`, and then flag the share `contamination` of these rows themselves."""
        X, sample_weight = twice(X, sample_weight, self.wanted_categories)
        offset = self._fit(X, sample_weight, progress)
        return np.where(self._per_row(self._scores, X) < offset, -1, 1)

    @lazy_on_dask
    def score_samples(self, X: Data) -> np.ndarray:
        """Each row's log-density, (n,), which is low for an outlier.

        A missing cell counts as a typical one, so that rows with gaps compare with the others.
        """
        return self._per_row(self._scores, X)

    @lazy_on_dask
    def decision_function(self, X: Data) -> np.ndarray:
        """`score_samples` less `offset_`, (n,): negative for an outlier."""
        return self.score_samples(X) - self.offset_

    @lazy_on_dask
    def predict(self, X: Data) -> np.ndarray:
        """-1 for each outlier and 1 for each other row, (n,)."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        return typical_scores(self.mixture_, rows, self.n_jobs)

    def _set_threshold(self, model: Any, X: Data, sample_weight: Weights) -> float:
        """Set that for new rows, and return that for these, which a fit may flatter."""
        few = _ROWS_PER_PARAMETER * self.mixture_.n_parameters
        parts, chunks, cells = [], [], 0
        for rows, given in chunks_for(self, X, sample_weight):
            weights = np.ones(len(rows)) if given is None else given
            rows, weights = rows[weights > 0], weights[weights > 0]
            parts.append([self._scores(rows), weights])
            cells += rows.size
            chunks += [rows] if cells <= _MOST_CELLS else []
        scores, weights = np.hstack(parts)
        self.offset_ = own = _threshold(scores, weights, self.contamination)
        tally = Tally.of(scores, weights)
        n = tally.evidence(self.weight_type)
        if not 2 * _FOLDS <= n <= few or cells > _MOST_CELLS:
            return own
        counted = tally.whole and tally.are_counts(self.weight_type)
        scores, weights = self._held_out(model, np.concatenate(chunks), weights, counted)
        share = self.contamination
        flagged = weights[scores < self.offset_].sum() / weights.sum()
        # Within its standard error, a difference is the folds' own noise.
        if flagged > share + math.sqrt(max(share, 1 / n) * (1 - share) / n):
            self.offset_ = _threshold(scores, weights, share)
        return own

    def _held_out(
        self, model: Any, rows: np.ndarray, weights: np.ndarray, counted: bool
    ) -> np.ndarray:
        """The rows' scores under refits without them, and their weights, (2, m)."""
        # Sorted rows are dealt out in turn, so repeating a row is the same as weighting it.
        order = np.lexsort(rows.T)
        rows, weights = rows[order], weights[order]
        ends = np.r_[0, weights.cumsum()] if counted else np.arange(len(rows) + 1)
        twin = clone(model)
        twin.set_schema(model.schema)
        if isinstance(self.mixture_, ProductMixture):
            twin.columns = self.mixture_.family.variables
        parts = []
        for fold in range(_FOLDS):
            held = np.diff((ends + fold) // _FOLDS) * (1 if counted else weights)
            table = Table(rows, weights - held, model.schema)
            mixture = self.mixture_
            if table.n_rows and not np.isnan(table.columns[0]).any():
                fitting = twin.fitting(table, np.random.default_rng(0), silent)
                twin.adopt(fitting.finish(fitting.resume(model.density_)), table.weight)
                mixture = normal_part(twin.mixture_, self.smoothing, self.min_support)[0]
            parts.append([typical_scores(mixture, rows[held > 0], self.n_jobs), held[held > 0]])
        return np.hstack(parts)

    def _densities(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        meta = {
            **density_state(self.mixture_),
            "offset": self.offset_,
            "set_aside": self.set_aside_,
        }
        return meta, self.mixture_.arrays()

    def _restore_densities(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
        self.mixture_ = density_in(meta, arrays)
        self.offset_ = float(meta["offset"])
        self.set_aside_ = float(meta["set_aside"])
        if not (math.isfinite(self.offset_) and 0 <= self.set_aside_ < 1):
            raise ValueError("its threshold or its share set aside is malformed")
        return self.mixture_.n_features

    def summary(self) -> dict[str, object]:
        own = {"share set aside": round(self.set_aside_, 6), "threshold": round(self.offset_, 6)}
        return self.mixture_.summary() | super().summary() | own


def _threshold(scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """Halfway between the last score within this `share` of the weight and the next."""
    scores, places = np.unique(scores, return_inverse=True)
    ends = np.bincount(places, weights).cumsum()
    count = np.searchsorted(ends, (share + 1e-12) * ends[-1])
    return float(scores[max(count - 1, 0) : count + 1].mean())
