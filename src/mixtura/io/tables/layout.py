"""The sniffer: the layout of a delimited text table, worked out from its first lines."""

import functools
import re
from dataclasses import dataclass

from mixtura.core.schema import Column, distinct_names, tidy_name
from mixtura.io.tables.cells import Block, UnclosedQuote, filled_width
from mixtura.io.tables.grid import Grid, TextOptions
from mixtura.io.tables.header import header_of_numbers, header_of_words
from mixtura.io.tables.numbers import decimal_mark, parse_number

#: The delimiter of a table with one column: a character that text does not hold.
NO_DELIMITER = "\x1f"
_DELIMITERS = ("\t", ";", "|", ",", " ")
_SEP_LINE = re.compile(r'"?sep=(.)"?\s*')


@dataclass(frozen=True)
class Layout:
    """How to read a text table whose data follow its first `skip` lines."""

    delimiter: str
    decimal: str | None  # None while every number seen is whole.
    skip: int
    header: list[str] | None
    columns: list[Column]
    least_width: int  # The columns after these are padding, which a row may lack.
    rows: list[list[str]]  # The cells of the first rows.
    notes: list[str]


@functools.lru_cache(4)  # A file is opened to learn its columns, and again for each pass.
def sniff(lines: tuple[str, ...], whole: bool, options: TextOptions) -> Layout:
    """Choose the delimiter that gives the table a header and turns most digits into numbers.

    The `lines` are the file's first, or the `whole` of it.
    """
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty")
    declared = _SEP_LINE.fullmatch(lines[0])
    given = options.delimiter or (declared and TextOptions(declared[1]).delimiter)
    start = 1 if declared else 0
    sample, failure = "".join(lines[start:]), None
    grids: list[_Headed] = []
    for delimiter in [given] if given else [d for d in _DELIMITERS if d in sample] + [NO_DELIMITER]:
        # Blanks split text such as "Site 7" too, so they never overrule a delimiter that works.
        if delimiter == " " and any(grid.is_convincing() for grid in grids):
            continue
        if delimiter == NO_DELIMITER and any(
            grid.is_convincing() and grid.digits for grid in grids
        ):
            continue
        try:
            block = Block(sample, delimiter, 1, start)
        except UnclosedQuote:  # Which is reported when the rows are read, if this is the delimiter.
            block = Block(sample.replace('"', ""), delimiter, 1, start)
        except ValueError as error:  # Too many columns.
            failure = error
            continue
        grids.append(_Headed(block, delimiter, options))
    if failure is not None and not any(grid.digits for grid in grids):
        raise failure
    # As one column, any table with a title has a header, and perhaps a row that reads as a number.
    most = max(grid.digits for grid in grids)
    grids = [grid for grid in grids if grid.width > 1 or 2 * grid.digits >= most]
    return max(grids, key=_Headed.merit).layout(whole)


class _Headed(Grid):
    """A grid and its header, by which one delimiter is weighed against another."""

    def __init__(self, block: Block, delimiter: str, options: TextOptions) -> None:
        super().__init__(block, delimiter, options)
        self._header = header_of_words(self)

    def merit(self) -> tuple[bool, bool, int]:
        """What the best delimiter has most of. With no number anywhere, the widest wins."""
        names = self._header and self._header.names
        named = bool(names and (self.width > 1 or "," not in names[0]))
        return self.digits > 0, named, self.digits or self.width

    def is_convincing(self) -> bool:
        """Whether this delimiter works. A comma may be a decimal mark, unless there is a header."""
        plain = self.delimiter in "\t;|" or (self.delimiter == "," and self._header is not None)
        regular = len(self.rows) > 0.9 * len(self.records)  # As a table of words alone is.
        return plain and self.width > 1 and (self.digits > 0 or regular)

    def layout(self, whole: bool) -> Layout:
        """The header and the columns' types under this delimiter."""
        header, skip, notes = self._header or header_of_numbers(self)
        rows = [row.cells for row in self.rows if row.line > skip]
        numbers = (cell for cells in rows for cell in self.numeric_cells(cells))
        decimal = self.options.decimal or decimal_mark(numbers, self.delimiter)
        values = [
            [row[i] for row in rows if row[i] not in self.options.missing]
            for i in range(self.width)
        ]
        given = list(map(tidy_name, header or [""] * self.width))
        used = filled_width([name or cells for name, cells in zip(given, values, strict=True)])
        columns = []
        for i, name in enumerate(distinct_names(given)):
            row_labels = header and i == 0 and not given[0] and self.width > 1
            role = "kept" if row_labels or i >= used else "feature"
            columns.append(_column(name, role, values[i], decimal or ".", whole))
        return Layout(self.delimiter, decimal, skip, header, columns, used, rows, notes)


def _column(name: str, role: str, cells: list[str], decimal: str, whole: bool) -> Column:
    """The column that has these cells, and missing ones. It is numeric if half of them are."""
    if not cells:
        return Column(name, "empty" if whole else "real", role)
    values = [parse_number(cell, decimal) for cell in cells]
    numbers = [value for value in values if value is not None]
    if 2 * len(numbers) < len(cells):
        return Column(name, "text", role, f"text such as {shown(cells[values.index(None)])}")
    if all(cell.lower() in ("true", "false") for cell in cells):
        return Column(name, "boolean", role)
    return Column(name, "integer" if all(map(float.is_integer, numbers)) else "real", role)


def shown(cell: str) -> str:
    """A cell, for a message."""
    return repr(cell if len(cell) <= 40 else cell[:37] + "...")
