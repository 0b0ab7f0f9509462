"""Finding outliers, also among the rows that are trained on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import OutlierMixin

from mixtura._checks import Seed
from mixtura._progress import Progress
from mixtura.core.mixture import Mixture
from mixtura.core.regression import by_pattern
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.sources import twice
from mixtura.models.applied import SIZES, AppliedMixture, check_share
from mixtura.models.base import unchanged_on_failure
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.intake.rows import chunks_for

# Among many clusters of one size, each has few rows near it, and yet none is unusual.
_BELOW_MEDIAN = 1 / 3
_MOST_SET_ASIDE = 0.25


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
        The share of the training rows that `predict` flags. It changes no score.
    min_support : float, default=0.1
        A group that stands apart is normal if it has this share of the rows, or a third of the
        median row's support. 0 keeps every component, which suits training rows known to be clean.
    smoothing : float, default=1e-3
        This share of each column's variance is added to every component's.
    max_iter, n_init, coreset_size, random_state, n_jobs
        As for `GaussianMixture`.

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

    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: Weights = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Fit to whatever `GaussianMixture.fit` takes. `y` is ignored."""
        check_share(self.contamination, "contamination", 0.5)
        check_share(self.min_support, "min_support", 1)
        check_share(self.smoothing, "smoothing", 1)
        X, sample_weight = twice(X, sample_weight)
        model = self._select(X, sample_weight, progress)
        whole = _smoothed(model.mixture_, self.smoothing * np.diag(_covariance(model.mixture_)))
        kept = ~_rare(whole, self.min_support)
        kind = whole.covariance_type
        covariances = whole.covariances if kind == "tied" else whole.covariances[kept]
        weights = whole.weights[kept]
        with unchanged_on_failure(self):
            self.mixture_ = Mixture(weights / weights.sum(), whole.means[kept], covariances, kind)
            self.set_aside_ = float(whole.weights[~kept].sum())
            self.n_iter_ = model.n_iter_
            self._take_schema(model.schema)
            self.offset_ = self._threshold(X, sample_weight)
        return self

    def fit_predict(
        self,
        X: Data,
        y: object = None,
        sample_weight: Weights = None,
        *,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """`fit`, and then `predict`."""
        X, sample_weight = twice(X, sample_weight)
        self.fit(X, y, sample_weight, progress=progress)
        return np.where(self._per_row(self._scores, X) < self.offset_, -1, 1)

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
        mixture = self.mixture_
        missing = np.isnan(rows)
        scores = mixture.log_density(rows, n_jobs=self.n_jobs).astype(np.float64)
        if missing.any():
            precisions = np.linalg.inv(mixture.full_covariances)
            for own, seen in by_pattern(missing):
                # The mean log-density of the missing cells, given the others and the component.
                block = precisions[:, ~seen][:, :, ~seen] / (2 * math.pi * math.e)
                scores[own] += mixture.weights @ np.linalg.slogdet(block)[1] / 2
        return scores

    def _threshold(self, X: Data, sample_weight: Weights) -> float:
        """Halfway between the last score within the `contamination` and the next."""
        parts = []
        for rows, weights in chunks_for(self, X, sample_weight):
            weights = np.ones(len(rows)) if weights is None else weights
            parts.append([self._scores(rows[weights > 0]), weights[weights > 0]])
        scores, weights = np.hstack(parts)
        scores, places = np.unique(scores, return_inverse=True)
        ends = np.bincount(places, weights).cumsum()
        count = np.searchsorted(ends, (self.contamination + 1e-12) * ends[-1])
        return float(scores[max(count - 1, 0) : count + 1].mean())

    def _densities(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        meta = {
            "covariance_type": self.mixture_.covariance_type,
            "offset": self.offset_,
            "set_aside": self.set_aside_,
        }
        return meta, self.mixture_.arrays()

    def _restore_densities(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
        self.mixture_ = Mixture.from_arrays(arrays, meta["covariance_type"])
        self.offset_ = float(meta["offset"])
        self.set_aside_ = float(meta["set_aside"])
        if not (math.isfinite(self.offset_) and 0 <= self.set_aside_ < 1):
            raise ValueError("its threshold or its share set aside is malformed")
        return self.mixture_.n_features

    def summary(self) -> dict[str, object]:
        own = {"share set aside": round(self.set_aside_, 6), "threshold": round(self.offset_, 6)}
        return self.mixture_.summary() | super().summary() | own


def _smoothed(mixture: Mixture, variances: np.ndarray) -> Mixture:
    """The mixture with independent noise of these variances, (d,), added to its rows."""
    kind = mixture.covariance_type
    noise = variances.mean() if kind == "spherical" else variances
    noise = noise if kind in ("diag", "spherical") else np.diag(noise)
    return Mixture(mixture.weights, mixture.means, mixture.covariances + noise, kind)


def _covariance(mixture: Mixture) -> np.ndarray:
    """That of all the mixture's rows, (d, d)."""
    weights = mixture.weights
    offsets = mixture.means - mixture.weights @ mixture.means
    return np.einsum("k,kij->ij", weights, mixture.full_covariances) + offsets.T * weights @ offsets


def _rare(mixture: Mixture, min_support: float) -> np.ndarray:
    """A mask of the components with little support, (K,).

    Distances are whitened by the whole mixture, so that no unit or correlation counts. A group of a
    share s that stands apart then lies about 1 / sqrt(s) from the rest, however far it really is.
    """
    weights = mixture.weights
    offsets = mixture.means - mixture.weights @ mixture.means
    places = np.linalg.solve(np.linalg.cholesky(_covariance(mixture)), offsets.T).T
    support = np.exp(-cdist(places, places, "sqeuclidean")) @ weights
    median = np.quantile(support, 0.5, weights=weights, method="inverted_cdf")
    order = support.argsort()
    rare = support < min(min_support, _BELOW_MEDIAN * median)
    rare[order] &= weights[order].cumsum() <= _MOST_SET_ASIDE
    return rare
