"""A Gaussian mixture as an immutable value."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixtura._archive import Archive
from mixtura._checks import Seed, finite_array, generator, is_count
from mixtura._files import PathLike
from mixtura.core import covariance
from mixtura.core.columns import as_rows
from mixtura.core.frames import as_frame
from mixtura.core.gaussians import Gaussians
from mixtura.core.regression import Regression
from mixtura.core.schema import Roles, Schema

_MOST_SHARES = 1 << 22


class Mixture(Gaussians):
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

    _FORMAT_VERSION = 3
    _schema: Schema | None = None

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str | None = None,
        *,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        weights, means, covariances = (
            finite_array(weights, "weights"),
            finite_array(means, "means"),
            finite_array(covariances, "covariances"),
        )
        if means.ndim != 2 or means.size == 0:
            raise ValueError(f"means must have the shape (K, d), not {means.shape}")
        if weights.shape != means.shape[:1]:
            raise ValueError(f"weights must have the shape {means.shape[:1]}, not {weights.shape}")
        if weights.min() < 0:
            raise ValueError("weights must not be negative")
        total = weights.sum()
        if abs(total - 1) > 1e-5:
            raise ValueError(f"weights must sum to 1, not {total:.6g}")
        if abs(total - 1) > 1e-12:
            weights /= total
        kind = covariance.check(covariances, covariance_type, *means.shape)
        roots = covariance.roots(covariance.stacked(covariances, kind, means.shape[1]))
        self._set(weights, means, covariances, kind, roots)
        if feature_names is not None:
            self._schema = Schema.of(feature_names, means.shape[1])

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The columns' names, if they have any."""
        return self._columns.names

    def log_density(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """log p(x) for each row of X (n, d), as (n,)."""
        return self._infer(_matched(X, self._columns)[0], "densities", n_jobs)

    def responsibilities(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """Each component's posterior probability for each row of X (n, d), as (n, K)."""
        return self._infer(_matched(X, self._columns)[0], "shares", n_jobs)

    def predict(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """The most probable component for each row of X (n, d), as (n,)."""
        return self._infer(_matched(X, self._columns)[0], "labels", n_jobs)

    def impute(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """A copy of X (n, d) with each missing cell replaced by its mean given the row's others.

        Of a frame it is the mixture's columns, in the frame's order.
        """
        rows, positions = _matched(X, self._columns)
        completed = self._infer(rows, "completed", n_jobs)
        return completed if positions is None else completed[:, np.argsort(positions)]

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw n independent rows. Return them, (n, d), and their components, (n,).

        `random_state` is a seed, a NumPy generator or None.
        """
        if not is_count(n, least=0):
            raise ValueError(f"the number of rows must be a non-negative integer, not {n!r}")
        rng = generator(random_state)
        labels = rng.choice(self.n_components, n, p=self._weights)
        X = rng.standard_normal((n, self.n_features))
        roots = self._each(self._roots)
        ends = np.bincount(labels, minlength=self.n_components).cumsum()
        for k, rows in enumerate(np.split(np.argsort(labels, kind="stable"), ends[:-1])):
            spread = X[rows] * roots[k] if self._diagonal else X[rows] @ roots[k].T
            X[rows] = self._means[k] + spread
        return X, labels

    def marginal(self, columns: Sequence[int | str]) -> "Mixture":
        """The mixture of the given columns alone, by position or by name, in the given order."""
        kept = self._positions(columns)
        stack = self._stack[:, kept] if self._diagonal else self._stack[:, kept[:, None], kept]
        return self._like(self._weights, self._means[:, kept], stack)._part_of(self, kept)

    def condition(self, columns: Sequence[int | str], values: ArrayLike) -> "Mixture":
        """The mixture of the other columns, given that `columns` take `values`."""
        given = self._positions(columns)
        rest = np.setdiff1d(np.arange(self.n_features), given)
        if hasattr(values, "keys") and self.feature_names:  # A row of a frame, or a dict.
            values = _by_key(values, self._columns.at(given))
        point = np.atleast_1d(finite_array(values, "values"))
        if point.shape != given.shape:
            raise ValueError(f"values must have the shape {given.shape}, not {point.shape}")
        if rest.size == 0:
            raise ValueError("conditioning on every column leaves none")
        # With the given columns first, the Cholesky factor's blocks are the regression on them.
        m, ordered = len(given), self.marginal([*given, *rest])
        roots, offsets, means = ordered._roots, point - self._means[:, given], self._means[:, rest]
        if self._diagonal:
            z, stack = offsets / roots[:, :m], ordered._stack[:, m:]
        else:
            z = np.linalg.solve(roots[:, :m, :m], offsets[:, :, None])[:, :, 0]
            means = means + (roots[:, m:, :m] @ z[:, :, None])[:, :, 0]
            stack = roots[:, m:, m:] @ roots[:, m:, m:].mT
        scores = self._log_weights - np.log(covariance.diagonals(roots)[:, :m]).sum(1)
        scores -= 0.5 * (z * z).sum(1)
        weights = np.exp(scores - scores.max())
        return self._like(weights / weights.sum(), means, stack)._part_of(self, rest)

    def regress(
        self, X: ArrayLike, given: Sequence[int | str], *, n_jobs: int | None = None
    ) -> Regression:
        """`condition` for many rows: X (n, len(given)) holds the values of the `given` columns.

        The result has the other columns' `mean`, `variance` and `covariance`, and can `sample`.
        """
        positions = self._positions(given)
        rows = _matched(X, self._columns.at(positions))[0]
        return Regression(self, as_rows(rows, len(positions)), positions, n_jobs)

    def save(self, path: PathLike) -> None:
        """Write a file that `mixtura.load` opens."""
        meta = {"covariance_type": self._kind, **self._columns.state()}
        Archive("Mixture", self._FORMAT_VERSION, meta, self._arrays()).write(path)

    def __repr__(self) -> str:
        count, d = self._means.shape
        return f"<Mixture of {count} components in {d} dimensions, {self._kind} covariances>"

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._weights, self._means, self._covariances, self._kind
        return Mixture, arguments, self._schema and {"_schema": self._schema}

    @property
    def _columns(self) -> Schema:
        return self._schema or Schema.of(None, self.n_features)

    def _named(self, schema: Schema) -> Self:
        """The same density over the features of `schema`."""
        if schema.features == self._columns:
            return self
        named = object.__new__(type(self))
        vars(named).update(vars(self), _schema=schema.features)
        return named

    def _part_of(self, whole: "Mixture", positions: np.ndarray) -> Self:
        return self._named(whole._schema.at(positions)) if whole._schema else self

    def _uncertainty(self, X: np.ndarray, *, n_jobs: int | None = None) -> np.ndarray:
        """One less each row's largest responsibility, (n,)."""
        blocks = np.array_split(X, 1 + len(X) * self.n_components // _MOST_SHARES)
        return 1 - np.concatenate([self.responsibilities(b, n_jobs=n_jobs).max(1) for b in blocks])

    def _component_densities(self, X: np.ndarray) -> np.ndarray:
        """Each component's own log-density at complete rows, (K, n)."""
        from mixtura.core.posterior import component_densities

        return component_densities(self, X)

    @property
    def _shares(self) -> np.ndarray:
        """The probability of each label that `sample` gives."""
        return self._weights

    def _like(self, weights: np.ndarray, means: np.ndarray, stack: np.ndarray) -> "Mixture":
        return Mixture(weights, means, covariance.unstacked(stack, self._kind), self._kind)

    def _infer(self, X: ArrayLike, what: str, n_jobs: int | None) -> np.ndarray:
        # Imported here so that opening a model does not load the compiler.
        from mixtura.core.posterior import infer

        return infer(self, as_rows(X, self.n_features), what, n_jobs)

    def _positions(self, columns: Sequence[int | str]) -> np.ndarray:
        positions, d = np.atleast_1d(columns), self.n_features
        if self.feature_names and all(isinstance(name, str) for name in positions):
            positions = np.array(self._columns.find(positions.tolist()))
        if positions.ndim != 1 or positions.size == 0 or positions.dtype.kind not in "iu":
            raise ValueError(f"columns must be one or more integer positions, not {columns!r}")
        if positions.min() < -d or positions.max() >= d:
            raise ValueError(f"columns {positions.tolist()} are not all among the mixture's {d}")
        if len(np.unique(positions % d)) < len(positions):
            raise ValueError(f"columns {positions.tolist()} name a column twice")
        return positions % d

    def _arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        parts = {"weights": self._weights, "means": self._means, "covariances": self._covariances}
        return {prefix + name: array for name, array in parts.items()}

    @classmethod
    def _from_arrays(
        cls, arrays: Mapping[str, np.ndarray], covariance_type: str = "full", prefix: str = ""
    ) -> "Mixture":
        weights, means, covariances = (
            arrays[prefix + name] for name in ("weights", "means", "covariances")
        )
        return cls(weights, means, covariances, covariance_type)

    @classmethod
    def _from_archive(cls, archive: Archive) -> "Mixture":
        mixture = cls._from_arrays(archive.arrays, archive.meta["covariance_type"])
        return mixture._named(Schema.from_state(archive.meta, mixture.n_features))

    def _summary(self) -> dict[str, object]:
        return {
            "components": self.n_components,
            "features": self.n_features,
            "covariance type": self._kind,
            "parameters": self.n_parameters,
        } | ({"columns": ", ".join(self.feature_names)} if self.feature_names else {})


def _matched(X: ArrayLike, schema: Schema) -> tuple[ArrayLike, list[int] | None]:
    """The columns of `schema` in a frame, and where they were. Anything else is left as it is."""
    frame = as_frame(X)
    if frame is None:
        return X, None
    positions = frame.schema.assign(Roles(schema)).cells
    return frame.rows(positions), positions


def _by_key(values: Any, schema: Schema) -> list[float]:
    keys = list(values.keys())
    given = Schema.of(list(map(str, keys)), len(keys))
    named = any(isinstance(key, str) for key in keys)
    return [values[keys[j]] for j in (given.match(schema) if named else range(len(keys)))]
