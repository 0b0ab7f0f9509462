"""Choosing the number of components and the covariance type."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from mixtura._checks import check_count, generator
from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.core.backend import summarised
from mixtura.core.families import decomposition
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.io.tables.chunks import Data, Weights
from mixtura.models.candidates import read_suited, with_own_columns
from mixtura.models.flat.base import FlatMixture
from mixtura.models.flat.scores import CRITERIA, LEVEL, SCORES, as_text, criteria, ranking
from mixtura.models.flat.strays import MOST_STRAYS, without
from mixtura.models.gaussian.estimator import GaussianMixture
from mixtura.models.intake.sides import Side
from mixtura.models.intake.table import Table
from mixtura.models.likelihood_ratio import p_value
from mixtura.models.sizes import Outcome, fits_by_size

_FOLDS = 5
_SMALL_CELLS = 50_000
_SMALL_COLUMNS = 32
_MOST_SHARES = 1 << 22
_ROUNDING = 1e-6


@dataclass(frozen=True, repr=False)
class MixtureSelection:
    """What `select_mixture` found. Printing it shows the table of scores.

    Attributes
    ----------
    best_estimator_ : GaussianMixture or LatentClassMixture
        Fitted, with the best score.
    best_index_ : int
        Its row in `scores_`.
    scores_ : dict of lists
        A row for each candidate, ready for ``pandas.DataFrame``: n_components, covariance_type,
        log_likelihood (the sum over the rows), n_parameters, bic, aic, icl, sabic, caic, held-out
        or blrt (if that is the criterion), entropy and converged.
    """

    best_estimator_: Any
    best_index_: int
    scores_: dict[str, list[Any]]
    criterion: str = "bic"

    def __repr__(self) -> str:
        return as_text(self.criterion, self.scores_)


def select_mixture(
    X: Data,
    n_components: int | Iterable[int] = range(1, 11),
    covariance_types: str | Iterable[str] = ("full",),
    *,
    criterion: str = "bic",
    sample_weight: Weights = None,
    errors: Side = None,
    n_draws: int = 100,
    progress: Progress | None = None,
    **parameters: Any,
) -> MixtureSelection:
    """Fit a mixture for each size and covariance type, and keep the best.

    It is a `LatentClassMixture` if the table has categories, two-valued columns or a column with a
    spike on one value, and else a `GaussianMixture`. The scores are that model's own.

    If only a coreset is at hand, the scores count its effective number of points in place of the
    rows that it stands for.

    Parameters
    ----------
    X, sample_weight, errors, progress
        As for `GaussianMixture.fit`. The data is read, or summarised, once for all candidates.
    n_components : int or iterable of int, default=range(1, 11)
        Sizes above the number of rows are left out.
    covariance_types : str or iterable of str, default=("full",)
        "all" is mclust's 14 families. "auto" is those on a small Gaussian table, and else "diag"
        and "full".
    criterion : {"bic", "aic", "icl", "sabic", "caic", "held-out", "blrt"}, default="bic"
        ICL adds to BIC a cost for rows whose component is unsure, and so counts clusters.
        "held-out" is -2 times the log-likelihood in five-fold cross-validation. "blrt" grows the
        size for as long as the bootstrap likelihood-ratio test's p-value is at most 0.05.
    n_draws : int, default=100
        The tables that are drawn for each of those tests.
    **parameters
        Passed to each model. With ``columns="gaussian"``, or an option that only `GaussianMixture`
        has, every column of numbers is Gaussian.

    Returns
    -------
    MixtureSelection
        With `best_estimator_`, `best_index_` and `scores_`.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import select_mixture
    >>> X = np.random.default_rng(0).normal([0, 9], size=(300, 2)).reshape(-1, 1)
    >>> select_mixture(X, range(1, 5), random_state=0).best_estimator_.n_components
    2
    """
    sizes = [n_components] if isinstance(n_components, Integral | int) else list(n_components)
    kinds = parameters.pop("covariance_type", covariance_types)
    options = {"criterion": criterion, "errors": errors, "n_draws": n_draws}
    return select(X, sample_weight, sizes, kinds, parameters, progress or silent, **options)  # type: ignore[arg-type]


def select(
    X: Data,
    sample_weight: Weights,
    sizes: Sequence[Any],
    kinds: str | Iterable[str],
    parameters: dict[str, Any],
    progress: Progress,
    *,
    criterion: str = "bic",
    errors: Side = None,
    n_draws: int = 100,
    applied: bool = False,
) -> MixtureSelection:
    """`select_mixture`. A mixture that is `applied` is a density, whose size matters little.

    So its small integer weights are counts without a question, and no column is inflated.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {CRITERIA}, not {criterion!r}")
    check_count(n_draws, "n_draws", least=round(1 / LEVEL) - 1)
    named = {"all": decomposition.NAMES, "auto": decomposition.NAMES}
    automatic = isinstance(kinds, str) and kinds == "auto"
    kinds = list(named.get(kinds, [kinds]) if isinstance(kinds, str) else kinds)
    if not (sizes and kinds):
        raise ValueError("n_components and covariance_types must each hold at least one value")
    gaussian = {name: value for name, value in parameters.items() if name != "columns"}
    for kind, size in itertools.product(kinds, sizes):
        GaussianMixture(size, covariance_type=kind, **gaussian).check_parameters()

    rng = generator(parameters.get("random_state"))
    table, variables, make = read_suited(
        X, sample_weight, max(sizes), parameters, rng, progress, errors=errors, applied=applied
    )
    table.check(min(sizes))
    large = table.rows.size > _SMALL_CELLS or table.rows.shape[1] > _SMALL_COLUMNS
    if automatic and (large or variables):
        kinds = ["diag", "full"]
    if variables and not len(variables.numeric):
        kinds = kinds[-1:]  # They would all be one model.
    models = [make(size, kind) for kind in kinds for size in sizes if size <= len(table.rows)]
    while True:
        trial = _Trial(table, models, criterion, progress)
        scores = trial.scores(n_draws, rng, applied)
        best = ranking(criterion, scores)[0]
        strays = trial.outcomes[best].strays
        if len(table.strays) >= MOST_STRAYS or not len(strays):
            break
        table = without(table, strays)
    models[best].conclude(trial.outcomes[best].fit, table, (criterion, scores))
    return MixtureSelection(with_own_columns(models[best], parameters), best, scores, criterion)


