"""The likelihood by which fits to rounded values are compared."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mixtura.core.em.expectation import expect_tilted
from mixtura.core.em.m_step import MStep
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments


@dataclass(frozen=True, eq=False, kw_only=True)
class Blurred(MStep):
    """EM in which each value is spread over its rounding interval, of variance `blur` (d,).

    Over such a cell, a component's mean log-density is that at the centre less half the trace of
    its precision times the blur. By Jensen's inequality these means bound the cell's probability
    from below, so a spike on tied values gains nothing.
    """

    blur: np.ndarray

    @classmethod
    def of(cls, m_step: MStep, blur: np.ndarray) -> Self:
        """For mixtures like those of `m_step`. With no blur, it is that step."""
        least = None if m_step.least is None else np.where(blur > 0, 0, m_step.least)
        return m_step.turned_into(cls, floor=m_step.floor + blur, least=least, blur=blur)

    def log_factors(self, mixture: Mixture) -> np.ndarray:
        """What blurring adds to each component's log-density, (K,)."""
        return -0.5 * mixture._precision_diagonals @ self.blur

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        if not self.blur.any():
            return super().expect(mixture, X, weights, n_jobs)
        return expect_tilted(mixture, self.log_factors(mixture), X, weights, n_jobs=n_jobs)
