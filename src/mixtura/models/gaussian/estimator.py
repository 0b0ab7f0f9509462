"""The flat Gaussian mixture as a scikit-learn estimator."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, check_count
from mixtura.core.em import families
from mixtura.core.em.m_step import MStep
from mixtura.core.kinds import factor
from mixtura.core.kinds.background import BackgroundStep, OnBackground, bounding_box
from mixtura.core.kinds.labelled import LabelledStep
from mixtura.core.kinds.noisy import Deconvolved, NoisyStep, check_errors, deconvolve
from mixtura.core.mixture import Mixture
from mixtura.io.tables.chunks import Data
from mixtura.io.tables.sources import is_source
from mixtura.models.gaussian import freezing
from mixtura.models.gaussian.base import FlatMixture, precisions_of
from mixtura.models.gaussian.options import GivenStart, require_valid
from mixtura.models.intake.rows import checked_rows, schema_of
from mixtura.models.intake.sides import Side
from mixtura.models.intake.table import Table

if TYPE_CHECKING:
    from distributed import Client

_MATRICES = ("covariances_", "precisions_", "precisions_cholesky_")


class _FromFactors:
    """A (K, d, d) attribute that a model of factors makes when it is read. Other models hold it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: "GaussianMixture | None", owner: type) -> Any:
        if model is None or "loadings_" not in vars(model):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        mixture, place = model.mixture_, _MATRICES.index(self.name)
        return precisions_of(mixture)[place - 1] if place else mixture.covariances


class GaussianMixture(FlatMixture):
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
        Whether a weight counts rows, or only says how much a row matters. "auto" counts integers.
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

    _FORMAT_VERSION = 3
    _TYPES = (*families.NAMES, *families.ALIASES, "factor")
    _KINDS = (OnBackground, factor.Factors)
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

    @property
    def mixture_(self) -> Mixture:
        """The fitted density. It follows any edit of `weights_`, `means_` or `covariances_`."""
        density = self._density
        if isinstance(density, factor.Factors):
            return density.expanded._named(schema_of(self))
        return self._gaussians()

    def deconvolve(self, X: Data, errors: Side) -> Deconvolved:
        """The posterior `mean` (n, d) and `covariance` (n, d, d) of each row's true value.

        X is an array or a frame, and `errors` is as for `fit`.
        """
        _at_most_one(["deconvolve", *["background"] * bool(self.background)])
        if is_source(X):
            raise ValueError("deconvolve takes an array or a frame: call it for each chunk")
        mixture = self.mixture_
        cells = checked_rows(self, X, None, reset=False, side=errors, role="error")[0]
        check_errors(cells, mixture.n_features)
        return deconvolve(mixture, cells, self.n_jobs)

    def _check(self) -> None:
        super()._check()
        check_count(self.n_factors, "n_factors")
        for name in ("background", "semi_supervised"):
            require_valid(
                self, name, isinstance(getattr(self, name), bool | np.bool_), "True or False"
            )
        held, kind = self._held(), self.covariance_type
        _at_most_one(self._own_e_steps())
        if held and kind == "factor":
            _at_most_one(["frozen", "covariance_type='factor'"])
        if self.precisions_init is not None and kind == "factor":
            _at_most_one(["precisions_init", "covariance_type='factor'"])
        if "weights" in held and self.background:
            _at_most_one(["frozen weights", "background"])
        base, family = families.parse(kind)
        if "covariances" in held and (family or (base == "tied" and not held["covariances"].all())):
            _at_most_one(["frozen covariances of chosen components", f"covariance_type={kind!r}"])

    def _own_e_steps(self) -> list[str]:
        """The options in use that each replace the E-step."""
        options = {
            "background": self.background,
            "semi_supervised": self.semi_supervised,
            "covariance_type='factor'": self.covariance_type == "factor",
            "algorithm='truncated'": self.algorithm == "truncated",
        }
        return [name for name, used in options.items() if used]

    def _held(self) -> dict[str, np.ndarray]:
        return freezing.masks(self.frozen, self.n_components)

    def _side(self, y: Side, errors: Side) -> tuple[Side, str]:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            freezing.require_values(self._held(), self)
        if errors is not None:
            _at_most_one(["errors", *self._own_e_steps()])
            return errors, "error"
        if self.semi_supervised and y is None:
            raise ValueError("semi_supervised requires y to be passed, but the target y is None")
        return (y if self.semi_supervised else None), "label"

    def _m_step(self, plain: MStep, table: Table, earlier: Mixture | None) -> MStep:
        d, beside = table.rows.shape[1], table.cells.shape[1] - table.rows.shape[1]
        if held := self._held():
            freezing.require_values(() if earlier else held, self)
            plain = replace(
                plain, frozen=freezing.frozen_at(held, earlier or GivenStart.of(self, d), d)
            )
        if self.semi_supervised:
            if beside != 1:
                raise ValueError(
                    "semi_supervised needs one label a row, which only fit takes, as y"
                )
            return plain.turned_into(LabelledStep)
        if beside:
            check_errors(table.cells, d)
            return plain.turned_into(NoisyStep)
        if self.background:
            widths = np.maximum(
                table.floor, plain.floor + (0 if plain.least is None else plain.least)
            )
            return plain.turned_into(
                BackgroundStep, bounds=bounding_box(table.rows, table.weights, widths)
            )
        if self.covariance_type == "factor":
            require_valid(self, "n_factors", self.n_factors <= d, f"at most n_features = {d}")
            return plain.turned_into(factor.FactorStep, shrinkage=None, n_factors=self.n_factors)
        return plain

    @property
    def _spreads(self) -> str:
        return "noise_variances_" if "loadings_" in vars(self) else "covariances_"

    def _count(self, density: Mixture) -> int:
        held = freezing.masks(self.frozen, density.n_components)
        return super()._count(density) - freezing.n_frozen(
            held, density.covariance_type, density.n_features
        )

    def _show(self, density: Mixture) -> None:
        super()._show(density)
        self.__dict__.pop("noise_variances_", None)
        if isinstance(density, factor.Factors):
            self.noise_variances_ = self.covariances_
            for name in _MATRICES:
                delattr(self, name)
        elif "covariances" in self._held() and self.precisions_init is not None:
            # Inverted twice, frozen precisions would differ from the given ones in their last bits.
            given = np.asarray(self.precisions_init, np.float64)
            same = np.isclose(self.precisions_, given, 1e-9, 1e-14 * np.abs(given).max())
            self.precisions_ = np.where(same, given, self.precisions_)

    def _summary(self) -> dict[str, object]:
        summary, density = super()._summary(), self._density
        if isinstance(density, OnBackground):
            summary["background weight"] = round(float(density.parts["background_weight"]), 6)
        return summary


def _at_most_one(options: list[str]) -> None:
    if len(options) > 1:
        raise ValueError(f"{options[0]} cannot be combined with {options[1]}")
