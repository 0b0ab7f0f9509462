"""The flat Gaussian mixture as a scikit-learn estimator."""

from typing import Any

from mixtura._checks import Seed
from mixtura.core.em import families
from mixtura.core.mixture import Mixture
from mixtura.models.gaussian.base import FlatMixture


class GaussianMixture(FlatMixture):
    """A Gaussian mixture fitted by weighted EM, in place of scikit-learn's `GaussianMixture`.

    `X` may be an array, a memory map, a data frame, a file path or several, an iterable of chunks,
    or a Dask collection. NaN and masked cells are missing values. For frames and files,
    `sample_weight` may be the name of a column.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"} or str, default="full"
        Or one of mclust's families, such as "VEV", whose letters say whether the volumes, shapes
        and orientations are Equal, Variable or the Identity.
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
        "truncated" scores only 64 likely components for each row while fitting. It pays from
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

    Attributes
    ----------
    mixture_ : Mixture
        The fitted density.
    weights_ : array of shape (K,)
    means_ : array of shape (K, d)
    covariances_, precisions_, precisions_cholesky_ : array
        (K, d, d) if full, (d, d) if tied, (K, d) if diagonal and (K,) if spherical.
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

    _FORMAT_VERSION = 2
    _TYPES = (*families.NAMES, *families.ALIASES)

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: Any = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "exact",
        coreset_size: int | None = None,
        refine_passes: int = 1,
        client: Any = None,
        n_jobs: int | None = None,
        weight_type: str = "auto",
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

    @property
    def mixture_(self) -> Mixture:
        """The fitted density. It follows any edit of `weights_`, `means_` or `covariances_`."""
        return self._gaussians()
