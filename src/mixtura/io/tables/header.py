"""Which of the first rows of a text table names the columns, and where the data begin."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mixtura.io.tables.cells import Record, filled_width
from mixtura.io.tables.grid import Grid
from mixtura.io.tables.numbers import any_number

_NO_UNIT = re.compile(r"[-\N{EN DASH}\N{EM DASH}]+")
#: With fewer rows below it, nothing about a row of numbers is odd.
_FEW_ROWS = 4


class Header(NamedTuple):
    """The names if any, the number of lines before the data, and what to tell the user."""

    names: list[str] | None
    skip: int
    notes: list[str]


def header_of_words(grid: Grid) -> Header | None:
    """The row above the numbers that names their columns, if there is one."""
    above = [record for record in grid.records if not grid.start or record.line < grid.start.line]
    named = [(record, names) for record in above if (names := _as_names(grid, record))]
    if not named or grid.options.header is False:
        return None
    # Of adjacent rows, such as groups, names and units, the names are the most varied.
    # A table of words alone starts at the first row that no title or group leaves gaps in.
    full = [each for each in named if all(each[1][1:])] or named
    rivals = named[-1:] if grid.start else full[:1]
    if (
        grid.start
        and grid.width > 1
        and len(named) > 1
        and grid.after(named[-2][0]) == named[-1][0]
    ):
        rivals = named[-2:]
    last, names = max(rivals, key=lambda rival: _variety(grid, rival[0]))
    notes, below = _titles(grid, last), grid.after(last)
    dashes = any(below.cells) and all(_NO_UNIT.fullmatch(cell) for cell in below.cells if cell)
    if dashes and _has_dashes_for_gaps(grid, below):
        notes.append(f"took the dashes on line {below.line} as missing, not as units")
    elif dashes or (below in above and _may_be_units(grid, below)):
        notes.append(f"skipped line {below.line}, taken as the columns' units")
        last = below
    return Header(names, grid.after(last).line - 1, notes)


def header_of_numbers(grid: Grid) -> Header:
    """For a table with no row of words: its first row if that is wavelengths, years or the like."""
    rows = [r for r in grid.rows if grid.has_number(r) or not any(map(grid.is_text, r.cells))]
    if not rows:
        return Header(None, 0, [])
    first, notes, named = rows[0], _titles(grid, rows[0]), grid.options.header
    if named is None and (named := _numbers_are_names(grid, first, rows[1:])):
        notes.append(
            f"took the numbers on line {first.line} as column names; "
            "turn the header option off if they are data"
        )
    if named:
        return Header(first.cells, grid.after(first).line - 1, notes)
    # Empty rows at the very top are data. Below a title they only set it apart.
    return Header(None, min(r.line for r in [first, *([] if notes else grid.empty)]) - 1, notes)


def _numbers_are_names(grid: Grid, first: Record, below: list[Record]) -> bool:
    """Two signs that a row is unlike those below make it a header, and one leaves it in doubt."""
    columns = [i for i in grid.numeric if first.cells[i] in grid.numbers]
    names = np.array([any_number(first.cells[i]) for i in columns])
    if not below or not 0 < len(set(names)) == len(names):
        return False
    values = np.array([[any_number(row.cells[i]) for i in columns] for row in below])
    with np.errstate(invalid="ignore", over="ignore"):
        whole = all(first.cells[i].isdecimal() for i in columns)
        counts = whole and len(names) > 1 and (np.diff(names) == 1).all()
        fractions = values % 1 > 0
        if counts and (names[0] == 0 or 1900 <= names[0] < 2100):  # From pandas, or years.
            return len(names) > 3 or bool(fractions.any()) or _is_label(grid, first, below)
        if len(below) < _FEW_ROWS:
            return _is_label(grid, first, below) and _is_scale(names, values)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        far = np.maximum(low - names, names - high) > 3 * (high - low)
        odd = (far | ((names % 1 == 0) & (fractions.mean(0) > 0.75))).all()
        scale, label = _is_scale(names, values), _is_label(grid, first, below)
    if sum(map(bool, (odd, scale, label))) > 1:
        return True
    if far.all() or label or (scale and len(names) > 3):
        raise ValueError(
            f"line {first.line} may be the column names or a row of data: "
            "set the header option, as with --header or --no-header"
        )
    return False


def _is_scale(names: np.ndarray, values: np.ndarray) -> bool:
    """Whether the names rise or fall as a scale does, and the rows below do not."""
    steps = np.diff(np.vstack([names, values]))
    even = np.isclose(steps, steps[:, :1], 0.02).sum(1) >= max(len(names) - 1, 2)
    steady = np.abs(np.sign(steps).sum(1)) >= max(len(names) - 1, 5)
    return any(like[0] and like[1:].mean() < 0.5 for like in (even, steady))


def _is_label(grid: Grid, first: Record, below: list[Record]) -> bool:
    """Whether the first cell is a word or a gap of another form than all the cells beneath it."""

    def form(cell: str) -> str:
        return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell.lstrip("#")))

    corner, others = first.cells[0], [row.cells[0] for row in below]
    if 0 in grid.numeric:
        counted = all(b - a == 1 for a, b in pairwise(map(any_number, others)))
        return grid.is_text(corner) or (not corner and counted and len(others) > 1)
    # Among words, only a repeated one shows what the column's values are.
    forms, repeats = set(map(form, others)), 2 * len(set(others)) <= len(others)
    numbered = all("9" in each for each in forms) and "9" not in form(corner)
    return all(others) and (not corner or numbered or (repeats and corner not in others))


def _as_names(grid: Grid, record: Record) -> list[str] | None:
    """A row's cells as one name a column, if it can be a header of words."""
    cells, width, used = record.cells, grid.width, max(grid.numeric, default=0) + 1
    if record.hashed and (cells[0] != "#" or grid.delimiter == " "):
        first = cells[0].lstrip("# ")  # NumPy writes the header as a comment.
        cells = [first, *cells[1:]] if first else cells[1:]
        if width == 1 and " " in first:
            return None
    if len(cells) == width - 1 > 1 and used == width:
        labels = [row.cells[0] for row in grid.rows]
        if 0 not in grid.numeric or labels == [str(i + 1) for i in range(len(labels))]:
            cells = ["", *cells]  # R leaves out the name of the row labels.
    if len(cells) < used or filled_width(cells) > width:
        return None
    cells = (cells + [""] * width)[:width]
    rest = [cells[i] for i in grid.numeric if i > 0] or cells[: max(used, filled_width(cells))]
    judged = grid.numeric_cells(cells) if grid.start else cells
    mostly_text = sum(map(grid.is_text, judged)) > sum(cell in grid.numbers for cell in judged)
    return cells if mostly_text and 2 * sum(map(bool, rest)) >= len(rest) else None


def _variety(grid: Grid, record: Record) -> int:
    if record.hashed or record.cells[0].endswith(":"):
        return 0
    return len({cell for cell in record.cells if grid.is_text(cell) and cell[0] not in "[("})


def _may_be_units(grid: Grid, record: Record) -> bool:
    if grid.width == 1 or grid.has_number(record) or record.hashed:
        return False
    return any(map(grid.is_text, grid.numeric_cells(record.cells)))


def _has_dashes_for_gaps(grid: Grid, dashes: Record) -> bool:
    below = (grid.numeric_cells(row.cells) for row in grid.rows if row.line > dashes.line)
    used = any(_NO_UNIT.fullmatch(cell) for cells in below for cell in cells)
    return used and grid.options.missing.issuperset(dashes.cells)


def _titles(grid: Grid, first: Record) -> list[str]:
    """A note of the lines above the table, other than comments."""
    lines = [r.line for r in grid.records if r.line < first.line and not r.hashed]
    if not lines:
        return []
    span = f"line {lines[0]}" if len(lines) == 1 else f"lines {lines[0]} to {lines[-1]}"
    return [f"skipped {span}, above the table"]
