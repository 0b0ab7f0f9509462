"""Choosing the number of components and the covariance type."""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from mixtura._checks import generator
from mixtura._progress import Progress, silent
from mixtura.core.em.fit import Fit
from mixtura.core.em.steps import maximise
from mixtura.core.families import decomposition
from mixtura.core.families.base import Family
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.schema import Schema
from mixtura.io.tables.chunks import Data, Weights
from mixtura.models.diagnosis import warn_about
from mixtura.models.flat.scores import CRITERIA, SCORES
from mixtura.models.gaussian.estimator import GaussianMixture
from mixtura.models.intake.reading import read_table
from mixtura.models.intake.table import Table

_FOLDS = 5
_SMALL_CELLS = 50_000
_SMALL_COLUMNS = 32
# Integer weights that average more than this may well be a survey's.
_LARGE_WEIGHT = 20
_ROUNDING = 1e-6


@dataclass(frozen=True, repr=False)
class MixtureSelection:
    """What `select_mixture` found. Printing it shows the table of scores.

    Attributes
    ----------
    best_estimator_ : GaussianMixture
        Fitted, with the lowest score.
    best_index_ : int
        Its row in `scores_`.
    scores_ : dict of lists
        A row for each candidate, ready for ``pandas.DataFrame``: n_components, covariance_type,
        log_likelihood (the sum over the rows), n_parameters, bic, aic, icl, held-out (if that is
        the criterion) and converged.
    """

    best_estimator_: GaussianMixture
    best_index_: int
    scores_: dict[str, list[Any]]

    def __repr__(self) -> str:
        columns = [
            [name, *(f"{value:.1f}" if SCORES[name] is float else str(value) for value in values)]
            for name, values in self.scores_.items()
        ]
        aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        lines = ["  ".join(row) for row in zip(*aligned, strict=True)]
        lines[1 + self.best_index_] += "  <- best"
        return "\n".join(lines)


