"""A mixture of a user's own family as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import Tags

from mixtura._checks import Seed
from mixtura._progress import Progress
from mixtura.core.families.base import Family, field_names
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.start.given import GivenStart
from mixtura.core.start.target import Target
from mixtura.formats.archive import Archive, prefixed, under
from mixtura.formats.kinds import defined_subclass, reference_to
from mixtura.models.base import Contents
from mixtura.models.flat.base import FlatMixture
from mixtura.models.flat.fitting import Fitting
from mixtura.models.intake.table import Table
from mixtura.models.options import require_valid

if TYPE_CHECKING:
    from distributed import Client

_GIVEN = "family/"
# The estimator has attributes of these names, with "_" after them.
_RESERVED = {
    *("weights", "background_weight", "background_bounds", "family", "density", "converged"),
    *("n_iter", "n_recovered", "lower_bound", "lower_bounds", "n_features_in", "feature_names_in"),
}


class FamilyMixture(FlatMixture):
    """A mixture of any `Family`, fitted by EM from a search that its own likelihood judges.

    It has the methods of `GaussianMixture` that need no means, and takes the same data. To `load`
    its file, a program must first define or import the family's class.

    Parameters
    ----------
    family : Family
        With its settings, and no parameters yet.
    n_components : int, default=1
    tol, max_iter, n_init, init_params, random_state, warm_start, verbose, verbose_interval,
    coreset_size, refine_passes, client, n_jobs, weight_type, background, semi_supervised
        As for `GaussianMixture`.

    Attributes
    ----------
    family_ : Family
        The fitted components. Each of its arrays is an attribute too, with "_" after its name.
    weights_, converged_, n_iter_, lower_bound_, background_weight_, background_bounds_
        As for `GaussianMixture`.
    """

    # A user's family is written for NumPy, so a tensor comes to the host.
    device = "cpu"

    def __init__(
        self,
        family: Family,
        n_components: int = 1,
        *,
        tol: float = 1e-3,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        coreset_size: int | None = None,
        refine_passes: int = 1,
        client: "Client | None" = None,
        n_jobs: int | None = None,
        weight_type: str = "auto",
        background: bool = False,
        semi_supervised: bool = False,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.coreset_size = coreset_size
        self.refine_passes = refine_passes
        self.client = client
        self.n_jobs = n_jobs
        self.weight_type = weight_type
        self.background = background
        self.semi_supervised = semi_supervised

    @property
    def family_(self) -> Family:
        """The fitted components."""
        return self.density_.family

    def check_parameters(self) -> None:
        valid = isinstance(self.family, Family) and is_dataclass(self.family)
        require_valid(self, "family", valid, "an instance of a dataclass that extends Family")
        if taken := sorted(_RESERVED.intersection(field_names(self.family))):
            raise ValueError(f"a family's field cannot be called {taken[0]!r}: rename it")
        super().check_parameters()

    def fitting(
        self,
        table: Table,
        rng: np.random.Generator,
        progress: Progress,
        earlier: FiniteMixture[Any] | None = None,
    ) -> Fitting:
        # Diagonal clusters are proposals enough, since the family reshapes them at once.
        proposer = Gaussian("diag", table.floor, table.rounding)
        target = Target(self.family, self._background(table, table.floor))
        return Fitting(
            self, table, rng, progress, target, proposer, table.rounding, GivenStart(), True
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self.family, "takes_missing", False)
        return tags

    @property
    def _takes_errors(self) -> bool:
        return self.family.takes_errors

    def _family_for(self, arrays: Mapping[str, Any], meta: Mapping[str, Any] | None) -> Family:
        if meta is not None:
            return _family_in(meta["family"], {})
        return self.family if self._mixture is None else self._mixture.family

    def _fitted(self) -> Contents:
        meta, arrays = super()._fitted()
        given = prefixed(self.family.arrays(), _GIVEN)
        return meta | {"family": _settings(self.family_)}, arrays | given

    def _saved_parameters(self) -> dict[str, Any]:
        return super()._saved_parameters() | {"family": _settings(self.family)}

    @classmethod
    def _parameters_in(cls, archive: Archive) -> dict[str, Any]:
        parameters = super()._parameters_in(archive)
        given = under(archive.arrays, _GIVEN)
        return parameters | {"family": _family_in(parameters["family"], given)}


def _settings(family: Family) -> dict[str, Any]:
    """A family's class, and its fields with None for the arrays."""
    arrays = family.arrays()
    names = field_names(family)
    settings = {name: None if name in arrays else getattr(family, name) for name in names}
    return reference_to(type(family)) | {"settings": settings}


def _family_in(saved: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Family:
    """The inverse of `_settings`."""
    family = defined_subclass(Family, saved)(**saved["settings"])  # type: ignore[type-abstract]
    return family.with_arrays(arrays) if arrays else family
