"""What every flat mixture does as a scikit-learn estimator. A subclass says what its family is."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mixtura._checks import Seed, check_count, check_device, generator, is_count
from mixtura._parallel import own_threads
from mixtura._progress import Progress, silent
from mixtura.core.categories import decoded
from mixtura.core.em.fit import Fit
from mixtura.core.finite_mixture import FiniteMixture, Result
from mixtura.core.held import held, hold, not_on_gpu
from mixtura.core.profile import Profile
from mixtura.core.rows.background import Background
from mixtura.core.rows.base import Rows
from mixtura.core.start.sample import METHODS
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.frames import is_lazy, is_tensor, with_cells
from mixtura.io.tables.sources import is_source, twice
from mixtura.models.base import unchanged_on_failure
from mixtura.models.diagnosis import warn_about
from mixtura.models.flat.fitting import Fitting, stand_ins
from mixtura.models.flat.scores import Selection, criteria
from mixtura.models.flat.stored import StoredMixture
from mixtura.models.flat.strays import MOST_STRAYS, stray_level, without
from mixtura.models.intake.devices import gpu_for, held_if_tensor
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.intake.reading import read_table
from mixtura.models.intake.rows import checked_rows, chunks_for
from mixtura.models.intake.sides import Side, Sides
from mixtura.models.intake.table import Table, rows_of
from mixtura.models.intake.weights import WEIGHT_TYPES, Tally
from mixtura.models.options import check_common, check_flags, require_valid
from mixtura.models.stream import CoresetStream

if TYPE_CHECKING:
    from distributed import Client

_LEAST = {
    "n_components": 1,
    "max_iter": 0,
    "n_init": 1,
    "verbose": 0,
    "verbose_interval": 1,
    "refine_passes": 0,
}
_CHOICES = {
    "init_params": METHODS,
    "algorithm": ("exact", "truncated"),
    "weight_type": WEIGHT_TYPES,
}


class FlatMixture(DensityMixin, StoredMixture):
    """A mixture that EM fits. A subclass supplies `fitting` and `_family_for`."""

    n_components: int
    random_state: Seed
    warm_start: bool
    tol: float
    max_iter: int
    n_init: int
    init_params: str
    verbose: int
    verbose_interval: int
    refine_passes: int
    coreset_size: int | None
    client: "Client | None"
    n_jobs: int | None
    weight_type: str
    # For the subclasses that lack these parameters.
    covariance_type: str = "full"
    algorithm: str = "exact"
    background: bool = False
    semi_supervised: bool = False
    device: str | None = None

    # scikit-learn routes to `fit_predict` only what `fit` and `predict` ask for alike.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"errors": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"errors": True}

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
        self.check_parameters()
        rng = generator(self.random_state)
        progress = progress or silent
        with unchanged_on_failure(self):
            table = self.read(X, y, sample_weight, errors, rng, progress, reset=True)
            self.fit_table(table, rng, progress)
        return self

    def fit_table(self, table: Table, rng: np.random.Generator, progress: Progress) -> None:
        """Fit to a table that has been read, and has the model's schema."""
        earlier = self.density_ if self.warm_start and self.__sklearn_is_fitted__() else None
        with own_threads(self.n_jobs):
            table.check(self.n_components)
            fitting = self.fitting(table, rng, progress, earlier)
            if earlier:
                fit = fitting.resume(earlier, getattr(self, "lower_bound_", -math.inf))
            else:
                fit = fitting.fresh()
                while len(table.strays) < MOST_STRAYS and len(strays := fitting.strays(fit)):
                    table = without(table, strays)
                    fitting = self.fitting(table, rng, progress)
                    fit = fitting.fresh()
            self.conclude(fitting.finish(fit), table)

    def conclude(self, fit: Fit, table: Table, selection: Selection | None = None) -> None:
        """Become the model that EM found on `table`, and warn of whatever is wrong with it."""
        self.adopt(fit, table.weight, selection)
        self._stray_level = stray_level(fit.mixture, table)
        warn_about(fit, table)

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
        X, sample_weight = twice(X, sample_weight, self.wanted_categories)
        self.fit(X, y, sample_weight, errors=errors, progress=progress)
        return self._per_row("labels", X, errors)

    def partial_fit(
        self, X: Data, y: object = None, sample_weight: Weights = None, *, errors: Side = None
    ) -> Self:
        """Add a chunk of rows (n, d), and refit on a summary of all the chunks so far.

        The chunks may come in any order and size. After `fit`, draws from the fitted mixture stand
        for the earlier rows. The model stays unfitted until every column has had a value.
        """
        self.check_parameters()
        if self.semi_supervised:
            raise ValueError("semi_supervised needs one label a row, which only fit takes, as y")
        rng = generator(self.random_state)
        fitted = self.__sklearn_is_fitted__()
        gpu = self._gpu_to_fit(X, errors)
        with unchanged_on_failure(self):
            stream = copy(self._stream)
            reset = stream is None and not fitted
            sides = self._error_sides(X, errors, reset)
            chunk = checked_rows(
                self, X, sample_weight, reset=reset, min_rows=0, sides=sides, learn=True
            )
            if len(chunk[0]) == 0:
                return self
            if stream is None:
                stream = CoresetStream(
                    self.coreset_size, n_components=self.n_components, random_state=rng
                )
                if fitted and hasattr(self, "_weight"):
                    draws, weights = stand_ins(self.density_, self._weight, rng)
                    # They are true values, and so have no errors.
                    beside = chunk[0].shape[1] - draws.shape[1]
                    stream.update(np.pad(draws, [(0, 0), (0, beside)]), weights)
            summary = stream.update(*chunk).coreset()
            table = Table.of_cells(summary.points, summary.weights, self.schema).on(gpu)
            if not np.isnan(table.columns[0]).any():
                table.check()
                earlier = self.density_ if fitted else None
                fit = self.fitting(table, rng, silent, earlier).update(earlier)
                self.adopt(fit, table.weight)
            self._stream = stream
        return self

    @lazy_on_dask
    def predict(self, X: Data, *, errors: Side = None) -> np.ndarray:
        """Each row's most probable component, (n,).

        Here and in every other method, `errors` is as for `fit`, or one variance for all the cells.
        A model that was fitted with errors needs them, and finds those that were named columns.
        """
        return self._per_row("labels", X, errors)

    @lazy_on_dask
    def predict_proba(self, X: Data, *, errors: Side = None) -> np.ndarray:
        """Each component's posterior probability for each row, (n, K)."""
        return self._per_row("responsibilities", X, errors)

    @lazy_on_dask
    def uncertainty(self, X: Data, *, errors: Side = None) -> np.ndarray:
        """The probability that each row is not from the component that `predict` gives, (n,)."""
        return self._per_row("uncertainty", X, errors)

    @lazy_on_dask
    def score_samples(self, X: Data, *, errors: Side = None) -> np.ndarray:
        """The log-density of each row's observed cells, (n,)."""
        return self._per_row("log_density", X, errors)

    def impute(self, X: Data, *, errors: Side = None) -> Any:
        """A copy of X with each missing cell replaced by its mean given the rest of its row.

        A data frame comes back as one of its own kind, with all its columns. Anything else gives
        an array (n, d).
        """
        check_is_fitted(self)
        if is_source(X) and not is_lazy(X):
            return decoded(self._per_row("imputed", X, errors), self.schema)
        return with_cells(X, self.schema, lambda data: self._per_row("imputed", data, errors))

    def score(
        self, X: Data, y: object = None, sample_weight: Weights = None, *, errors: Side = None
    ) -> float:
        """The weighted mean log-density of the rows."""
        return self._likelihood(X, sample_weight, errors)[0]

    def bic(self, X: Data, sample_weight: Weights = None, *, errors: Side = None) -> float:
        """The Bayesian information criterion. Lower is better. See `weight_type` for its n."""
        return self._criteria(X, sample_weight, errors)["bic"]

    def aic(self, X: Data, sample_weight: Weights = None, *, errors: Side = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return self._criteria(X, sample_weight, errors)["aic"]

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows in random order. Return them, (n, d), and their components, (n,)."""
        density = self.density_
        check_count(n_samples, "n_samples")
        rows, labels = density.sample(n_samples, generator(self.random_state))
        return decoded(rows, self.schema), labels

    def profile(self) -> Profile:
        """Each component's share, its means and spreads or category shares, and its traits.

        It prints as a table, also in a notebook, and `to_frame` gives all of it.
        """
        return Profile(self.density_, self.schema)

    def check_parameters(self) -> None:
        check_common(self, _LEAST, _CHOICES)
        check_flags(self, "background", "semi_supervised")
        check_device(self.device or "cpu")
        size = self.coreset_size
        valid = size is None or is_count(size, self.n_components)
        require_valid(self, "coreset_size", valid, "None or an integer >= n_components")

    def fitting(
        self,
        table: Table,
        rng: np.random.Generator,
        progress: Progress,
        earlier: FiniteMixture[Any] | None = None,
    ) -> Fitting:
        """A fit to `table` with this model's parameters, which may go on from an `earlier` one."""
        raise NotImplementedError

    def count_parameters(self, density: FiniteMixture[Any]) -> int:
        """The free parameters of a density that this model has fitted."""
        return density.n_parameters

    def summary(self) -> dict[str, object]:
        density = self.density_
        summary: dict[str, object] = {
            "components": density.n_components,
            "features": density.n_features,
            "parameters": self._n_parameters(),
        }
        if hasattr(self, "feature_names_in_"):
            summary["columns"] = ", ".join(self.feature_names_in_)
        summary |= {
            "rows": f"{self._weight:,.10g}",
            "iterations": self.n_iter_,
            "converged": self.converged_,
            "mean log-likelihood": round(self.lower_bound_, 6),
        }
        if density.background is not None:
            summary["background weight"] = round(density.background.weight, 6)
        return summary

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _takes_errors(self) -> bool:
        return True

    def read(
        self,
        X: Data,
        y: Side,
        sample_weight: Weights,
        errors: Side,
        rng: np.random.Generator,
        progress: Progress,
        *,
        reset: bool,
    ) -> Table:
        """The table to fit on. What cannot be done is refused before any row is read."""
        if errors is not None and not self._takes_errors:
            raise ValueError(f"errors cannot be combined with this {type(self).__name__}")
        if errors is not None and self.algorithm == "truncated":
            raise ValueError("errors cannot be combined with algorithm='truncated'")
        if self.semi_supervised and y is None:
            raise ValueError("semi_supervised requires y to be passed, but the target y is None")
        given = {"label": y if self.semi_supervised else None, "error": errors}
        sides = {role: side for role, side in given.items() if side is not None}
        gpu = self._gpu_to_fit(X, errors)
        X = held_if_tensor(X, gpu)
        if held(X) is not None and self.coreset_size is not None:
            raise not_on_gpu("coreset_size, for a tensor,", "pass an array")
        return read_table(self, X, sample_weight, rng, progress, reset=reset, sides=sides).on(gpu)

    def _gpu(self, X: Data, errors: Side) -> str | None:
        """The GPU that is to score X, if any. What it cannot serve is refused."""
        exact = errors is None or (isinstance(errors, Real) and not errors)
        return gpu_for(self.device, X, {"errors": not exact, "background": self.background})

    def _gpu_to_fit(self, X: Data, errors: Side) -> str | None:
        """The same for a fit."""
        unserved = {
            "errors": errors is not None,
            "background": self.background,
            "semi_supervised": self.semi_supervised,
            "algorithm='truncated'": self.algorithm == "truncated",
            "client": self.client is not None,
        }
        return gpu_for(self.device, X, unserved)

    def _background(self, table: Table, widths: float | np.ndarray) -> Background | None:
        """The background to fit, no narrower than components of these variances, if any."""
        if not self.background:
            return None
        return Background.around(Rows(table.rows, table.weights), np.maximum(table.floor, widths))

    def _n_parameters(self) -> int:
        """The number of free parameters, as in scikit-learn."""
        return self.count_parameters(self.density_)

    def _estimate_log_prob(self, X: ArrayLike) -> np.ndarray:
        """Each component's own log-density at each row, (n, K), as in scikit-learn."""
        family = self.density_.family.scoring
        rows = checked_rows(self, X, None, reset=False)[0]
        if not np.isfinite(rows).all():
            raise ValueError("X must be finite, with no missing values")
        return family.log_density(rows)

    def _error_sides(self, X: Data, errors: Side, reset: bool = False) -> Sides:
        """The errors to read with X: those that are given, or else the columns of the fit's."""
        own = () if reset else self.schema.having("error").columns
        if errors is None and own:
            errors = [column.name for column in own]
            if not all(errors) or isinstance(X, np.ndarray):
                raise ValueError(
                    "the model was fitted with errors of measurement: pass these rows' own as "
                    "errors=, or errors=0 if they are exact"
                )
        if errors is not None and not self._takes_errors:
            raise ValueError(f"errors cannot be combined with this {type(self).__name__}")
        return {} if errors is None else {"error": errors}

    def _blocks(self, X: Data, sample_weight: Weights, errors: Side) -> Iterator[Rows]:
        """The rows of X with their weights and errors, a chunk at a time."""
        d = self._n_features()
        if isinstance(errors, Real):
            if not 0 <= float(errors) < math.inf:
                raise ValueError(f"errors must be variances of at least 0, not {errors}")
            sides: Sides = {}
        else:
            sides = self._error_sides(X, errors)
        gpu = self._gpu(X, sides.get("error", errors))
        for cells, weights in chunks_for(self, held_if_tensor(X, gpu), sample_weight, sides):
            if isinstance(errors, Real) and errors:
                self._error_sides(X, errors)
                cells = np.hstack([cells, np.full_like(cells, errors)])
            yield rows_of(hold(cells, gpu), weights, d, self.n_jobs)

    def _per_row(self, what: Result, X: Data, errors: Side = None) -> np.ndarray:
        density = self.density_
        parts = []
        for rows in self._blocks(X, None, errors):
            if is_tensor(X) and (tensor := held(rows.X)) is not None:
                rows = replace(rows, backend=tensor.backend(self.n_jobs, keeps_results=True))
                return tensor.beside_source(density.infer(rows, what))
            parts.append(density.infer(rows, what))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _likelihood(
        self, X: Data, sample_weight: Weights, errors: Side, least: float | None = None
    ) -> tuple[float, Tally]:
        """The weighted mean of the log-densities that are at `least` this, and their tally."""
        density = self.density_
        likelihood = 0.0
        tally = Tally()
        for block in self._blocks(X, sample_weight, errors):
            rows = block.positive()
            densities = density.infer(rows, "log_density")
            if least is not None:
                rows, densities = rows[densities >= least], densities[densities >= least]
            tally += Tally.of(rows.X, rows.weights)
            likelihood += float((rows.masses * densities).sum())
        if tally.total == 0:
            raise ValueError("sample_weight is all zero: at least one weight must be positive")
        return likelihood / tally.total, tally

    def _criteria(self, X: Data, sample_weight: Weights, errors: Side) -> dict[str, float]:
        """Of all the rows but any strays."""
        mean, tally = self._likelihood(X, sample_weight, errors, self._stray_level)
        n = tally.sure_evidence(self.weight_type, "the criterion")
        return criteria(mean, self._n_parameters(), n)
