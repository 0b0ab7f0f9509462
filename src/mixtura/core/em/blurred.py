"""The likelihood by which fits to rounded values are compared."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixtura.core.em.expectation import expect_tilted
from mixtura.core.em.m_step import MStep
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments

# A component is sound with this many rows for each column.
_SOUND = 3
_MOST_DAMPING = 0.5
# A light component has less than this share of an average one's weight.
_LIGHT = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Blurred(MStep):
    """EM in which each value is spread over its rounding interval, of variance `blur` (d,).

    Over such a cell, a component's mean log-density is that at the centre less half the trace of
    its precision times the blur. By Jensen's inequality these means bound the cell's probability
    from below, so a spike on tied values gains nothing.

    A few rows always look flat in some direction, which is a spike too. Given the number of `rows`,
    the correlations of a component with few of them are damped.
    """

    blur: np.ndarray
    rows: float = np.inf

    @classmethod
    def of(cls, m_step: MStep, blur: np.ndarray) -> Self:
        """For mixtures like those of `m_step`. With no blur, it is that step."""
        least = None if m_step.least is None else np.where(blur > 0, 0, m_step.least)
        return m_step.turned_into(
            cls, floor=m_step.floor + blur, least=least, frozen=None, blur=blur
        )

    def __call__(self, moments: Moments, last: Mixture | None = None) -> Mixture:
        d = moments.means.shape[1]
        if (lacking := self._lacking(moments.counts / moments.weight, d)).any():
            damping = _MOST_DAMPING * lacking[:, None, None] ** 2 * (1 - np.eye(d))
            moments = replace(moments, scatters=moments.scatters * (1 - damping))
        return super().__call__(moments, last)

    def slight(self, shares: Moments, k: int) -> np.ndarray:
        """Which of these parts of a unit weight are light among k components, and not sound."""
        lacking = self._lacking(shares.counts, shares.means.shape[1])
        return (lacking > 0) & (shares.counts < _LIGHT / k)

    def _lacking(self, shares: np.ndarray, d: int) -> np.ndarray:
        if self.covariance_type != "full":
            return np.zeros(len(shares))
        return np.maximum(1 - shares * min(self.rows / (_SOUND * d), 1e300), 0)

    def log_factors(self, mixture: Mixture) -> np.ndarray:
        """What blurring adds to each component's log-density, (K,)."""
        return -0.5 * mixture._precision_diagonals @ self.blur

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        if not self.blur.any():
            return super().expect(mixture, X, weights, n_jobs)
        return expect_tilted(mixture, self.log_factors(mixture), X, weights, n_jobs=n_jobs)
