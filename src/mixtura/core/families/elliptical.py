"""What the families with a mean and a covariance-like matrix share: the M-step and its guards."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from mixtura._checks import finite_array
from mixtura.core import covariance
from mixtura.core.em.acceleration import leaps
from mixtura.core.expectation import Expectation
from mixtura.core.families import recovery
from mixtura.core.families.base import Evaluation, Family
from mixtura.core.families.decomposition import Decomposition
from mixtura.core.families.frozen import Frozen
from mixtura.core.gaussians import Gaussians
from mixtura.core.marginals import Marginal, spreads
from mixtura.core.moments import Moments, scaled
from mixtura.core.rows.base import Rows
from mixtura.core.rows.true_values import CorrelatedValues, TrueValues, UncorrelatedValues

# No component is narrower than its mean's own rounding.
_ROUNDING = np.finfo(np.float64).eps / 4
# A component with a smaller share of the weight has no rows left.
_STARVED = 1e-14

Kind = TypeVar("Kind", bound="Elliptical")


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """A prior on covariances: each component also holds imagined rows with these `variances` (d,).

    `share` is their weight as a share of the table's.
    """

    variances: np.ndarray
    share: float

    def log_prior(self, gaussians: Gaussians) -> float:
        """For a unit of the table's weight. It is 0 at its mode."""
        ratios = covariance.diagonals(gaussians.each(gaussians.roots)) ** 2 / self.variances
        traces = gaussians.precision_diagonals * self.variances
        return -0.5 * self.share * float((np.log(ratios) + traces - 1).sum())


