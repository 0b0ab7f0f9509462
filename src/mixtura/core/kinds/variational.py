"""Variational Bayes for Gaussian mixtures (Attias, 2000; Blei and Jordan, 2006).

The E-step is that of Gaussians whose weights are each multiplied by a factor. The conventions,
such as a tied covariance's prior and the terms left out of the bound, are scikit-learn's.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import betaln, digamma, gammaln

from mixtura.core import covariance
from mixtura.core.em.m_step import Heat, MStep
from mixtura.core.kinds.extended import Extended, positive
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments, outer_products, scaled

PRIORS = (
    "weight_concentration_prior",
    "mean_precision_prior",
    "mean_prior",
    "degrees_of_freedom_prior",
    "covariance_prior",
)
# Pruning ends when this many merges in a row have failed.
_TRIES = 3


class Posterior(Extended):
    """Its scores are expected log-densities, which sum to a little less than a density.

    The concentrations are (K,), or (2, K) for the sticks of a Dirichlet process.
    """

    PARTS = ("weight_concentration", "mean_precision", "degrees_of_freedom", *PRIORS)

    @cached_property
    def _halves(self) -> np.ndarray:
        """The arguments of the multivariate gamma function, (K, d)."""
        freedom = np.broadcast_to(self.parts["degrees_of_freedom"], self.weights.shape)
        return (freedom[:, None] - np.arange(self.n_features)) / 2

    @cached_property
    def _doubts(self) -> np.ndarray:
        """What not knowing a component's mean and precision adds to its log-density, (K,)."""
        volumes = (digamma(self._halves) - np.log(self._halves[:, :1])).sum(1)
        return (volumes - self.n_features / self.parts["mean_precision"]) / 2

    @property
    def _log_weights(self) -> np.ndarray:
        alphas = self.parts["weight_concentration"]
        logs = digamma(alphas) - digamma(alphas.sum(0))
        if alphas.ndim == 2:
            logs = logs[0] + np.append(0, logs[1, :-1].cumsum())
        return logs + self._doubts

    def marginal(self, columns: Sequence[int | str]) -> Mixture:
        return self.gaussians.marginal(columns)

    def log_normaliser(self) -> float:
        """The logarithm of the posterior's normalising constant, but for fixed terms."""
        alphas, d = self.parts["weight_concentration"], self.n_features
        if alphas.ndim == 2:
            total = betaln(*alphas).sum()
        else:
            total = gammaln(alphas).sum() - gammaln(alphas.sum())
        halves, roots = self._halves[:, 0], covariance.diagonals(self._each(self._roots))
        total += gammaln(self._halves).sum() - halves @ (
            2 * np.log(roots).sum(1) + d * np.log(halves)
        )
        return float(total - d / 2 * np.log(self.parts["mean_precision"]).sum())

    def _component_densities(self, X: np.ndarray) -> np.ndarray:
        return super()._component_densities(X) + self._doubts[:, None]

    def _demands(self) -> dict[str, tuple[tuple[int, ...], Callable[[np.ndarray], Any]]]:
        each, sticks = self.weights.shape, self.parts["weight_concentration"].ndim == 2
        shared = self.covariance_type == "tied"
        return {
            "weight_concentration": ((2, *each) if sticks else each, positive),
            "mean_precision": (each, positive),
            "mean_precision_prior": ((), positive),
            "degrees_of_freedom": (() if shared else each, lambda n: n > self.n_features - 1),
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class VariationalStep(MStep):
    """`priors` holds `PRIORS`. The data is worth `n` rows."""

    priors: dict[str, Any]
    process: bool
    n: float

    density = Posterior

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        alpha, beta, centre, freedom, scatter = (self.priors[name] for name in PRIORS)
        counts, kind = moments.counts * (self.n / moments.weight), self.covariance_type
        spreads = moments.spreads
        covariance.diagonals(spreads)[:] = np.maximum(covariance.diagonals(spreads), 0) + self.floor
        betas, offsets = beta + counts, moments.means - centre
        stack = scaled(spreads, counts) + outer_products(
            offsets, counts * beta / betas, spreads.ndim
        )
        stack = covariance.constrained(stack, np.full(len(counts), 1 / len(counts)), kind) + scatter
        freedom = freedom + (counts.mean() if kind == "tied" else counts)
        if self.process:
            alphas = np.array([1 + counts, alpha + np.append(counts[:0:-1].cumsum()[::-1], 0)])
            taken, left = alphas / alphas.sum(0)
            weights = taken * np.append(1, left[:-1].cumprod())
        else:
            weights = alphas = alpha + counts
        means = centre + offsets * (counts / betas)[:, None]
        stack = self._widened(scaled(stack, 1 / np.atleast_1d(freedom)))
        parts = {
            "weight_concentration": alphas,
            "mean_precision": betas,
            "degrees_of_freedom": freedom,
        }
        gaussians = Mixture._repaired(weights / weights.sum(), means, stack, kind)
        return Posterior._joined(gaussians, parts | self.priors)

    def objective(self, moments: Moments, before: Mixture, after: Mixture) -> float:
        """The bound on the evidence of all the rows: the shares' entropy, and a normaliser."""
        assert isinstance(after, Posterior)
        scatters = moments.centred(before.means).scatters
        distances = (covariance.inverses(before._whiteners) * scatters).sum()
        entropy = moments.log_likelihood - moments.counts @ before._constants + distances / 2
        return float(entropy * self.n / moments.weight + after.log_normaliser())

    def adopted(self, gaussians: Mixture) -> Mixture:
        return self._ordered(Moments.of(gaussians))

    def pruned(self, start: Mixture, heat: Heat) -> Mixture:
        """Merge while the bound rises. The steps needed to empty a component grow with the rows."""
        fit = heat(start)
        while fit.moments:
            trials = (heat(self._ordered(each)) for each in self._merges(fit.moments, fit.mixture))
            better = (each for each in islice(trials, _TRIES) if each.lower_bound > fit.lower_bound)
            if (found := next(better, None)) is None:
                break
            fit = found
        return fit.mixture

    def _merges(self, moments: Moments, mixture: Mixture) -> Iterator[Moments]:
        """The moments with two of the components that have rows made one, the closest first."""
        used = np.flatnonzero(moments.counts * self.n >= moments.weight)
        distances = mixture._separations[np.ix_(used, used)]
        first, second = np.triu_indices(len(used), 1)
        for at in np.argsort(distances[first, second], kind="stable"):
            i, j = used[first[at]], used[second[at]]
            pair = Moments.joined([moments[[i]] + moments[[j]], moments[[j]] * 0])
            yield moments.replaced([i, j], pair)

    def _ordered(self, moments: Moments) -> Mixture:
        # A Dirichlet process expects the heaviest components first.
        return self(moments[np.argsort(-moments.counts, kind="stable")])

    @property
    def reseeds(self) -> bool:
        return False
