"""The rule that turns moments into a mixture. Every EM loop takes one as a value."""

from dataclasses import dataclass, replace

import numpy as np

from mixtura.core import covariance
from mixtura.core.em.recovery import reseed
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments, outer_products


@dataclass(frozen=True, eq=False)
class MStep:
    """The most likely mixture of a covariance type.

    `floor`, a number or one for each column, is added to the variances. Another kind of mixture is
    a subclass.
    """

    covariance_type: str = "full"
    floor: float | np.ndarray = 0.0

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        """The next mixture. `last` is the one that gave the moments, unless this is a start."""
        weights, stack = moments.counts / moments.weight, moments.spreads
        variances = covariance.diagonals(stack)
        variances[:] = np.maximum(variances, 0) + self.floor
        stack = covariance.constrained(stack, weights, self.covariance_type)
        return Mixture._repaired(weights, moments.means, stack, self.covariance_type)

    @property
    def diagonal(self) -> bool:
        """Whether the diagonals of the scatters are all that it needs."""
        return covariance.is_diagonal(self.covariance_type)

    def n_parameters(self, k: int, d: int) -> int:
        """The free parameters of k components in d columns."""
        return k - 1 + k * d + covariance.n_parameters(self.covariance_type, k, d)

    def reseed(self, moments: Moments, lost: np.ndarray) -> Moments:
        """The moments with the components that `lost` (K,) marks put back to work."""
        return reseed(moments, lost)


class ZeroMeans(MStep):
    """Components that are all centred on the origin, as those of image patches are."""

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        offsets = outer_products(moments.means, moments.counts, moments.scatters.ndim)
        centred = replace(moments, means=0 * moments.means, scatters=moments.scatters + offsets)
        return super().__call__(centred, last)

    def n_parameters(self, k: int, d: int) -> int:
        return super().n_parameters(k, d) - k * d

    def reseed(self, moments: Moments, lost: np.ndarray) -> Moments:
        return reseed(moments, lost, apart=False)
