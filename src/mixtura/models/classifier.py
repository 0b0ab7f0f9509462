"""Classifying rows with a mixture for each class."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from mixtura._checks import Seed, finite_array
from mixtura._progress import Progress, silent
from mixtura.core.columns import column_moments
from mixtura.core.mixture import Mixture
from mixtura.core.schema import Roles, Schema
from mixtura.formats.archive import prefixed, under
from mixtura.io.tables.chunks import Chunk, Data, Source, Weights
from mixtura.io.tables.labels import labelled
from mixtura.io.tables.sources import ArraySource, is_source
from mixtura.models.applied import (
    SIZES,
    AppliedMixture,
    Density,
    check_share,
    density_in,
    density_state,
)
from mixtura.models.base import unchanged_on_failure
from mixtura.models.candidates import read_suited
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.intake.rows import checked_rows
from mixtura.models.latent.columns import Columns

_LEAST_SMOOTHING = 1e-9
# scikit-learn's checks swap the warning filters, and two at once may not put them back.
_CHECKING = threading.Lock()


class MixtureClassifier(ClassifierMixin, AppliedMixture):
    """Mixture discriminant analysis: Bayes' rule, with a Gaussian mixture for each class.

    A missing cell is integrated out, in training and in prediction.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, 2, 4, 8, 16)
    covariance_type : str or sequence of str, default="full"
        Of several sizes or types, BIC chooses for each class.
    smoothing : float, default=1e-3
        This share of each column's variance over all classes is added to every component's, or,
        with several components, more in a column of tied values. Raise it if a class has few
        rows for its columns.
    max_iter, n_init, coreset_size, random_state, n_jobs, weight_type
        As for `GaussianMixture`, for each class.
    columns : dict or str, optional
        As for `LatentClassMixture`, which is fitted if any column is categorical or a count.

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
        columns: Columns = None,
        weight_type: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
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
        y: ArrayLike | str,
        sample_weight: Weights = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Fit to whatever `GaussianMixture.fit` takes. Chunks must come again in one order.

        `y` holds a label for each row or, for frames and files, names their column.
        """
        check_share(self.smoothing, "smoothing", 1)
        if y is None:
            raise ValueError("MixtureClassifier requires y to be passed, but the target y is None")
        with unchanged_on_failure(self):
            if not (is_source(X) or isinstance(y, str)):
                rows = checked_rows(self, X, sample_weight, reset=True)
                X, sample_weight = ArraySource(*rows, schema=self.schema), None
            source, classes = labelled(
                X, y, sample_weight, Roles(categories=self.wanted_categories), _checked_labels
            )
            self._fit(source, classes, progress or silent)
            self._take_schema(source.schema)
        return self

    def score(self, X: Data, y: ArrayLike | str, sample_weight: Weights = None) -> float:
        """The weighted share of the rows whose class is predicted. `y` is as for `fit`."""
        if not (is_source(X) or isinstance(y, str) or isinstance(sample_weight, str)):
            return super().score(X, y, sample_weight)
        check_is_fitted(self)
        source, classes = labelled(X, y, sample_weight, Roles(self.schema), _checked_labels)
        right = total = 0.0
        for rows, weights in source.chunks():
            weights = np.ones(len(rows)) if weights is None else weights
            found = self.classes_[self._log_posterior(rows[:, :-1]).argmax(1)]
            right += weights @ (found == classes[rows[:, -1].astype(int)])
            total += weights.sum()
        if total == 0:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        return float(right / total)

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

    def _take_schema(self, schema: Schema) -> None:
        super()._take_schema(schema)
        self.mixtures_: list[Density] = [mixture.named(schema) for mixture in self.mixtures_]

    def _fit(self, source: Source, classes: np.ndarray, progress: Progress) -> None:
        counts, totals, variances = _survey(source, len(classes))
        present = np.flatnonzero(totals)
        self._varying = variances > 0
        # The floor follows the whole table, since a class may be constant in a column.
        least = variances[self._varying].min() if self._varying.any() else 1.0
        floor = max(self.smoothing, _LEAST_SMOOTHING) * np.maximum(variances, least)
        # Every class has every category, or one that it lacks would count as missing there.
        whole = _Part(source, None, counts.sum())
        options = {"columns": self.columns, "n_jobs": self.n_jobs}
        rng = np.random.default_rng(0)
        table, variables, _ = read_suited(whole, None, 1, options, rng, silent, applied=True)
        if np.any(np.array(self.n_components, object) != 1):  # A spike on ties must not pay.
            floor = np.maximum(floor, table.resolution)
        options = {"reg_covar": floor, "columns": variables or "gaussian"}
        models = []
        for done, code in enumerate(present.tolist()):
            progress("Classes", done, len(present))
            try:
                models.append(
                    self._select(_Part(source, code, counts[code]), None, None, **options)
                )
            except ValueError as error:
                raise ValueError(f"class {classes.tolist()[code]!r}: {error}") from error
        progress("Classes", len(present), len(present))
        self.classes_ = classes[present]
        self.priors_ = totals[present] / totals.sum()
        self.mixtures_ = [model.mixture_ for model in models]
        self.n_iter_ = np.array([model.n_iter_ for model in models])

    def _log_posterior(self, rows: np.ndarray) -> np.ndarray:
        scores = np.tile(np.log(self.priors_), (len(rows), 1))
        mixtures: list[Any] = self.mixtures_
        if not self._varying.any():
            return scores
        if not self._varying.all():
            # A column that never varied tells no class from another, whatever it holds now.
            if isinstance(mixtures[0], Mixture):
                columns = np.flatnonzero(self._varying).tolist()
                rows = rows[:, columns]
                mixtures = [mixture.marginal(columns) for mixture in mixtures]
            else:
                rows = np.where(self._varying, rows, np.nan)
        for code, mixture in enumerate(mixtures):
            scores[:, code] += mixture.log_density(rows, n_jobs=self.n_jobs)
        return log_softmax(scores, axis=1)

    def _densities(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        # A model file holds no Python objects.
        classes = (
            np.array(self.classes_.tolist()) if self.classes_.dtype == object else self.classes_
        )
        if classes.dtype.kind not in "biufU":
            raise ValueError(f"labels of type {classes.dtype} cannot be saved: use text or numbers")
        arrays = {"classes": classes, "priors": self.priors_, "varying": self._varying}
        for code, mixture in enumerate(self.mixtures_):
            arrays |= prefixed(mixture.arrays(), f"{code}/")
        meta = density_state(self.mixtures_[0])
        del meta["covariance_type"]
        return meta | {"covariance_types": [m.covariance_type for m in self.mixtures_]}, arrays

    def _restore_densities(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
        kinds = enumerate(meta["covariance_types"])
        self.mixtures_ = [
            density_in({**meta, "covariance_type": kind}, under(arrays, f"{code}/"))
            for code, kind in kinds
        ]
        self.classes_ = arrays["classes"].copy()
        self._varying = arrays["varying"].astype(bool)
        self.priors_ = finite_array(arrays["priors"], "priors")
        shapes = {self.classes_.shape, self.priors_.shape, (len(self.mixtures_),)}
        widths = {(mixture.n_features,) for mixture in self.mixtures_}
        if len(shapes) > 1 or widths != {self._varying.shape} or self.priors_.min() <= 0:
            raise ValueError("its classes, priors and mixtures do not match")
        return len(self._varying)

    def summary(self) -> dict[str, object]:
        return {
            "classes": self.classes_.tolist(),
            "priors": self.priors_.round(4).tolist(),
            "components": [mixture.n_components for mixture in self.mixtures_],
            "covariance types": [mixture.covariance_type for mixture in self.mixtures_],
            "features": self.n_features_in_,
        } | super().summary()


class _Part(Source):
    """The features of one class or of all, from a source whose last column numbers the classes."""

    def __init__(self, source: Source, code: int | None, n_rows: int) -> None:
        self._source = source
        self._code = code
        self.schema = source.schema.features
        self.n_rows = int(n_rows)

    def _read(self) -> Iterator[Chunk]:
        for rows, weights in self._source.chunks():
            own = slice(None) if self._code is None else rows[:, -1] == self._code
            yield np.ascontiguousarray(rows[own, :-1]), None if weights is None else weights[own]


def _checked_labels(y: ArrayLike) -> np.ndarray:
    with _CHECKING:
        labels = column_or_1d(y, warn=True)
        if labels.dtype == object and len(set(map(type, labels))) > 1:
            raise ValueError("the labels mix types, or some are missing")
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
    return labels


def _survey(source: Source, n_classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's rows and weight, and each column's variance over all the rows."""
    counts = np.zeros(n_classes, int)
    totals = np.zeros(n_classes)
    parts = []
    for cells, weights in source.chunks():
        rows = cells[:, :-1]
        codes = cells[:, -1].astype(int)
        counts += np.bincount(codes, minlength=n_classes)
        totals += np.bincount(codes, weights, n_classes)
        seen = (np.ones(len(rows)) if weights is None else weights) @ ~np.isnan(rows)
        parts.append([seen, *column_moments(rows, weights)])
    if not totals.any():
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    seen, means, variances = np.swapaxes(parts, 0, 1)
    # From the least mean, so that a constant column's variance is exactly 0.
    offsets = means - np.fmin.reduce(means)
    shares = seen / np.maximum(seen.sum(0), 1e-300)
    offsets -= np.nansum(shares * offsets, 0)
    return counts, totals, np.nansum(shares * (variances + offsets**2), 0)