class _Trial:
    """The `models` fitted to a table, and what is known of each for a unit of the rows' weight."""

    @serial_blas()
    def __init__(
        self, table: Table, models: Sequence[FlatMixture], criterion: str, progress: Progress
    ) -> None:
        self.table, self.models, self.criterion, self.progress = table, models, criterion, progress
        n_jobs = models[0].n_jobs
        folds = _folds(table, generator(models[0].random_state)) if criterion == "held-out" else []
        total = len(models) * (1 + len(folds))
        done = itertools.count(1)
        progress("Candidates", 0, total)

        def fits(part: Table) -> Iterator[tuple[int, Outcome]]:
            for found in fits_by_size(models, part, criterion):
                yield found
                progress("Candidates", next(done), total)

        self.outcomes = [outcome for _, outcome in sorted(fits(table), key=lambda each: each[0])]
        self.mixtures = [outcome.fit.mixture for outcome in self.outcomes]
        self.likelihoods = [table.expect(m, n_jobs).mean_log_likelihood for m in self.mixtures]
        self.doubts = [_doubts(mixture, table, n_jobs) for mixture in self.mixtures]
        self.held_out = np.zeros(len(models))
        for training, held in folds:
            for index, (fit, _) in fits(training):
                self.held_out[index] += (
                    held.expect(fit.mixture, n_jobs).log_likelihood / table.weight
                )

    def scores(self, n_draws: int, rng: np.random.Generator, applied: bool) -> dict[str, list[Any]]:
        """The table of scores, unless the choice depends on a type of weights that is not known."""
        tally, weight_type = self.table.tally, self.models[0].weight_type
        if self.table.stands_for and self.table.source is None:
            # Scaled up to all the rows, the noise of a coreset would pass for structure.
            weight_type = "relative"
        scores = self._scores(weight_type)
        if tally.is_doubtful(weight_type) if applied else tally.is_ambiguous(weight_type):
            both = scores, self._scores("relative")
            if self.criterion == "blrt" or len({ranking(self.criterion, s)[0] for s in both}) > 1:
                raise tally.ask("the choice of a model")
        if self.criterion == "blrt":
            scores["blrt"] = self._p_values(round(tally.evidence(weight_type)), n_draws, rng)
        return {
            name: list(map(kind, scores[name])) for name, kind in SCORES.items() if name in scores
        }

    def _scores(self, weight_type: str) -> dict[str, list[Any]]:
        table = self.table
        n = table.tally.evidence(weight_type)
        rows = []
        for index, (model, mixture) in enumerate(zip(self.models, self.mixtures, strict=True)):
            size = model.count_parameters(mixture)
            doubt, entropy = self.doubts[index]
            row: dict[str, Any] = criteria(self.likelihoods[index], size, n)
            row["icl"] = row["bic"] + 2 * n * doubt
            if self.criterion == "held-out":
                row["held-out"] = -2 * n * self.held_out[index]
            row["n_components"] = model.n_components
            row["covariance_type"] = model.covariance_type
            row["log_likelihood"] = n * self.likelihoods[index]
            row["n_parameters"] = size
            row["entropy"] = entropy
            row["converged"] = self.outcomes[index].fit.converged
            rows.append(row)
        relative = table.weights is not None and not table.tally.are_counts(weight_type)
        if relative and table.stands_for is None:
            pairs = zip(rows, self.mixtures, strict=True)
            spurious = [row for row, mixture in pairs if _rests_on_few(mixture, table, n)]
            for row in spurious if len(spurious) < len(rows) else []:
                row |= dict.fromkeys(row.keys() & CRITERIA, math.inf)
        return {name: [row[name] for row in rows] for name in rows[0]}

    def _p_values(self, n: int, n_draws: int, rng: np.random.Generator) -> list[float]:
        """Each size against the one below, until a test fails. The others get NaN."""
        models = self.models
        found = [math.nan] * len(models)
        done = itertools.count(1)

        def step() -> None:
            self.progress("Bootstrap draws", next(done), None)

        for kind in dict.fromkeys(model.covariance_type for model in models):
            own = [i for i, model in enumerate(models) if model.covariance_type == kind]
            for i, j in itertools.pairwise(sorted(own, key=lambda i: models[i].n_components)):
                gain = self.likelihoods[j] - self.likelihoods[i]
                null = self.mixtures[i]
                found[j] = p_value(
                    models[i], models[j], null, gain, self.table, n, n_draws, rng, step
                )
                if found[j] > LEVEL:
                    break
        return found


