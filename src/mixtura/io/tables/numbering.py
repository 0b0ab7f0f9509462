"""Columns that only number a file's rows, and so say nothing about them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from mixtura.io.tables.reader import TableFile

_IDENTIFIER = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|idx|index|nr)\.?|id[\W_].*|row[\W_]?(?:n\w*|id)?|no\.?|#|unnamed: 0)"
    r"|.*[a-z]I[dD]"
)
#: A shorter run of numbers may be chance.
_FEW_ROWS = 10


def row_numbers(file: TableFile, chosen: Sequence[int]) -> list[int]:
    """Those of the `chosen` columns that count the rows, or that are identifiers by their names."""
    whole = [i for i in chosen if file.columns[i].type == "integer"]
    if len(chosen) < 2 or not whole:
        return []
    named, counting = [], []
    for i, values in zip(whole, file.head(whole).T, strict=True):
        values = values[np.isfinite(values)]
        if len(values) < _FEW_ROWS:
            continue
        if _IDENTIFIER.fullmatch(file.columns[i].name):
            # Identifiers of 19 digits are no longer distinct as floats.
            if len(np.unique(values)) == len(values) or values.min() >= 2**53:
                named.append(i)
        elif _counts([values]):
            counting.append(i)
    counting = [i for i in counting if _counts_to_the_end(file, i)]
    for i in counting:
        # Where the rows have names already, a count may as well be a measurement, such as a day.
        if any(column.type == "text" for column in file.columns[:i]):
            raise ValueError(
                f"column {file.columns[i].name!r} goes up by 1 from row to row: exclude it if it "
                "only numbers the rows, or else list it among the columns"
            )
    return sorted(named + counting) if len(named + counting) < len(chosen) else []


def _counts(parts: Iterable[np.ndarray]) -> bool:
    last = np.empty(0)
    for part in parts:
        values = np.r_[last, part[np.isfinite(part)]]
        if (np.diff(values) != 1).any():
            return False
        last = values[-1:]
    return True


def _counts_to_the_end(file: TableFile, position: int) -> bool:
    if file.reopen is None:  # A pipe shows only its first rows.
        return True
    with file.reopen() as again:
        return _counts(rows[:, 0] for rows, _ in again.read([position], None))