@dataclass(frozen=True, eq=False)
class Elliptical(Family):
    """Components whose statistics are `Moments`.

    Attributes
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}
    floor : float or array of shape (d,)
        Added to the variances.
    least : array of shape (d,), optional
        No component is narrower, in any direction, than these variances.
    resolution : array of shape (d,), optional
        Rows are scored as if that held of these variances, whatever the matrices are.
    shrinkage, decomposition, frozen : optional
        A prior on the covariances, what they share, and the parameters that are held fixed.
    fitted : Gaussians, optional
        The means and the matrices, once there are any.
    """

    covariance_type: str = "full"
    floor: float | np.ndarray = 0.0
    least: np.ndarray | None = None
    shrinkage: Shrinkage | None = None
    decomposition: Decomposition | None = None
    frozen: Frozen | None = None
    fitted: Gaussians | None = None
    resolution: np.ndarray | None = None

    takes_missing = True
    real_valued = True

    @property
    def gaussians(self) -> Gaussians:
        """`fitted`, where there must be some."""
        assert self.fitted is not None
        return self.fitted

    @property
    def expanded(self) -> Gaussians:
        """The means, and each component's whole covariance or scale matrix."""
        return self.gaussians

    @property
    def diagonal(self) -> bool:
        """Whether the diagonals of the scatters are all that it needs."""
        return covariance.is_diagonal(self.covariance_type)

    @property
    def scoring(self) -> Self:
        # To cache itself would be a cycle, which keeps a deleted mixture's memory.
        return self if self.resolution is None else self._resolved

    @cached_property
    def _resolved(self) -> Self:
        gaussians = self.gaussians
        stack = replace(self, least=self.resolution).widened(gaussians.stack).copy()
        wide = Gaussians.repaired(gaussians.means, stack, gaussians.covariance_type)
        return replace(self, fitted=wide, resolution=None)

    def with_floors(self, least: np.ndarray, resolution: np.ndarray | None) -> Self:
        """With these least variances for its parameters, and for its scores."""
        return replace(self, least=least, resolution=resolution)

    def turned_into(self, kind: type[Kind], **changes: Any) -> Kind:
        """A family of another kind with the same constraints, means and matrices."""
        shared = {each.name: getattr(self, each.name) for each in fields(Elliptical)}
        return kind(**shared | changes)

    def at(self, gaussians: Gaussians) -> Self:
        """With these means and matrices."""
        return replace(self, fitted=gaussians)

    @abstractmethod
    def evaluate(self, rows: Rows) -> Evaluation: ...

    def log_density(self, X: np.ndarray) -> np.ndarray:
        return self.evaluate(Rows(X)).log_densities

    def statistics(self, X: np.ndarray, responsibilities: np.ndarray) -> Moments:
        return self.evaluate(Rows(X)).statistics(responsibilities)

    def block_height(self, k: int, rows: Rows) -> int:
        if rows.errors is None:
            return super().block_height(k, rows)
        return self.hidden_height(k, rows)

    def true_values(self, rows: Rows) -> TrueValues:
        """The posterior of rows that have errors or missing cells, under `expanded`."""
        return self.hidden_kind(rows)(self.expanded, rows)

    def hidden_height(self, k: int, rows: Rows) -> int:
        """How many of these rows to give `true_values` at once."""
        return self.hidden_kind(rows).block_height(k, rows.X.shape[1])

    def hidden_kind(self, rows: Rows) -> type[CorrelatedValues | UncorrelatedValues]:
        """The cheaper one, if neither the components nor the errors correlate any columns."""
        return UncorrelatedValues if self.diagonal and rows.uncorrelated else CorrelatedValues

    def marginals(self, k: int) -> list[Marginal]:
        return spreads(self.gaussians.means, self.gaussians.variances)

    def elliptical_columns(self, d: int) -> list[int]:
        return list(range(d))

    def impute(self, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return self.completed(Rows(X), responsibilities)

    def completed(self, rows: Rows, responsibilities: np.ndarray) -> np.ndarray:
        height = self.hidden_height(responsibilities.shape[1], rows)
        blocks = (slice(start, start + height) for start in range(0, len(rows), height))
        return np.vstack([self.true_values(rows[at]).mean(responsibilities[at].T) for at in blocks])

    def maximise(self, statistics: Moments, counts: np.ndarray) -> Self:
        return self.at(self.estimate(statistics))

    def estimate(self, moments: Moments) -> Gaussians:
        """The most probable Gaussians for these moments, within the constraints."""
        if self.frozen:
            moments = self.frozen.centred(moments)
        masses = weights = moments.counts / moments.counts.sum()
        stack = moments.spreads
        variances = covariance.diagonals(stack)
        np.maximum(variances, (_ROUNDING * moments.means) ** 2, out=variances)
        variances += self.floor
        if self.shrinkage:
            masses = weights + self.shrinkage.share
            stack[:] = scaled(stack, weights / masses)
            variances += np.outer(self.shrinkage.share / masses, self.shrinkage.variances)
            masses /= masses.sum()
        stack = self.widened(covariance.constrained(stack, masses, self.covariance_type))
        if self.decomposition:
            last = None if self.fitted is None else self.fitted.stack
            stack = self.decomposition.fitted(stack, masses, last)
        if self.frozen:
            stack = self.frozen.over_stack(stack)
        return Gaussians.repaired(moments.means, stack, self.covariance_type)

    def widened(self, stack: np.ndarray) -> np.ndarray:
        """The stack, made no narrower than `least`."""
        if self.least is None or not self.least.any():
            return stack
        spherical = self.covariance_type == "spherical"
        return covariance.at_least(stack, self.least.min() if spherical else self.least)

    def counts_of(self, moments: Moments) -> np.ndarray:
        """The summed responsibilities that these moments imply."""
        return moments.counts

    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.gaussians.sample(labels, rng)

    def n_parameters(self) -> int:
        if self.decomposition is None:
            return self.gaussians.n_parameters
        means = self.gaussians.means
        return means.size + self.decomposition.n_parameters(*means.shape)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"means": self.gaussians.means, "covariances": self.gaussians.covariances}
        return arrays | ({} if self.resolution is None else {"resolution": self.resolution})

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        gaussians = Gaussians.checked(arrays["means"], arrays["covariances"], self.covariance_type)
        resolution = None
        if "resolution" in arrays:
            resolution = finite_array(arrays["resolution"], "resolution")
            if resolution.shape != (gaussians.n_features,) or resolution.min() < 0:
                raise ValueError("resolution must be a variance for each column")
        return replace(self, fitted=gaussians, resolution=resolution)

    def resolution_of(self, columns: np.ndarray) -> np.ndarray | None:
        """The `resolution` of these columns alone."""
        return None if self.resolution is None else self.resolution[columns]

    def check_shape(self, k: int, d: int) -> None:
        if (shape := self.gaussians.means.shape) != (k, d):
            raise ValueError(f"with {k} weights, means must have the shape {(k, d)}, not {shape}")

    def continues(self, earlier: Family) -> bool:
        same_type = getattr(earlier, "covariance_type", None) == self.covariance_type
        return same_type and super().continues(earlier)

    def mixing_weights(self, counts: np.ndarray) -> np.ndarray:
        weights = counts / counts.sum()
        return self.frozen.over_weights(weights) if self.frozen else weights

    def objective(self, expectation: Expectation, after: Self) -> float:
        prior = self.shrinkage.log_prior(self.gaussians) if self.shrinkage else 0.0
        return expectation.mean_log_likelihood + prior

    def start(
        self, weights: np.ndarray, gaussians: Gaussians, rows: Rows
    ) -> tuple[np.ndarray, Self]:
        return weights, self.at(gaussians)

    def leap(
        self, path: Sequence[tuple[Expectation, Self]], reach: float
    ) -> tuple[np.ndarray, Self, float] | None:
        """In the moments. An M-step follows, so the leap keeps whatever that step constrains."""
        passed: list[Moments] = [expectation.statistics for expectation, _ in path]
        if not all(each.counts.all() for each in passed):
            return None
        points = [(np.log(each.counts), each.means, each.spreads, each.extras) for each in passed]
        weights = self.mixing_weights(path[-1][0].counts)

        def size(change: list[np.ndarray]) -> float:
            return float(weights @ self.fisher_lengths(*change[:3]))

        for length, (log_counts, means, stack, extras) in leaps(points, size, reach):
            if moments := self.moments_at(np.exp(log_counts), means, stack, extras):
                counts = self.counts_of(moments)
                return counts, self.maximise(moments, counts), length
        return None

    @property
    def reseeds(self) -> bool:
        """Whether a component that has lost its rows is given others."""
        return self.frozen is None

    def lost(self, expectation: Expectation, row_weights: np.ndarray) -> np.ndarray:
        moments: Moments = expectation.statistics
        if not self.reseeds:
            return super().lost(expectation, row_weights)
        lost = moments.counts <= _STARVED * expectation.weight
        if row_weight := row_weights.max():
            shrunk = self.shrinkage is not None
            flat = recovery.collapsed(moments, self.gaussians, self.floor, row_weight, shrunk)
            lost |= flat & (row_weights > 0)
        return lost

    def reseed(self, expectation: Expectation, lost: np.ndarray) -> Expectation:
        moments = self.split_for(expectation.statistics, lost)
        return replace(expectation, counts=self.counts_of(moments), statistics=moments)

    def split_for(self, moments: Moments, lost: np.ndarray) -> Moments:
        """The moments with a heavy component split for each that `lost` (K,) marks."""
        return recovery.reseed(moments, lost)

    def moments_at(
        self, counts: np.ndarray, means: np.ndarray, stack: np.ndarray, extras: Any = 0.0
    ) -> Moments | None:
        """The moments where a leap has landed, unless its `stack` is no covariances."""
        if not _is_positive(stack, self.floor):
            return None
        return Moments(counts, means, scaled(stack, counts), extras)

    def fisher_lengths(self, logs: np.ndarray, means: np.ndarray, stack: np.ndarray) -> np.ndarray:
        """A change's squared length by each component's Fisher information, which has no units."""
        whiteners = self.gaussians.whiteners
        if self.gaussians.diagonal:
            means = whiteners * means
            stack = whiteners**2 * stack
        else:
            means = (whiteners @ means[:, :, None])[:, :, 0]
            stack = whiteners @ stack @ whiteners.mT
        return logs**2 + (means**2).sum(1) + (stack**2).reshape(len(logs), -1).sum(1) / 2


def _is_positive(stack: np.ndarray, floor: float | np.ndarray) -> bool:
    widened = stack.copy()
    covariance.diagonals(widened)[:] += floor
    try:
        covariance.roots(widened)
    except ValueError:
        return False
    return True
