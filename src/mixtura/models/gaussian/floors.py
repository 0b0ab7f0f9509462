"""What keeps the covariances from collapsing when `reg_covar` is "auto"."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixtura.core.em.fit import Fit
from mixtura.core.em.steps import expect, maximise
from mixtura.core.families import decomposition
from mixtura.core.families.base import Family
from mixtura.core.families.elliptical import Shrinkage
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.base import Rows
from mixtura.core.start.sample import Sample, mixture_of
from mixtura.models.flat.fitting import Fitting, Options
from mixtura.models.intake.table import Table
from mixtura.models.intake.weights import Tally

# Covariances are shrunk when each has fewer complete rows than this for each column it spans.
_ENOUGH = 3
# Or fewer than these in any case. Among so few, two or three that lie close pass for a cluster.
_FEWEST_ROWS = 10
# With more, one run of k-means along the leading axes finds the clusters that they are shrunk to.
_MANY_COLUMNS = 64


def constrained_gaussian(
    model: Any, reg_covar: Any, table: Table, whole_start: bool = False
) -> Gaussian:
    """The family with a model's covariance type and this `reg_covar`, for the columns of `table`.

    From a whole given start, EM is nearly scikit-learn's own.
    """
    d = table.rows.shape[1]
    kind, shared = decomposition.parse(model.covariance_type)
    if not isinstance(reg_covar, str):
        if np.shape(reg_covar) not in ((), (d,)):
            raise ValueError(f"reg_covar has {np.size(reg_covar)} values, for {d} columns")
        return Gaussian(kind, np.full(d, reg_covar, np.float64), decomposition=shared)
    evidence = _evidence(table, model)
    least = unseen_widths(table, table.stands_for or evidence)
    if whole_start:
        return Gaussian(kind, table.floor, least, decomposition=shared)
    least = np.maximum(least, table.resolution)
    gaussian = Gaussian(kind, table.floor, least, decomposition=shared)
    return shrunk(gaussian, table, model.n_components, evidence)


class FlooredFitting(Fitting):
    """A fit that drops the floors which only guide EM, once it no longer needs them."""

    def _for_all_rows(self, mixture: FiniteMixture[Any]) -> FiniteMixture[Any]:
        return _of(mixture, replace(mixture.family, shrinkage=None))

    @property
    def _numeric(self) -> Table | None:
        """The columns that are Gaussian."""
        return self.table

    def _last_step(self, fit: Fit) -> Fit:
        """The fit with the likelihood that its `score` gives, and with the rows' own spreads.

        The widths that keep EM off spikes go on holding in the scores, but not in the parameters.
        """
        if fit.previous is None or fit.expectation is None:
            return fit
        mixture, expectation, table = fit.mixture, fit.expectation, self._numeric
        if self.guarded and not self.whole and table is not None and table.resolution.any():
            n = table.stands_for or _evidence(table, self.options)
            rounded = rounded_widths(table, n / self.options.n_components)
            least = np.maximum(unseen_widths(table, n), rounded)
            family = fit.previous.family.with_floors(least, table.resolution)
            narrow = maximise(_of(fit.previous, family), expectation)
            wide = mixture.arrays()["covariances"]
            if not np.allclose(narrow.arrays()["covariances"], wide, rtol=1e-9, atol=0):
                mixture = narrow
                if self.table.source is None:
                    expectation = expect(mixture, self.rows)
        if mixture.family.prunes:  # Its objective is a bound on the evidence.
            return replace(fit, mixture=mixture)
        bounds = [*fit.lower_bounds[:-1], expectation.mean_log_likelihood]
        return replace(fit, mixture=mixture, lower_bounds=bounds)


def unseen_widths(table: Table, n: float) -> np.ndarray:
    """The least variance of a column that is constant, or nearly so, and 0 for the others, (d,).

    A new row may differ there. One such row in the n that were seen, by as much as is typical of
    the other columns, would give this variance.
    """
    variances = table.columns[1]
    if not variances.any() or not table.flat.any():
        return np.zeros_like(variances)
    typical = np.median(variances[variances > 0]) / n
    return np.where(variances > 0, variances * table.flat, typical)


def rounded_widths(table: Table, n: float) -> np.ndarray:
    """The least variance of a rounded column in a component of n rows, and 0 for the others, (d,).

    It is what one row at the far end of the column would give, up to the variance of the rounding.
    All of that would be most of a 0/1 column's variance, and would flatten any regression on it.
    """
    rows = table.probe.rows
    ranges = np.fmax.reduce(rows).astype(np.float64) - np.fmin.reduce(rows)
    return np.fmin(table.rounding, ranges**2 / n)


def shrunk(gaussian: Gaussian, table: Table, k: int, evidence: float) -> Gaussian:
    """With a pull towards the clusters' average variances if the rows are few."""
    rows, weights = table.rows, table.weights
    span = 1 if gaussian.diagonal else rows.shape[1]
    copies = 1 if gaussian.covariance_type == "tied" else k
    usable = evidence if gaussian.diagonal else evidence * table.complete_share
    lacking = 1 - usable / (max(_ENOUGH * span, _FEWEST_ROWS) * copies)
    if lacking <= 0:
        return gaussian
    plain = Gaussian("diag", gaussian.floor, gaussian.least)
    sample = Sample(Rows(rows, weights), k, np.random.default_rng(0), table.columns)
    if rows.shape[1] > _MANY_COLUMNS:
        clusters = mixture_of(sample.around(sample.clustered(1 / sample.scale), True), plain)
    else:
        clusters = sample.start(plain)
    imagined = lacking * (span + 2) * copies / k
    target = clusters.weights @ clusters.family.gaussians.covariances
    return replace(gaussian, shrinkage=Shrinkage(target, imagined / evidence))


def _evidence(table: Table, options: Options) -> float:
    """How many rows those in memory are worth."""
    return Tally.of(table.rows, table.weights).evidence(options.weight_type)


def _of(mixture: FiniteMixture[Any], family: Family) -> FiniteMixture[Any]:
    return FiniteMixture(mixture.weights, family, mixture.n_features, mixture.background)
