"""What keeps a deep mixture from fitting its own rows too well. It follows the flat model.

A path has no covariance of its own to put a floor under. So the floors become noise on the rows
that the M-step sees, and the shrinkage becomes a ridge. One Gaussian is the last resort.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from mixtura._progress import silent
from mixtura.core.deep.mixture import DeepMixture
from mixtura.core.deep.start import gaussian_node
from mixtura.core.deep.whitening import Whitening
from mixtura.core.em.steps import maximise
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.start.given import GivenStart
from mixtura.core.start.sample import initial_mixture
from mixtura.core.start.target import Target
from mixtura.models.base import Estimator
from mixtura.models.deep import options
from mixtura.models.flat import fitting as flat
from mixtura.models.gaussian.estimator import GaussianMixture
from mixtura.models.gaussian.floors import constrained_gaussian
from mixtura.models.intake.table import Table

# A model that is no better than one Gaussian passes for better this often.
_LUCK = 0.05
# Gains above this quantile count as that much. One far row, which one Gaussian scores very badly,
# would otherwise swamp the test with its variance.
_GAINS_KEPT = 0.8


@dataclass(frozen=True)
class Floors:
    """Variances (d,) in the data's units."""

    #: That of the noise, which every path gets.
    noise: np.ndarray
    #: What a path of average weight gets besides. Lighter paths get more, and heavier less.
    ridge: np.ndarray
    #: The least that the whitening allows a column.
    least: np.ndarray

    @classmethod
    def of(cls, model: Estimator, table: Table) -> "Floors":
        """Those of a flat mixture with about as many parameters."""
        first, *others = options.free_widths(model)
        family = _flat_family(model, table, min(first + 2 * sum(others), table.n_rows))
        floor = np.asarray(family.floor)
        if family.least is None:  # `reg_covar` is given.
            # A node with fewer rows than columns has directions that their noise does not reach.
            return cls(floor, floor * min(1, len(floor) * first / table.n_rows), floor)
        ridge = floor
        if family.shrinkage is not None:
            ridge = floor + first * family.shrinkage.share * family.shrinkage.variances
        return cls(family.least, ridge, floor + family.least)


def flat_fit(
    whitening: Whitening,
    floors: Floors,
    rng: np.random.Generator,
    n_jobs: int | None,
    points: np.ndarray,
    weights: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The flat model's own fit of whitened points: with its search, but none of its warnings."""
    # The floors are diagonal only along the data's own columns.
    table = Table(whitening.restore(points) - whitening.centre, weights)
    family = Gaussian(floor=np.maximum(floors.noise + floors.ridge, table.floor))
    fitting = flat.Fitting(
        options=GaussianMixture(k, n_jobs=n_jobs),
        table=table,
        rng=rng,
        progress=silent,
        target=Target(family),
        proposer=family,
        rounding=np.zeros_like(floors.noise),
        given=GivenStart(),
        guarded=False,
    )
    mixture = fitting.fresh().mixture
    gaussians = mixture.family.gaussians
    covariances = whitening.covariances(gaussians.covariances, points.dtype)
    return mixture.weights, gaussians.means @ whitening.basis, covariances


def one_gaussian(
    model: Estimator, table: Table, like: DeepMixture, whitening: Whitening
) -> DeepMixture:
    """The model of the same shape whose every path is the flat model's one Gaussian."""
    family = _flat_family(model, table, 1)
    rng = np.random.default_rng(0)
    start = initial_mixture(table.rows, 1, table.weights, rng=rng, family=family)
    fitted = maximise(start, table.expect(start, model.n_jobs)).family.gaussians
    mean = (fitted.means[0] - whitening.centre) @ whitening.basis
    first = gaussian_node(mean, whitening.covariances(fitted.covariances[0], like.dtype))
    nodes = [first, *[np.eye(len(first))] * (len(like.maps) - 1)]
    maps = (
        np.broadcast_to(node, layer.shape).astype(like.dtype, order="C")
        for node, layer in zip(nodes, like.maps, strict=True)
    )
    return replace(like, maps=tuple(maps))


def clearly_positive(gains: np.ndarray, weights: np.ndarray) -> bool:
    """Whether held-out rows' gains in log-density are more than luck, by a one-sided t-test."""
    shares = weights / weights.sum()
    count = 1 / np.square(shares).sum()
    if count < 2:
        return False
    most = np.quantile(gains, _GAINS_KEPT, weights=shares, method="inverted_cdf")
    gains = np.minimum(gains, most)
    mean = shares @ gains
    error = np.sqrt(shares @ np.square(gains - mean) / (count - 1))
    return bool(mean > error * stats.t.isf(_LUCK, count - 1))


def _flat_family(model: Estimator, table: Table, k: int) -> Gaussian:
    return constrained_gaussian(GaussianMixture(k), model.reg_covar, table)
