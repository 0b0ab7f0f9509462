"""Splitting delimited text into cells, which Arrow does, and finding the line of each row."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from mixtura.io.tables.reader import check_width

_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?]|##+)")


class UnclosedQuote(ValueError):
    """A cell that would swallow the rows after it."""


class Record(NamedTuple):
    """A row's first line, from 1, and its stripped cells. A blank line has none."""

    line: int
    cells: list[str]

    @property
    def hashed(self) -> bool:
        """Whether it starts as a comment does, with a hash that is not a spreadsheet's error."""
        first = self.cells[0] if self.cells else ""
        return first.startswith("#") and not _SPREADSHEET_ERROR.fullmatch(first)


def filled_width(cells: Sequence[object]) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


class Block:
    """Whole rows that follow line `before`. A space as the delimiter means any run of blanks.

    `columns` has `width` arrays of text, with null for an empty cell. The rows that are `ragged`
    are cut or padded there. `lines` is where each row starts.
    """

    def __init__(self, text: str, delimiter: str, width: int, before: int = 0) -> None:
        text = _unpadded(text if text.endswith("\n") else text + "\n", delimiter)
        self._text, self._before = text, before
        self.ragged: dict[int, Sequence[str | None]] = {}
        encoded = text.encode()
        try:
            table = _parse(encoded, delimiter, width)
        except pa.ArrowInvalid:
            _line_breaks(text, delimiter, before)  # An open quote is the likeliest cause.
            table = self._with_ragged(delimiter, width)
        self.columns: list[pa.Array] = [column.combine_chunks() for column in table.columns]
        # Several times quicker than str.count.
        self.n_lines = int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
        self.lines = before + 1 + np.arange(table.num_rows)
        if table.num_rows == self.n_lines:
            last_line = text[text.rfind("\n", 0, -1) + 1 :]
            _line_breaks(last_line, delimiter, before + self.n_lines - 1)
        else:
            inside = _line_breaks(text, delimiter, before)
            self.lines = np.setdiff1d(before + 1 + np.arange(self.n_lines), inside)
            if len(self.lines) != table.num_rows:
                raise UnclosedQuote(f"a quote is not closed, on or after line {before + 1}")

    def records(self, rows: Sequence[int] | np.ndarray) -> list[Record]:
        """The rows at these positions."""
        if not len(rows):
            return []
        picks, records = pa.array(rows, pa.int64()), []
        regular = zip(*(column.take(picks).to_pylist() for column in self.columns), strict=True)
        for row, own in zip(picks.to_pylist(), regular, strict=True):
            line = int(self.lines[row])
            cells = [(cell or "").strip() for cell in self.ragged.get(row, own)]
            blank = not any(cells) and not self._source[line - self._before - 1].strip(" ")
            records.append(Record(line, [] if blank else cells))
        return records

    @cached_property
    def _source(self) -> list[str]:
        return self._text.split("\n")

    def _with_ragged(self, delimiter: str, width: int) -> pa.Table:
        """Arrow reads rows of one length at a time."""
        others: list[csv.InvalidRow] = []

        def set_aside(row: csv.InvalidRow) -> str:
            others.append(row)
            return "skip"

        table = _parse(self._text.encode(), delimiter, width, set_aside)
        length = attrgetter("actual_columns")
        for size, same in groupby(sorted(others, key=length), length):
            check_width(size)
            group = list(same)
            part = _parse("".join(row.text + "\n" for row in group).encode(), delimiter, size)
            cells = zip(*(column.to_pylist() for column in part.columns), strict=True)
            self.ragged.update(zip((row.number - 1 for row in group), cells, strict=True))
        rows = self.ragged.values()
        padded = [[row[i] if i < len(row) else None for row in rows] for i in range(width)]
        regular = np.setdiff1d(np.arange(table.num_rows + len(others)), list(self.ragged))
        order = np.argsort(np.r_[regular, list(self.ragged)])
        return pa.concat_tables([table, pa.table(padded, schema=table.schema)]).take(order)


def _parse(
    text: bytes,
    delimiter: str,
    width: int,
    on_ragged: Callable[[csv.InvalidRow], str] | None = None,
) -> pa.Table:
    # Arrow's threads may drop their input after the read has returned. If Python owned it, they
    # would take the GIL at any later moment, which crashes while the interpreter is shutting down.
    copy = pa.BufferOutputStream()
    copy.write(text)
    data, names = copy.getvalue(), [str(i) for i in range(width)]
    # Only a serial read numbers the ragged rows.
    serial = {"use_threads": False, "block_size": data.size + 1} if on_ragged else {}
    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, **serial),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=b'"' in text,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _quoted(delimiter: str) -> str:
    """The pattern of a cell in quotes, which may lack the second."""
    return rf'(?<![^\n{re.escape(delimiter)}]) *("(?:[^"]++|"")*+"?)'


def _unpadded(text: str, delimiter: str) -> str:
    """Without the blanks that line columns up, which Arrow would take for cells or for text."""
    if delimiter == " ":
        if '"' not in text:
            return "\n".join(" ".join(line.split()) for line in text.split("\n"))
        pieces = re.compile(r'"(?:[^"]++|"")*+"\S*|\S+')
        return "\n".join(" ".join(pieces.findall(line)) for line in text.split("\n"))
    return re.sub(_quoted(delimiter), r"\1", text) if '"' in text and ' "' in text else text


def _line_breaks(text: str, delimiter: str, before: int) -> list[int]:
    """The lines that go on with a cell in quotes. A quote that swallows other rows is an error."""
    inside: list[int] = []
    line, counted = before + 1, 0
    for cell in re.finditer(_quoted(delimiter), text) if '"' in text else ():
        if "\n" in cell[1] and cell[0] == cell[1]:
            line, counted = line + text.count("\n", counted, cell.start()), cell.start()
            if text[cell.end() : cell.end() + 1] not in (delimiter, "\n"):
                raise UnclosedQuote(f"line {line} has an unclosed quote")
            inside += range(line + 1, line + 1 + cell[1].count("\n"))
    return inside
