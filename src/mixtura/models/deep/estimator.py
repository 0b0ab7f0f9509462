"""The deep Gaussian mixture as a scikit-learn estimator."""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from mixtura._checks import Seed, check_count, generator
from mixtura._files import PathLike
from mixtura._progress import Progress, silent
from mixtura.core.deep.search import Search
from mixtura.core.mixture import Mixture
from mixtura.core.schema import Schema
from mixtura.formats.archive import Archive
from mixtura.formats.checkpoint import Checkpoint
from mixtura.io.tables.chunks import Data, Weights
from mixtura.models.base import Contents, Estimator, unchanged_on_failure
from mixtura.models.deep import options, saving
from mixtura.models.deep.data import positive, read, require_complete
from mixtura.models.deep.fitting import Fitting, State
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.intake.rows import chunks_for

if TYPE_CHECKING:
    from distributed import Client

_SCORED_CELLS = 1 << 24
# These may differ between a checkpoint and the fit that resumes it.
_FREE = ("max_iter", "tol", "n_iter_no_change", "random_state", "warm_start", "n_jobs", "verbose")
_ONE_GAUSSIAN = (
    "the deep mixture was not clearly better than one Gaussian on held-out rows, so every path is "
    "that Gaussian. Give it more rows or narrower layers, or keep it with validation_fraction=None"
)


