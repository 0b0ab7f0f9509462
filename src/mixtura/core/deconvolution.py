"""The true values of rows that were measured with known errors, under a fitted mixture."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from mixtura._parallel import ordered_map
from mixtura.core.expectation import reject_unscored
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.base import Rows
from mixtura.core.rows.errors import observed_errors


class Deconvolved:
    """The posterior of each row's true value. It unpacks as ``mean, covariance``.

    Attributes
    ----------
    mean : array of shape (n, d)
    covariance : array of shape (n, d, d)
        It is computed when it is first used, since on a wide table it is large.
    """

    def __init__(self, mixture: FiniteMixture[Elliptical], rows: Rows) -> None:
        self._mixture = mixture
        # A copy, since the caller may change its arrays before it asks for the covariance.
        self._rows = rows[np.arange(len(rows))]
        self.mean = self._by_block(_Block.mean)

    @cached_property
    def covariance(self) -> np.ndarray:
        return self._by_block(_Block.covariance)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.mean, self.covariance))

    def __getitem__(self, index: int) -> np.ndarray:
        return getattr(self, ("mean", "covariance")[index])

    def __repr__(self) -> str:
        return f"<Deconvolved values of {len(self.mean):,} rows>"

    def _by_block(self, result: Callable[["_Block"], np.ndarray]) -> np.ndarray:
        mixture, rows = self._mixture, self._rows
        blocks = mixture.family.blocks(mixture.n_components, rows)
        parts = ordered_map(
            lambda block: result(_Block(mixture, block)), blocks, n_jobs=rows.backend.n_jobs
        )
        return np.concatenate(list(parts))


class _Block:
    """On a flat background, a cell is as it was measured, and a missing one is anywhere in it."""

    def __init__(self, mixture: FiniteMixture[Elliptical], rows: Rows) -> None:
        self.rows = rows
        self.background = mixture.background
        self.hidden = mixture.family.true_values(rows)
        scores = self.hidden.log_densities + mixture.log_weights[:, None]
        densities = logsumexp(scores, axis=0)
        reject_unscored(rows.X, densities)
        self.shares = np.exp(scores - densities)
        if self.background is not None:
            self.inliers = self.background.divide(rows.X, densities)[1]
            self.measured = np.where(np.isnan(rows.X), self.background.bounds.mean(0), rows.X)

    def mean(self) -> np.ndarray:
        inner = self.hidden.mean(self.shares)
        if self.background is None:
            return inner
        return self.measured + self.inliers[:, None] * (inner - self.measured)

    def covariance(self) -> np.ndarray:
        inner = self.hidden.covariance(self.shares)
        if self.background is None:
            return inner
        gaps = self.hidden.mean(self.shares) - self.measured
        share = self.inliers[:, None, None]
        within = share * inner + (1 - share) * _spread_on(self.background.bounds, self.rows)
        return within + share * (1 - share) * gaps[:, None] * gaps[:, :, None]


def _spread_on(bounds: np.ndarray, rows: Rows) -> np.ndarray:
    """The covariance of the true values of rows that are from the background."""
    assert rows.errors is not None
    identity = np.eye(rows.X.shape[1])
    errors = observed_errors(rows.X, rows.errors)
    errors = errors[:, None] * identity if errors.ndim == 2 else errors
    unseen = np.isnan(rows.X) * (bounds[1] - bounds[0]) ** 2 / 12
    return errors + unseen[:, None] * identity
