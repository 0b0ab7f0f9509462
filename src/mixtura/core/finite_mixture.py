"""A mixture of any family's components, as an immutable value."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, finite_array, generator, is_count
from mixtura.core.backend import Inference, Summary, cpu_backend, summarised
from mixtura.core.buffers import read_only, working_type
from mixtura.core.columns import as_rows
from mixtura.core.families.base import Family
from mixtura.core.rows.background import Background
from mixtura.core.rows.base import Rows

F = TypeVar("F", bound=Family, covariant=True)

Result = Inference | Summary

_MOST_SHARES = 1 << 22


class FiniteMixture(Generic[F]):
    """The density ``p(x) = sum_k weights[k] p(x | k)``, perhaps on a uniform `background`.

    The background has the label -1, and the last column of the responsibilities. The `weights`
    share what it leaves.
    """

    def __init__(
        self, weights: np.ndarray, family: F, n_features: int, background: Background | None = None
    ) -> None:
        self._weights = read_only(weights)
        self.family = family
        self.n_features = n_features
        self.background = background

    @property
    def weights(self) -> np.ndarray:
        """The components' probabilities, (K,)."""
        return self._weights

    @property
    def n_components(self) -> int:
        """K."""
        return len(self._weights)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return len(self.label_shares) - 1 + self.family.n_parameters()

    @cached_property
    def log_weights(self) -> np.ndarray:
        """What the weights add to each component's log-density, (K,)."""
        return self.family.log_weights(self._weights)

    @property
    def label_shares(self) -> np.ndarray:
        """The probability of each component and then, if there is one, of the background."""
        if self.background is None:
            return self._weights
        return np.append((1 - self.background.weight) * self._weights, self.background.weight)

    def log_density(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """log p(x) for each row of X (n, d), as (n,)."""
        return self.infer(self._rows(X, n_jobs), "log_density")

    def responsibilities(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """Each component's posterior probability for each row of X (n, d), as (n, K)."""
        return self.infer(self._rows(X, n_jobs), "responsibilities")

    def predict(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """The most probable component for each row of X (n, d), as (n,)."""
        return self.infer(self._rows(X, n_jobs), "labels")

    def uncertainty(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """One less the largest responsibility of each row of X (n, d), as (n,)."""
        return self.infer(self._rows(X, n_jobs), "uncertainty")

    def impute(self, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
        """A copy of X (n, d) with each missing cell replaced by its mean given the row's others."""
        return self.infer(self._rows(X, n_jobs), "imputed")

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw n independent rows. Return them, (n, d), and their components, (n,).

        `random_state` is a seed, a NumPy generator or None.
        """
        if not is_count(n, least=0):
            raise ValueError(f"the number of rows must be a non-negative integer, not {n!r}")
        rng = generator(random_state)
        labels = rng.choice(self.n_components, n, p=self._weights)
        X = self.family.sample(labels, rng)
        if self.background is not None:
            self.background.scatter(X, labels, rng)
        return X, labels

    def marginal(self, columns: Sequence[int]) -> "FiniteMixture[Any]":
        """The mixture of the columns at these positions alone, in this order."""
        kept = np.asarray(columns)
        background = self.background
        if background is not None:
            background = Background(background.bounds[:, kept], background.weight)
        return FiniteMixture(self._weights, self.family.marginal(kept), len(kept), background)

    def infer(self, rows: Rows, what: Result) -> np.ndarray:
        """One result for each of some rows that have been checked, and may have errors."""
        if what in ("uncertainty", "entropy") and not rows.backend.takes_whole(rows.X):
            height = max(1, _MOST_SHARES // self.n_components)
            blocks = (rows[start : start + height] for start in range(0, max(len(rows), 1), height))
            shares = (self.infer(block, "responsibilities") for block in blocks)
            return np.concatenate([summarised(each, what) for each in shares])
        asked = cast(Inference, what)
        # A missing cell follows the parameters, so that no regression is flattened.
        family = self.family if what == "imputed" else self.family.scoring
        if self.background is None:
            return family.infer(self.log_weights, rows, asked)
        return self._infer_on(self.background, family, rows, asked)

    def arrays(self) -> dict[str, np.ndarray]:
        """All the parameters, by name."""
        background = {} if self.background is None else self.background.arrays()
        return {"weights": self._weights} | self.family.arrays() | background

    def _rows(self, X: ArrayLike, n_jobs: int | None) -> Rows:
        return Rows(as_rows(X, self.n_features), backend=cpu_backend(n_jobs))

    def _infer_on(
        self, background: Background, family: Family, rows: Rows, what: Inference
    ) -> np.ndarray:
        inner = family.infer(self.log_weights, rows, "log_density")
        densities, inliers = background.divide(rows.X, inner)
        if what == "log_density":
            return densities.astype(working_type(rows.X))
        found = family.infer(self.log_weights, rows, what)
        if what == "labels":
            # The background wins if it is likelier than the best component, not than all of them.
            labels = np.where(inliers > 0.5, found, -1)
            unsure = np.flatnonzero((inliers > 0.5) & (inliers < 1 - 1 / (1 + self.n_components)))
            best = self.infer(rows[unsure], "responsibilities").argmax(1)
            labels[unsure[best == self.n_components]] = -1
            return labels
        inliers = inliers[:, None]
        if what == "responsibilities":
            return np.hstack([found * inliers, 1 - inliers], dtype=found.dtype)
        mixed = inliers * found + (1 - inliers) * background.bounds.mean(0)
        return np.where(np.isnan(rows.X), mixed, found).astype(found.dtype)


def checked_weights(values: ArrayLike) -> np.ndarray:
    """A float64 copy of mixing weights."""
    weights = finite_array(values, "weights")
    if weights.ndim != 1 or weights.size == 0:
        raise ValueError(f"weights must have the shape (K,), not {weights.shape}")
    if weights.min() < 0:
        raise ValueError("weights must not be negative")
    total = weights.sum()
    if abs(total - 1) > 1e-5:
        raise ValueError(f"weights must sum to 1, not {total:.6g}")
    return weights / total if abs(total - 1) > 1e-12 else weights


def from_arrays(
    family: Family, arrays: Mapping[str, np.ndarray], n_features: int
) -> FiniteMixture[Any]:
    """The inverse of `FiniteMixture.arrays`, with the settings of `family`, and with checks."""
    weights = checked_weights(arrays["weights"])
    family = family.with_arrays(arrays)
    family.check_shape(len(weights), n_features)
    return FiniteMixture(weights, family, n_features, Background.from_arrays(arrays, n_features))
