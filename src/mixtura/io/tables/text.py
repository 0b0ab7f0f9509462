"""Reading delimited text.

Arrow parses each block that is plain. Any other block goes through the csv module, cell by cell,
which reads the rarer spellings of numbers and can say on which line something is wrong.
"""

import io
import json
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from mixtura.core.schema import Column, distinct_names, tidy_name
from mixtura.io.tables.binary import arrow_rows
from mixtura.io.tables.layout import (
    Record,
    TextOptions,
    filled_width,
    looks_like_comment,
    sniff,
    split_records,
)
from mixtura.io.tables.numbers import decimal_mark, is_number, parse_number
from mixtura.io.tables.reader import (
    Batch,
    TableFile,
    check_width,
    chunk_rows,
)

MAX_LINE = 1 << 20
_BLOCK = 1 << 21
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1 << 17
_UNDECODED = "\N{REPLACEMENT CHARACTER}"
_UNDECODED_IN_NUMBER = re.compile(rf"(?<=\d) ?{_UNDECODED}(?![^\W\d])|(?<!\w){_UNDECODED}(?= ?\d)")
_TOTAL = re.compile(r"\b(?:(?:grand |sub)?totals?|summe?|gesamt)\b:?", re.IGNORECASE)


class TextFile(TableFile):
    """A delimited text table on a buffered binary stream, which it reads once."""

    def __init__(self, stream: io.BufferedReader, name: str, options: TextOptions) -> None:
        self._name, self._options = name, options
        encoding = options.encoding or json.detect_encoding(stream.peek(4)[:4])
        self._text = io.TextIOWrapper(stream, encoding, errors="replace")
        self._head, whole = self._first_lines()
        self._recode = f"not {encoding}: set the encoding option, as in --encoding cp1252"
        # A price whose sign did not decode is a number to report, not text to skip.
        lines = [_UNDECODED_IN_NUMBER.sub("", s) if _UNDECODED in s else s for s in self._head]
        layout = self._layout = sniff(lines, options)
        check_width(layout.width)
        self._decimal = layout.decimal
        self._footer: Record | None = None
        self._held = 0  # Empty rows, which are data only if more data follows.
        self.named = layout.header is not None
        self.valueless = whole and all(layout.empty)
        body = (line.strip(" \n") for line in lines[layout.skip :])
        self.empty = self.valueless and not (layout.width and any(s[:1] not in "#" for s in body))
        given = layout.header or [""] * layout.width
        self._least_width = filled_width(
            [name or not empty for name, empty in zip(given, layout.empty, strict=True)]
        )
        self.columns = []
        for i, label in enumerate(distinct_names(given)):
            kind = "real" if layout.text[i] is None else "text"
            kind = "empty" if whole and layout.empty[i] else kind
            detail = f"text such as {_shown(layout.text[i])}" if kind == "text" else ""
            row_labels = self.named and i == 0 and not given[0] and layout.width > 1
            role = "kept" if row_labels or i >= self._least_width else "feature"
            self.columns.append(Column(label, kind, role, detail))
        for note in layout.notes:
            self._warn(note)
        if any(_UNDECODED in label for label in given):
            self._warn(f"the column names are {self._recode}")

    def _warn(self, note: str) -> None:
        warnings.warn(f"{self._name}: {note}", stacklevel=1)

    def _line(self) -> str:
        line = self._text.readline(MAX_LINE + 1)
        if len(line) > MAX_LINE:
            raise ValueError(f"it has a line of more than {MAX_LINE:,} characters")
        return line

    def _first_lines(self) -> tuple[list[str], bool]:
        """A sample of the lines, and whether that is all of them."""
        lines: list[str] = []
        size = 0
        for line in iter(self._line, ""):
            lines.append(line)
            size += len(line)
            if not lines[1:] and re.search(r"[\0-\x08]", line):
                raise ValueError("it is not text, Parquet or a NumPy array")
            enough = size > _SAMPLE_CHARACTERS and len(lines) > 20
            if enough or size > 2 * MAX_LINE or len(lines) == _SAMPLE_LINES:
                return lines, False
        return lines, True

    def _blocks(self) -> Iterator[tuple[str, bool]]:
        """Whole rows of text, and whether they are the last."""
        block = "".join(self._head[self._layout.skip :]) + self._text.read(_BLOCK)
        while block:
            parts = [block, self._line()]
            # An odd count of quotes is a cell that goes on, unless it is a stray one, as in 5".
            quotes, spare = block.count('"') + parts[1].count('"'), MAX_LINE
            while quotes % 2 and spare > 0 and parts[-1]:
                parts.append(self._line())
                quotes += parts[-1].count('"')
                spare -= len(parts[-1])
            block = self._text.read(_BLOCK)
            yield "".join(parts), not block

    def cell_type(self, position: int) -> pa.DataType:
        return pa.string()

    def read(
        self, positions: Sequence[int], span: range | None, keep: Sequence[int] = ()
    ) -> Iterator[Batch]:
        line = self._layout.skip
        for block, last in self._blocks():
            n_lines = block.count("\n")
            may_have_total = last and _TOTAL.search(block.rstrip(" \t\n,;|")[-2000:])
            batch = None if may_have_total else self._read_plain(block, n_lines, positions, keep)
            batch, padding = (
                (batch, 0) if batch else self._read_cells(block, line, positions, keep, last)
            )
            if len(batch[0]):
                yield from self._release(positions, keep)
                yield self._legible(batch, keep)
            self._held += padding
            line += n_lines
        if not self._options.padded:
            yield from self._release(positions, keep)
        if self._held:
            self._warn(f"skipped {self._held:,} empty row{'s' * (self._held > 1)} below the table")
        if self._footer is not None:
            self._warn(f"skipped the notes below the table, from line {self._footer.first}")

    def _release(self, positions: Sequence[int], keep: Sequence[int]) -> Iterator[Batch]:
        """The empty rows that were held back."""
        while count := min(self._held, chunk_rows(len(positions))):
            self._held -= count
            yield (
                np.full((count, len(positions)), np.nan),
                [pa.nulls(count, "string") for _ in keep],
            )

    def _legible(self, batch: Batch, keep: Sequence[int]) -> Batch:
        for i, cells in zip(keep, batch[1], strict=True):
            if compute.any(compute.match_substring(cells, _UNDECODED)).as_py():
                raise ValueError(f"column {self.columns[i].name!r} is {self._recode}")
        return batch

    def _read_plain(
        self, block: str, n_lines: int, positions: Sequence[int], keep: Sequence[int]
    ) -> Batch | None:
        """The block's rows, or None unless each line is a row of finite, plain numbers."""
        layout = self._layout
        if self._footer is not None or ("#" in block and re.search(r"(?m)^ *#", block)):
            return None
        if layout.delimiter == " ":
            block = "\n".join(" ".join(line.split()) for line in block.split("\n"))
        try:
            table = self._parse(block, positions, "float64" if self._decimal else "int64")
            kept = self._parse(block, keep, "string").columns if keep else []
        except pa.ArrowInvalid:
            return None
        if table.num_rows != n_lines + (not block.endswith("\n")):
            return None
        # Only the other parser takes the blank in `1, "a"` for padding.
        if any(compute.any(compute.starts_with(column, " ")).as_py() for column in kept):
            return None
        rows = arrow_rows(table)
        finite = np.isfinite(rows)
        if not finite.all():
            nulls = sum(column.null_count for column in table.columns)
            # An empty row at the end may be padding, which the other parser holds back.
            if finite.size - np.count_nonzero(finite) != nulls or not finite[-1].any():
                return None
        return rows, [column.combine_chunks() for column in kept]

    def _parse(self, block: str, positions: Sequence[int], kind: str) -> pa.Table:
        names = [str(i) for i in range(self._layout.width)]
        wanted = [names[i] for i in positions]
        return arrow_csv.read_csv(
            _arrow_stream(block),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self._layout.delimiter, newlines_in_values='"' in block
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, kind),
                include_columns=wanted,
                null_values=[""] if kind == "string" else sorted(self._options.missing),
                strings_can_be_null=True,
                decimal_point=self._decimal or ".",
            ),
        )

    def _read_cells(
        self, block: str, line: int, positions: Sequence[int], keep: Sequence[int], last: bool
    ) -> tuple[Batch, int]:
        """The block's rows up to the last that has anything in it, and the count of the rest."""
        # The added line stays a row of its own unless a quote is still open.
        *records, end = split_records([*io.StringIO(block), "\n"], self._layout.delimiter, line)
        if end.cells:
            raise ValueError(f"line {end.first} has an unclosed quote")
        if self._layout.width == 1:
            self._note_blank_line(records)
        records = [record for record in records if self._is_data(record)]
        filled = [record for record in records if any(record.cells)]
        if last and filled and self._is_total(filled):
            total = filled.pop()
            self._warn(f"skipped line {total.first}, taken as a row of totals")
            records = records[: records.index(total)]
        for record in filled:
            self._check_width(record)
        count = filled_width([any(record.cells) for record in records])
        records, padding = records[:count], len(records) - count
        cells = [[_cell(record.cells, i) for i in positions] for record in records]
        if self._decimal is None:
            self._decimal = decimal_mark(chain.from_iterable(cells), self._layout.delimiter)
        rows = np.empty((len(records), len(positions)))
        for i, (record, row) in enumerate(zip(records, cells, strict=True)):
            rows[i] = list(map(partial(self._value, record.first), positions, row))
        kept = ([_cell(record.unstripped, i) or None for record in records] for i in keep)
        return (rows, [pa.array(column, pa.string()) for column in kept]), padding

    def _note_blank_line(self, records: list[Record]) -> None:
        # In one column, polars and Arrow write a missing value as a blank line. pandas skips it.
        inner = records[: filled_width([record.cells for record in records])]
        if blank := next((record for record in inner if not record.cells), None):
            self._warn(f"skipped blank lines, such as {blank.first}: write NA for a missing value")

    def _is_data(self, record: Record) -> bool:
        cells, layout = record.cells, self._layout
        if not any(cells):
            return bool(cells) and self._footer is None
        if looks_like_comment(cells) and not self._starts_with_identifier(cells):
            return False
        header = layout.header
        if header and tidy_name(cells[-1]).strip('"') == header[-1]:
            # Files joined end to end repeat the header, unless it is one that data could equal.
            names = [tidy_name(cell).strip('"') for cell in cells]
            if names == header and not all(map(is_number, header)):
                return False
        alone = layout.width > 1 and filled_width(cells) == 1
        misfit = alone and (len(cells) < self._least_width or layout.text[0] is None)
        if misfit and cells[0] not in self._options.missing and not is_number(cells[0]):
            self._footer = self._footer or record
            return False
        if self._footer is not None:
            shown = _shown(self._footer.cells[0])
            raise ValueError(f"line {self._footer.first} is not a row of the table: {shown}")
        return True

    def _starts_with_identifier(self, cells: list[str]) -> bool:
        fits = self._layout.text[0] is not None and len(cells) == self._layout.width
        return fits and (any(map(is_number, cells)) or self._options.missing.issuperset(cells[1:]))

    @staticmethod
    def _is_total(records: list[Record]) -> bool:
        label = next(filter(_TOTAL.fullmatch, records[-1].cells), None)
        return label is not None and not any(label in record.cells for record in records[:-1])

    def _check_width(self, record: Record) -> None:
        found, width = len(record.cells), self._layout.width
        if found < self._least_width or (found > width and filled_width(record.cells) > width):
            raise ValueError(f"line {record.first} has {found} cells, and the table has {width}")

    def _value(self, line: int, position: int, cell: str) -> float:
        if cell in self._options.missing:
            return math.nan
        value = parse_number(cell, self._decimal or ".")
        if value is not None and not math.isinf(value):
            return value
        where = f"line {line}, column {self.columns[position].name!r}: {_shown(cell)}"
        if _UNDECODED in cell:
            raise ValueError(f"{where} is {self._recode}")
        if value is None and is_number(cell):
            raise ValueError(f"{where} lacks the file's decimal mark, {self._decimal!r}")
        raise ValueError(
            f"{where} is not a {'number' if value is None else 'finite number'}: "
            "correct it, list it in the missing option, or exclude the column"
        )


def _cell(cells: list[str], position: int) -> str:
    return cells[position] if position < len(cells) else ""


def _arrow_stream(text: str) -> pa.BufferReader:
    # Arrow's threads may drop their input after the read has returned. If Python owned it, they
    # would take the GIL at any later moment, which crashes while the interpreter is shutting down.
    copy = pa.BufferOutputStream()
    copy.write(text.encode(errors="replace"))
    return pa.BufferReader(copy.getvalue())


def _shown(cell: str | None) -> str:
    return repr(cell if cell is None or len(cell) <= 40 else cell[:37] + "...")
