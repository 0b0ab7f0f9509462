"""What every flat mixture does as a scikit-learn estimator. A subclass says which kind it is."""

import inspect
import math
from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mixtura._archive import Archive
from mixtura._checks import Seed, check_count, generator
from mixtura._files import PathLike
from mixtura._progress import Progress, silent
from mixtura.core import covariance
from mixtura.core.em import families
from mixtura.core.em.fit import Fit
from mixtura.core.em.m_step import MStep
from mixtura.core.kinds.extended import Extended, extended
from mixtura.core.mixture import Mixture
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.frames import is_lazy, with_cells
from mixtura.io.tables.sources import is_source, twice
from mixtura.models.base import MixtureEstimator, unchanged_on_failure
from mixtura.models.diagnosis import warn_about
from mixtura.models.gaussian.bootstrap import StandardErrors, bootstrap
from mixtura.models.gaussian.fitting import Fitting, stand_ins
from mixtura.models.gaussian.options import check_parameters
from mixtura.models.gaussian.saving import Saved, Selection
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.intake.reading import read_table
from mixtura.models.intake.rows import checked_rows, chunks_for, schema_of, set_schema
from mixtura.models.intake.sides import Side
from mixtura.models.intake.table import Table
from mixtura.models.intake.weights import Tally

if TYPE_CHECKING:
    from mixtura.models.stream import CoresetStream


