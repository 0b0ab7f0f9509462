"""The likelihood by which Gaussian fits to rounded values are compared."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from mixtura.core.families.elliptical import Elliptical
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments

# A covariance is well estimated from this many rows for each column.
_ROWS_PER_COLUMN = 3
# The share of its correlations that a component with no rows loses.
_MOST_DAMPING = 0.5
# A light component has less than this share of an average one's weight.
_LIGHT = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class RoundedGaussian(Gaussian):
    """Each value is spread over its rounding interval, of the variance `rounding` (d,).

    Over such a cell, a component's mean log-density is that at the centre less
    ``trace(precision @ diag(rounding)) / 2``. By Jensen's inequality these means bound the cell's
    probability from below, so a spike on tied values gains nothing.

    A few rows always look flat in some direction, which is a spike too. Given `n_rows`, the
    correlations of a component with few of them are damped.
    """

    rounding: np.ndarray
    n_rows: float = np.inf

    @classmethod
    def of(cls, family: Elliptical, rounding: np.ndarray) -> Self:
        """With the constraints of `family`. With no rounding, it is the Gaussian with those."""
        least = None if family.least is None else np.where(rounding > 0, 0, family.least)
        floor = family.floor + rounding
        return family.turned_into(cls, floor=floor, least=least, frozen=None, rounding=rounding)

    def estimate(self, moments: Moments) -> Gaussians:
        d = moments.means.shape[1]
        lacking = self._lacking(moments.counts / moments.weight, d)
        if lacking.any():
            damping = _MOST_DAMPING * lacking[:, None, None] ** 2 * (1 - np.eye(d))
            moments = replace(moments, scatters=moments.scatters * (1 - damping))
        return super().estimate(moments)

    def tilted(self, log_weights: np.ndarray) -> np.ndarray:
        if not self.rounding.any():
            return log_weights
        return log_weights - 0.5 * self.gaussians.precision_diagonals @ self.rounding

    def undersampled(self, shares: Moments, k: int) -> np.ndarray:
        """Which of these parts of a unit weight are light among k, and short of rows."""
        lacking = self._lacking(shares.counts, shares.means.shape[1])
        return (lacking > 0) & (shares.counts < _LIGHT / k)

    def pooled(self, moments: Moments) -> Moments | None:
        """With the undersampled components as one and the others empty, if there are several."""
        shares = moments * (1 / moments.weight)
        light = np.flatnonzero(self.undersampled(shares, len(moments.counts)))
        if len(light) < 2:
            return None
        one = reduce(add, (moments[[each]] for each in light))
        return moments.replaced(light, Moments.joined([one, *[one * 0] * (len(light) - 1)]))

    def _lacking(self, shares: np.ndarray, d: int) -> np.ndarray:
        """The share of the rows that a covariance needs which each component lacks."""
        if self.covariance_type != "full":
            return np.zeros(len(shares))
        return np.maximum(1 - shares * min(self.n_rows / (_ROWS_PER_COLUMN * d), 1e300), 0)
