"""Variational Bayes for Gaussian mixtures (Attias, 2000; Blei and Jordan, 2006).

The E-step is that of Gaussians whose weights are each multiplied by a factor. The conventions,
such as a tied covariance's prior and the terms left out of the bound, are scikit-learn's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma, gammaln

from mixtura._checks import finite_array
from mixtura.core import covariance
from mixtura.core.expectation import Expectation
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments, outer_products, scaled
from mixtura.core.rows.base import Rows

PRIORS = (
    "weight_concentration_prior",
    "mean_precision_prior",
    "mean_prior",
    "degrees_of_freedom_prior",
    "covariance_prior",
)
POSTERIOR = ("weight_concentration", "mean_precision", "degrees_of_freedom")


@dataclass(frozen=True, eq=False, kw_only=True)
class VariationalGaussian(Gaussian):
    """Its scores are expected log-densities, which sum to a little less than a density.

    Attributes
    ----------
    process : bool
        Whether the weights' prior is a Dirichlet process. The concentrations are then those of
        its sticks, (2, K), and otherwise (K,).
    n_rows : float
        How many rows the data is worth.
    priors, posterior : dict
        The values of `PRIORS` and of `POSTERIOR`.
    """

    process: bool = True
    n_rows: float = 1.0
    priors: Mapping[str, Any] = field(default_factory=dict)
    posterior: Mapping[str, np.ndarray] = field(default_factory=dict)

    prunes = True

    def maximise(self, statistics: Moments, counts: np.ndarray) -> Self:
        alpha, beta, centre, freedom, scatter = (self.priors[name] for name in PRIORS)
        kind = self.covariance_type
        counts = counts * (self.n_rows / counts.sum())
        spreads = statistics.spreads
        covariance.diagonals(spreads)[:] = np.maximum(covariance.diagonals(spreads), 0) + self.floor
        betas = beta + counts
        offsets = statistics.means - centre
        stack = scaled(spreads, counts)
        stack += outer_products(offsets, counts * beta / betas, spreads.ndim)
        stack = covariance.constrained(stack, np.full(len(counts), 1 / len(counts)), kind) + scatter
        freedom = freedom + (counts.mean() if kind == "tied" else counts)
        if self.process:
            alphas = np.array([1 + counts, alpha + np.append(counts[:0:-1].cumsum()[::-1], 0)])
        else:
            alphas = alpha + counts
        means = centre + offsets * (counts / betas)[:, None]
        stack = self.widened(scaled(stack, 1 / np.atleast_1d(freedom)))
        posterior = dict(zip(POSTERIOR, (alphas, betas, np.asarray(freedom)), strict=True))
        return replace(self, fitted=Gaussians.repaired(means, stack, kind), posterior=posterior)

    def mixing_weights(self, counts: np.ndarray) -> np.ndarray:
        weights = alphas = self.posterior["weight_concentration"]
        if alphas.ndim == 2:
            taken, left = alphas / alphas.sum(0)
            weights = taken * np.append(1, left[:-1].cumprod())
        return weights / weights.sum()

    def log_weights(self, weights: np.ndarray) -> np.ndarray:
        return self._expected_log_weights

    def tilted(self, log_weights: np.ndarray) -> np.ndarray:
        return log_weights + self._penalties

    def objective(self, expectation: Expectation, after: Self) -> float:
        """The bound on the evidence of all the rows: the shares' entropy, and a normaliser."""
        scatters = expectation.statistics.centred(self.gaussians.means).scatters
        log_weights = self._expected_log_weights
        complete = self.complete_log_likelihood(log_weights, expectation.counts, scatters)
        entropy = expectation.log_likelihood - complete
        return float(entropy * self.n_rows / expectation.weight + after.log_normaliser())

    def log_normaliser(self) -> float:
        """The logarithm of the posterior's normalising constant, but for fixed terms."""
        alphas = self.posterior["weight_concentration"]
        d = self.gaussians.n_features
        if alphas.ndim == 2:
            total = betaln(*alphas).sum()
        else:
            total = gammaln(alphas).sum() - gammaln(alphas.sum())
        halves = self._halves[:, 0]
        roots = covariance.diagonals(self.gaussians.each(self.gaussians.roots))
        log_determinants = 2 * np.log(roots).sum(1) + d * np.log(halves)
        total += gammaln(self._halves).sum() - halves @ log_determinants
        return float(total - d / 2 * np.log(self.posterior["mean_precision"]).sum())

    def arrays(self) -> dict[str, np.ndarray]:
        priors = {name: np.asarray(self.priors[name], np.float64) for name in PRIORS}
        return super().arrays() | dict(self.posterior) | priors

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """The priors among `arrays` are taken only if this family has none of its own."""
        family = super().with_arrays(arrays)
        count, d = family.gaussians.means.shape
        found = {name: finite_array(arrays[name], name) for name in (*POSTERIOR, *PRIORS)}
        sticks = found["weight_concentration"].ndim == 2
        shapes_and_bounds = {
            "weight_concentration": ((2, count) if sticks else (count,), 0),
            "mean_precision": ((count,), 0),
            "mean_precision_prior": ((), 0),
            "degrees_of_freedom": (() if self.covariance_type == "tied" else (count,), d - 1),
        }
        for name, (shape, bound) in shapes_and_bounds.items():
            if found[name].shape != shape or (found[name] <= bound).any():
                raise ValueError(f"{name} must be above {bound}, and have the shape {shape}")
        priors = self.priors or {name: found[name] for name in PRIORS}
        return replace(family, priors=priors, posterior={name: found[name] for name in POSTERIOR})

    def start(
        self, weights: np.ndarray, gaussians: Gaussians, rows: Rows
    ) -> tuple[np.ndarray, Self]:
        return self._ordered(Moments.of(weights, gaussians))

    def simpler(self, expectation: Expectation) -> Iterator[tuple[np.ndarray, Self]]:
        """With two of the components that have rows made one, the closest first."""
        moments: Moments = expectation.statistics
        used = np.flatnonzero(moments.counts * self.n_rows >= moments.weight)
        distances = self.gaussians.separations[np.ix_(used, used)]
        first, second = np.triu_indices(len(used), 1)
        for at in np.argsort(distances[first, second], kind="stable"):
            i, j = used[first[at]], used[second[at]]
            both = moments[[i]] + moments[[j]]
            if not self._are_distinct(Moments.joined([moments[[i, j]], both]), moments.weight):
                pair = Moments.joined([both, moments[[j]] * 0])
                yield self._ordered(moments.replaced([i, j], pair))

    def _are_distinct(self, three: Moments, weight: float) -> bool:
        """Whether BIC prefers two sets of rows to the third, their union, though they share none.

        The default prior expects each component to be as wide as the table, so the bound may rise
        by merging clusters that are far apart, which EM would never do.
        """
        rows = three.counts * (self.n_rows / weight)
        kind = "full" if self.covariance_type == "tied" else self.covariance_type
        # A few rows are flat by chance, so each set gets one more, as wide as the union.
        scatters = three.scatters + three.spreads[2] * (weight / self.n_rows)
        widened = replace(three, counts=three.counts + weight / self.n_rows, scatters=scatters)
        gaussians = Gaussian(kind, self.floor, self.least).estimate(widened)
        likelihoods = rows * (gaussians.log_peaks + np.log(rows / rows[2]))
        cost = (gaussians.n_parameters / 3 + 1) * np.log(self.n_rows) / 2
        return bool(likelihoods[:2].sum() - likelihoods[2] > cost)

    @property
    def reseeds(self) -> bool:
        return False

    def _ordered(self, moments: Moments) -> tuple[np.ndarray, Self]:
        # A Dirichlet process expects the heaviest components first.
        moments = moments[np.argsort(-moments.counts, kind="stable")]
        family = self.maximise(moments, moments.counts)
        return family.mixing_weights(moments.counts), family

    @cached_property
    def _halves(self) -> np.ndarray:
        """The arguments of the multivariate gamma function, (K, d)."""
        count, d = self.gaussians.means.shape
        freedom = np.broadcast_to(self.posterior["degrees_of_freedom"], count)
        return (freedom[:, None] - np.arange(d)) / 2

    @cached_property
    def _penalties(self) -> np.ndarray:
        """What not knowing a component's mean and precision adds to its log-density, (K,)."""
        volumes = (digamma(self._halves) - np.log(self._halves[:, :1])).sum(1)
        return (volumes - self.gaussians.n_features / self.posterior["mean_precision"]) / 2

    @cached_property
    def _expected_log_weights(self) -> np.ndarray:
        alphas = self.posterior["weight_concentration"]
        logs = digamma(alphas) - digamma(alphas.sum(0))
        return logs[0] + np.append(0, logs[1, :-1].cumsum()) if alphas.ndim == 2 else logs
