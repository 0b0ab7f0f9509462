"""Parameters that EM leaves as they are."""

from dataclasses import dataclass

import numpy as np

from mixtura.core.moments import Moments

#: Some components, as a mask (K,), and values for all K.
Held = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Frozen:
    """The parameters of a Gaussian mixture that are held fixed. The covariances are a stack."""

    weights: Held | None = None
    means: Held | None = None
    covariances: Held | None = None

    def centred(self, moments: Moments) -> Moments:
        """The moments about the means that the mixture will have."""
        if self.means is None:
            return moments
        return moments.centred(np.where(self.means[0][:, None], self.means[1], moments.means))

    def over_weights(self, weights: np.ndarray) -> np.ndarray:
        """The weights with the frozen values in. The free ones share the rest."""
        if self.weights is None:
            return weights
        held, values = self.weights
        free = np.where(held, 0, np.maximum(weights, 1e-300))
        return np.where(held, values, free / (free.sum() or 1) * values[~held].sum())

    def over_stack(self, stack: np.ndarray) -> np.ndarray:
        """The stack with the frozen covariances in."""
        if self.covariances is None:
            return stack
        held, values = self.covariances
        return np.where(held[: len(stack)].reshape(-1, *[1] * (stack.ndim - 1)), values, stack)
