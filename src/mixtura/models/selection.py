"""Choosing the number of components and the covariance type."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from mixtura._checks import generator
from mixtura._progress import Progress, silent
from mixtura.core import covariance
from mixtura.core.columns import default_floor, rounding_steps
from mixtura.core.mixture import Mixture
from mixtura.models.diagnosis import warn_about
from mixtura.models.gaussian.estimator import GaussianMixture
from mixtura.models.gaussian.options import check_parameters
from mixtura.models.gaussian.saving import SCORES
from mixtura.models.intake.reading import read_table
from mixtura.models.intake.rows import set_features
from mixtura.models.intake.table import Table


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
        log_likelihood (the sum over the rows), n_parameters, bic, aic and converged.
    """

    best_estimator_: GaussianMixture
    best_index_: int
    scores_: dict[str, list[Any]]

    def __repr__(self) -> str:
        columns = [
            [
                name,
                *(f"{value:.1f}" if kind is float else str(value) for value in self.scores_[name]),
            ]
            for name, kind in SCORES.items()
        ]
        aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        lines = ["  ".join(row) for row in zip(*aligned, strict=True)]
        lines[1 + self.best_index_] += "  <- best"
        return "\n".join(lines)


def select_mixture(
    X: Any,
    n_components: int | Iterable[int] = range(1, 11),
    covariance_types: str | Iterable[str] = ("full",),
    *,
    criterion: str = "bic",
    sample_weight: Any = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> MixtureSelection:
    """Fit a `GaussianMixture` for each size and covariance type, and keep the best.

    A value in a rounded column stands for its whole rounding interval, so that a spike on tied
    values gains nothing. With such columns the scores are a little worse than those of `bic` and
    `aic`, and the default `reg_covar` includes the variance of the rounding.

    If only a coreset is at hand, the scores count its effective number of points in place of the
    rows that it stands for.

    Parameters
    ----------
    X, sample_weight, progress
        As for `GaussianMixture.fit`. The data is read, or summarised, once for all candidates.
    n_components : int or iterable of int, default=range(1, 11)
        Sizes above the number of rows are left out.
    covariance_types : str or iterable of str, default=("full",)
    criterion : {"bic", "aic"}, default="bic"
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
    if criterion not in ("bic", "aic"):
        raise ValueError(f"criterion must be 'bic' or 'aic', not {criterion!r}")
    sizes = [n_components] if isinstance(n_components, Integral | int) else list(n_components)
    kinds = parameters.pop("covariance_type", covariance_types)
    kinds = [kinds] if isinstance(kinds, str) else list(kinds)
    models = [
        GaussianMixture(k, covariance_type=kind, **parameters) for kind in kinds for k in sizes
    ]
    if not models:
        raise ValueError("n_components and covariance_types must each hold at least one value")
    for model in models:
        check_parameters(model)
    progress = progress or silent
    largest = clone(max(models, key=lambda model: model.n_components))
    table = read_table(largest, X, sample_weight, generator(largest.random_state), progress)
    table.check(min(sizes))
    models = [model for model in models if model.n_components <= len(table.rows)]
    blur = rounding_steps(table.rows, table.weights) ** 2 / 12
    floor = largest.reg_covar
    if isinstance(floor, str) and blur.any():
        floor = np.maximum(blur, default_floor(table.rows, table.weights, table.columns))

    scores: dict[str, list[Any]] = {name: [] for name in SCORES}
    best = 0
    for index, model in enumerate(models):
        progress("Candidates", index, len(models))
        set_features(model.set_params(reg_covar=floor), table.rows.shape[1], table.names)
        outcome = model._fit_table(table, generator(model.random_state), silent)
        for name, value in _scores(model, table, blur).items():
            scores[name].append(SCORES[name](value))
        if index == 0 or scores[criterion][index] < scores[criterion][best]:
            best, best_outcome = index, outcome
    progress("Candidates", len(models), len(models))
    warn_about(*best_outcome, table)
    models[best]._selection, models[best]._criterion = scores, criterion
    return MixtureSelection(models[best], best, scores)


def _scores(model: GaussianMixture, table: Table, blur: np.ndarray) -> dict[str, Any]:
    mixture, offset = _blurred(model.mixture_, blur)
    n = table.weight
    if table.e_step is not None:
        mean = table.e_step(mixture).mean_log_likelihood
    else:
        rows, weights = table.rows, table.weights
        if weights is not None:
            rows, weights = rows[weights > 0], weights[weights > 0]
            if table.stands_for:
                # Scaled up to all the rows, the noise of a coreset would pass for structure.
                n = n**2 / (weights @ weights)
        densities = mixture.log_density(rows, n_jobs=model.n_jobs).astype(np.float64)
        mean = float(np.average(densities, weights=weights))
    likelihood, size = n * (mean + offset), mixture.n_parameters
    return {
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        "log_likelihood": likelihood,
        "n_parameters": size,
        "bic": -2 * likelihood + size * math.log(n),
        "aic": -2 * likelihood + 2 * size,
        "converged": model.converged_,
    }


def _blurred(mixture: Mixture, blur: np.ndarray) -> tuple[Mixture, float]:
    """A mixture and an offset whose log-density bounds that averaged over a rounding cell.

    Over a cell with the variances `blur`, a component's log-density has the mean of its value at
    the centre less half the trace of precision times blur. By Jensen's inequality, these means
    give a lower bound on the cell's probability, which no spike can inflate.
    """
    if not blur.any():
        return mixture, 0.0
    precisions = covariance.diagonals(covariance.inverses(mixture._whiteners))
    scores = mixture._log_weights - 0.5 * precisions @ blur
    total = np.logaddexp.reduce(scores)
    return mixture._like(np.exp(scores - total), mixture.means, mixture._stack), float(total)
