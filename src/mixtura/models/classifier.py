"""Classifying rows with a mixture for each class."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from mixtura._checks import Seed, finite_array
from mixtura._progress import Progress, silent
from mixtura.core.columns import column_moments
from mixtura.core.mixture import Mixture
from mixtura.io.tables.chunks import Chunk, Data, Source, Weights
from mixtura.io.tables.labels import split_labels
from mixtura.io.tables.sources import as_source, is_source
from mixtura.models.applied import SIZES, AppliedMixture, check_share, rereadable
from mixtura.models.base import unchanged_on_failure
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.intake.rows import checked_rows, set_features

_LEAST_SMOOTHING = 1e-9


class MixtureClassifier(ClassifierMixin, AppliedMixture):
    """Mixture discriminant analysis: Bayes' rule, with a Gaussian mixture for each class.

    A missing cell is integrated out, in training and in prediction.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, 2, 4, 8, 16)
    covariance_type : str or sequence of str, default="full"
        Of several sizes or types, BIC chooses for each class.
    smoothing : float, default=1e-3
        This share of each column's variance over all classes is added to every component's. Raise
        it if a class has few rows for its columns.
    max_iter, n_init, coreset_size, random_state, n_jobs
        As for `GaussianMixture`, for each class.

    Attributes
    ----------
    classes_ : array of shape (C,)
        The labels that have any weight.
    priors_ : array of shape (C,)
        Their shares of the weight.
    mixtures_ : list of Mixture
    n_iter_ : array of shape (C,)

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import MixtureClassifier
    >>> X = np.random.default_rng(0).normal([-9, 0, 9], size=(100, 3)).reshape(-1, 1)
    >>> model = MixtureClassifier(random_state=0).fit(X, ["outer", "inner", "outer"] * 100)
    >>> model.predict([[1.0], [8.0]]).tolist()
    ['inner', 'outer']
    """

    _KIND = "MixtureClassifier"

    def __init__(
        self,
        n_components: int | Sequence[int] = SIZES,
        *,
        covariance_type: str | Sequence[str] = "full",
        smoothing: float = 1e-3,
        max_iter: int = 100,
        n_init: int = 1,
        coreset_size: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.smoothing = smoothing
        self.max_iter = max_iter
        self.n_init = n_init
        self.coreset_size = coreset_size
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Data,
        y: ArrayLike | str,
        sample_weight: Weights = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Fit to whatever `GaussianMixture.fit` takes, if it gives its rows again in one order.

        `y` holds a label for each row or, for frames and files, names their column.
        """
        check_share(self.smoothing, "smoothing", 1)
        if y is None:
            raise ValueError("MixtureClassifier requires y to be passed, but the target y is None")
        X, y, sample_weight = split_labels(X, y, sample_weight)
        with unchanged_on_failure(self):
            if is_source(X):
                source = as_source(*rereadable(X, sample_weight))
                set_features(self, source.n_features, source.names)
            else:
                source = as_source(*checked_rows(self, X, sample_weight, reset=True))
            self._fit(source, _checked_labels(y), progress or silent)
        return self

    @lazy_on_dask
    def predict_log_proba(self, X: Data) -> np.ndarray:
        """The log of each class's probability for each row, (n, C)."""
        return self._per_row(self._log_posterior, X)

    @lazy_on_dask
    def predict_proba(self, X: Data) -> np.ndarray:
        """Each class's probability for each row, (n, C)."""
        return self._per_row(lambda rows: np.exp(self._log_posterior(rows)), X)

    @lazy_on_dask
    def predict(self, X: Data) -> np.ndarray:
        """Each row's most probable class, (n,)."""
        return self._per_row(lambda rows: self.classes_[self._log_posterior(rows).argmax(1)], X)

    def _fit(self, source: Source, y: np.ndarray, progress: Progress) -> None:
        classes, codes = np.unique(y, return_inverse=True)
        totals, variances = _survey(source, codes)
        present, self._varying = np.flatnonzero(totals), variances > 0
        # The floor follows the whole table, since a class may be constant in a column.
        least = variances[self._varying].min() if self._varying.any() else 1.0
        floor = max(self.smoothing, _LEAST_SMOOTHING) * np.maximum(variances, least)
        models = []
        for done, code in enumerate(present):
            progress("Classes", done, len(present))
            try:
                models.append(
                    self._select(_Part(source, codes == code), None, None, reg_covar=floor)
                )
            except ValueError as error:
                raise ValueError(f"class {classes.tolist()[code]!r}: {error}") from error
        progress("Classes", len(present), len(present))
        self.classes_, self.priors_ = classes[present], totals[present] / totals.sum()
        self.mixtures_ = [model.mixture_ for model in models]
        self.n_iter_ = np.array([model.n_iter_ for model in models])

    def _log_posterior(self, rows: np.ndarray) -> np.ndarray:
        scores, mixtures = np.tile(np.log(self.priors_), (len(rows), 1)), self.mixtures_
        if not self._varying.any():
            return scores
        if not self._varying.all():
            # A column that never varied tells no class from another, whatever it holds now.
            columns = np.flatnonzero(self._varying).tolist()
            rows, mixtures = rows[:, columns], [mixture.marginal(columns) for mixture in mixtures]
        for code, mixture in enumerate(mixtures):
            scores[:, code] += mixture.log_density(rows, n_jobs=self.n_jobs)
        return log_softmax(scores, axis=1)

    def _fitted(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        # A model file holds no Python objects.
        classes = (
            np.array(self.classes_.tolist()) if self.classes_.dtype == object else self.classes_
        )
        if classes.dtype.kind not in "biufU":
            raise ValueError(f"labels of type {classes.dtype} cannot be saved: use text or numbers")
        arrays = {"classes": classes, "priors": self.priors_, "varying": self._varying}
        for code, mixture in enumerate(self.mixtures_):
            arrays |= mixture._arrays(f"{code}/")
        return {"covariance_types": [m.covariance_type for m in self.mixtures_]}, arrays

    def _restore(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
        kinds = enumerate(meta["covariance_types"])
        self.mixtures_ = [Mixture._from_arrays(arrays, kind, f"{code}/") for code, kind in kinds]
        self.classes_, self._varying = arrays["classes"].copy(), arrays["varying"].astype(bool)
        self.priors_ = finite_array(arrays["priors"], "priors")
        shapes = {self.classes_.shape, self.priors_.shape, (len(self.mixtures_),)}
        widths = {(mixture.n_features,) for mixture in self.mixtures_}
        if len(shapes) > 1 or widths != {self._varying.shape} or self.priors_.min() <= 0:
            raise ValueError("its classes, priors and mixtures do not match")
        return len(self._varying)

    def _summary(self) -> dict[str, object]:
        return {
            "classes": self.classes_.tolist(),
            "priors": self.priors_.round(4).tolist(),
            "components": [mixture.n_components for mixture in self.mixtures_],
            "covariance types": [mixture.covariance_type for mixture in self.mixtures_],
            "features": self.n_features_in_,
        } | super()._summary()


class _Part(Source):
    """The rows of a source that a mask marks."""

    def __init__(self, source: Source, mask: np.ndarray) -> None:
        self._source, self._mask = source, mask
        self.names, self.n_features, self.n_rows = source.names, source.n_features, int(mask.sum())

    def _read(self) -> Iterator[Chunk]:
        start = 0
        for rows, weights in self._source.chunks():
            own, start = self._mask[start : start + len(rows)], start + len(rows)
            yield rows[own], None if weights is None else weights[own]


def _checked_labels(y: ArrayLike) -> np.ndarray:
    labels = column_or_1d(y, warn=True)
    if labels.dtype == object and len(set(map(type, labels))) > 1:
        raise ValueError("the labels mix types, or some are missing")
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def _survey(source: Source, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's weight, and each column's variance over all the rows."""
    totals, count, parts = np.zeros(codes.max(initial=0) + 1), 0, []
    for rows, weights in source.chunks():
        own, count = codes[count : count + len(rows)], count + len(rows)
        if count <= len(codes):
            totals += np.bincount(own, weights, len(totals))
        seen = (np.ones(len(rows)) if weights is None else weights) @ ~np.isnan(rows)
        parts.append([seen, *column_moments(rows, weights)])
    if count != len(codes):
        raise ValueError(f"there are {count:,} rows but {len(codes):,} labels")
    if not totals.any():
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    seen, means, variances = np.swapaxes(parts, 0, 1)
    # From the least mean, so that a constant column's variance is exactly 0.
    offsets, shares = means - np.fmin.reduce(means), seen / np.maximum(seen.sum(0), 1e-300)
    offsets -= np.nansum(shares * offsets, 0)
    return totals, np.nansum(shares * (variances + offsets**2), 0)
