"""Setting up the fit of a product of families."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixtura._progress import Progress
from mixtura.core.columns import column_moments
from mixtura.core.em.fit import Fit
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.families.factor import Factor
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.product import Product
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.start.correspondence import correspondence_axes
from mixtura.core.start.given import GivenStart
from mixtura.core.start.target import Target
from mixtura.core.variables import Variables
from mixtura.models.gaussian.floors import FlooredFitting, constrained_gaussian
from mixtura.models.intake.table import Table
from mixtura.models.options import require_valid

# A coordinate that stands for categories or counts has few values. So that no proposed cluster is
# a spike on one, each keeps this share of the coordinate's variance.
_LEAST_SHARE = 0.05


@dataclass(eq=False)
class ProductFitting(FlooredFitting):
    """`numbers` is the table of the Gaussian part, if there is one."""

    numbers: Table | None = None

    def update(self, earlier: FiniteMixture[Any] | None) -> Fit:
        # A chunk may bring a new category, or a third value to a column that had two.
        same = earlier is not None and self.target.family.continues(earlier.family)
        return super().update(earlier if same else None)

    @property
    def _numeric(self) -> Table | None:
        return self.numbers

    def _for_all_rows(self, mixture: FiniteMixture[Any]) -> FiniteMixture[Any]:
        family = mixture.family
        numbers = family.numbers and replace(family.numbers, shrinkage=None)
        return FiniteMixture(mixture.weights, replace(family, numbers=numbers), mixture.n_features)


def product_fitting(
    model: Any, table: Table, variables: Variables, rng: np.random.Generator, progress: Progress
) -> ProductFitting:
    """A fit to `table` with the parameters of a `LatentClassMixture`."""
    numbers = table.numbers(variables) if len(variables.numeric) else None
    gaussian = None if numbers is None else _gaussian_part(model, numbers, variables)
    evidence = table.tally.evidence(model.weight_type)
    family = Product.over(variables, gaussian, max(evidence, table.stands_for or 0))
    few = table.probe.rows
    if variables.categories is not None:
        axes = correspondence_axes(variables.categories, variables.choices(few), model.n_components)
        family = replace(family, axes=axes)

    variances = np.nan_to_num(column_moments(family.coordinates(few), None)[1])
    floor = _LEAST_SHARE * np.where(variances > 0, variances, 1.0)
    least, rounding = np.zeros((2, len(floor)))
    guarded = isinstance(model.reg_covar, str)
    if numbers is not None and gaussian is not None:
        own = slice(len(variables.numeric))
        floor[own] = gaussian.floor if np.all(gaussian.floor) else numbers.floor
        least[own] = 0 if gaussian.least is None else gaussian.least
        rounding[own] = numbers.rounding if guarded else 0
    proposer = Gaussian("diag" if gaussian and gaussian.diagonal else "full", floor, least)
    target = Target(family)
    return ProductFitting(
        model, table, rng, progress, target, proposer, rounding, GivenStart(), guarded, numbers
    )


def _gaussian_part(model: Any, numbers: Table, variables: Variables) -> Elliptical:
    reg_covar = model.reg_covar
    if np.shape(reg_covar) == (len(variables.each),):
        reg_covar = np.asarray(reg_covar)[variables.numeric]
    gaussian = constrained_gaussian(model, reg_covar, numbers)
    if model.covariance_type != "factor":
        return gaussian
    d = len(variables.numeric)
    require_valid(model, "n_factors", model.n_factors <= d, f"at most the {d} Gaussian columns")
    return gaussian.turned_into(Factor, shrinkage=None, n_factors=model.n_factors)
