"""`Family`: all that EM, the search and the estimators ask of a kind of component."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mixtura._parallel import map_reduce, ordered_map
from mixtura.core.backend import Inference
from mixtura.core.buffers import working_type
from mixtura.core.expectation import Expectation, reject_unscored
from mixtura.core.gaussians import Gaussians
from mixtura.core.marginals import Marginal, spreads
from mixtura.core.rows.base import Rows
from mixtura.core.rows.labels import rule_out

# The scores of a block of rows stay in the cache.
_BLOCK_SCORES = 1 << 16
# In an E-step, no responsibility is under the exponential of this. So a component that has lost
# its rows still has a count to divide by.
_LEAST_LOG_SHARE = -300.0
# These many draws give a mean within a fiftieth of a deviation.
_DRAWS = 10_000


class Evaluation(NamedTuple):
    """A block's log-densities (n, K), and the function from responsibilities to its statistics."""

    log_densities: np.ndarray
    statistics: Callable[[np.ndarray], Any]


class Family(ABC):
    """K components of one kind. Subclass it, as a frozen dataclass, for a new kind.

    The fields that are NumPy arrays are the components' parameters, and are None before a fit. Any
    other field is a setting, which must be a plain value that JSON can hold. A family is never
    changed: `maximise` returns another.

    Five methods are required: `log_density`, `statistics`, `maximise`, `sample` and
    `n_parameters`. With those, `FamilyMixture` gives weights, known labels, a background, files,
    streams, Dask and saving. The other methods have defaults, and are there to be overridden for
    speed or for more.

    Attributes
    ----------
    takes_missing : bool, default=False
        Whether `log_density` and `statistics` integrate NaN cells out.
    takes_errors : bool, default=False
        Whether `evaluate` allows for errors of measurement.
    real_valued : bool, default=False
        Whether any real number is a possible value, so that the search may jitter tied ones.
    heavy_tailed : bool, default=False
        Whether the components absorb outliers, so that starts without those are worth trying.
    prunes : bool, default=False
        Whether the objective empties spare components, and `simpler` offers short cuts there.
    corrects : bool, default=False
        Whether it has `corrected`, with which EM takes most steps on a part of a large table.
    """

    takes_missing: ClassVar[bool] = False
    takes_errors: ClassVar[bool] = False
    real_valued: ClassVar[bool] = False
    heavy_tailed: ClassVar[bool] = False
    prunes: ClassVar[bool] = False
    corrects: ClassVar[bool] = False

    @abstractmethod
    def log_density(self, X: np.ndarray) -> np.ndarray:
        """Each component's own log-density at each row of X (n, d), as (n, K)."""

    @abstractmethod
    def statistics(self, X: np.ndarray, responsibilities: np.ndarray) -> Any:
        """The sufficient statistics of X (n, d): an array, or anything else that has ``+``.

        `responsibilities` (n, K) include the rows' weights. The sum of two blocks' statistics must
        be those of all their rows. For a start, this is called before there are any parameters.
        """

    @abstractmethod
    def maximise(self, statistics: Any, counts: np.ndarray) -> Self:
        """The M-step: the likeliest components. `counts` (K,) are the summed responsibilities."""

    @abstractmethod
    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw from component ``labels[i]`` for each i, (n, d)."""

    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters of all the components, without the mixing weights."""

    def arrays(self) -> dict[str, np.ndarray]:
        """The parameters, by name. They are saved, and become an estimator's attributes."""
        values = {name: getattr(self, name) for name in field_names(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `arrays`: these settings with those parameters, which may be invalid.

        `arrays` may hold others too.
        """
        given = {name: np.array(arrays[name]) for name in field_names(self) if name in arrays}
        return replace(self, **given)  # type: ignore[type-var]

    def check_shape(self, k: int, d: int) -> None:
        """Raise a ValueError unless arrays that were read make k components of d columns."""
        if not all(array.size for array in self.arrays().values()):
            raise ValueError("one of the family's arrays is empty")
        X = self.sample(np.arange(k), np.random.default_rng(0))
        if X.shape != (k, d) or self.log_density(X[:1]).shape != (1, k):
            raise ValueError(f"the arrays do not make {k} components of {d} columns")

    def continues(self, earlier: "Family") -> bool:
        """Whether EM with these settings can go on from an `earlier` fit's arrays."""
        return type(earlier) is type(self)

    def marginal(self, columns: np.ndarray) -> "Family":
        """The components of these columns alone."""
        raise ValueError(f"{type(self).__name__} has no marginal method")

    def marginals(self, k: int) -> list[Marginal]:
        """What each column looks like in the k components. By default, draws show that."""
        labels = np.arange(k).repeat(_DRAWS)
        draws = self.sample(labels, np.random.default_rng(0)).reshape(k, _DRAWS, -1)
        return spreads(draws.mean(1), draws.var(1))

    def elliptical_columns(self, d: int) -> list[int]:
        """Those of the d columns whose `marginal` has means and covariances, and so ellipses."""
        return []

    def impute(self, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        """Each cell's mean given its row's observed cells, (n, d). Only NaN cells are used."""
        raise ValueError(f"{type(self).__name__} cannot impute: it has no impute method")

    @property
    def scoring(self) -> "Family":
        """The components by which rows are scored, if they are wider than their parameters say."""
        return self

    # The E-step, from the methods above. A family with a faster one overrides these.

    def evaluate(self, rows: Rows) -> Evaluation:
        """`log_density` and `statistics` of a block, for a family in which they share work."""
        if not self.takes_missing and np.isnan(rows.X).any():
            raise ValueError(
                f"{type(self).__name__} does not support missing values (NaN): impute them first"
            )
        return Evaluation(self.log_density(rows.X), partial(self.statistics, rows.X))

    def completed(self, rows: Rows, responsibilities: np.ndarray) -> np.ndarray:
        """`impute`, for a family that `takes_errors`."""
        return self.impute(rows.X, responsibilities)

    def block_height(self, k: int, rows: Rows) -> int:
        """How many of these rows to evaluate at once under k components."""
        return max(256, _BLOCK_SCORES // max(k, rows.X.shape[1] // 16))

    def e_step(self, log_weights: np.ndarray, rows: Rows) -> Expectation:
        """The sums over the rows, with ``r[i, k]`` in proportion to ``w[k] p(x[i] | k)``."""

        def expect(block: Rows) -> Expectation:
            evaluation = self.evaluate(block)
            densities, shares = _normalised(evaluation, log_weights, block, _LEAST_LOG_SHARE)
            if block.weights is not None:
                shares *= block.weights
            counts = shares.sum(1)
            return Expectation(counts, evaluation.statistics(shares.T), block.masses @ densities)

        blocks = self.blocks(len(log_weights), rows.positive())
        return map_reduce(expect, blocks, n_jobs=rows.backend.n_jobs)

    def infer(self, log_weights: np.ndarray, rows: Rows, what: Inference) -> np.ndarray:
        """One result for each row."""
        dtype = working_type(rows.X)

        def infer(block: Rows) -> np.ndarray:
            densities, shares = _normalised(self.evaluate(block), log_weights, block, None)
            if what == "labels":
                return shares.argmax(0)
            if what == "imputed":
                gaps = np.isnan(block.X)
                means = self.completed(block, shares.T) if gaps.any() else block.X
                return np.where(gaps, means, block.X).astype(dtype)
            return (densities if what == "log_density" else shares.T).astype(dtype)

        blocks = self.blocks(len(log_weights), rows)
        return np.concatenate(list(ordered_map(infer, blocks, n_jobs=rows.backend.n_jobs)))

    def blocks(self, k: int, rows: Rows) -> Iterator[Rows]:
        """The rows, `block_height` at a time. There is always one block, if only an empty one."""
        height = self.block_height(k, rows)
        return (rows[start : start + height] for start in range(0, max(len(rows), 1), height))

    # What a prior or a constraint changes.

    def mixing_weights(self, counts: np.ndarray) -> np.ndarray:
        """The M-step for the weights. It is asked of the family that `maximise` returned."""
        return counts / counts.sum()

    def log_weights(self, weights: np.ndarray) -> np.ndarray:
        """What the mixing weights add to each component's log-density."""
        with np.errstate(divide="ignore"):
            return np.log(weights)

    def objective(self, expectation: Expectation, after: Self) -> float:
        """What EM maximises, at a step from this family through its `expectation` to `after`."""
        return expectation.mean_log_likelihood

    # Starting, leaping and recovering.

    def start(
        self, weights: np.ndarray, gaussians: Gaussians, rows: Rows
    ) -> tuple[np.ndarray, Self]:
        """The weights and the components that start from a Gaussian mixture's clusters.

        `rows` are a sample of the data. By default, this is an M-step on its responsibilities.
        """
        shares = self.first_shares(weights, gaussians, rows)
        counts = shares.sum(0)
        family = self.maximise(self.statistics(rows.X, shares), counts)
        return family.mixing_weights(counts), family

    def coordinates(self, X: np.ndarray) -> np.ndarray:
        """The rows as points of the space in which clusters are proposed, (n, m).

        Override it if distances between the rows' own values mean little, as with categories.
        """
        return X

    def first_shares(self, weights: np.ndarray, gaussians: Gaussians, rows: Rows) -> np.ndarray:
        """The rows' weighted responsibilities under proposed clusters, (n, K). None is 0."""
        points = self.coordinates(rows.X)
        shares = rows.backend.infer(gaussians, np.log(weights), points, "responsibilities")
        return np.maximum(shares, np.exp(_LEAST_LOG_SHARE), dtype=np.float64) * rows.masses[:, None]

    def for_search(self, proposer: "Family") -> "Family":
        """The family by whose objective the search judges the `proposer`'s Gaussian clusters."""
        return self

    def simpler(self, expectation: Expectation) -> Iterator[tuple[np.ndarray, Self]]:
        """Weights and components with one fewer in use, the most promising first.

        They are tried at the start, if the family `prunes`.
        """
        return iter(())

    def leap(
        self, path: Sequence[tuple[Expectation, Self]], reach: float
    ) -> tuple[np.ndarray, Self, float] | None:
        """Where three successive steps, which end here, lead: counts, components and a length.

        The length is in steps, and at most `reach`. With None, EM goes on step by step.
        """
        return None

    def corrected(
        self, log_weights: np.ndarray, now: Expectation, before: Expectation, whole: Expectation
    ) -> Expectation | None:
        """``now - before + whole``: what all the rows would give, judged from a part of them.

        `now` is this family's E-step on the part. `before` and `whole` are an earlier family's, on
        the part and on all the rows. The log-likelihood is that of `now`, plus the expected
        complete one of ``whole - before``. None if no rows could have such sums.
        """
        return None

    def lost(self, expectation: Expectation, row_weights: np.ndarray) -> np.ndarray:
        """Which components `reseed` should put back to work, (K,).

        `row_weights` (K,) is an average row's weight, or 0 for a component that should count as
        lost only if it has no rows at all.
        """
        return np.zeros(len(expectation.counts), bool)

    def reseed(self, expectation: Expectation, lost: np.ndarray) -> Expectation:
        """The sums with a share of the other components' rows given to the `lost` ones."""
        return expectation


def field_names(family: Any) -> list[str]:
    """The names of a family's settings and parameters."""
    return [each.name for each in fields(family) if each.init]


def _normalised(
    evaluation: Evaluation, log_weights: np.ndarray, rows: Rows, least: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' log-densities (n,), and their responsibilities (K, n), none under exp(least)."""
    wanted = (len(rows), len(log_weights))
    if evaluation.log_densities.shape != wanted:
        raise ValueError(
            f"a family's log_density must have the shape (rows, components) = {wanted}, not "
            f"{evaluation.log_densities.shape}"
        )
    scores = np.add(evaluation.log_densities.T, log_weights[:, None], order="C")
    if rows.labels is not None:
        rule_out(scores, rows.labels)
    best = scores.max(0)
    if not np.isfinite(best).all():
        reject_unscored(rows.X, best)
    scores -= best
    if least is not None:
        np.maximum(scores, least, out=scores)
    totals = np.exp(scores, out=scores).sum(0)
    scores /= totals
    return best + np.log(totals), scores