class FlatMixture(MixtureEstimator):
    """A mixture that EM fits with the step that `_m_step` gives."""

    _FORMAT_VERSION: ClassVar[int] = 3
    _TYPES: ClassVar[tuple[str, ...]] = covariance.TYPES
    #: The densities that it may have, besides plain Gaussians. Their parts are attributes.
    _KINDS: ClassVar[tuple[type[Extended], ...]] = ()

    n_components: int
    covariance_type: str
    random_state: Seed
    warm_start: bool
    tol: float
    reg_covar: ArrayLike
    max_iter: int
    n_init: int
    init_params: str
    verbose: int
    verbose_interval: int
    refine_passes: int
    coreset_size: int | None
    n_jobs: int | None
    weight_type: str
    # For the subclasses that lack these parameters.
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    precisions_init: ArrayLike | None = None
    algorithm = "exact"

    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    # What `partial_fit` has seen, and the scores among which `select_mixture` chose this model.
    _stream: "CoresetStream | None" = None
    _selection: dict[str, list[Any]] | None = None
    _criterion = "bic"
    _mixture: Mixture | None = None

    def fit(
        self,
        X: Data,
        y: Side = None,
        sample_weight: Weights = None,
        *,
        errors: Side = None,
        progress: Progress | None = None,
    ) -> Self:
        """Fit to X (n, d). `progress` is called as (stage, done, total or None).

        `y` is ignored unless the model is `semi_supervised`. `errors` are the known variances
        (n, d), or covariances (n, d, d), of the rows' measurement errors, which the fit removes.
        For frames and files, both may be names of columns.
        """
        self._check()
        rng, progress = generator(self.random_state), progress or silent
        side, role = self._side(y, errors)
        with unchanged_on_failure(self):
            table = read_table(self, X, sample_weight, rng, progress, side=side, role=role)
            warn_about(*self._fit_table(table, rng, progress), table)
        return self

    def fit_predict(
        self,
        X: Data,
        y: Side = None,
        sample_weight: Weights = None,
        *,
        errors: Side = None,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """`fit`, and return each row's most probable component, (n,)."""
        X, sample_weight = twice(X, sample_weight)
        self.fit(X, y, sample_weight, errors=errors, progress=progress)
        return self._per_row("predict", X)

    def partial_fit(self, X: Data, y: object = None, sample_weight: Weights = None) -> Self:
        """Add a chunk of rows (n, d), and refit on a summary of all the chunks so far.

        The chunks may come in any order and size. After `fit`, draws from the fitted mixture stand
        for the earlier rows. The model stays unfitted until every column has had a value.
        """
        from mixtura.models.stream import CoresetStream

        self._check()
        rng, fitted = generator(self.random_state), self.__sklearn_is_fitted__()
        with unchanged_on_failure(self):
            stream = copy(self._stream)
            reset = stream is None and not fitted
            chunk = checked_rows(self, X, sample_weight, reset=reset, min_rows=0)
            if len(chunk[0]) == 0:
                return self
            if stream is None:
                stream = CoresetStream(
                    self.coreset_size, n_components=self.n_components, random_state=rng
                )
                if fitted and hasattr(self, "_weight"):
                    stream.update(*stand_ins(self._density, self._weight, rng))
            summary = stream.update(*chunk).coreset()
            table = Table(summary.points, summary.weights, schema_of(self))
            if not np.isnan(table.columns[0]).any():
                table.check()
                earlier = self._density if fitted else None
                fit = Fitting(self, table, rng, silent, earlier).update(earlier)
                self._adopt(fit, table.weight)
            self._stream = stream
        return self

    @lazy_on_dask
    def predict(self, X: Data) -> np.ndarray:
        """Each row's most probable component, (n,)."""
        return self._per_row("predict", X)

    @lazy_on_dask
    def predict_proba(self, X: Data) -> np.ndarray:
        """Each component's posterior probability for each row, (n, K)."""
        return self._per_row("responsibilities", X)

    @lazy_on_dask
    def uncertainty(self, X: Data) -> np.ndarray:
        """The probability that each row is not from the component that `predict` gives, (n,)."""
        return self._per_row("_uncertainty", X)

    @lazy_on_dask
    def score_samples(self, X: Data) -> np.ndarray:
        """The log-density of each row's observed cells, (n,)."""
        return self._per_row("log_density", X)

    def impute(self, X: Data) -> Any:
        """A copy of X with each missing cell replaced by its mean given the rest of its row.

        A data frame comes back as one of its own kind, with all its columns. Anything else gives
        an array (n, d).
        """
        check_is_fitted(self)
        if is_source(X) and not is_lazy(X):
            return self._per_row("impute", X)
        return with_cells(X, schema_of(self), lambda data: self._per_row("impute", data))

    def score(self, X: Data, y: object = None, sample_weight: Weights = None) -> float:
        """The weighted mean log-density of the rows."""
        return self._likelihood(X, sample_weight)[0]

    def bic(self, X: Data, sample_weight: Weights = None) -> float:
        """The Bayesian information criterion. Lower is better. See `weight_type` for its n."""
        mean, n = self._likelihood(X, sample_weight)
        return -2 * n * mean + self._n_parameters() * math.log(n)

    def aic(self, X: Data, sample_weight: Weights = None) -> float:
        """Akaike's information criterion. Lower is better."""
        mean, n = self._likelihood(X, sample_weight)
        return -2 * n * mean + 2 * self._n_parameters()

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
        density, rng = self._density, generator(self.random_state)
        check_count(n_resamples, "n_resamples", least=2)
        side, role = self._side(y, errors)
        table = read_table(self, X, sample_weight, rng, silent, reset=False, side=side, role=role)
        step = Fitting(self, table, rng, silent, density).m_step
        return bootstrap(step, density, table, self.weight_type, n_resamples, rng, self.n_jobs)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows in random order. Return them, (n, d), and their components, (n,)."""
        density = self._density
        check_count(n_samples, "n_samples")
        return density.sample(n_samples, generator(self.random_state))

    def save(self, path: PathLike, *, keep_rows: bool = False) -> None:
        """Write a file that `mixtura.load` opens, and from which `partial_fit` can go on.

        The file holds no rows of data. With `keep_rows` it holds those by which `partial_fit`
        summarises its chunks, and so goes on exactly as this model would.
        """
        fit = Fit(self._density, self.lower_bounds_, self.converged_, self.n_recovered_)
        stream = self._stream if keep_rows else None
        saved = Saved(self.get_params(), fit, schema_of(self), self._weight, self._scores(), stream)
        kind = next(cls for cls in type(self).__mro__ if "_FORMAT_VERSION" in vars(cls))
        saved.archive(kind.__name__, self._FORMAT_VERSION).write(path)

    def __sklearn_is_fitted__(self) -> bool:
        return {"weights_", "means_", self._spreads} <= vars(self).keys()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An older pickle lacks the newer parameters.
        known = inspect.signature(type(self)).parameters.values()
        defaults = {each.name: each.default for each in known if each.default is not each.empty}
        super().__setstate__(defaults | state)

    def _check(self) -> None:
        """Raise a ValueError that names a parameter with a value that it cannot take."""
        check_parameters(self, self._TYPES)

    def _m_step(self, plain: MStep, table: Table, earlier: Mixture | None) -> MStep:
        """The step for this kind of mixture, from that of Gaussians with the same constraints."""
        return plain

    def _side(self, y: Side, errors: Side) -> tuple[Side, str]:
        """What goes with the rows, and its role."""
        if errors is not None:
            raise ValueError(f"errors cannot be combined with {type(self).__name__}")
        return None, ""

    @property
    def _spreads(self) -> str:
        """The attribute that holds the `covariances` of `_density`."""
        return "covariances_"

    @property
    def _density(self) -> Mixture:
        """What EM left, with any edits of the attributes. Predictions are its own."""
        check_is_fitted(self)
        now = {name[:-1]: value for name, value in vars(self).items() if name.endswith("_")}
        now["covariances"], known = getattr(self, self._spreads), self._mixture
        if known and all(np.array_equal(now.get(n, ()), v) for n, v in known._arrays().items()):
            return known
        kind = families.parse(self.covariance_type)[0]
        return extended(Mixture._from_arrays(now, kind), now, self._KINDS)

    def _gaussians(self) -> Mixture:
        density = self._density
        gaussians = density.gaussians if isinstance(density, Extended) else density
        return gaussians._named(schema_of(self))

    def _n_parameters(self) -> int:
        """The number of free parameters."""
        return self._count(self._density)

    def _count(self, density: Mixture) -> int:
        """The free parameters of a density that this model has fitted."""
        kind, family = families.parse(self.covariance_type)
        if family is None:
            return density.n_parameters
        shape = density.means.shape
        return (
            density.n_parameters
            - covariance.n_parameters(kind, *shape)
            + family.n_parameters(*shape)
        )

    def _estimate_log_prob(self, X: ArrayLike) -> np.ndarray:
        """Each component's own log-density at each row, (n, K), as in scikit-learn."""
        density = self._density
        rows = checked_rows(self, X, None, reset=False)[0]
        if not np.isfinite(rows).all():
            raise ValueError("X must be finite, with no missing values")
        return density._component_densities(rows).T

    def _fit_table(
        self, table: Table, rng: np.random.Generator, progress: Progress
    ) -> tuple[Fit, MStep]:
        """Fit on checked rows. Return the outcome and the step that it had."""
        table.check(self.n_components)
        earlier = self._density if self.warm_start and self.__sklearn_is_fitted__() else None
        fitting = Fitting(self, table, rng, progress, earlier)
        if earlier:
            fit = fitting.resume(earlier, getattr(self, "lower_bound_", -math.inf))
        else:
            fit = fitting.fresh()
        self._adopt(fit := fitting.finish(fit), table.weight)
        return fit, fitting.m_step

    def _adopt(self, fit: Fit, weight: float, selection: Selection | None = None) -> None:
        """Become the model that EM found on rows of this total weight."""
        self._weight, self._stream = weight, None
        self._criterion, self._selection = selection or ("bic", None)
        self.converged_, self.n_iter_, self.n_recovered_ = fit.converged, fit.n_iter, fit.recovered
        self.lower_bound_, self.lower_bounds_ = fit.lower_bound, fit.lower_bounds
        self._show(fit.mixture)

    def _show(self, density: Mixture) -> None:
        """Set the attributes that hold the density's parameters."""
        for name in (part for kind in self._KINDS for part in kind.PARTS):
            self.__dict__.pop(f"{name}_", None)
        self.__dict__.update({f"{name}_": np.array(v)[()] for name, v in density._arrays().items()})
        self._mixture = density
        self.precisions_, self.precisions_cholesky_ = precisions_of(density)

    def _scores(self) -> Selection | None:
        """The criterion and the table by which this model was chosen, if it was."""
        return None if self._selection is None else (self._criterion, self._selection)

    def _per_row(self, method: str, X: Data) -> np.ndarray:
        compute: Callable[..., np.ndarray] = getattr(self._density, method)
        parts = [compute(rows, n_jobs=self.n_jobs) for rows, _ in chunks_for(self, X)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _likelihood(self, X: Data, sample_weight: Weights) -> tuple[float, float]:
        """The weighted mean of the rows' log-densities, and how many rows they are worth."""
        density, likelihood, tally = self._density, 0.0, Tally()
        for rows, weights in chunks_for(self, X, sample_weight):
            tally += Tally.of(rows, weights)
            if weights is None:
                weights = np.ones(len(rows))
            elif not weights.all():
                rows, weights = rows[weights > 0], weights[weights > 0]
            likelihood += float((weights * density.log_density(rows, n_jobs=self.n_jobs)).sum())
        if tally.total == 0:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        return likelihood / tally.total, tally.evidence(self.weight_type)

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        saved = Saved.of(archive, cls._KINDS)
        model = cls(**saved.parameters)
        model._check()
        set_schema(model, saved.schema)
        model._adopt(saved.fit, saved.weight, saved.selection)
        model._stream = saved.stream
        return model

    def _summary(self) -> dict[str, object]:
        summary = self._density._summary()
        summary |= {"covariance type": self.covariance_type, "parameters": self._n_parameters()}
        if hasattr(self, "feature_names_in_"):
            summary["columns"] = ", ".join(self.feature_names_in_)
        return summary | {
            "rows": f"{self._weight:,.10g}",
            "iterations": self.n_iter_,
            "converged": self.converged_,
            "mean log-likelihood": round(self.lower_bound_, 6),
        }


def precisions_of(mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """The inverse covariances and their upper Cholesky factors, in scikit-learn's shapes."""
    kind, whiteners = mixture.covariance_type, mixture._whiteners
    upper = whiteners if mixture._diagonal else whiteners.mT
    return covariance.unstacked(covariance.inverses(whiteners), kind), covariance.unstacked(
        upper, kind
    ).copy()
