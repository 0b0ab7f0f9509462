"""The table of scores by which a flat mixture was chosen."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

#: A criterion, and the columns of a table of scores.
Selection = tuple[str, dict[str, list[Any]]]

CRITERIA = ("bic", "aic", "icl", "sabic", "caic", "held-out", "blrt")

#: The columns that a table of scores may have, and their types.
SCORES: dict[str, type] = {
    "n_components": int,
    "covariance_type": str,
    "log_likelihood": float,
    "n_parameters": int,
    **dict.fromkeys(CRITERIA, float),
    "entropy": float,
    "converged": bool,
}
_FRACTIONS = ("entropy", "blrt")
_OPTIONAL = (*CRITERIA, "entropy")

#: The bootstrap test takes the larger model if the p-value is at most this.
LEVEL = 0.05


def criteria(likelihood: float, size: int, n: float) -> dict[str, float]:
    """Those of a model with `size` parameters and this mean log-likelihood on n rows."""
    deviance = -2 * n * likelihood
    return {
        "bic": deviance + size * math.log(n),
        "aic": deviance + 2 * size,
        "sabic": deviance + size * math.log((n + 2) / 24),  # Sclove, 1987.
        "caic": deviance + size * (math.log(n) + 1),  # Bozdogan, 1987.
    }


def ranking(criterion: str, scores: Mapping[str, Sequence[Any]]) -> list[int]:
    """The table's rows, the best first.

    The bootstrap test takes each covariance type's last size to pass, and BIC chooses among those.
    """
    rows = range(len(scores["n_components"]))
    if criterion != "blrt":
        return sorted(rows, key=scores[criterion].__getitem__)
    passed: dict[str, int] = {}
    for row in sorted(rows, key=scores["n_components"].__getitem__):
        if scores["covariance_type"][row] not in passed or scores["blrt"][row] <= LEVEL:
            passed[scores["covariance_type"][row]] = row
    return sorted(rows, key=lambda row: (row not in passed.values(), scores["bic"][row]))


def as_text(criterion: str, scores: Mapping[str, Sequence[Any]], most: int | None = None) -> str:
    """The table in its own order, or else the best few of its rows."""
    order = ranking(criterion, scores)
    rows = sorted(order) if most is None else order[:most]
    columns = [[name, *(_cell(name, own[row]) for row in rows)] for name, own in scores.items()]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    lines = ["  ".join(cells) for cells in zip(*aligned, strict=True)]
    lines[1 + rows.index(order[0])] += "  <- best"
    return "\n".join(lines)


def _cell(name: str, value: Any) -> str:
    if SCORES[name] is not float:
        return str(value)
    return "-" if math.isnan(value) else f"{value:.{3 if name in _FRACTIONS else 1}f}"


def checked_selection(criterion: str, scores: dict[str, list[Any]]) -> Selection:
    """What a model file holds of one."""
    needed = [n for n in SCORES if n in (criterion, "bic") or n in scores or n not in _OPTIONAL]
    columns = {name: list(map(SCORES[name], scores[name])) for name in needed}
    lengths = {len(column) for column in columns.values()}
    if criterion not in CRITERIA or len(lengths) > 1 or 0 in lengths:
        raise ValueError("its table of scores is malformed")
    return criterion, columns
