"""The table of scores by which a flat mixture was chosen."""

from typing import Any

#: A criterion, and the columns of a table of scores.
Selection = tuple[str, dict[str, list[Any]]]

CRITERIA = ("bic", "aic", "icl", "held-out")
#: The columns that a table of scores may have, and their types.
SCORES: dict[str, type] = {
    "n_components": int,
    "covariance_type": str,
    "log_likelihood": float,
    "n_parameters": int,
    **dict.fromkeys(CRITERIA, float),
    "converged": bool,
}


def checked_selection(criterion: str, scores: dict[str, list[Any]]) -> Selection:
    """What a model file holds of one."""
    needed = [
        name for name in SCORES if name == criterion or name in scores or name not in CRITERIA
    ]
    columns = {name: list(map(SCORES[name], scores[name])) for name in needed}
    if criterion not in CRITERIA or len({len(column) for column in columns.values()}) > 1:
        raise ValueError("its table of scores is malformed")
    return criterion, columns
