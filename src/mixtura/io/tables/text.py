"""Reading delimited text: Arrow splits each block into cells, and this says which rows are data."""

import io
import json
import re
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from mixtura.core.categories import Words
from mixtura.core.schema import listed, tidy_name
from mixtura.io.tables.cells import Block, Record, filled_width
from mixtura.io.tables.grid import TextOptions
from mixtura.io.tables.layout import shown, sniff
from mixtura.io.tables.numbers import as_numbers, decimal_mark, is_number, marks_in, parse_number
from mixtura.io.tables.reader import LINES, Batch, Style, TableFile, chunk_rows
from mixtura.io.tables.summaries import Summaries

MAX_LINE = 1 << 20
_BLOCK = 1 << 21
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1 << 17


class TextFile(TableFile):
    """A delimited text table on a buffered binary stream, which it reads once."""

    def __init__(self, stream: io.BufferedReader, name: str, options: TextOptions) -> None:
        self._name, self._options = name, options
        encoding = options.encoding or json.detect_encoding(stream.peek(4)[:4])
        self._text = io.TextIOWrapper(stream, encoding)
        self._sample, whole = self._first_lines()
        layout = self._layout = sniff(tuple(self._sample), whole, options)
        self._decimal = layout.decimal
        self._footer: Record | None = None
        self._held = np.empty(
            0, int
        )  # The lines of empty rows, which are data only if more data follows.
        self.columns, self.named = layout.columns, layout.header is not None
        self.valueless = all(column.type == "empty" for column in self.columns)
        body = (line.strip(" \n") for line in self._sample[layout.skip :])
        self.empty = self.valueless and not (self.width and any(s[:1] not in "#" for s in body))
        headings = dict(zip((c.name for c in self.columns), layout.header or (), strict=False))
        self.style = Style(layout.delimiter, layout.decimal, encoding, headings)
        for note in layout.notes:
            self._warn(note)

    def cell_type(self, position: int) -> pa.DataType:
        return pa.string()

    def head(self, positions: Sequence[int]) -> np.ndarray:
        return as_numbers(self.first_cells(positions), self._decimal or ".", self._options.missing)

    def first_cells(self, positions: Sequence[int]) -> list[pa.Array]:
        return [pa.array([row[i] for row in self._layout.rows], pa.string()) for i in positions]

    def words(self, cells: pa.Array) -> Words:
        # Among words, "None" is an answer.
        return Words.of(cells, self._options.missing - {"None"})

    def read(
        self, positions: Sequence[int], span: range | None, keep: Sequence[int] = ()
    ) -> Iterator[Batch]:
        text = [i for i, column in enumerate(self.columns) if column.type == "text"]
        line, summaries, skipped = self._layout.skip, Summaries(text), []
        for part, last in self._parts():
            block = Block(part, self._layout.delimiter, self.width, line)
            columns = [block.columns[i] for i in positions]
            rows = self._numbers(columns) if columns else np.empty((len(block.lines), 0))
            filled, empty = self._sort_rows(block, rows)
            found = summaries.find(block, rows, filled, last)
            skipped += block.lines[found].tolist()
            filled = filled[~np.isin(filled, found)]
            self._check(block, rows, filled, positions)
            end = filled[-1] if len(filled) else -1
            if len(filled):
                yield from self._release(positions, keep)
                data = np.union1d(filled, empty[empty < end]) if len(empty) else filled
                kept = [pa.array(block.lines) if i == LINES else block.columns[i] for i in keep]
                if len(data) == len(rows):
                    yield rows, kept
                else:
                    yield rows[data], [cells.take(data) for cells in kept]
            # Empty rows that lead up to totals or notes only set those apart.
            if not (found and found[-1] > end):
                self._held = np.r_[self._held, block.lines[empty[empty > end]]]
            line += block.n_lines
        if not self._options.padded:
            yield from self._release(positions, keep)
        self._report(skipped)

    def _warn(self, note: str) -> None:
        warnings.warn(f"{self._name}: {note}", stacklevel=1)

    def _report(self, summaries: list[int]) -> None:
        if len(summaries) == 1:
            self._warn(f"skipped line {summaries[0]}, taken as a row of totals or averages")
        elif summaries:
            lines = listed(map(str, summaries))
            self._warn(f"skipped lines {lines}, taken as rows of totals or averages")
        if count := len(self._held):
            self._warn(f"skipped {count:,} empty row{'s' * (count > 1)} below the table")
        if self._footer is not None:
            self._warn(f"skipped the notes below the table, from line {self._footer.line}")

    def _line(self) -> str:
        line = self._text.readline(MAX_LINE + 1)
        if len(line) > MAX_LINE:
            raise ValueError(f"it has a line of more than {MAX_LINE:,} characters")
        return line

    def _to_end_of_row(self, quotes: int) -> list[str]:
        """The lines that close a cell after an odd count of quotes, unless one is a stray."""
        lines, spare = [], MAX_LINE
        while quotes % 2 and spare > 0 and (line := self._line()):
            lines.append(line)
            quotes, spare = quotes + line.count('"'), spare - len(line)
        return lines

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
                return lines + self._to_end_of_row("".join(lines).count('"')), False
        return lines, True

    def _parts(self) -> Iterator[tuple[str, bool]]:
        """Whole rows of text, and whether they are the last, which have all the table's foot."""
        part = "".join(self._sample[self._layout.skip :]) + self._text.read(_BLOCK)
        while part:
            part += self._line()
            part += "".join(self._to_end_of_row(part.count('"') if '"' in part else 0))
            following = self._text.read(_BLOCK)
            last = len(following) < _BLOCK
            yield part + following if last else part, last
            part = "" if last else following

    def _release(self, positions: Sequence[int], keep: Sequence[int]) -> Iterator[Batch]:
        """The empty rows that were held back."""
        while count := min(len(self._held), chunk_rows(len(positions))):
            lines, self._held = np.split(self._held, [count])
            kept = [pa.array(lines) if i == LINES else pa.nulls(count, "string") for i in keep]
            yield np.full((count, len(positions)), np.nan), kept

    def _numbers(self, columns: list[pa.Array]) -> np.ndarray:
        if self._decimal is None:
            cells = (c for column in columns if marks_in(column) for c in column.to_pylist())
            self._decimal = decimal_mark(
                map(str.strip, filter(None, cells)), self._layout.delimiter
            )
        return as_numbers(columns, self._decimal or ".", self._options.missing)

    def _sort_rows(self, block: Block, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the rows that hold anything, and of those whose cells are all empty.

        Blank lines, comments, repeats of the header and notes are neither.
        """
        header, finite = self._layout.header, np.isfinite(rows)
        odd = np.zeros(len(rows), bool) if finite.all() else np.isinf(rows).any(1) | ~finite.any(1)
        if wordy := not rows.shape[1]:
            odd = block.columns[0].is_null().to_numpy(zero_copy_only=False).copy()
        odd[list(block.ragged)] = True
        repeats = header and (wordy or any(map(is_number, header)))
        starts = ["#"] * marks_in(block.columns[0], b"#") + (
            header[:1] if header and repeats else []
        )
        for start in starts:
            first = compute.utf8_ltrim(block.columns[0], " \ufeff")
            odd[compute.indices_nonzero(compute.starts_with(first, start)).to_numpy()] = True
        places = np.flatnonzero(odd)
        filled, empty, blank = ~odd, [], None
        for place, record in zip(places, block.records(places), strict=True):
            if any(record.cells):
                filled[place] = self._is_data(record)
            elif record.cells and self._footer is None:
                empty.append(place)
            blank = blank or (None if record.cells else record.line)
        lines = block.lines[filled]
        if self._footer and len(lines) and lines[-1] > self._footer.line:
            first = shown(self._footer.cells[0])
            raise ValueError(f"line {self._footer.line} is not a row of the table: {first}")
        # In one column, polars and Arrow write a missing value as a blank line. pandas skips it.
        if self.width == 1 and blank and len(lines) and lines[-1] > blank:
            self._warn(f"skipped blank lines, such as {blank}: write NA for a missing value")
        return np.flatnonzero(filled), np.array(empty, int)

    def _is_data(self, record: Record) -> bool:
        cells, layout, missing = record.cells, self._layout, self._options.missing
        labelled = self.columns[0].type == "text"
        if record.hashed:  # An identifier such as #12, or else a comment.
            numeric = any(map(is_number, cells)) or missing.issuperset(cells[1:])
            return labelled and len(cells) == self.width and numeric
        # Files joined end to end repeat the header, unless it is one that data could equal.
        if layout.header and not all(map(is_number, layout.header)):
            names = (tidy_name(cell).strip('"') for cell in cells)
            pairs = zip(names, map(tidy_name, layout.header), strict=False)
            if len(cells) >= layout.least_width and all(a == b for a, b in pairs):
                return False
        alone = self.width > 1 and filled_width(cells) == 1
        misfit = alone and (len(cells) < layout.least_width or not labelled)
        if misfit and cells[0] not in missing and not is_number(cells[0]):
            self._footer = self._footer or record
            return False
        return True

    def _check(
        self, block: Block, rows: np.ndarray, data: np.ndarray, positions: Sequence[int]
    ) -> None:
        """Raise if a row of data has the wrong length, or a cell that is no number."""
        ragged = data[np.isin(data, list(block.ragged))]
        for record in block.records(ragged):
            found = len(record.cells)
            if found < self._layout.least_width or filled_width(record.cells) > self.width:
                raise ValueError(
                    f"line {record.line} has {found} cells, and the table has {self.width}"
                )
        if not np.isinf(rows).any() or not len(wrong := np.argwhere(np.isinf(rows[data]))):
            return
        [record], position = block.records([data[wrong[0, 0]]]), positions[wrong[0, 1]]
        cell = record.cells[position]
        where = f"line {record.line}, column {self.columns[position].name!r}: {shown(cell)}"
        value = parse_number(cell, self._decimal or ".")
        if value is None and is_number(cell):
            raise ValueError(f"{where} lacks the file's decimal mark, {self._decimal!r}")
        raise ValueError(
            f"{where} is not a {'number' if value is None else 'finite number'}: "
            "correct it, list it in the missing option, or exclude the column"
        )