class DeepGaussianMixture(DensityMixin, Estimator):
    """A mixture of many Gaussians that share a few matrices (van den Oord and Schrauwen, 2014).

    Each node of a layer is an affine map. A row is standard normal noise pushed along a path, which
    is one node from each layer. So ``layers=(100, 5, 5)`` gives 2,500 components from 110 matrices.

    `X` may be an array, a data frame, a coreset, file paths, an iterable of chunks or a Dask
    collection, with no missing values. float32 rows are fitted in float32, which is faster.

    Parameters
    ----------
    layers : sequence of int, default=(16, 3)
        The layers' widths, from the noise side to the data side. Make the first the widest.
    symmetries : array of shape (G, d, d), optional
        Matrices S, the identity among them, for which ``S @ row`` is as natural as ``row``: a
        patch's mirror images, say. Every G nodes of the first layer then share one matrix.
    path_weights : {"auto", "table", "factorised"}, default="auto"
        A weight for each path, or a product of one for each node. "auto" takes the table if there
        are 20 rows for each path.
    assignment : {"drawn", "best"}, default="drawn"
        Whether the E-step draws each row's path from its posterior, or takes the best (hard EM).
    search : {"auto", "exact", "shortlist", "ascent"}, default="auto"
        Whether it considers every path, or those through the row's likeliest few nodes of the first
        layer, or climbs from its last path a layer at a time. "auto" is exact up to 10,000 paths.
    n_restarts : int, default=1
        Further ascents, from random paths.
    m_step : {"auto", "folded", "paths", "stochastic"}, default="auto"
        Gradients from statistics folded for each path, from the rows along their paths, or from
        one batch at a time. "auto" chooses by size. With "stochastic", chunks and files are
        streamed in their own order, which should be random.
    init_params : {"auto", "scales", "clusters", "nested"}, default="auto"
        The start: one heavy-tailed cloud, a flat mixture in the first layer, or clusters within
        clusters. "auto" gives each a short trial.
    n_init : int, default=1
        How many of each start are tried.
    reg_covar : "auto", float or array of shape (d,), default="auto"
        The variance added to every path. "auto" takes `GaussianMixture`'s floors for tied values,
        and its shrinkage when the rows are few.
    max_iter : int, optional
        Passes over the rows: by default 100, or if stochastic, enough for 300 batches.
    tol : float, default=1e-3
    n_iter_no_change : int, default=10
        The fit stops after this many passes that gain less than `tol` on the best before them, on
        the held-out rows if there are any. Without those, a stochastic fit makes every pass.
    validation_fraction : "auto", float or None, default="auto"
        The share of the rows to hold out. The model that scores best on them is kept. "auto" holds
        out a fifth, up to 2,048 rows, and gives one Gaussian, with a warning, unless the model is
        clearly better there. It holds out nothing from a stream, or beside `X_val`.
    batch_size : int, optional
        The rows of a stochastic step; by default 10 d for each node of the widest layer.
    learning_rate : float, default=0.7
        The share of a full M-step that the first stochastic step takes. It falls linearly to 0.
    checkpoint : path, optional
        A model file that is rewritten after every pass. If it exists, `fit` resumes from it.
    warm_start : bool, default=False
        Whether `fit` starts from the previous fit, on the same rows or on others. If the first
        layer has been widened since, its heaviest nodes are split.
    random_state : int, RandomState or Generator, optional
    n_jobs : int, optional
        Threads; by default one for each core. The result does not depend on it.
    client : dask.distributed.Client, optional
        The cluster that both steps run on.
    verbose : int, default=0
        1 prints a line for each pass.

    Attributes
    ----------
    n_paths_, n_parameters_ : int
    mixture_ : Mixture
        ``to_mixture()``.
    m_step_ : str
        The M-step that was used.
    converged_ : bool
    n_iter_ : int
    lower_bounds_ : list of float
        The penalised mean log-likelihood in each pass; `lower_bound_` is the last.
    validation_scores_ : list of float
        The mean log-likelihood of the held-out rows after each pass, if there were any.
    n_features_in_ : int
    feature_names_in_ : array of shape (d,)
        Only if the columns had names.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import DeepGaussianMixture
    >>> X = np.random.default_rng(0).standard_t(3, size=(2000, 4))
    >>> model = DeepGaussianMixture((4, 3), random_state=0).fit(X)
    >>> model.to_mixture().n_components
    12
    >>> bool(np.allclose(model.score_samples(X), model.to_mixture().log_density(X)))
    True
    """

    def __init__(
        self,
        layers: Sequence[int] = (16, 3),
        *,
        symmetries: ArrayLike | None = None,
        path_weights: str = "auto",
        assignment: str = "drawn",
        search: str = "auto",
        n_restarts: int = 1,
        m_step: str = "auto",
        init_params: str = "auto",
        n_init: int = 1,
        reg_covar: ArrayLike = "auto",
        max_iter: int | None = None,
        tol: float = 1e-3,
        n_iter_no_change: int = 10,
        validation_fraction: float | str | None = "auto",
        batch_size: int | None = None,
        learning_rate: float = 0.7,
        checkpoint: PathLike | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        client: "Client | None" = None,
        verbose: int = 0,
    ) -> None:
        self.layers = layers
        self.symmetries = symmetries
        self.path_weights = path_weights
        self.assignment = assignment
        self.search = search
        self.n_restarts = n_restarts
        self.m_step = m_step
        self.init_params = init_params
        self.n_init = n_init
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.validation_fraction = validation_fraction
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.checkpoint = checkpoint
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.verbose = verbose

    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: Weights = None,
        *,
        X_val: Data = None,
        progress: Progress | None = None,
    ) -> Self:
        """Fit to X (n, d). `X_val` are rows to stop early on, in place of `validation_fraction`.

        `y` is ignored, and `progress` is called as (stage, done, total or None).
        """
        self.check_parameters()
        with unchanged_on_failure(self):
            self._fit(X, sample_weight, X_val, progress or silent)
        if not self.converged_:
            message = f"EM was still gaining after {self.n_iter_} passes. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @lazy_on_dask
    def score_samples(self, X: Data) -> np.ndarray:
        """The exact log-density of each row, (n,). Past 2^20 paths, use `lower_bound_samples`."""
        return self._per_row(self._exact_density, X)

    def score(self, X: Data, y: object = None, sample_weight: Weights = None) -> float:
        """The weighted mean of `score_samples`."""
        check_is_fitted(self)
        total = weight = 0.0
        for chunk in chunks_for(self, X, sample_weight):
            rows, weights = positive(*chunk)
            total += weights @ self._on_rows(self._exact_density, rows) if len(rows) else 0
            weight += weights.sum()
        if weight == 0:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        return float(total / weight)

    @lazy_on_dask
    def lower_bound_samples(self, X: Data) -> np.ndarray:
        """A lower bound on each row's log-density, (n,), that does not visit every path.

        It sums the paths on the shortlist if that is the `search`, and otherwise the best path that
        coordinate ascent finds and those that differ in one node.
        """
        return self._per_row(
            lambda rows: self._search().lower_bound(self._model, rows) + self._whitening.log_det, X
        )

    @lazy_on_dask
    def predict(self, X: Data) -> np.ndarray:
        """Each row's most probable path as `search` finds it, (n,).

        A path's number is its component in ``to_mixture()``, and
        ``numpy.unravel_index(numbers, layers)`` gives its nodes.
        """

        def best(rows: np.ndarray) -> np.ndarray:
            paths = self._search().choose(self._model, rows, np.random.default_rng(0)).paths
            return np.ravel_multi_index(tuple(paths.T), self._model.widths)

        return self._per_row(best, X)

    @lazy_on_dask
    def predict_proba(self, X: Data) -> np.ndarray:
        """Each path's posterior probability for each row, (n, `n_paths_`)."""
        mixture = self.mixture_
        chunks = chunks_for(self, X)
        rows = (positive(rows, None)[0] for rows, _ in chunks)
        return np.concatenate([mixture.responsibilities(r, n_jobs=self.n_jobs) for r in rows])

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows in random order. Return them, (n, d), and their paths' numbers, (n,)."""
        check_is_fitted(self)
        check_count(n_samples, "n_samples")
        points, paths = self._model.sample(n_samples, generator(self.random_state))
        numbers = np.ravel_multi_index(tuple(paths.T), self._model.widths)
        return self._whitening.restore(points), numbers

    def to_mixture(self, n_components: int | None = None) -> Mixture:
        """Fold every path, or the `n_components` heaviest, into a flat mixture, in their order."""
        check_is_fitted(self)
        count = self.n_paths_ if n_components is None else check_count(n_components, "n_components")
        most = min(options.MAX_EXACT_PATHS, options.MAX_CELLS // (self.n_features_in_ + 1) ** 2)
        if min(count, self.n_paths_) > most:
            raise ValueError(
                f"{min(count, self.n_paths_):,} paths are too many to fold: keep the heaviest, "
                f"with to_mixture(n_components) of at most {most:,}"
            )
        flat = self._whitening.flatten(self._model, min(count, self.n_paths_))
        return flat.named(self.schema)

    @property
    def mixture_(self) -> Mixture:
        """Every path as a flat mixture, which can also condition, marginalise and impute."""
        return self.to_mixture()

    def check_parameters(self) -> None:
        options.check_parameters(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _fit(self, X: Data, sample_weight: Weights, X_val: Data, progress: Progress) -> None:
        checkpoint = Checkpoint(self.checkpoint, self.kind())
        seed = int(generator(self.random_state).integers(1 << 53))
        fraction = self.validation_fraction
        if checkpoint.model is not None:
            with checkpoint.reading():
                theirs = self._parameters_in(checkpoint.model)
                seed = check_count(checkpoint.state["seed"], "seed", least=0)
            if fraction == "auto":  # A run that began without validation goes on without it.
                fraction = theirs.get("validation_fraction")
            ours = self._saved_parameters() | {"validation_fraction": fraction}
            checkpoint.require_same(ours, theirs, _FREE)
        rng = np.random.default_rng([0, seed])
        data = read(self, X, sample_weight, X_val, fraction, rng, progress)
        fitting = Fitting(self, data, progress)
        mark = [data.fingerprint(), data.held_out is not None] if self.checkpoint else []
        if checkpoint.model is not None:
            checkpoint.require_data(mark)
            with checkpoint.reading():
                shape = len(data.rows), self.n_features_in_
                state = saving.resumed_state(checkpoint, options.widths(self), *shape)
        else:
            warm = self.warm_start and self.__sklearn_is_fitted__()
            state = fitting.start(seed, (self._model, self._whitening) if warm else None)
        for _ in fitting.rounds(state):
            if self.checkpoint is not None:
                model = self._archive_of(*self._contents(state, False, fitting.m_step))
                model.meta["parameters"]["validation_fraction"] = fraction
                checkpoint.write(model, *saving.run_contents(state, mark))
            progress("Passes of EM", len(state.objectives), fitting.limit(state))
        converged = fitting.converged(state) or fitting.m_step == "stochastic"
        if data.on_trial and (plain := fitting.fallback(state)):
            state.best = plain
            warnings.warn(_ONE_GAUSSIAN, stacklevel=3)
        self._adopt(state, converged, fitting.m_step)

    def _adopt(self, state: State, converged: bool, m_step: str) -> None:
        self._model = state.best or state.model
        self._whitening = state.whitening
        tied = options.n_symmetries(self)
        self.n_paths_ = self._model.n_paths
        self.n_parameters_ = self._model.n_parameters(tied)
        self.converged_ = converged
        self.m_step_ = m_step
        self.n_iter_ = len(state.objectives)
        self.lower_bounds_ = state.objectives
        self.lower_bound_ = state.objectives[-1]
        self.validation_scores_ = state.held_out

    def _search(self) -> Search:
        return options.search(self, self._model.widths, draw=False)

    def _exact_density(self, rows: np.ndarray) -> np.ndarray:
        if self.n_paths_ > options.MAX_EXACT_PATHS:
            raise ValueError(
                f"{self.n_paths_:,} paths are too many to sum (the limit is "
                f"{options.MAX_EXACT_PATHS:,}): lower_bound_samples gives a bound"
            )
        return self._search().log_density(self._model, rows) + self._whitening.log_det

    def _per_row(self, function: Callable[[np.ndarray], np.ndarray], X: Data) -> np.ndarray:
        check_is_fitted(self)
        return np.concatenate([self._on_rows(function, rows) for rows, _ in chunks_for(self, X)])

    def _on_rows(self, function: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
        require_complete(X)
        step = max(1, _SCORED_CELLS // (X.shape[1] + 16))
        whiten = self._whitening.rows
        blocks = (whiten(X[i : i + step], self._model.dtype) for i in range(0, len(X), step))
        return np.concatenate([function(rows) for rows in blocks])

    def _contents(self, state: State, converged: bool, m_step: str) -> Contents:
        meta, arrays = saving.model_contents(state, converged, m_step)
        return meta | self.schema.state(), arrays

    def _fitted(self) -> Contents:
        state = State(self._model, self._whitening, np.empty(0), 0)
        state.objectives = self.lower_bounds_
        state.held_out = self.validation_scores_
        return self._contents(state, self.converged_, self.m_step_)

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = super()._saved_parameters()
        if parameters.get("symmetries") is not None:
            parameters["symmetries"] = np.array(self.symmetries, float)
        return parameters

    def _restore(self, archive: Archive) -> None:
        state = saving.fitted_state(archive)
        options.symmetries(self, state.model.n_features)
        self.set_schema(Schema.from_state(archive.meta, state.model.n_features))
        self._adopt(state, bool(archive.meta["converged"]), str(archive.meta["m_step"]))

    def summary(self) -> dict[str, object]:
        summary: dict[str, object] = {
            "layers": " x ".join(map(str, self._model.widths)),
            "paths": self.n_paths_,
            "path weights": "factorised" if self._model.factorised else "table",
            "dimensions": self.n_features_in_,
            "parameters": self.n_parameters_,
        }
        if hasattr(self, "feature_names_in_"):
            summary["columns"] = ", ".join(self.feature_names_in_)
        return summary | {
            "M-step": self.m_step_,
            "iterations": self.n_iter_,
            "converged": self.converged_,
            "mean log-likelihood": round(self.lower_bound_, 6),
        }