def select_mixture(
    X: Data,
    n_components: int | Iterable[int] = range(1, 11),
    covariance_types: str | Iterable[str] = ("full",),
    *,
    criterion: str = "bic",
    sample_weight: Weights = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> MixtureSelection:
    """Fit a `GaussianMixture` for each size and covariance type, and keep the best.

    A value in a rounded column stands for its whole rounding interval, so that a spike on tied
    values gains nothing. With such columns the scores are a little worse than those of `bic` and
    `aic`.

    If only a coreset is at hand, the scores count its effective number of points in place of the
    rows that it stands for.

    Parameters
    ----------
    X, sample_weight, progress
        As for `GaussianMixture.fit`. The data is read, or summarised, once for all candidates.
    n_components : int or iterable of int, default=range(1, 11)
        Sizes above the number of rows are left out.
    covariance_types : str or iterable of str, default=("full",)
        "all" is mclust's 14 families. "auto" is those on a small table, and else "diag" and "full".
    criterion : {"bic", "aic", "icl", "held-out"}, default="bic"
        ICL adds to BIC a cost for rows whose component is unsure, and so counts clusters.
        "held-out" is -2 times the log-likelihood in five-fold cross-validation.
    **parameters
        Passed to each `GaussianMixture`.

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
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {CRITERIA}, not {criterion!r}")
    sizes = [n_components] if isinstance(n_components, Integral | int) else list(n_components)
    kinds = parameters.pop("covariance_type", covariance_types)
    named = {"all": decomposition.NAMES, "auto": decomposition.NAMES}
    automatic = isinstance(kinds, str) and kinds == "auto"
    kinds = list(named.get(kinds, [kinds]) if isinstance(kinds, str) else kinds)
    models = [
        GaussianMixture(k, covariance_type=kind, **parameters) for kind in kinds for k in sizes
    ]
    if not models:
        raise ValueError("n_components and covariance_types must each hold at least one value")
    for model in models:
        model.check_parameters()
        if model.semi_supervised:
            raise ValueError("semi_supervised needs one label a row, which only fit takes, as y")
    largest = clone(max(models, key=lambda model: model.n_components))
    table = read_table(
        largest, X, sample_weight, generator(largest.random_state), progress or silent
    )
    if automatic and (table.rows.size > _SMALL_CELLS or table.rows.shape[1] > _SMALL_COLUMNS):
        models = [model for model in models if model.covariance_type in ("diag", "full")]
    return _select(table, models, criterion, progress or silent)


def _select(
    table: Table, models: Sequence[GaussianMixture], criterion: str, progress: Progress
) -> MixtureSelection:
    """Fit each of the checked `models` that the table has rows enough for, and choose one."""
    table.check(min(model.n_components for model in models))
    for model in models:
        model.set_schema(table.schema or Schema.of(None, table.rows.shape[1]))
    models = [model for model in models if model.n_components <= len(table.rows)]
    n = _evidence(table, models[0].weight_type)
    folds = _folds(table, generator(models[0].random_state)) if criterion == "held-out" else []
    total = len(models) * (1 + len(folds))
    done = itertools.count(1)
    progress("Candidates", 0, total)

    def fits(part: Table) -> Iterator[tuple[int, Fit, Family]]:
        for found in _fits(models, part):
            yield found
            progress("Candidates", next(done), total)

    outcomes = {index: (fit, family) for index, fit, family in fits(table)}
    rows = [_scores(model, *outcomes[index], table, n) for index, model in enumerate(models)]
    for training, held in folds:
        for index, fit, family in fits(training):
            likelihood = held.expect(
                _allowing_for_rounding(fit, family, table), models[0].n_jobs
            ).log_likelihood
            so_far = rows[index].get(criterion, 0)
            rows[index][criterion] = so_far - 2 * n * likelihood / table.weight
    relative = table.weights is not None and not table.tally.are_counts(models[0].weight_type)
    if relative and table.stands_for is None:
        spurious = [i for i, (fit, _) in outcomes.items() if _rests_on_few(fit.mixture, table, n)]
        for index in spurious if len(spurious) < len(rows) else []:
            rows[index] |= dict.fromkeys(rows[index].keys() & CRITERIA, math.inf)
    scores = {
        name: [kind(row[name]) for row in rows] for name, kind in SCORES.items() if name in rows[0]
    }
    best = int(np.argmin(scores[criterion]))
    models[best].adopt(outcomes[best][0], table.weight, (criterion, scores))
    warn_about(outcomes[best][0], table)
    return MixtureSelection(models[best], best, scores)


def _fits(models: Sequence[GaussianMixture], table: Table) -> Iterator[tuple[int, Fit, Family]]:
    """Each model's index and fit, the smallest first. Earlier fits are starts for later ones."""
    smaller: dict[str, FiniteMixture[Any]] = {}

    def turn(each: tuple[int, GaussianMixture]) -> tuple[int, bool]:
        return each[1].n_components, decomposition.parse(each[1].covariance_type)[1] is not None

    ordered = sorted(enumerate(models), key=turn)
    for _, same_size in itertools.groupby(ordered, key=lambda each: each[1].n_components):
        searched: list[FiniteMixture[Any]] = []
        for index, model in same_size:
            fitting = model.fitting(table, generator(model.random_state), silent)
            fitting.rounding = table.rounding
            # A constrained family lies between the plain types, whose optima are starts enough.
            enough = fitting.proposer.decomposition is not None and len(searched) > 2
            own = smaller.get(model.covariance_type)
            fit = fitting.finish(fitting.fresh([*searched, *([own] if own else [])], enough))
            searched += [] if enough else [fit.mixture]
            smaller[model.covariance_type] = fit.mixture
            yield index, fit, fitting.target.family


def _evidence(table: Table, weight_type: str) -> float:
    """The number of rows that the criteria count."""
    if table.stands_for and table.source is None:
        # Scaled up to all the rows, the noise of a coreset would pass for structure.
        return table.tally.evidence("relative")
    tally = table.tally
    if weight_type == "auto" and not tally.fractional and tally.total > _LARGE_WEIGHT * tally.rows:
        warnings.warn(
            f"the weights are integers, so {tally.rows:,} rows count as {tally.total:,.0f}. For "
            "survey weights, set the weight type to 'relative'; 'counts' silences this note",
            stacklevel=4,
        )
    return tally.evidence(weight_type)


def _rests_on_few(mixture: FiniteMixture[Any], table: Table, n: float) -> bool:
    """Whether a component has too few effective rows for a width, and yet weighs as more.

    One heavy row of a survey is no more a cluster than a light one, but gains as much as many.
    """
    assert table.weights is not None
    weights = table.weights / table.weight
    shares = mixture.responsibilities(table.rows).astype(np.float64)
    masses = weights @ shares
    effective = masses**2 / np.maximum(weights**2 @ shares, np.finfo(float).tiny)
    needed = 1.5 + (mixture.n_features if mixture.family.covariance_type == "full" else 1)
    return len(masses) > 1 and bool((effective < np.minimum(needed, n * masses - _ROUNDING)).any())


def _folds(table: Table, rng: np.random.Generator) -> list[tuple[Table, Table]]:
    """The rows to fit on and those to score, for each fold."""
    weights = np.ones(len(table.rows)) if table.weights is None else table.weights
    if table.n_rows < 2 * _FOLDS:
        raise ValueError(f"the criterion 'held-out' needs {2 * _FOLDS} rows, not {table.n_rows}")
    folds = np.zeros(len(weights), int)
    folds[weights > 0] = rng.permutation(table.n_rows) % _FOLDS
    parts = [
        (replace(table, weights=weights * ~held, source=None), Table(table.rows, weights * held))
        for held in folds == np.arange(_FOLDS)[:, None]
    ]
    for training, _ in parts:
        training.check()
    return parts


def _allowing_for_rounding(fit: Fit, family: Family, table: Table) -> FiniteMixture[Any]:
    """A fit of `family` with the likelihood that allows for rounding, and as wide as that wants."""
    mixture = fit.mixture
    if not isinstance(family, Gaussian) or family.frozen:
        return mixture
    if fit.expectation is None or not table.rounding.any():
        return mixture
    rounded = RoundedGaussian.of(family, table.rounding).at(mixture.family.gaussians)
    last = FiniteMixture(mixture.weights, rounded, mixture.n_features, mixture.background)
    return maximise(last, fit.expectation)


def _scores(
    model: GaussianMixture, fit: Fit, family: Family, table: Table, n: float
) -> dict[str, Any]:
    mixture = _allowing_for_rounding(fit, family, table)
    likelihood = n * table.expect(mixture, model.n_jobs).mean_log_likelihood
    size = model.count_parameters(mixture)
    bic = -2 * likelihood + size * math.log(n)
    kept = slice(None) if table.weights is None else table.weights > 0
    if isinstance(mixture.family, RoundedGaussian):  # A row's label is that of its own value.
        plain = mixture.family.turned_into(Gaussian)
        mixture = FiniteMixture(mixture.weights, plain, mixture.n_features, mixture.background)
    doubts = np.log1p(-mixture.uncertainty(table.rows[kept], n_jobs=model.n_jobs))
    doubt = np.average(doubts, weights=None if table.weights is None else table.weights[kept])
    return {
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        "log_likelihood": likelihood,
        "n_parameters": size,
        "bic": bic,
        "aic": -2 * likelihood + 2 * size,
        "icl": bic - 2 * n * doubt,
        "converged": fit.converged,
    }
