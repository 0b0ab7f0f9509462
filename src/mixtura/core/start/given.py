"""The parts of a start that a user gives."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from mixtura.core import covariance
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture, checked_weights
from mixtura.core.gaussians import Gaussians
from mixtura.core.start.target import Clusters, reordered


@dataclass(frozen=True)
class GivenStart:
    """Checked weights, means and covariances, any of which may be left to be found."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None
    covariance_type: str = "full"

    @property
    def empty(self) -> bool:
        """Whether nothing is given."""
        return self.weights is None and self.means is None and self.covariances is None

    def whole(self) -> Clusters | None:
        """The start, if all of it is given."""
        if self.weights is None or self.means is None or self.covariances is None:
            return None
        return self._clusters(self.weights, self.means, self.covariances)

    def over(self, found: Clusters) -> Clusters:
        """`found`, with what is given in place of its own."""
        if self.means is None:
            found = reordered(found, linear_sum_assignment(self._mismatch(found))[1])
        gaussians = found.family.gaussians
        return self._clusters(
            found.weights if self.weights is None else self.weights,
            gaussians.means if self.means is None else self.means,
            gaussians.covariances if self.covariances is None else self.covariances,
        )

    def _clusters(
        self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> Clusters:
        gaussians = Gaussians.checked(means, covariances, self.covariance_type)
        family = Gaussian(self.covariance_type, fitted=gaussians)
        return FiniteMixture(checked_weights(weights), family, gaussians.n_features)

    def _mismatch(self, found: Clusters) -> np.ndarray:
        """What the likelihood loses if each given component takes each found cluster, (K, K)."""
        costs = np.zeros((found.n_components,) * 2)
        if self.weights is not None:
            costs -= np.log(np.maximum(self.weights, 1e-300))[:, None]
        if self.covariances is not None:
            own = found.family.gaussians
            given = Gaussians.checked(own.means, self.covariances, self.covariance_type)
            precisions = covariance.inverses(given.whiteners).reshape(len(given.stack), -1)
            traces = precisions @ own.stack.reshape(precisions.shape).T
            costs += traces / 2 - given.log_peaks[:, None]
        return costs * found.weights
