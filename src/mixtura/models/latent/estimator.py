"""The latent class mixture as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, check_count
from mixtura._progress import Progress
from mixtura.core.categories import values_of
from mixtura.core.families import decomposition
from mixtura.core.families.product import Product
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.held import held, not_on_gpu
from mixtura.core.product_mixture import ProductMixture, check_levels, family_in, state_of
from mixtura.formats.archive import Archive
from mixtura.io.tables.chunks import Data
from mixtura.models.base import Contents
from mixtura.models.flat.base import FlatMixture
from mixtura.models.intake.devices import gpu_for
from mixtura.models.intake.sides import Side
from mixtura.models.intake.table import Table
from mixtura.models.latent.columns import Columns, check_columns, named_categorical, variables_of
from mixtura.models.latent.fitting import ProductFitting, product_fitting
from mixtura.models.options import check_choices, check_floor

if TYPE_CHECKING:
    from distributed import Client


class LatentClassMixture(FlatMixture):
    """A mixture for tables with categories, yes/no answers and counts beside their measurements.

    Given the component, the numeric columns are jointly Gaussian, and each of the others is
    independent. It has the methods of `GaussianMixture`, and takes the same data. `impute` and
    `sample` give values that the columns can hold. An unseen category counts as missing.

    Parameters
    ----------
    n_components : int, default=1
    columns : dict or str, optional
        Kinds by the columns' names or positions from 0, or one kind for all the columns of numbers:
        "gaussian", "categorical", "count" (Poisson), or "inflated", which is Gaussian but for its
        commonest value. By default text, category, Boolean and two-valued columns are categorical,
        a column with a spike on one value is inflated, and the rest are Gaussian. Text with about
        as many values as rows is left out.
    covariance_type, reg_covar, n_factors
        As for `GaussianMixture`, for the Gaussian and inflated columns.
    tol, max_iter, n_init, init_params, random_state, warm_start, verbose, verbose_interval,
    coreset_size, refine_passes, client, n_jobs, weight_type
        As for `GaussianMixture`.
    device : str, optional
        Only the CPU serves this model, so a GPU is refused. "cpu" takes a tensor from a GPU.

    Attributes
    ----------
    columns_ : dict
        Each column's kind, by its name or else its position.
    categories_, probabilities_ : dict
        Each categorical column's L values, and their probabilities in each component, (K, L).
    means_, covariances_ : array of shape (K, d), and (K, d, d) or (K, d) if they are diagonal
        Of every column, read-only. They are NaN for a column of words.
    gaussian_means_, gaussian_covariances_ : array
        The parameters of the Gaussian and inflated columns, in their order, if there are any.
    rates_ : array of shape (K, number of counts)
    mixture_
        The fitted density.
    weights_, converged_, n_iter_, lower_bound_, n_features_in_, feature_names_in_
        As for `GaussianMixture`.

    Examples
    --------
    >>> from mixtura import LatentClassMixture
    >>> X = [[20.5 + i % 3, "bus"] for i in range(30)] + [[60.5 + i % 5, "car"] for i in range(30)]
    >>> model = LatentClassMixture(2, random_state=0).fit(X)
    >>> model.columns_
    {0: 'gaussian', 1: 'categorical'}
    >>> model.impute([[58.0, None]]).tolist()
    [[58.0, 'car']]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        columns: Columns = None,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: ArrayLike = "auto",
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
        n_factors: int = 2,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.columns = columns
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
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
        self.n_factors = n_factors
        self.device = device

    @property
    def mixture_(self) -> ProductMixture:
        """The fitted density."""
        density = self.density_
        return ProductMixture(density.weights, density.family, self.schema)

    @property
    def means_(self) -> np.ndarray:
        """Each column's mean in each component, (K, d)."""
        return self.mixture_.moments()[0]

    @property
    def covariances_(self) -> np.ndarray:
        """Those of all the columns in each component, (K, d, d), or their variances, (K, d)."""
        return self.mixture_.moments()[1]

    @property
    def columns_(self) -> dict[Any, str]:
        """Each column's kind."""
        variables = self.density_.family.variables.each
        return {key: each.kind for key, each in zip(self._keys, variables, strict=True)}

    @property
    def categories_(self) -> dict[Any, list[Any]]:
        """Each categorical column's values."""
        variables, columns = self.density_.family.variables, self.schema.features.columns
        return {
            self._keys[j]: values_of(variables.each[j].values, columns[j])
            for j in variables.categorical
        }

    @property
    def probabilities_(self) -> dict[Any, np.ndarray]:
        """Each categorical column's probabilities, (K, L)."""
        choices = self.density_.family.choices
        spans = choices.categories.spans() if choices else []
        pairs = zip(self.categories_, spans, strict=False)
        return {key: choices.fitted[:, span].copy() for key, span in pairs}

    @property
    def wanted_categories(self) -> tuple[str, ...]:
        return named_categorical(self.columns)

    def check_parameters(self) -> None:
        types = (*decomposition.NAMES, *decomposition.ALIASES, "factor")
        check_choices(self, {"covariance_type": types})
        check_floor(self)
        check_count(self.n_factors, "n_factors")
        check_columns(self.columns)
        super().check_parameters()

    def fitting(
        self,
        table: Table,
        rng: np.random.Generator,
        progress: Progress,
        earlier: FiniteMixture[Any] | None = None,
    ) -> ProductFitting:
        if earlier is not None and self.warm_start and not self._has_new_words(earlier):
            variables = earlier.family.variables
        else:
            variables = variables_of(table, self.columns)
        if held(table.rows) is not None:
            mixed = np.array([variable.kind != "gaussian" for variable in variables.each])
            reason = f", for {table.name(mixed)}," if mixed.any() else ""
            remedy = "a Gaussian mixture (columns='gaussian', or --kind gaussian)"
            raise not_on_gpu(f"a latent class mixture{reason}", remedy)
        return product_fitting(self, table, variables, rng, progress)

    def summary(self) -> dict[str, object]:
        summary = super().summary()
        head = {name: summary[name] for name in ("components", "features")}
        if self.density_.family.numbers is not None:
            head["covariance type"] = self.covariance_type
        return head | summary

    @property
    def _renamed(self) -> dict[str, str]:
        return {"means": "gaussian_means_", "covariances": "gaussian_covariances_"}

    @property
    def _keys(self) -> list[Any]:
        return list(self.schema.names or range(self.n_features_in_))

    @property
    def _takes_errors(self) -> bool:
        return False

    def _gpu(self, X: Data, errors: Side) -> str | None:
        return gpu_for(self.device, X, {"a latent class mixture": True})

    def _has_new_words(self, earlier: FiniteMixture[Any]) -> bool:
        pairs = zip(self.schema.features.columns, earlier.family.variables.each, strict=False)
        return any(len(column.levels or ()) > len(each.values) for column, each in pairs)

    def _family_for(self, arrays: Mapping[str, Any], meta: Mapping[str, Any] | None) -> Product:
        if meta is None:
            assert self._mixture is not None
            return self._mixture.family
        return family_in(meta, arrays, decomposition.parse(self.covariance_type)[1])

    def _fitted(self) -> Contents:
        meta, arrays = super()._fitted()
        return meta | state_of(self.density_.family), arrays

    def _restore(self, archive: Archive) -> None:
        super()._restore(archive)
        check_levels(self.density_.family.variables, self.schema)
