"""A coreset as an immutable value."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, check_count, generator
from mixtura.core.buffers import read_only, working_type
from mixtura.core.categories import grown, recoded
from mixtura.core.schema import Roles, Schema
from mixtura.formats import pickles
from mixtura.formats.archive import Archive
from mixtura.formats.kinds import Saveable


class Coreset(Saveable):
    """Weighted rows that stand for a larger table when a mixture is fitted.

    `build_coreset` makes one. ``a + b`` is a coreset of a's table followed by b's, and
    ``GaussianMixture.fit`` takes one as its data. The arrays are copied, and are read-only.

    Parameters
    ----------
    points : array of shape (m, d)
        NaN is a missing cell.
    weights : array of shape (m,), optional
        Positive. The default is 1 for each point.
    n_components : int, default=10
        The number of components that `compress` plans for.
    feature_names : list of str, optional

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> monday, tuesday = np.random.default_rng(0).normal(size=(2, 5000, 3))
    >>> both = mx.build_coreset(monday, 500) + mx.build_coreset(tuesday, 500)
    >>> both.compress(500)
    <Coreset of 500 points in 3 dimensions, for 10,000 rows>
    """

    _unchecked = staticmethod(pickles.coreset)  # What earlier releases' pickles call.

    def __init__(
        self,
        points: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        n_components: int = 10,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        points = np.asarray(points)
        if points.ndim != 2 or not points.shape[1] or points.dtype.kind not in "biuf":
            raise ValueError(
                f"points must be numbers of shape (m, d), not {points.dtype} of {points.shape}"
            )
        if np.isinf(points).any():
            raise ValueError("points must not be infinite")
        weights = np.ones(len(points)) if weights is None else np.array(weights, np.float64)
        if weights.shape != points.shape[:1]:
            raise ValueError(f"weights must have the shape {points.shape[:1]}, not {weights.shape}")
        if not ((weights > 0) & (weights < np.inf)).all():
            raise ValueError("weights must be positive and finite")
        self._schema = Schema.of(feature_names, points.shape[1])
        self._set(np.array(points, working_type(points)), weights, np.arange(len(points)))
        self._n_rows = len(points)
        self._n_components = check_count(n_components, "n_components")

    def _set(self, points: np.ndarray, weights: np.ndarray, indices: np.ndarray) -> None:
        self._points, self._weights, self._indices = map(read_only, (points, weights, indices))

    @classmethod
    def unchecked(
        cls,
        points: np.ndarray,
        weights: np.ndarray,
        indices: np.ndarray,
        n_rows: int,
        n_components: int,
        schema: Schema,
    ) -> "Coreset":
        """From parts that are known to be valid, which are not copied."""
        self = cls.__new__(cls)
        self._set(points, weights, indices)
        self._n_rows = n_rows
        self._n_components = n_components
        self._schema = schema
        return self

    @property
    def points(self) -> np.ndarray:
        """The chosen rows, in the table's order, (m, d)."""
        return self._points

    @property
    def weights(self) -> np.ndarray:
        """The weight that each point stands for, (m,). They sum to the table's weight."""
        return self._weights

    @property
    def indices(self) -> np.ndarray:
        """Each point's row in the table, from 0 and running on across files and chunks, (m,)."""
        return self._indices

    @property
    def n_rows(self) -> int:
        """The number of rows in the table."""
        return self._n_rows

    @property
    def n_components(self) -> int:
        """The number of components that the points were chosen for."""
        return self._n_components

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The columns' names, if the table had them."""
        return self._schema.names

    @property
    def schema(self) -> Schema:
        """The columns' names, types and roles."""
        return self._schema

    def compress(
        self, size: int, *, n_components: int | None = None, random_state: Seed = None
    ) -> "Coreset":
        """A coreset of the same table with `size` points, or all of these if there are no more."""
        # Imported here so that opening a coreset does not load the compiler.
        from mixtura.core.coreset.sensitivity import sample

        k = self._n_components if n_components is None else n_components
        size = check_count(size, "size")
        k = check_count(k, "n_components")
        return self._drawn(sample, size, k, generator(random_state))

    def thinned(self, size: int, rng: np.random.Generator) -> "Coreset":
        """A quicker `compress`, for a coreset that will be compressed again."""
        from mixtura.core.coreset.sensitivity import thin

        return self._drawn(thin, size, self._n_components, rng)

    def _drawn(
        self, draw: Callable[..., Any], size: int, k: int, rng: np.random.Generator
    ) -> "Coreset":
        # Even when all are kept they are copied, since they may be a view of a caller's rows.
        kept = np.arange(len(self))
        weights = self._weights.copy()
        if len(self) > size:
            kept, weights = draw(self._points, self._weights, size, k, rng)
        points = self._points[kept]
        indices = self._indices[kept]
        return Coreset.unchecked(points, weights, indices, self._n_rows, k, self._schema)

    def named(self, schema: Schema) -> "Coreset":
        """With this schema."""
        arrays = self._points, self._weights, self._indices
        return Coreset.unchecked(*arrays, self._n_rows, self._n_components, schema)

    def assigned(self, roles: Roles) -> "Coreset":
        """With the columns that `roles` asks for."""
        if roles.features is None and not roles.side:
            return self
        schema, positions = self._schema.reassigned(roles)
        points = self._points.take(positions, axis=1)
        points = recoded(points, self._schema.cells.at(positions), schema)
        arrays = points, self._weights, self._indices
        return Coreset.unchecked(*arrays, self._n_rows, self._n_components, schema)

    def __add__(self, other: "Coreset") -> "Coreset":
        if not isinstance(other, Coreset):
            return NotImplemented
        widths = self._points.shape[1], other.points.shape[1]
        if widths[0] != widths[1]:
            raise ValueError("one coreset has {} columns, and the other {}".format(*widths))
        points, schema = other.points, self._schema
        if self._schema != other.schema:
            try:
                order = other.schema.cells.match(schema.cells)
            except ValueError:
                names = self.feature_names, other.feature_names
                raise ValueError("the coresets' columns differ: {} and {}".format(*names)) from None
            theirs = other.schema.cells.at(order)
            words = {j: theirs.columns[j].levels or () for j in schema.worded}
            schema = schema.changed({j: grown(schema.columns[j], words[j]) for j in words})
            points = recoded(points[:, order], theirs, schema)
        return Coreset.unchecked(
            np.concatenate([self._points, points]),
            np.concatenate([self._weights, other.weights]),
            np.concatenate([self._indices, self._n_rows + other.indices]),
            self._n_rows + other.n_rows,
            max(self._n_components, other.n_components),
            other.schema if other.schema.named > schema.named else schema,
        )

    def __radd__(self, other: object) -> "Coreset":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For sum().

    def __len__(self) -> int:
        return len(self._points)

    def __repr__(self) -> str:
        m, d = self._points.shape
        return f"<Coreset of {m:,} points in {d} dimensions, for {self._n_rows:,} rows>"

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = self._points, self._weights, self._indices
        return Coreset.unchecked, (*arrays, self._n_rows, self._n_components, self._schema)

    def to_archive(self) -> Archive:
        meta = {
            "n_rows": self._n_rows,
            "n_components": self._n_components,
            **self._schema.state(),
        }
        arrays = {"points": self._points, "weights": self._weights, "indices": self._indices}
        return self._archive(meta, arrays)

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        meta, arrays = archive.meta, archive.arrays
        self = cls(
            arrays["points"],
            arrays["weights"],
            n_components=meta["n_components"],
        )
        self._schema = Schema.from_state(meta, self._points.shape[1])
        n_rows = check_count(meta["n_rows"], "n_rows", least=len(self))
        indices = arrays["indices"].astype(np.int64, casting="safe")
        if indices.shape != (len(self),) or not ((indices >= 0) & (indices < n_rows)).all():
            raise ValueError("its indices are not rows of its table")
        self._indices = read_only(indices)
        self._n_rows = n_rows
        return self

    def summary(self) -> dict[str, object]:
        summary = {
            "points": len(self),
            "features": self._points.shape[1],
            "rows summarised": self._n_rows,
            "total weight": float(self._weights.sum()),
            "built for components": self._n_components,
        }
        return summary | ({"columns": list(self.feature_names)} if self.feature_names else {})
