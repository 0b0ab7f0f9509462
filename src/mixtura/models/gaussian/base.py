"""What the estimators share whose components have a mean and a covariance-like matrix."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import check_count, finite_array, generator
from mixtura._progress import Progress, silent
from mixtura.core import covariance
from mixtura.core.families import decomposition
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.gaussians import Gaussians
from mixtura.core.mixture import Mixture
from mixtura.core.start.target import Target
from mixtura.formats.archive import Archive
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.frames import off_device
from mixtura.models.base import Contents
from mixtura.models.flat.base import FlatMixture
from mixtura.models.gaussian.bootstrap import StandardErrors, bootstrap
from mixtura.models.gaussian.floors import FlooredFitting, constrained_gaussian
from mixtura.models.gaussian.given import STARTS, given_start, means_in_order
from mixtura.models.intake.sides import Side
from mixtura.models.intake.table import Table
from mixtura.models.options import check_choices, check_floor


class EllipticalMixture(FlatMixture):
    """A subclass turns the constrained Gaussian into its own family, in `_family_from`."""

    _TYPES: ClassVar[tuple[str, ...]] = covariance.TYPES

    covariance_type: str
    reg_covar: ArrayLike
    # For the subclasses that lack these parameters.
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None

    means_: np.ndarray
    covariances_: np.ndarray

    def standard_errors(
        self,
        X: Data,
        y: Side = None,
        sample_weight: Weights = None,
        *,
        errors: Side = None,
        n_resamples: int = 100,
    ) -> StandardErrors:
        """The standard errors of `weights_` and `means_`, from refits to X with random weights.

        The arguments are those that `fit` was given.
        """
        density = self.density_
        rng = generator(self.random_state)
        check_count(n_resamples, "n_resamples", least=2)
        errors = self._error_sides(X, errors).get("error")
        table = self.read(X, y, sample_weight, errors, rng, silent, reset=False)
        fitting = self.fitting(table, rng, silent, density)
        start = fitting.continued(density)
        return bootstrap(start, fitting.rows, table, self.weight_type, n_resamples, rng)

    def check_parameters(self) -> None:
        check_choices(self, {"covariance_type": self._TYPES})
        check_floor(self)
        super().check_parameters()

    def fitting(
        self,
        table: Table,
        rng: np.random.Generator,
        progress: Progress,
        earlier: FiniteMixture[Any] | None = None,
    ) -> FlooredFitting:
        d = table.rows.shape[1]
        given = given_start(self, d)
        guarded = isinstance(self.reg_covar, str)
        gaussian = constrained_gaussian(self, self.reg_covar, table, given.whole() is not None)
        widths = gaussian.floor + (0 if gaussian.least is None else gaussian.least)
        family = self._family_from(gaussian, table, earlier)
        target = Target(family, self._background(table, widths))
        rounding = table.rounding if guarded else np.zeros(d)
        return FlooredFitting(
            self, table, rng, progress, target, gaussian, rounding, given, guarded
        )

    def summary(self) -> dict[str, object]:
        summary = super().summary()
        shape = {name: summary[name] for name in ("components", "features")}
        return shape | {"covariance type": self.covariance_type} | summary

    def __sklearn_is_fitted__(self) -> bool:
        return {"weights_", "means_", self._attribute("covariances")} <= vars(self).keys()

    def _family_from(
        self, gaussian: Gaussian, table: Table, earlier: FiniteMixture[Any] | None
    ) -> Elliptical:
        """The family to fit, from the Gaussian with the same constraints."""
        raise NotImplementedError

    def _family_of(self, gaussian: Gaussian, arrays: Mapping[str, Any]) -> Elliptical:
        """The family that scores with these arrays, from the Gaussian of their covariance type."""
        raise NotImplementedError

    def _family_for(self, arrays: Mapping[str, Any], meta: Mapping[str, Any] | None) -> Elliptical:
        kind, shared = decomposition.parse(self.covariance_type)
        kind = kind if meta is None else meta["covariance_type"]
        return self._family_of(Gaussian(kind, decomposition=shared), arrays)

    def _n_features(self) -> int:
        return np.shape(self.means_)[-1] if "means_" in vars(self) else super()._n_features()

    def _width_in(self, archive: Archive) -> int:
        return archive.arrays["means"].shape[-1]

    def _gaussian_mixture(self) -> Mixture:
        density = self.density_
        family = density.family
        return Mixture.of(density.weights, family.expanded, self.schema.features, family.resolution)

    def _show(self, density: FiniteMixture[Any]) -> None:
        super()._show(density)
        self.precisions_, self.precisions_cholesky_ = precisions_of(density.family.gaussians)

    def _attributes(self) -> dict[str, Any]:
        # The other attributes give the density again.
        return {name: value for name, value in super()._attributes().items() if name != "_mixture"}

    def _fitted(self) -> Contents:
        meta, arrays = super()._fitted()
        return meta | {"covariance_type": self.density_.family.covariance_type}, arrays

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = super()._saved_parameters()
        if "means_init" in parameters:
            parameters["means_init"] = means_in_order(self)
        for name in STARTS:
            if parameters.get(name) is not None:
                parameters[name] = finite_array(off_device(parameters[name]), name)
        return parameters


def precisions_of(gaussians: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """The inverse covariances and their upper Cholesky factors, in scikit-learn's shapes."""
    kind = gaussians.covariance_type
    whiteners = gaussians.whiteners
    upper = whiteners if gaussians.diagonal else whiteners.mT
    precisions = covariance.unstacked(covariance.inverses(whiteners), kind)
    return precisions, covariance.unstacked(upper, kind).copy()
