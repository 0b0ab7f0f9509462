"""A mixture over a mixed table as an immutable value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura.core import covariance
from mixtura.core.buffers import read_only
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.families.factor import Factor
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.product import Product
from mixtura.core.finite_mixture import FiniteMixture, from_arrays
from mixtura.core.frames import matched
from mixtura.core.marginals import Spread
from mixtura.core.profile import Profile
from mixtura.core.rows.base import Rows
from mixtura.core.schema import Schema
from mixtura.core.variables import Variables


class ProductMixture(FiniteMixture[Product]):
    """The density of a `LatentClassMixture`. A frame's columns are matched to it by name.

    In the rows that it returns, a word is its place among its column's categories.
    """

    def __init__(self, weights: np.ndarray, family: Product, schema: Schema | None = None) -> None:
        super().__init__(weights, family, len(family.variables.each))
        self._schema = (schema or Schema.of(None, self.n_features)).features

    @property
    def covariance_type(self) -> str:
        """That of the Gaussian columns."""
        return state_of(self.family)["covariance_type"]

    @property
    def schema(self) -> Schema:
        """Its columns."""
        return self._schema

    def profile(self) -> Profile:
        """What the components are."""
        return Profile(self, self._schema)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each component's means (K, d) and covariances, which are NaN for a column of words.

        The covariances are (K, d, d), or (K, d) if no two columns can be correlated.
        """
        means, variances = np.full((2, self.n_components, self.n_features), np.nan)
        for j, column in enumerate(self.family.marginals(self.n_components)):
            if isinstance(column, Spread):
                means[:, j] = column.means
                variances[:, j] = column.variances
            elif self._schema.columns[j].levels is None:
                means[:, j] = column.shares @ column.values
                variances[:, j] = np.vecdot(column.shares, (column.values - means[:, [j]]) ** 2)
        numbers = self.family.numbers
        if numbers is None or numbers.expanded.diagonal:
            return read_only(means), read_only(variances)
        numeric = self.family.variables.numeric
        # Two columns vary together only in the rows where neither has its special value.
        usual = self.family.usual_shares(self.n_components)
        covariances = np.zeros((*means.shape, self.n_features))
        covariances[:, numeric[:, None], numeric] = (
            numbers.expanded.full_covariances * usual[:, :, None] * usual[:, None]
        )
        covariance.diagonals(covariances)[:] = variances
        return read_only(means), read_only(covariances)

    def named(self, schema: Schema) -> "ProductMixture":
        """The same density over the features of `schema`."""
        check_levels(self.family.variables, schema)
        return ProductMixture(self.weights, self.family, schema)

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], meta: Mapping[str, Any]
    ) -> "ProductMixture":
        """The inverse of `arrays` and `state_of`."""
        family = family_in(meta, arrays)
        found = from_arrays(family, arrays, len(family.variables.each))
        return cls(found.weights, found.family)

    def summary(self) -> dict[str, object]:
        """What ``mixtura info`` prints."""
        return {
            "components": self.n_components,
            "features": self.n_features,
            "covariance type": self.covariance_type,
            "parameters": self.n_parameters,
        }

    def __repr__(self) -> str:
        return f"<Mixture of {self.n_components} components over {self.n_features} mixed columns>"

    def _rows(self, X: ArrayLike, n_jobs: int | None) -> Rows:
        return super()._rows(matched(X, self._schema)[0], n_jobs)


def state_of(family: Product) -> dict[str, Any]:
    """What a model file's header holds of a family."""
    kind = "full" if family.numbers is None else family.numbers.covariance_type
    return {"covariance_type": kind, "variables": family.variables.state()}


def family_in(meta: Mapping[str, Any], arrays: Mapping[str, Any], shared: Any = None) -> Product:
    """The inverse of `state_of`. `shared` is the `Decomposition` of the covariances, if any."""
    numbers: Elliptical = Gaussian(meta["covariance_type"], decomposition=shared)
    if "loadings" in arrays:
        numbers = Factor(n_factors=np.shape(arrays["loadings"])[-1])
    return Product.over(Variables.from_state(meta["variables"]), numbers)


def check_levels(variables: Variables, schema: Schema) -> None:
    """Raise unless each column of words has a category for each word."""
    for variable, column in zip(variables.each, schema.features.columns, strict=True):
        if column.levels is not None and variable.values != tuple(range(len(column.levels))):
            raise ValueError(f"the words of column {column.name!r} are not its categories")