def _doubts(mixture: FiniteMixture[Any], table: Table, n_jobs: int | None) -> tuple[float, float]:
    """The mean of -log(a row's largest probability), and the relative entropy.

    That is 1 if every row's component is sure, and 0 if all are equally likely (Ramaswamy et al.,
    1993).
    """
    rows = table.described(mixture.n_components, n_jobs).positive()
    count = len(mixture.label_shares)
    height = max(1, _MOST_SHARES // count)
    sums = np.zeros(2)
    if rows.backend.takes_whole(rows.X):
        surest = 1 - mixture.infer(rows, "uncertainty")
        sums += np.array([-np.log(surest), mixture.infer(rows, "entropy")]) @ rows.masses
    else:
        for start in range(0, len(rows), height):
            block = rows[start : start + height]
            shares = mixture.infer(block, "responsibilities")
            sums += np.array([-np.log(shares.max(1)), summarised(shares, "entropy")]) @ block.masses
    doubt, entropy = sums / table.weight
    return doubt, 1 - entropy / math.log(max(count, 2))


def _rests_on_few(mixture: FiniteMixture[Any], table: Table, n: float) -> bool:
    """Whether a component has too few effective rows for a width, and yet weighs as more.

    One heavy row of a survey is no more a cluster than a light one, but gains as much as many.
    """
    rows = table.described(mixture.n_components, None).positive()
    weights = rows.masses / table.weight
    shares = mixture.infer(rows, "responsibilities").astype(np.float64)
    masses = weights @ shares
    effective = masses**2 / np.maximum(weights**2 @ shares, np.finfo(float).tiny)
    covariances = mixture.arrays().get("covariances", np.empty(0))
    needed = 1.5 + (covariances.shape[-1] if covariances.ndim == 3 else 1)
    return len(masses) > 1 and bool((effective < np.minimum(needed, n * masses - _ROUNDING)).any())


def _folds(table: Table, rng: np.random.Generator) -> list[tuple[Table, Table]]:
    """The rows to fit on and those to score, for each fold."""
    weights = np.ones(len(table.rows)) if table.weights is None else table.weights
    if table.n_rows < 2 * _FOLDS:
        raise ValueError(f"the criterion 'held-out' needs {2 * _FOLDS} rows, not {table.n_rows}")
    folds = np.zeros(len(weights), int)
    folds[weights > 0] = rng.permutation(table.n_rows) % _FOLDS
    parts = [
        (
            replace(table, weights=weights * ~held, source=None),
            replace(table, weights=weights * held, source=None),
        )
        for held in folds == np.arange(_FOLDS)[:, None]
    ]
    for training, _ in parts:
        training.check()
    return parts
