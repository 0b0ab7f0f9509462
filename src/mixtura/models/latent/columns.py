"""The `columns` parameter, and the kind of each column that it does not name."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from mixtura.core.categories import MOST_LEVELS
from mixtura.core.columns import probe
from mixtura.core.held import held
from mixtura.core.schema import Column, Schema
from mixtura.core.ties import inflated_value
from mixtura.core.variables import KINDS, Variable, Variables
from mixtura.models.intake.table import Table

#: One kind for all the columns of numbers, or kinds by the columns' names or positions from 0.
Columns = str | Mapping[Any, str] | Variables | None

# In fewer rows, a column of measurements may have two values by chance.
_FEW_ROWS = 8


def check_columns(columns: Columns) -> None:
    """Raise unless this is a value of the parameter."""
    if columns is None or isinstance(columns, Variables):
        return
    kinds = columns.values() if isinstance(columns, Mapping) else [columns]
    if not all(isinstance(kind, str) and kind in KINDS for kind in kinds):
        raise ValueError(
            f"columns must be one of {KINDS}, or map columns to those, as in "
            f"{{'visits': 'count'}}, not {columns!r}"
        )


def named_categorical(columns: Columns) -> tuple[str, ...]:
    """The columns that are to be categories, even if they look like identifiers."""
    given = columns.items() if isinstance(columns, Mapping) else ()
    return tuple(str(name) for name, kind in given if kind == "categorical")


def variables_of(table: Table, columns: Columns, inflated: bool = True) -> Variables:
    """Each column's kind. Unless it is given, none is "inflated" without `inflated`."""
    if isinstance(columns, Variables):
        return columns
    schema = (table.schema or Schema.of(None, table.rows.shape[1])).features
    given = _by_position(columns, schema)
    rows = table.rows if table.weights is None else table.rows[table.weights > 0]
    few = probe(rows, None)
    if held(rows) is not None:  # Gaussian columns need no look at all the rows.
        found = variables_of(Table(few, None, table.schema), columns, inflated)
        if found.all_gaussian:
            return found
    variables = []
    for j, column in enumerate(schema.columns):
        try:
            variables.append(_variable(column, given.get(j), rows[:, j], few[:, j], inflated))
        except ValueError as error:
            raise ValueError(f"{table.name(np.arange(len(schema)) == j)} {error}") from None
    return Variables(variables)


def _by_position(columns: str | Mapping[Any, str] | None, schema: Schema) -> dict[int, str]:
    if isinstance(columns, str):
        return {j: columns for j, column in enumerate(schema.columns) if column.levels is None}
    given = {}
    for key, kind in (columns or {}).items():
        # A model file has text for every key.
        numbered = isinstance(key, Integral) or (str(key).isdecimal() and not schema.named)
        if numbered and not 0 <= int(key) < len(schema):
            raise ValueError(f"columns names the position {key}, and there are {len(schema)}")
        try:
            given[int(key) if numbered else schema.find([str(key)])[0]] = kind
        except ValueError as error:
            raise ValueError(f"columns does not match the table: {error}") from None
    return given


def _variable(
    column: Column, kind: str | None, cells: np.ndarray, few: np.ndarray, inflated: bool
) -> Variable:
    """`few` are some of the `cells`, which settle most questions."""
    if column.levels is not None:
        if kind not in (None, "categorical"):
            raise ValueError(f"holds words, so it cannot be {kind!r}")
        return Variable("categorical", tuple(map(float, range(len(column.levels)))))
    if column.type == "boolean" and kind in (None, "categorical"):
        return Variable("categorical", (0.0, 1.0))
    few = few[~np.isnan(few)]
    if kind == "categorical" or (kind is None and column.type == "category"):
        values = _distinct(cells, few)
        if len(values) > MOST_LEVELS:
            raise ValueError(f"has more than {MOST_LEVELS:,} categories")
        return Variable("categorical", values)
    narrow = kind is None and len(few) >= _FEW_ROWS and len(np.unique(few)) <= 2
    if narrow and len(values := _distinct(cells, few)) == 2:
        return Variable("categorical", values)
    whole = _is_whole(few) and _is_whole(cells)
    negative = bool((few < 0).any() or (cells < 0).any())
    if kind == "count":
        if negative or not whole:
            raise ValueError("cannot be a count: its values are not whole numbers of at least 0")
        return Variable("count")
    special = inflated_value(few) if kind is None and inflated else None
    if kind == "inflated":
        distinct, counts = np.unique(few, return_counts=True)
        if len(distinct) < 2:
            raise ValueError("cannot be inflated: it has only one value")
        special = float(distinct[counts.argmax()])
    if special is not None:
        return Variable("inflated", (special,), whole, negative)
    # To cut measurements off at 0 would bias them, but a negative count is none at all.
    return Variable("gaussian", (), whole, negative or not whole)


def _distinct(cells: np.ndarray, few: np.ndarray) -> tuple[float, ...]:
    known = np.unique(few)
    others = cells[~np.isin(cells, known)]
    return tuple(np.union1d(known, others[~np.isnan(others)]).astype(np.float64).tolist())


def _is_whole(cells: np.ndarray) -> bool:
    return not (cells > np.floor(cells)).any()
