"""The flat Gaussian mixture as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, check_count
from mixtura.core.backend import cpu_backend
from mixtura.core.deconvolution import Deconvolved
from mixtura.core.families import decomposition
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.families.factor import Factor
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.held import held, not_on_gpu
from mixtura.core.mixture import Mixture
from mixtura.core.rows.base import Rows
from mixtura.core.rows.errors import check_errors, shaped_errors
from mixtura.io.tables.chunks import Data
from mixtura.io.tables.sources import is_source
from mixtura.models.gaussian import freezing
from mixtura.models.gaussian.base import EllipticalMixture, precisions_of
from mixtura.models.gaussian.given import given_start
from mixtura.models.intake.rows import checked_rows
from mixtura.models.intake.sides import Side
from mixtura.models.intake.table import Table
from mixtura.models.options import require_valid

if TYPE_CHECKING:
    from distributed import Client

_MATRICES = ("covariances_", "precisions_", "precisions_cholesky_")
# A GPU expands factors into whole matrices, which on wider tables undoes what they save.
_MOST_FACTOR_COLUMNS = 1024


class _FromFactors:
    """A (K, d, d) attribute that a model of factors makes when it is read. Other models hold it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: "GaussianMixture | None", owner: type) -> Any:
        if model is None or "loadings_" not in vars(model):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        gaussians = model.density_.family.expanded
        place = _MATRICES.index(self.name)
        return precisions_of(gaussians)[place - 1] if place else gaussians.covariances


