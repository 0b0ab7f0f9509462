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
        lacking = 1 - moments.counts / moments.weight * min(self.rows / (_SOUND * d), 1e300)
        if self.covariance_type == "full" and lacking.max() > 0:
            damping = _MOST_DAMPING * np.maximum(lacking, 0)[:, None, None] ** 2 * (1 - np.eye(d))
            moments = replace(moments, scatters=moments.scatters * (1 - damping))
        return super().__call__(moments, last)

    def log_factors(self, mixture: Mixture) -> np.ndarray:
        """What blurring adds to each component's log-density, (K,)."""
        return -0.5 * mixture._precision_diagonals @ self.blur

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        if not self.blur.any():
            return super().expect(mixture, X, weights, n_jobs)
        return expect_tilted(mixture, self.log_factors(mixture), X, weights, n_jobs=n_jobs)
