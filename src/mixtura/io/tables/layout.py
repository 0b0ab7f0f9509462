"""The layout of a delimited text table, worked out from its first lines."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mixtura.core.schema import tidy_name
from mixtura.io.tables.numbers import MISSING, decimal_mark, is_number, parse_number

#: The delimiter of a table with one column: a character that text does not hold.
NO_DELIMITER = "\x1f"
_DELIMITERS = ("\t", ";", "|", ",", " ", NO_DELIMITER)
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_NO_UNIT = re.compile(r"[-\N{EN DASH}\N{EM DASH}]+")
_SEP_LINE = re.compile(r'"?sep=(.)"?\s*')
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?]|##+)")


@dataclass(frozen=True)
class TextOptions:
    """What the user says about a text table. None leaves a matter to be worked out."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    missing: frozenset[str] = MISSING
    #: Whether empty rows at the end are padding. They are not if another file's rows follow.
    padded: bool = True

    def __post_init__(self) -> None:
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise ValueError(
                    f"the delimiter must be one character, 'tab' or 'space', not {delimiter!r}"
                )
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        try:
            codecs.getincrementaldecoder(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")  # Refuses codecs that are not for text.
        except LookupError:
            raise ValueError(f"{self.encoding!r} is not the name of a text encoding") from None


class Record(NamedTuple):
    """One row of text: the lines `first` to `last`, counted from 1, and its stripped cells.

    A blank line has no cells, unlike a row whose cells are empty.
    """

    first: int
    last: int
    cells: list[str]
    unstripped: list[str]


@dataclass(frozen=True)
class Layout:
    """How to read a text table whose data follow its first `skip` lines."""

    delimiter: str
    decimal: str | None  # None while every number seen is whole.
    skip: int
    width: int
    header: list[str] | None
    text: list[str | None]  # For each column that is not numeric, a cell that shows it.
    empty: list[bool]
    notes: list[str]


def split_records(lines: Sequence[str], delimiter: str, start: int = 0) -> Iterator[Record]:
    """Split lines that follow line `start`. A space as the delimiter means any run of blanks."""
    if delimiter == " ":
        lines = [" ".join(line.split()) + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    last = start
    try:
        for cells in reader:
            first, last = last + 1, start + reader.line_num
            if len(cells) == 1 and first == last and lines[reader.line_num - 1].isspace():
                cells = []
            yield Record(first, last, [cell.strip() for cell in cells], cells)
    except csv.Error:
        raise ValueError(
            f"line {last + 1} has an unclosed quote, or a cell of more than "
            f"{csv.field_size_limit():,} characters"
        ) from None


def looks_like_comment(cells: Sequence[str]) -> bool:
    """Whether a row starts with a hash that is not a spreadsheet's error value."""
    return bool(cells) and cells[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(cells[0])


def filled_width(cells: Sequence[object]) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


def sniff(lines: Sequence[str], options: TextOptions) -> Layout:
    """Choose the delimiter that gives the table a header and turns most digits into numbers."""
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty")
    declared = _SEP_LINE.fullmatch(lines[0])
    delimiter = options.delimiter or (declared and TextOptions(declared[1]).delimiter)
    sample = "".join(lines)
    trials, failure = [], None
    for candidate in [delimiter] if delimiter else _DELIMITERS:
        if delimiter or candidate in sample or candidate == NO_DELIMITER:
            start = 1 if declared else 0
            try:
                records = list(split_records(lines[start:], candidate, start))
            except ValueError as error:
                failure = error
                continue
            trials.append(_Trial(records, candidate, options))
    if failure is not None and not any(trial.digits for trial in trials):
        raise failure
    # Blanks split text such as "Site 7" too, so they never overrule a delimiter that works.
    if any(trial.is_convincing() for trial in trials):
        trials = [trial for trial in trials if trial.delimiter != " "]
    return max(trials, key=_Trial.merit).layout()


class _Trial:
    """The table as one delimiter would have it."""

    def __init__(self, records: list[Record], delimiter: str, options: TextOptions) -> None:
        self.delimiter, self.options = delimiter, options
        self.records = [record for record in records if any(record.cells)]
        self.blank = [record for record in records if record.cells and not any(record.cells)]
        self.numbers = {
            cell
            for cell in {cell for record in self.records for cell in record.cells}
            if cell not in options.missing and is_number(cell)
        }
        tally: Counter[int] = Counter()
        plain = [record for record in self.records if not looks_like_comment(record.cells)]
        if not any(self._has_number(record) for record in plain):
            plain = self.records  # Then the hash belongs to an identifier, as in "#12".
        for record in plain:
            digits = "".join(cell for cell in record.cells if cell in self.numbers)
            tally[len(record.cells)] += sum(map(str.isalnum, digits))
        self.width, self.digits = max(tally.items(), key=lambda item: item[::-1], default=(0, 0))
        self.rows = [record for record in plain if len(record.cells) == self.width]
        self.numeric = self._numeric_columns([row for row in self.rows if self._has_number(row)])
        self.start = next(filter(self._is_clean, self.rows), None)
        self.notes: list[str] = []
        self.header, self.skip = self._find_header()

    def merit(self) -> tuple[bool, bool, int]:
        # With no number anywhere, as in a file that is only a header, the widest reading wins.
        named = self.header is not None and (self.width > 1 or "," not in self.header[0])
        return self.digits > 0, named, self.digits or self.width

    def is_convincing(self) -> bool:
        # A comma may be a decimal mark, unless a header bears it out.
        plain = self.delimiter in "\t;|" or (self.delimiter == "," and self.header is not None)
        return plain and self.width > 1 and self.digits > 0

    def _has_number(self, record: Record) -> bool:
        return not self.numbers.isdisjoint(record.cells)

    def _is_text(self, cell: str) -> bool:
        return cell not in self.numbers and cell not in self.options.missing

    def _numeric_columns(self, rows: list[Record]) -> list[int]:
        return [
            i
            for i, cells in enumerate(zip(*(row.cells for row in rows), strict=True))
            if sum(cell in self.numbers for cell in cells) >= max(1, sum(map(self._is_text, cells)))
        ]

    def _numeric_cells(self, cells: list[str]) -> list[str]:
        return [cells[i] for i in self.numeric if i < len(cells)]

    def _is_clean(self, row: Record) -> bool:
        return self._has_number(row) and not any(map(self._is_text, self._numeric_cells(row.cells)))

    def _find_header(self) -> tuple[list[str] | None, int]:
        """The column names, and how many lines come before the data."""
        above = [r for r in self.records if self.start is None or r.first < self.start.first]
        named = [(r, names) for r in above if (names := self._as_names(r.cells)) is not None]
        if not named or self.options.header is False:
            return self._without_text_header(above)
        # Of adjacent rows, such as groups, names and units, the names are the most varied.
        rivals = named[-1:]
        if self.start is None:
            rivals = named[:1]
        elif self.width > 1 and len(named) > 1 and named[-2][0].last + 1 == named[-1][0].first:
            rivals = named[-2:]
        header, names = max(rivals, key=lambda pair: self._variety(pair[0].cells))
        self._note_skipped([record for record in above if record.first < header.first])
        skip = header.last
        units = next((record for record in self.records if record.first == skip + 1), None)
        if units and (self._is_dashes(units) or (units in above and self._may_be_units(units))):
            self.notes.append(f"skipped line {units.first}, taken as the columns' units")
            skip = units.last
        return names, skip

    def _is_dashes(self, record: Record) -> bool:
        """Whether a row says that there are no units, in a table where no dash is a gap."""
        if not all(_NO_UNIT.fullmatch(cell) for cell in record.cells if cell):
            return False
        below = (row.cells for row in self.rows if row.first > record.first)
        gaps = any(any(map(_NO_UNIT.fullmatch, self._numeric_cells(cells))) for cells in below)
        if gaps and self.options.missing.issuperset(record.cells):
            self.notes.append(f"took the dashes on line {record.first} as missing, not as units")
            return False
        return True

    def _may_be_units(self, record: Record) -> bool:
        if self.width == 1 or self._has_number(record) or looks_like_comment(record.cells):
            return False
        return any(map(self._is_text, self._numeric_cells(record.cells)))

    def _variety(self, cells: list[str]) -> int:
        if looks_like_comment(cells) or cells[0].endswith(":"):
            return 0
        return len({cell for cell in cells if self._is_text(cell) and cell[0] not in "[("})

    def _as_names(self, cells: list[str]) -> list[str] | None:
        """A row's cells as one name a column, if it can be the header."""
        used = max(self.numeric, default=0) + 1
        if looks_like_comment(cells) and (cells[0] != "#" or self.delimiter == " "):
            first = cells[0].lstrip("# ")  # NumPy writes the header as a comment.
            cells = [first, *cells[1:]] if first else cells[1:]
            if self.width == 1 and " " in first:
                return None
        if len(cells) == self.width - 1 > 1 and used == self.width and self._has_row_labels():
            cells = ["", *cells]  # R leaves out the name of the row labels.
        if len(cells) < used or filled_width(cells) > self.width:
            return None
        cells = (cells + [""] * self.width)[: self.width]
        rest = [cells[i] for i in self.numeric if i > 0] or cells[: max(used, filled_width(cells))]
        judged = self._numeric_cells(cells) if self.start else cells
        mostly_text = sum(map(self._is_text, judged)) > sum(c in self.numbers for c in judged)
        return cells if mostly_text and 2 * sum(map(bool, rest)) >= len(rest) else None

    def _has_row_labels(self) -> bool:
        labels = [row.cells[0] for row in self.rows]
        return 0 not in self.numeric or labels == [str(i + 1) for i in range(len(labels))]

    def _without_text_header(self, above: list[Record]) -> tuple[list[str] | None, int]:
        rows = [
            row
            for row in self.rows
            if self._has_number(row) or not any(map(self._is_text, row.cells))
        ]
        if not rows:
            return None, 0
        self._note_skipped([record for record in above if record.first < rows[0].first])
        if self.options.header is None and self._counts_columns(rows):
            self.notes.append(
                f"took the numbers on line {rows[0].first} as column names; "
                "turn the header option off if they are data"
            )
        elif not self.options.header:
            # Empty rows at the very top are data; below a title they only set it apart.
            titles = [
                r for r in above if r.first < rows[0].first and not looks_like_comment(r.cells)
            ]
            first = self.blank[0].first if self.blank and not titles else rows[0].first
            return None, min(first, rows[0].first) - 1
        return rows[0].cells, rows[0].last

    def _counts_columns(self, rows: list[Record]) -> bool:
        """Whether the first row is pandas' default header, 0, 1, 2..., or a run of years."""
        names = self._numeric_cells(rows[0].cells)
        names = names[1:] if rows[0].cells[0] == "" and 0 in self.numeric else names
        if len(names) < 2 or not re.fullmatch(r"0|(19|20)\d\d", names[0]):
            return False
        if names != [str(int(names[0]) + i) for i in range(len(names))]:
            return False
        below = [cell for row in rows[1:] for cell in row.cells if cell in self.numbers]
        return len(names) > 3 or not all(cell.lstrip("-").isdecimal() for cell in below)

    def _note_skipped(self, records: list[Record]) -> None:
        lines = [record.first for record in records if not looks_like_comment(record.cells)]
        if lines:
            span = f"line {lines[0]}" if len(lines) == 1 else f"lines {lines[0]} to {lines[-1]}"
            self.notes.append(f"skipped {span}, above the table")

    def layout(self) -> Layout:
        """The columns' types under this delimiter."""
        body = [row.cells for row in self.rows if row.first > self.skip]
        decimal = self.options.decimal or decimal_mark(
            (cell for cells in body for cell in self._numeric_cells(cells)), self.delimiter
        )
        text, empty = [], []
        for i in range(self.width):
            cells = [row[i] for row in body if row[i] not in self.options.missing]
            odd = [cell for cell in cells if parse_number(cell, decimal or ".") is None]
            text.append(odd[0] if 2 * len(odd) > len(cells) else None)
            empty.append(not cells)
        header = None if self.header is None else [tidy_name(name) for name in self.header]
        return Layout(
            self.delimiter, decimal, self.skip, self.width, header, text, empty, self.notes
        )
