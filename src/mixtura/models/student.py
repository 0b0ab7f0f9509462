"""A mixture of Student's t distributions as a scikit-learn estimator."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from mixtura._checks import Seed
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.student import Student
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.models.gaussian.base import EllipticalMixture
from mixtura.models.intake.table import Table
from mixtura.models.options import require_valid

if TYPE_CHECKING:
    from distributed import Client


class StudentMixture(EllipticalMixture):
    """A mixture of Student's t distributions, whose heavy tails keep outliers from moving it.

    It has the methods of `GaussianMixture`, and takes the same data, but no `errors`.

    Parameters
    ----------
    n_components : int, default=1
    degrees_of_freedom : float, optional
        Fixed for every component. By default each learns its own, from 0.5 to 200.
    covariance_type, tol, reg_covar, max_iter, n_init, init_params, weights_init, means_init,
    precisions_init, random_state, warm_start, verbose, verbose_interval, coreset_size,
    refine_passes, client, n_jobs, weight_type, background, semi_supervised, device
        As for `GaussianMixture`, with its four plain covariance types.

    Attributes
    ----------
    degrees_of_freedom_ : array of shape (K,)
    covariances_ : array
        The scale matrices. With v > 2 degrees of freedom, the covariance is v / (v - 2) times this.
    weights_, means_, precisions_, precisions_cholesky_, converged_, n_iter_, lower_bound_
        As for `GaussianMixture`.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import StudentMixture
    >>> X = np.random.default_rng(0).standard_t(3, (5000, 1))
    >>> StudentMixture(random_state=0).fit(X).degrees_of_freedom_.round()
    array([3.])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        degrees_of_freedom: float | None = None,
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
        coreset_size: int | None = None,
        refine_passes: int = 1,
        client: "Client | None" = None,
        n_jobs: int | None = None,
        weight_type: str = "auto",
        background: bool = False,
        semi_supervised: bool = False,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.degrees_of_freedom = degrees_of_freedom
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
        self.coreset_size = coreset_size
        self.refine_passes = refine_passes
        self.client = client
        self.n_jobs = n_jobs
        self.weight_type = weight_type
        self.background = background
        self.semi_supervised = semi_supervised
        self.device = device

    def check_parameters(self) -> None:
        super().check_parameters()
        freedom = self.degrees_of_freedom
        valid = freedom is None or (isinstance(freedom, Real) and 0 < float(freedom) < math.inf)
        require_valid(self, "degrees_of_freedom", valid, "None or a finite number above 0")

    @property
    def _takes_errors(self) -> bool:
        return Student.takes_errors

    def _family_from(
        self, gaussian: Gaussian, table: Table, earlier: FiniteMixture[Any] | None
    ) -> Student:
        return self._family_of(gaussian, {})

    def _family_of(self, gaussian: Gaussian, arrays: Mapping[str, Any]) -> Student:
        return gaussian.turned_into(Student, fixed_freedom=self.degrees_of_freedom)
