"""The variational Bayesian Gaussian mixture as a scikit-learn estimator."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import Seed, finite_array
from mixtura.core import covariance
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.variational import VariationalGaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.mixture import Mixture
from mixtura.models.gaussian.base import EllipticalMixture
from mixtura.models.intake.table import Table
from mixtura.models.options import require_valid

if TYPE_CHECKING:
    from distributed import Client

_PRIOR_TYPES = ("dirichlet_process", "dirichlet_distribution")


class BayesianGaussianMixture(EllipticalMixture):
    """A Gaussian mixture fitted by variational Bayes, in place of scikit-learn's of this name.

    Components that the data does not need get weights near 0, so `n_components` is an upper limit.
    It has the methods of `GaussianMixture`, and takes the same data.

    Parameters
    ----------
    n_components : int, default=1
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, default=1 / n_components
        A larger one favours more components.
    mean_precision_prior : float, default=1
        How many rows `mean_prior` is worth.
    mean_prior : array of shape (d,), default=the rows' mean
    degrees_of_freedom_prior : float, default=d
        How many rows `covariance_prior` is worth; more than d - 1.
    covariance_prior : array or float, default=the rows' covariance
        (d, d) if full or tied, (d,) if diagonal, and a number if spherical.
    tol : float, default=1e-3
        For `lower_bound_`, which is a sum over the rows and not a mean.
    covariance_type, reg_covar, max_iter, n_init, init_params, random_state, warm_start, verbose,
    verbose_interval, coreset_size, refine_passes, client, n_jobs, weight_type, device
        As for `GaussianMixture`, with its four plain covariance types.

    Attributes
    ----------
    mixture_ : Mixture
        The density at the posterior's centre. `score_samples` is a little lower, as in
        scikit-learn, since it averages over the posterior.
    weight_concentration_ : array of shape (K,), or a pair of them for a Dirichlet process
    mean_precision_, degrees_of_freedom_ : array of shape (K,)
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_,
    covariance_prior_
        The priors that were used.
    weights_, means_, covariances_, precisions_, precisions_cholesky_, converged_, n_iter_
        As for `GaussianMixture`.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import BayesianGaussianMixture
    >>> X = np.random.default_rng(0).normal([0, 9], size=(300, 2)).reshape(-1, 1)
    >>> np.sort(BayesianGaussianMixture(5, random_state=0).fit(X).weights_).round(1)
    array([0. , 0. , 0. , 0.5, 0.5])
    """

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
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        coreset_size: int | None = None,
        refine_passes: int = 1,
        client: "Client | None" = None,
        n_jobs: int | None = None,
        weight_type: str = "auto",
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.coreset_size = coreset_size
        self.refine_passes = refine_passes
        self.client = client
        self.n_jobs = n_jobs
        self.weight_type = weight_type
        self.device = device

    @property
    def mixture_(self) -> Mixture:
        """The density at the posterior's centre."""
        return self._gaussian_mixture()

    def check_parameters(self) -> None:
        super().check_parameters()
        name = "weight_concentration_prior_type"
        require_valid(self, name, getattr(self, name) in _PRIOR_TYPES, f"one of {_PRIOR_TYPES}")
        for name in ("weight_concentration", "mean_precision", "degrees_of_freedom"):
            value = getattr(self, f"{name}_prior")
            valid = value is None or (isinstance(value, Real) and 0 < float(value) < math.inf)
            require_valid(self, f"{name}_prior", valid, "None or a finite number above 0")

    def _family_from(
        self, gaussian: Gaussian, table: Table, earlier: FiniteMixture[Any] | None
    ) -> VariationalGaussian:
        d = table.rows.shape[1]
        n = table.tally.sure_evidence(self.weight_type, "the number of components")
        freedom = self.degrees_of_freedom_prior or d
        if freedom <= d - 1:
            raise ValueError(
                "The parameter 'degrees_of_freedom_prior' should be greater than "
                f"{d - 1}, but got {freedom:.3f}."
            )
        centre, scatter = self._default_priors(gaussian, table, n)
        if self.mean_prior is not None:
            centre = finite_array(self.mean_prior, "mean_prior")
            if centre.shape != (d,):
                raise ValueError(f"mean_prior must have the shape {(d,)}, not {centre.shape}")
        if self.covariance_prior is not None:
            scatter = _checked_prior(self.covariance_prior, self.covariance_type, d)
        priors = {
            "weight_concentration_prior": self.weight_concentration_prior or 1 / self.n_components,
            "mean_precision_prior": self.mean_precision_prior or 1.0,
            "mean_prior": centre,
            "degrees_of_freedom_prior": freedom,
            "covariance_prior": scatter,
        }
        process = self.weight_concentration_prior_type == "dirichlet_process"
        return gaussian.turned_into(
            VariationalGaussian, shrinkage=None, priors=priors, process=process, n_rows=n
        )

    def _family_of(self, gaussian: Gaussian, arrays: Mapping[str, Any]) -> VariationalGaussian:
        return gaussian.turned_into(VariationalGaussian)

    def _default_priors(
        self, gaussian: Gaussian, table: Table, n: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows' mean and unbiased covariance. A constant column gets the floor instead."""
        kind = gaussian.covariance_type
        means, variances = table.columns
        stack = np.where(variances > 0, variances, table.floor)[None]
        if not gaussian.diagonal:
            one = Mixture([1.0], [means], [np.diag(stack[0])], "full")
            moments = table.expect(one, self.n_jobs).statistics
            means = moments.means[0]
            stack = moments.spreads
            covariance.diagonals(stack)[:, variances == 0] = table.floor[variances == 0]
        stack = stack * (n / max(n - 1, 1))
        return means, stack.mean() if kind == "spherical" else stack[0]

    def _show(self, density: FiniteMixture[Any]) -> None:
        super()._show(density)
        if np.ndim(self.weight_concentration_) == 2:
            self.weight_concentration_: Any = tuple(self.weight_concentration_)

    def summary(self) -> dict[str, object]:
        summary = super().summary()
        parts = self.density_.arrays()
        rows = parts["mean_precision"] - parts["mean_precision_prior"]
        summary["lower bound"] = summary.pop("mean log-likelihood")
        return summary | {"components with a row or more": int((rows >= 1).sum())}


def _checked_prior(prior: ArrayLike, kind: str, d: int) -> np.ndarray:
    values = finite_array(prior, "covariance_prior")
    kind = kind.replace("tied", "full")
    shape = {"spherical": (), "diag": (d,), "full": (d, d)}[kind]
    if values.shape != shape:
        raise ValueError(f"covariance_prior must have the shape {shape}, not {values.shape}")
    covariance.check(values[None], kind, 1, d, "covariance_prior")
    covariance.roots(covariance.stacked(values[None], kind, d), "covariance_prior")
    return values
