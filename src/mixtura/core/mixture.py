"""A Gaussian mixture as an immutable value."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import finite_array
from mixtura.core import covariance
from mixtura.core.columns import as_rows
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture, checked_weights
from mixtura.core.frames import matched
from mixtura.core.gaussians import Gaussians
from mixtura.core.profile import Profile
from mixtura.core.regression import Regression
from mixtura.core.rows.base import Rows
from mixtura.core.schema import Schema
from mixtura.core.univariate import Univariate
from mixtura.formats.archive import Archive
from mixtura.formats.kinds import Saveable


class Mixture(FiniteMixture[Gaussian], Saveable):
    """The density ``p(x) = sum_k weights[k] N(x; means[k], covariances[k])``.

    The parameters are copied as float64 and are read-only. In rows passed to a method, a NaN or
    masked cell is a missing value, and is integrated out. If the mixture has `feature_names`, as
    that of an estimator fitted on named columns does, a frame's columns are matched by name.

    Parameters
    ----------
    weights : array of shape (K,)
        Non-negative, with a sum of 1.
    means : array of shape (K, d)
    covariances : array
        (K, d, d) if full, (d, d) if tied, (K, d) if diagonal and (K,) if spherical.
    covariance_type : {"full", "tied", "diag", "spherical"}, optional
        Needed only where the shape does not tell, which is for a square matrix when K = d.
    feature_names : list of str, optional

    Examples
    --------
    >>> from mixtura import Mixture
    >>> mixture = Mixture([0.5, 0.5], [[0, 0], [8, 8]], [1.0, 1.0])
    >>> mixture.predict([[7.0, 9.0]])
    array([1])
    >>> mixture.condition([0], [8.0]).weights.round(3)
    array([0., 1.])
    """

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str | None = None,
        *,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        weights = finite_array(weights, "weights")
        gaussians = Gaussians.checked(means, covariances, covariance_type)
        count, d = gaussians.means.shape
        if weights.shape != (count,):
            raise ValueError(f"weights must have the shape {(count,)}, not {weights.shape}")
        self._assemble(checked_weights(weights), gaussians, Schema.of(feature_names, d))

    @classmethod
    def of(
        cls,
        weights: np.ndarray,
        gaussians: Gaussians,
        schema: Schema | None = None,
        resolution: np.ndarray | None = None,
    ) -> Self:
        """From parts that are known to be valid, over the features of `schema`."""
        self = cls.__new__(cls)
        self._assemble(weights, gaussians, schema or Schema.of(None, gaussians.n_features))
        self.family = replace(self.family, resolution=resolution)
        return self

    def _assemble(self, weights: np.ndarray, gaussians: Gaussians, schema: Schema) -> None:
        family = Gaussian(gaussians.covariance_type, fitted=gaussians)
        super().__init__(weights, family, gaussians.n_features)
        self._gaussians = gaussians
        self._schema = schema.features

    @property
    def means(self) -> np.ndarray:
        """The components' means, (K, d)."""
        return self._gaussians.means

    @property
    def covariances(self) -> np.ndarray:
        """The covariances, in the shape that `covariance_type` gives them."""
        return self._gaussians.covariances

    @property
    def covariance_type(self) -> str:
        """One of "full", "tied", "diag" and "spherical"."""
        return self._gaussians.covariance_type

    @property
    def full_covariances(self) -> np.ndarray:
        """The covariances as (K, d, d), whatever their type."""
        return self._gaussians.full_covariances

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The columns' names, if they have any."""
        return self._schema.names

    def impute(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """A copy of X (n, d) with each missing cell replaced by its mean given the row's others.

        Of a frame it is the mixture's columns, in the frame's order.
        """
        rows, positions = matched(X, self._schema)
        completed = super().impute(rows, n_jobs=n_jobs)
        return completed if positions is None else completed[:, np.argsort(positions)]

    def marginal(self, columns: Sequence[int | str]) -> "Mixture":
        """The mixture of the given columns alone, by position or by name, in the given order."""
        kept = self._positions(columns)
        part, resolution = self._gaussians.marginal(kept), self.family.resolution_of(kept)
        return Mixture.of(self.weights, part, self._schema.at(kept), resolution)

    def condition(self, columns: Sequence[int | str], values: ArrayLike) -> "Mixture":
        """The mixture of the other columns, given that `columns` take `values`."""
        given = self._positions(columns)
        rest = np.setdiff1d(np.arange(self.n_features), given)
        if hasattr(values, "keys") and self.feature_names:  # A row of a frame, or a dict.
            values = _by_key(values, self._schema.at(given))
        point = np.atleast_1d(finite_array(values, "values"))
        if point.shape != given.shape:
            raise ValueError(f"values must have the shape {given.shape}, not {point.shape}")
        if rest.size == 0:
            raise ValueError("conditioning on every column leaves none")
        # With the given columns first, the Cholesky factor's blocks are the regression on them.
        m = len(given)
        ordered = self._gaussians.marginal(np.concatenate([given, rest]))
        roots = ordered.roots
        offsets = point - self.means[:, given]
        means = self.means[:, rest]
        if ordered.diagonal:
            z = offsets / roots[:, :m]
            stack = ordered.stack[:, m:]
        else:
            z = np.linalg.solve(roots[:, :m, :m], offsets[:, :, None])[:, :, 0]
            means = means + (roots[:, m:, :m] @ z[:, :, None])[:, :, 0]
            stack = roots[:, m:, m:] @ roots[:, m:, m:].mT
        scores = self.log_weights - np.log(covariance.diagonals(roots)[:, :m]).sum(1)
        scores -= 0.5 * (z * z).sum(1)
        weights = np.exp(scores - scores.max())
        return Mixture.of(
            weights / weights.sum(), ordered.like(means, stack), self._schema.at(rest)
        )

    def regress(
        self, X: ArrayLike, given: Sequence[int | str], *, n_jobs: int | None = None
    ) -> Regression:
        """`condition` for many rows: X (n, len(given)) holds the values of the `given` columns.

        The result has the other columns' `mean`, `variance` and `covariance`, and can `sample`.
        """
        positions = self._positions(given)
        rows = matched(X, self._schema.at(positions))[0]
        return Regression(
            self.weights, self._gaussians, as_rows(rows, len(positions)), positions, n_jobs
        )

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """For a mixture of one column, the probability of a value of at most x, in x's shape."""
        return Univariate(self.weights, self._gaussians).cdf(x)

    def quantile(self, p: ArrayLike) -> np.ndarray:
        """The inverse of `cdf`."""
        return Univariate(self.weights, self._gaussians).quantile(p)

    def thresholds(self) -> np.ndarray:
        """For one column, where each component hands over to the one with the next mean, (K - 1,).

        There the two are equally probable. It is NaN if one is the more probable everywhere.
        """
        return Univariate(self.weights, self.family.scoring.gaussians).thresholds()

    def profile(self) -> Profile:
        """What the components are: their shares, means, spreads and traits."""
        return Profile(self, self._schema)

    @property
    def schema(self) -> Schema:
        """Its columns."""
        return self._schema

    def named(self, schema: Schema) -> "Mixture":
        """The same density over the features of `schema`."""
        return Mixture.of(self.weights, self._gaussians, schema, self.family.resolution)

    def to_archive(self) -> Archive:
        meta = {"covariance_type": self.covariance_type, **self._schema.state()}
        return self._archive(meta, self.arrays())

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        mixture = cls.from_arrays(archive.arrays, archive.meta["covariance_type"])
        schema = Schema.from_state(archive.meta, mixture.n_features)
        return cls.of(mixture.weights, mixture.family.gaussians, schema, mixture.family.resolution)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], covariance_type: str) -> Self:
        """The inverse of `arrays`."""
        mixture = cls(arrays["weights"], arrays["means"], arrays["covariances"], covariance_type)
        mixture.family = mixture.family.with_arrays(arrays)
        return mixture

    def summary(self) -> dict[str, object]:
        return {
            "components": self.n_components,
            "features": self.n_features,
            "covariance type": self.covariance_type,
            "parameters": self.n_parameters,
        } | ({"columns": ", ".join(self.feature_names)} if self.feature_names else {})

    def __repr__(self) -> str:
        count, d = self.means.shape
        kind = self.covariance_type
        return f"<Mixture of {count} components in {d} dimensions, {kind} covariances>"

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.weights, self.means, self.covariances, self.covariance_type
        state = {"feature_names": self.feature_names, "resolution": self.family.resolution}
        return Mixture, arguments, state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._schema = Schema.of(state["feature_names"], self.n_features)
        self.family = replace(self.family, resolution=state.get("resolution"))

    def _rows(self, X: ArrayLike, n_jobs: int | None) -> Rows:
        return super()._rows(matched(X, self._schema)[0], n_jobs)

    def _positions(self, columns: Sequence[int | str]) -> np.ndarray:
        positions = np.atleast_1d(columns)
        d = self.n_features
        if self.feature_names and all(isinstance(name, str) for name in positions):
            positions = np.array(self._schema.find(positions.tolist()))
        if positions.ndim != 1 or positions.size == 0 or positions.dtype.kind not in "iu":
            raise ValueError(f"columns must be one or more integer positions, not {columns!r}")
        if positions.min() < -d or positions.max() >= d:
            raise ValueError(f"columns {positions.tolist()} are not all among the mixture's {d}")
        if len(np.unique(positions % d)) < len(positions):
            raise ValueError(f"columns {positions.tolist()} name a column twice")
        return positions % d


def _by_key(values: Any, schema: Schema) -> list[float]:
    keys = list(values.keys())
    given = Schema.of(list(map(str, keys)), len(keys))
    named = any(isinstance(key, str) for key in keys)
    return [values[keys[j]] for j in (given.match(schema) if named else range(len(keys)))]