class GaussianMixture(EllipticalMixture):
    """A Gaussian mixture fitted by weighted EM, in place of scikit-learn's `GaussianMixture`.

    `X` may be an array, a memory map, a data frame, a file path or several, an iterable of chunks,
    or a Dask collection. NaN and masked cells are missing values. For frames and files,
    `sample_weight` may be the name of a column.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical", "factor"} or str, default="full"
        "factor" is low rank plus diagonal. It may also be one of mclust's families, such as "VEV",
        whose letters say if the volumes, shapes and orientations are Equal, Variable or Identity.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood has less than this still to gain.
    reg_covar : "auto", float or array of shape (d,), default="auto"
        Added to the variances. "auto" follows each column's own scale and rounding, and shrinks the
        covariances if the rows are few.
    max_iter : int, default=100
        An iteration is a cycle of accelerated EM. With a whole start given, a warm start, `tol=0`
        or `max_iter` under 20, it is scikit-learn's plain step, with its stopping rule.
    n_init : int, default=1
        The number of starts. The most likely result is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How a start is found, on a sample of the rows. "kmeans" races several, and improves the best
        by splitting and merging components.
    weights_init, means_init, precisions_init : array, optional
        Parts of the start, in the shapes of the attributes.
    random_state : int, RandomState or Generator, optional
    warm_start : bool, default=False
        Whether `fit` goes on from the previous fit.
    verbose : int, default=0
        1 prints the starts and iterations, and 2 adds times and likelihoods.
    verbose_interval : int, default=10
    algorithm : {"exact", "truncated"}, default="exact"
        "truncated" scores only 80 likely components for each row while fitting. It pays from
        several hundred components.
    coreset_size : int, optional
        Fit on a weighted summary of about this many rows.
    refine_passes : int, default=1
        EM iterations over all the rows after a fit on a coreset of `coreset_size`.
    client : dask.distributed.Client, optional
        The cluster that passes over the data run on.
    n_jobs : int, optional
        Threads; by default one for each core. The result does not depend on it.
    weight_type : {"auto", "counts", "relative"}, default="auto"
        Whether a weight counts rows, or only says how much a row matters. "auto" counts integers,
        but raises an error where the answer depends on that and they may be a survey's.
    n_factors : int, default=2
        The rank, if the covariance type is "factor".
    background : bool, default=False
        Whether to add a uniform component for outliers. `predict` gives -1 for it, and it is the
        last column of `predict_proba`.
    frozen : str, list of str or dict, optional
        Which of "weights", "means" and "covariances" keep the values of the given start, or of the
        last fit in a warm start. A dict names the components too, as in ``{"means": [0]}``.
    semi_supervised : bool, default=False
        Whether `y` in `fit` holds each row's component, with -1 or NaN where it is not known.
    device : str, optional
        "cpu", or "cuda" for a GPU. By default it is where a tensor lies, and else the CPU. On a
        GPU, a tensor's per-row results are tensors beside it. The attributes are always arrays.

    Attributes
    ----------
    mixture_ : Mixture
        The fitted density.
    weights_ : array of shape (K,)
    means_ : array of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : array
        (K, d, d) if full, (d, d) if tied, (K, d) if diagonal and (K,) if spherical.
    loadings_, noise_variances_ : array of shape (K, d, n_factors) and (K, d)
        If the covariance type is "factor". The (K, d, d) matrices are then made only when read.
    background_weight_ : float
        With `background`, its share of the rows. `weights_` and `mixture_` describe the rest.
    background_bounds_ : array of shape (2, d)
        The corners of the box that the background fills.
    resolution_ : array of shape (d,)
        Only if tied values make it matter: the least variances at which rows are scored.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood at the last iteration; `lower_bounds_` lists every iteration's.
    n_recovered_ : int
        How many components collapsed and were re-seeded.
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
        Only if the columns had names.

    Examples
    --------
    >>> from mixtura import GaussianMixture
    >>> X = [[0.0], [1.0], [2.0], [20.0], [21.0], [22.0]]
    >>> model = GaussianMixture(2, random_state=0).fit(X, sample_weight=[1, 1, 1, 3, 3, 3])
    >>> sorted(model.weights_.round(2).tolist())
    [0.25, 0.75]
    """

    _TYPES = (*decomposition.NAMES, *decomposition.ALIASES, "factor")
    if not TYPE_CHECKING:
        covariances_, precisions_, precisions_cholesky_ = (_FromFactors() for _ in _MATRICES)

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: ArrayLike = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "exact",
        coreset_size: int | None = None,
        refine_passes: int = 1,
        client: "Client | None" = None,
        n_jobs: int | None = None,
        weight_type: str = "auto",
        n_factors: int = 2,
        background: bool = False,
        frozen: freezing.Freezing = None,
        semi_supervised: bool = False,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.algorithm = algorithm
        self.coreset_size = coreset_size
        self.refine_passes = refine_passes
        self.client = client
        self.n_jobs = n_jobs
        self.weight_type = weight_type
        self.n_factors = n_factors
        self.background = background
        self.frozen = frozen
        self.semi_supervised = semi_supervised
        self.device = device

    @property
    def mixture_(self) -> Mixture:
        """The fitted density. It follows any edit of `weights_`, `means_` or `covariances_`."""
        return self._gaussian_mixture()

    def deconvolve(self, X: Data, errors: Side = None) -> Deconvolved:
        """The posterior `mean` (n, d) and `covariance` (n, d, d) of each row's true value.

        X is an array or a frame, and `errors` is as for `fit`.
        """
        if not (sides := self._error_sides(X, errors)):
            raise ValueError("deconvolve needs the rows' errors")
        if is_source(X):
            raise ValueError("deconvolve takes an array or a frame: call it for each chunk")
        density = self.density_
        cells = checked_rows(self, X, None, reset=False, sides=sides)[0]
        X, beside = np.hsplit(cells, [density.n_features])
        errors = shaped_errors(beside, density.n_features)
        check_errors(X, errors)
        return Deconvolved(density, Rows(X, errors=errors, backend=cpu_backend(self.n_jobs)))

    def check_parameters(self) -> None:
        super().check_parameters()
        check_count(self.n_factors, "n_factors")
        held = self._held()
        kind, shared = decomposition.parse(self.covariance_type)
        factors = self.covariance_type == "factor"
        named = f"covariance_type={self.covariance_type!r}"
        truncated = self.algorithm == "truncated"
        # Tied or constrained covariances have no M-step for some components alone.
        coupled = "covariances" in held and (
            shared is not None or (kind == "tied" and not held["covariances"].all())
        )
        clashes = {
            ("background", "algorithm='truncated'"): self.background and truncated,
            ("semi_supervised", "algorithm='truncated'"): self.semi_supervised and truncated,
            (named, "algorithm='truncated'"): factors and truncated,
            ("frozen", named): factors and bool(held),
            ("precisions_init", named): factors and self.precisions_init is not None,
            ("frozen weights", "background"): self.background and "weights" in held,
            ("frozen covariances of chosen components", named): coupled,
        }
        for (one, other), clash in clashes.items():
            if clash:
                raise ValueError(f"{one} cannot be combined with {other}")

    def count_parameters(self, density: FiniteMixture[Any]) -> int:
        held = freezing.masks(self.frozen, density.n_components)
        kind = density.family.covariance_type
        return density.n_parameters - freezing.n_frozen(held, kind, density.n_features)

    def _held(self) -> dict[str, np.ndarray]:
        return freezing.masks(self.frozen, self.n_components)

    def read(self, *arguments: Any, **options: Any) -> Table:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            freezing.require_values(self._held(), self)
        return super().read(*arguments, **options)

    def _family_from(
        self, gaussian: Gaussian, table: Table, earlier: FiniteMixture[Any] | None
    ) -> Elliptical:
        d = table.rows.shape[1]
        if self.covariance_type == "factor":
            require_valid(self, "n_factors", self.n_factors <= d, f"at most n_features = {d}")
            if held(table.rows) is not None and d > _MOST_FACTOR_COLUMNS:
                raise not_on_gpu(f"covariance_type='factor' on over {_MOST_FACTOR_COLUMNS} columns")
            return gaussian.turned_into(Factor, shrinkage=None, n_factors=self.n_factors)
        masks = self._held()
        if not masks:
            return gaussian
        if earlier is None:
            freezing.require_values(masks, self)
            source, kind = vars(given_start(self, d)), gaussian.covariance_type
        else:
            source, kind = earlier.arrays(), earlier.family.covariance_type
        return replace(gaussian, frozen=freezing.frozen_at(masks, source, kind, d))

    def _family_of(self, gaussian: Gaussian, arrays: Mapping[str, Any]) -> Elliptical:
        if "loadings" not in arrays:
            return gaussian
        return Factor(n_factors=np.shape(arrays["loadings"])[-1])

    @property
    def _renamed(self) -> dict[str, str]:
        return {"covariances": "noise_variances_"} if "loadings_" in vars(self) else {}

    def _show(self, density: FiniteMixture[Any]) -> None:
        for name in ("loadings_", "noise_variances_"):
            self.__dict__.pop(name, None)
        super()._show(density)
        if "loadings_" in vars(self):
            self.noise_variances_ = self.covariances_
            for name in _MATRICES:
                delattr(self, name)
        elif "covariances" in self._held() and self.precisions_init is not None:
            # Inverted twice, frozen precisions would differ from the given ones in their last bits.
            given = np.asarray(self.precisions_init, np.float64)
            same = np.isclose(self.precisions_, given, 1e-9, 1e-14 * np.abs(given).max())
            self.precisions_ = np.where(same, given, self.precisions_)

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = super()._saved_parameters()
        if "frozen" in parameters and not isinstance(self.frozen, str | None):
            held = freezing.masks(self.frozen, self.density_.n_components)
            listed = {name: np.flatnonzero(mask).tolist() for name, mask in held.items()}
            parameters["frozen"] = listed if isinstance(self.frozen, Mapping) else list(listed)
        return parameters
