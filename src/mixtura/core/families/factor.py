"""Factor analysers (Ghahramani and Hinton, 1996): ``covariance = L @ L.T + diag(noise)``.

Only correlated errors need d x d matrices. An M-step takes the rows' mean, and then one
step of factor analysis on their covariance, with the factors' own covariance let float.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from mixtura._checks import finite_array
from mixtura.core.backend import Inference
from mixtura.core.buffers import NEGLIGIBLE
from mixtura.core.em.acceleration import leaps
from mixtura.core.expectation import Expectation
from mixtura.core.families.base import Evaluation, Family
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.gaussians import Gaussians
from mixtura.core.marginals import Marginal, spreads
from mixtura.core.moments import Moments, scaled
from mixtura.core.rows.base import Rows
from mixtura.core.rows.factored import FactoredValues
from mixtura.core.rows.true_values import CorrelatedValues, TrueValues

# A leap may change the logarithm of a noise variance by this much.
_MOST_NOISE_CHANGE = 2
# On narrow tables whole matrices are small, and their kernels beat the factors' own algebra. These
# are the measured break-even widths: with missing cells, plus r^2; and with errors, plus r.
_FEW_COLUMNS = 48
_FEW_NOISY_COLUMNS = 20


class _Linear(NamedTuple):
    """The parts of the log-densities that do not depend on the row, taken about a `centre`."""

    centre: np.ndarray
    #: (K r + K, d): gives the whitened factors, and then each density's linear term.
    matrix: np.ndarray
    shifts: np.ndarray
    peaks: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Factor(Elliptical):
    """The diagonal `gaussians` hold the noise variances, and the `loadings` L are (K, d, r).

    The moments' `extras` (K, r, d) are the sums of whitened factors times offsets.
    """

    covariance_type: str = "diag"
    n_factors: int
    loadings: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 0)))

    takes_errors = True

    @cached_property
    def expanded(self) -> Gaussians:
        stack = self.loadings @ self.loadings.mT
        np.einsum("kii->ki", stack)[:] += self.gaussians.covariances
        return Gaussians.repaired(self.gaussians.means, stack, "full")

    def evaluate(self, rows: Rows) -> Evaluation:
        if self._takes_matrices(rows):
            full = Gaussian(fitted=self.expanded).evaluate(rows)
            return Evaluation(full.log_densities, lambda r: self._reduced(full.statistics(r)))
        if _hides_values(rows):
            hidden = FactoredValues(self.gaussians, self.loadings, rows)
            least = NEGLIGIBLE[8] * rows.masses
            return Evaluation(
                hidden.log_densities.T,
                lambda r: hidden.moments(np.where(least < r.T, r.T, 0), self._projection[0]),
            )
        linear = self._linear
        means = self.gaussians.means
        count, d = means.shape
        offsets = (rows.X - linear.centre).T
        products = linear.matrix @ offsets
        factors = products[:-count].reshape(count, self.n_factors, len(rows))
        factors -= linear.shifts
        squares = np.einsum("krn,krn->kn", factors, factors)
        squares -= (1 / self.gaussians.covariances) @ offsets**2

        def statistics(responsibilities: np.ndarray) -> Moments:
            shares = responsibilities.T
            counts = np.zeros(count)
            sums, seconds = np.zeros((2, count, d))
            crossed = np.zeros((count, self.n_factors, d))
            for k, members in enumerate(map(np.flatnonzero, shares > NEGLIGIBLE[8] * rows.masses)):
                share = shares[k, members]
                own = rows.X[members] - means[k]
                counts[k] = share.sum()
                sums[k] = share @ own
                seconds[k] = share @ own**2
                crossed[k] = (factors[k][:, members] * share) @ own
            return replace(Moments.about(means, counts, sums, seconds), extras=crossed)

        return Evaluation((linear.peaks[:, None] + products[-count:] + squares / 2).T, statistics)

    def block_height(self, k: int, rows: Rows) -> int:
        return self.hidden_height(k, rows) if _hides_values(rows) else super().block_height(k, rows)

    def true_values(self, rows: Rows) -> TrueValues:
        if self._takes_matrices(rows):
            return CorrelatedValues(self.expanded, rows)
        return FactoredValues(self.gaussians, self.loadings, rows)

    def hidden_height(self, k: int, rows: Rows) -> int:
        if self._takes_matrices(rows):
            return CorrelatedValues.block_height(k, rows.X.shape[1])
        return FactoredValues.block_height(rows.X.shape[1], self.n_factors)

    def e_step(self, log_weights: np.ndarray, rows: Rows) -> Expectation:
        if rows.backend.takes_whole(rows.X):
            return self._through_matrices(log_weights, rows)
        if rows.errors is not None or not _hides_values(rows):
            return super().e_step(log_weights, rows)
        incomplete = np.isnan(rows.X).any(1)
        step = self._through_matrices if self._takes_matrices(rows) else super().e_step
        return step(log_weights, rows[incomplete]) + super().e_step(log_weights, rows[~incomplete])

    def infer(self, log_weights: np.ndarray, rows: Rows, what: Inference) -> np.ndarray:
        if rows.backend.takes_whole(rows.X) or self._takes_matrices(rows):
            return Gaussian(fitted=self.expanded).infer(log_weights, rows, what)
        return super().infer(log_weights, rows, what)

    def maximise(self, statistics: Moments, counts: np.ndarray) -> Self:
        moments = statistics
        diagonal = self.estimate(moments)
        maps, whiteners = self._projection
        shifts = (moments.means - self.gaussians.means)[:, None]
        # The maps times the covariance, to which the floor is added.
        crossed = scaled(np.asarray(moments.extras), 1 / moments.counts)
        crossed -= (maps @ shifts.mT) * shifts
        crossed += maps * self.floor
        variances = np.maximum(moments.variances, 0) + self.floor
        # A re-seeded component has no sums of its own, and starts afresh.
        fresh = np.isnan(crossed).any((1, 2))
        crossed[fresh] = 0
        # A symmetric root leaves settled loadings unturned, so that a leap can follow them.
        second = whiteners.mT @ (crossed @ maps.mT + np.eye(self.n_factors)) @ whiteners
        values, axes = np.linalg.eigh(second)
        loadings = crossed.mT @ (whiteners @ (axes / np.sqrt(values)[:, None]) @ axes.mT)
        if fresh.any():
            loadings[fresh] = self._first_loadings(diagonal)[fresh]
        noise = np.maximum(variances - np.vecdot(loadings, loadings), 1e-12 * variances)
        return self._with(diagonal.means, noise, loadings)

    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        X = self.gaussians.sample(labels, rng)
        for k, loadings in enumerate(self.loadings):
            rows = np.flatnonzero(labels == k)
            X[rows] += rng.standard_normal((len(rows), self.n_factors)) @ loadings.T
        return X

    def n_parameters(self) -> int:
        count, d, r = self.loadings.shape
        return super().n_parameters() + count * (d * r - r * (r - 1) // 2)

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"loadings": self.loadings}

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        family = super().with_arrays(arrays)
        shape = (*family.gaussians.means.shape, self.n_factors)
        loadings = finite_array(arrays["loadings"], "loadings")
        if loadings.shape != shape or not 0 < shape[2] <= shape[1]:
            raise ValueError(f"loadings must have the shape {shape}, not {loadings.shape}")
        return replace(family, loadings=loadings)

    def continues(self, earlier: Family) -> bool:
        return isinstance(earlier, Factor) and earlier.n_factors == self.n_factors

    def marginal(self, columns: np.ndarray) -> Family:
        part = replace(
            self, fitted=self.gaussians.marginal(columns), loadings=self.loadings[:, columns]
        )
        return Gaussian(fitted=part.expanded)

    def marginals(self, k: int) -> list[Marginal]:
        variances = self.gaussians.covariances + np.vecdot(self.loadings, self.loadings)
        return spreads(self.gaussians.means, variances)

    def start(
        self, weights: np.ndarray, gaussians: Gaussians, rows: Rows
    ) -> tuple[np.ndarray, Self]:
        return weights, replace(self, fitted=gaussians, loadings=self._first_loadings(gaussians))

    def leap(
        self, path: Sequence[tuple[Expectation, Self]], reach: float
    ) -> tuple[np.ndarray, Self, float] | None:
        """In the parameters, since these moments have a meaning only beside their own loadings."""
        points = [
            (
                np.log(self.mixing_weights(expectation.counts)),
                family.gaussians.means,
                np.log(family.gaussians.covariances),
                family.loadings,
            )
            for expectation, family in path
        ]
        counts = path[-1][0].counts
        variances = self.gaussians.covariances + np.vecdot(self.loadings, self.loadings)

        def size(change: list[np.ndarray]) -> float:
            log_weights, means, log_noise, loadings = change
            moves = (means**2 + np.vecdot(loadings, loadings)) / variances + log_noise**2 / 2
            return float(counts @ (log_weights**2 + moves.sum(1)))

        now = points[-1][2]
        for length, (log_weights, means, log_noise, loadings) in leaps(points, size, reach):
            log_noise = np.clip(log_noise, now - _MOST_NOISE_CHANGE, now + _MOST_NOISE_CHANGE)
            ahead = self._with(means, np.maximum(np.exp(log_noise), self.floor), loadings)
            return softmax(log_weights) * counts.sum(), ahead, length
        return None

    def split_for(self, moments: Moments, lost: np.ndarray) -> Moments:
        found = super().split_for(moments, lost)
        moved = (found.counts != moments.counts)[:, None, None]
        return replace(found, extras=np.where(moved, np.nan, found.extras))

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray]:
        """Maps (K, r, d) of a row's offset to whitened factors, and the whiteners, (K, r, r)."""
        pulled = self.loadings.mT / self.gaussians.covariances[:, None]
        precisions = pulled @ self.loadings + np.eye(self.n_factors)
        whiteners = np.linalg.inv(np.linalg.cholesky(precisions))
        return whiteners @ pulled, whiteners

    @cached_property
    def _linear(self) -> _Linear:
        gaussians = self.gaussians
        maps, whiteners = self._projection
        count, r, d = maps.shape
        # The narrowest components lose the most digits to a far centre, so they choose it.
        precisions = 1 / gaussians.covariances
        centre = (precisions * gaussians.means).sum(0) / precisions.sum(0)
        means = gaussians.means - centre
        pulls = means * precisions
        volumes = np.log(np.einsum("kii->ki", whiteners)).sum(1) - np.log(gaussians.roots).sum(1)
        peaks = volumes - (d * math.log(2 * math.pi) + np.vecdot(pulls, means)) / 2
        matrix = np.vstack([maps.reshape(count * r, d), pulls])
        return _Linear(centre, matrix, maps @ means[..., None], peaks)

    def _with(self, means: np.ndarray, noise: np.ndarray, loadings: np.ndarray) -> Self:
        gaussians = Gaussians.repaired(means, self.widened(noise), "diag")
        return replace(self, fitted=gaussians, loadings=loadings)

    def _first_loadings(self, gaussians: Gaussians) -> np.ndarray:
        """Small ones in no special direction, which the steps then turn and stretch."""
        d = gaussians.n_features
        pattern = np.random.default_rng(0).normal(0, 0.1 / math.sqrt(d), (d, self.n_factors))
        return gaussians.roots[:, :, None] * pattern

    def _takes_matrices(self, rows: Rows) -> bool:
        """Whether hidden values are integrated out under the whole covariances."""
        d, r = rows.X.shape[1], self.n_factors
        if rows.errors is not None:
            return d <= _FEW_NOISY_COLUMNS + r or not rows.uncorrelated
        return d <= _FEW_COLUMNS + r * r and _hides_values(rows)

    def _through_matrices(self, log_weights: np.ndarray, rows: Rows) -> Expectation:
        """The E-step of the full covariances, which can integrate hidden values out."""
        full = Gaussian(fitted=self.expanded).e_step(log_weights, rows)
        return replace(full, statistics=self._reduced(full.statistics))

    def _reduced(self, full: Moments) -> Moments:
        """This family's statistics, from whole scatter matrices."""
        crossed = self._projection[0] @ full.centred(self.gaussians.means).scatters
        return replace(full, scatters=np.einsum("kii->ki", full.scatters), extras=crossed)


def _hides_values(rows: Rows) -> bool:
    return rows.errors is not None or bool(np.isnan(rows.X).any())
