"""The rule that turns moments into a mixture. Every EM loop takes one as a value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import numpy as np

from mixtura.core import covariance
from mixtura.core.em.acceleration import extrapolate
from mixtura.core.em.expectation import expect
from mixtura.core.em.families import Family
from mixtura.core.em.fit import Fit, best_of
from mixtura.core.em.frozen import Frozen
from mixtura.core.em.recovery import reseed
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments, scaled

# No component is narrower than its mean's own rounding.
_ROUNDING = np.finfo(np.float64).eps / 4

Kind = TypeVar("Kind", bound="MStep")
#: Gives a Gaussian start for the rows at hand, if they have these weights.
Finder = Callable[[np.ndarray | None], Mixture]
#: A short run of EM on those rows.
Heat = Callable[[Mixture], Fit]


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """A prior on covariances: each component also holds imagined rows with these `variances` (d,).

    `share` is their weight as a share of the table's.
    """

    variances: np.ndarray
    share: float

    def log_prior(self, mixture: Mixture) -> float:
        """For a unit of the table's weight. It is 0 at its mode."""
        ratios = covariance.diagonals(mixture._each(mixture._roots)) ** 2 / self.variances
        traces = mixture._precision_diagonals * self.variances
        return -0.5 * self.share * float((np.log(ratios) + traces - 1).sum())


@dataclass(frozen=True, eq=False)
class MStep:
    """The most probable mixture of a covariance type, and the E-step that goes with it.

    Another kind of mixture is a subclass. `floor`, a number or one for each column, is added to the
    variances. No component is narrower, in any direction, than the variances `least` (d,).
    """

    covariance_type: str = "full"
    floor: float | np.ndarray = 0.0
    least: np.ndarray | None = None
    shrinkage: Shrinkage | None = None
    family: Family | None = None
    frozen: Frozen | None = None

    #: The type of mixture that it gives.
    density: ClassVar[type[Mixture]] = Mixture

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        """The next mixture. `last` is the one that gave the moments, unless this is a start."""
        moments = self.frozen.centred(moments) if self.frozen else moments
        weights, stack = moments.counts / moments.counts.sum(), moments.spreads
        variances, masses = covariance.diagonals(stack), weights
        np.maximum(variances, (_ROUNDING * moments.means) ** 2, out=variances)
        variances += self.floor
        if self.shrinkage:
            masses = weights + self.shrinkage.share
            stack[:] = scaled(stack, weights / masses)
            variances += np.outer(self.shrinkage.share / masses, self.shrinkage.variances)
            masses /= masses.sum()
        stack = self._widened(covariance.constrained(stack, masses, self.covariance_type))
        if self.family:
            stack = self.family.fitted(stack, masses, None if last is None else last._stack)
        if self.frozen:
            weights, stack = self.frozen.over(weights, stack)
        return Mixture._repaired(weights, moments.means, stack, self.covariance_type)

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        """The moments of some rows. Those of other rows can be added to them."""
        return expect(mixture, X, weights, n_jobs=n_jobs)

    def starts(self, find: Finder, X: np.ndarray, weights: np.ndarray | None) -> list[Mixture]:
        """The Gaussians that EM on these rows should try going on from."""
        return [find(weights)]

    def adopted(self, gaussians: Mixture) -> Mixture:
        """The mixture of this kind that starts where these Gaussians are."""
        return gaussians

    def continues(self, mixture: Mixture) -> bool:
        """Whether EM with this step can go on from an earlier fit."""
        return type(mixture) is self.density

    def winner(self, heats: Sequence[Fit], X: np.ndarray, weights: np.ndarray | None) -> Fit:
        """Which to go on from, after a short run from each of several `starts`."""
        return best_of(heats)

    def pruned(self, start: Mixture, heat: Heat) -> Mixture:
        """The start without the components that the objective would slowly empty."""
        return start

    def objective(self, moments: Moments, before: Mixture, after: Mixture) -> float:
        """What EM maximises, at a step from `before` through the `moments` to `after`."""
        prior = self.shrinkage.log_prior(before) if self.shrinkage else 0.0
        return moments.mean_log_likelihood + prior

    def leap(
        self, moments: Sequence[Moments], mixtures: Sequence[Mixture], reach: float
    ) -> tuple[Mixture | None, float]:
        """Where three successive steps lead, or None; and that leap's length, at most `reach`."""
        ahead, length = extrapolate(moments, mixtures[-1], self.floor, reach)
        return self(ahead, mixtures[-1]) if ahead else None, length

    @property
    def diagonal(self) -> bool:
        """Whether the diagonals of the scatters are all that it needs."""
        return covariance.is_diagonal(self.covariance_type)

    @property
    def reseeds(self) -> bool:
        """Whether a component that has lost its rows should be given others."""
        return self.frozen is None

    def reseed(self, moments: Moments, lost: np.ndarray) -> Moments:
        """The moments with the components that `lost` (K,) marks put back to work."""
        return reseed(moments, lost)

    def turned_into(self, kind: type[Kind], **changes: Any) -> Kind:
        """A step of another kind with the same constraints."""
        return kind(**{each.name: getattr(self, each.name) for each in fields(MStep)} | changes)

    def _widened(self, stack: np.ndarray) -> np.ndarray:
        if self.least is None or not self.least.any():
            return stack
        spherical = self.covariance_type == "spherical"
        return covariance.at_least(stack, self.least.min() if spherical else self.least)


class ZeroMeans(MStep):
    """Components that are all centred on the origin, as those of image patches are."""

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        return super().__call__(moments.centred(0 * moments.means), last)

    def reseed(self, moments: Moments, lost: np.ndarray) -> Moments:
        return reseed(moments, lost, apart=False)
