"""The flat Gaussian mixture as a scikit-learn estimator."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mixtura._archive import Archive
from mixtura._checks import Seed, check_count, generator
from mixtura._files import PathLike
from mixtura._progress import Progress, silent
from mixtura.core import covariance
from mixtura.core.em.loop import Fit
from mixtura.core.mixture import Mixture
from mixtura.models.base import MixtureEstimator, unchanged_on_failure
from mixtura.models.diagnosis import warn_about
from mixtura.models.gaussian import saving
from mixtura.models.gaussian.fitting import Fitting, stand_ins
from mixtura.models.gaussian.options import check_parameters
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.intake.reading import read_table
from mixtura.models.intake.rows import checked_rows, chunks_for
from mixtura.models.intake.table import Table


class GaussianMixture(MixtureEstimator):
    """A Gaussian mixture fitted by weighted EM, in place of scikit-learn's `GaussianMixture`.

    `X` may be an array, a memory map, a data frame, a file path or several, an iterable of chunks,
    or a Dask collection. NaN and masked cells are missing values. `sample_weight` counts how often
    each row occurs; for frames and files it may be the name of a column.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less.
    reg_covar : "auto", float or array of shape (d,), default="auto"
        Added to the variances. "auto" is at most a millionth of each column's own variance.
    max_iter : int, default=100
    n_init : int, default=1
        The number of starts. The most likely result is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How a start is found, on standardised columns and a sample of the rows.
    weights_init, means_init, precisions_init : array, optional
        Parts of the start, in the shapes of the attributes.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
        Whether `fit` goes on from the previous fit.
    verbose : int, default=0
        1 prints the starts and iterations, and 2 adds times and likelihoods.
    verbose_interval : int, default=10
    algorithm : {"exact", "truncated"}, default="exact"
        "truncated" scores only 64 likely components for each row while fitting. It pays from
        several hundred components.
    coreset_size : int, optional
        Fit on a weighted summary of about this many rows.
    refine_passes : int, default=1
        EM iterations over all the rows after a fit on a coreset of `coreset_size`.
    client : dask.distributed.Client, optional
        The cluster that passes over the data run on.
    n_jobs : int, optional
        Threads; by default one for each core. The result does not depend on it.

    Attributes
    ----------
    mixture_ : Mixture
        The fitted density.
    weights_ : array of shape (K,)
    means_ : array of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : array
        (K, d, d) if full, (d, d) if tied, (K, d) if diagonal and (K,) if spherical.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood at the last iteration; `lower_bounds_` lists every iteration's.
    n_recovered_ : int
        How many components collapsed and were re-seeded.
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
        Only if the columns had names.

    Examples
    --------
    >>> from mixtura import GaussianMixture
    >>> X = [[0.0], [1.0], [2.0], [20.0], [21.0], [22.0]]
    >>> model = GaussianMixture(2, random_state=0).fit(X, sample_weight=[1, 1, 1, 3, 3, 3])
    >>> sorted(model.weights_.round(2).tolist())
    [0.25, 0.75]
    """

    _FORMAT_VERSION = 1
    # What `partial_fit` has seen, and the scores among which `select_mixture` chose this model.
    _stream: Any = None
    _selection: dict[str, list[Any]] | None = None
    _criterion = "bic"
    _mixture: Mixture | None = None

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: Any = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "exact",
        coreset_size: int | None = None,
        refine_passes: int = 1,
        client: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.algorithm = algorithm
        self.coreset_size = coreset_size
        self.refine_passes = refine_passes
        self.client = client
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, progress: Progress | None = None
    ) -> Self:
        """Fit to X (n, d). `y` is ignored; `progress` is called as (stage, done, total or None)."""
        check_parameters(self)
        rng, progress = generator(self.random_state), progress or silent
        with unchanged_on_failure(self):
            table = read_table(self, X, sample_weight, rng, progress)
            warn_about(*self._fit_table(table, rng, progress), table)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return each row's most probable component, (n,)."""
        if isinstance(X, Iterator):
            raise ValueError("fit_predict reads X twice, which an iterator does not allow")
        self.fit(X, y, sample_weight)
        return self._per_row(Mixture.predict, X, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a chunk of rows (n, d), and refit on a summary of all the chunks so far.

        The chunks may come in any order and size. After `fit`, draws from the fitted mixture stand
        for the earlier rows. The model stays unfitted until every column has had a value.
        """
        from mixtura.models.stream import CoresetStream

        check_parameters(self)
        rng, fitted = generator(self.random_state), self.__sklearn_is_fitted__()
        with unchanged_on_failure(self):
            first = self._stream is None
            chunk = checked_rows(self, X, sample_weight, reset=first and not fitted, min_rows=0)
            if len(chunk[0]) == 0:
                return self
            if first:
                self._stream = CoresetStream(
                    self.coreset_size, n_components=self.n_components, random_state=rng
                )
                if fitted and hasattr(self, "_weight"):
                    self._stream.update(*stand_ins(self.mixture_, self._weight, rng))
            self._stream = copy(self._stream).update(*chunk)
            summary = self._stream.coreset()
            table = Table(summary.points, summary.weights)
            if not np.isnan(table.columns[0]).any():
                table.check()
                fit = Fitting(self, table, rng, silent).update(self.mixture_ if fitted else None)
                self._adopt(fit, table.weight)
        return self

    @property
    def mixture_(self) -> Mixture:
        """The fitted density. It follows any edit of `weights_`, `means_` or `covariances_`."""
        check_is_fitted(self)
        parts, known = (self.weights_, self.means_, self.covariances_), self._mixture
        if known is not None and all(map(np.array_equal, parts, known._arrays().values())):
            return known
        return Mixture(*parts, self.covariance_type)

    @lazy_on_dask
    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable component, (n,)."""
        return self._per_row(Mixture.predict, X)

    @lazy_on_dask
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each component's posterior probability for each row, (n, K)."""
        return self._per_row(Mixture.responsibilities, X)

    @lazy_on_dask
    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row's observed cells, (n,)."""
        return self._per_row(Mixture.log_density, X)

    def impute(self, X: Any) -> Any:
        """A copy of X with each missing cell replaced by its mean given the rest of its row.

        A pandas frame comes back as a frame, and anything else as an array (n, d).
        """
        completed = self._per_row(Mixture.impute, X)
        if not hasattr(X, "iloc") or hasattr(X, "__dask_graph__"):
            return completed
        frame = X.copy()
        for j in np.flatnonzero(X.isna().any()):
            frame.isetitem(j, completed[:, j])
        return frame

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean log-density of the rows."""
        likelihood, weight = self._likelihood(X, sample_weight)
        return likelihood / weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion, with the total weight as n. Lower is better."""
        likelihood, weight = self._likelihood(X, sample_weight)
        return -2 * likelihood + self.mixture_.n_parameters * math.log(weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self._likelihood(X, sample_weight)[0] + 2 * self.mixture_.n_parameters

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows in random order. Return them, (n, d), and their components, (n,)."""
        mixture = self.mixture_
        check_count(n_samples, "n_samples")
        return mixture.sample(n_samples, generator(self.random_state))

    def save(self, path: PathLike) -> None:
        """Write a file that `mixtura.load` opens. `partial_fit` can go on from it."""
        saving.to_archive(self).write(path)

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in ("weights_", "means_", "covariances_"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit_table(
        self, table: Table, rng: np.random.Generator, progress: Progress
    ) -> tuple[Fit, np.ndarray]:
        """Fit on checked rows. Return the outcome and the floor that it had."""
        table.check(self.n_components)
        fitting = Fitting(self, table, rng, progress)
        if self.warm_start and self.__sklearn_is_fitted__():
            fit = fitting.resume(self.mixture_, getattr(self, "lower_bound_", -math.inf))
        else:
            fit = fitting.fresh()
        fit = fitting.finish(fit)
        self._adopt(fit, table.weight)
        self._stream = None
        return fit, fitting.floor

    def _adopt(self, fit: Fit, weight: float) -> None:
        mixture, kind = fit.mixture, fit.mixture.covariance_type
        self._mixture, self._weight, self._selection = mixture, weight, None
        self.weights_, self.means_, self.covariances_ = map(np.array, mixture._arrays().values())
        whiteners = mixture._whiteners
        self.precisions_ = covariance.unstacked(covariance.inverses(whiteners), kind)
        upper = whiteners if mixture._diagonal else whiteners.mT
        self.precisions_cholesky_ = covariance.unstacked(upper, kind).copy()
        self.converged_, self.n_iter_, self.n_recovered_ = fit.converged, fit.n_iter, fit.recovered
        self.lower_bound_, self.lower_bounds_ = fit.lower_bound, fit.lower_bounds

    def _per_row(
        self, method: Callable[..., np.ndarray], X: Any, sample_weight: Any = None
    ) -> np.ndarray:
        mixture, chunks = self.mixture_, chunks_for(self, X, sample_weight)
        parts = [method(mixture, rows, n_jobs=self.n_jobs) for rows, _ in chunks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The weighted sum of the rows' log-densities, and of their weights."""
        mixture, likelihood, weight = self.mixture_, 0.0, 0.0
        for rows, weights in chunks_for(self, X, sample_weight):
            if weights is None:
                weights = np.ones(len(rows))
            elif not weights.all():
                rows, weights = rows[weights > 0], weights[weights > 0]
            likelihood += float((weights * mixture.log_density(rows, n_jobs=self.n_jobs)).sum())
            weight += float(weights.sum())
        if weight == 0:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        return likelihood, weight

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        return saving.from_archive(cls, archive)

    def _summary(self) -> dict[str, object]:
        summary = self.mixture_._summary()
        if hasattr(self, "feature_names_in_"):
            summary["columns"] = ", ".join(self.feature_names_in_)
        return summary | {
            "rows": f"{self._weight:,.10g}",
            "iterations": self.n_iter_,
            "converged": self.converged_,
            "mean log-likelihood": round(self.lower_bound_, 6),
        }
