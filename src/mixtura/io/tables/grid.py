"""The first rows of a text table as one delimiter splits them, under a user's options."""

import codecs
from collections import Counter
from dataclasses import dataclass

from mixtura.io.tables.cells import Block, Record
from mixtura.io.tables.numbers import MISSING, is_number

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class TextOptions:
    """What the user says about a text table. None leaves a matter to be worked out."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    missing: frozenset[str] = MISSING
    #: Of a workbook: a name, or a position from 1.
    sheet: str | None = None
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


class Grid:
    """The sample as one delimiter would have it.

    Its `records` are all that hold anything, and its `rows` those with the table's `width`.
    The `numeric` columns are mostly numbers, and have nothing else in the row at the `start`.
    """

    def __init__(self, block: Block, delimiter: str, options: TextOptions) -> None:
        self.delimiter, self.options = delimiter, options
        every = block.records(range(len(block.lines)))
        end = Record(every[0].line + block.n_lines, [])
        self._next = {a.line: b for a, b in zip(every, [*every[1:], end], strict=True)}
        self.records = [record for record in every if any(record.cells)]
        self.empty = [record for record in every if record.cells and not any(record.cells)]
        distinct = {cell for record in self.records for cell in record.cells}
        self.numbers = set(filter(is_number, distinct - options.missing))
        plain = [record for record in self.records if not record.hashed]
        plain = plain if any(map(self.has_number, plain)) else self.records
        tally: Counter[int] = Counter()
        for record in plain:
            digits = "".join(cell for cell in record.cells if cell in self.numbers)
            tally[len(record.cells)] += sum(map(str.isalnum, digits))
        self.width, self.digits = max(tally.items(), key=lambda item: item[::-1], default=(0, 0))
        self.rows = [record for record in plain if len(record.cells) == self.width]
        columns = zip(*(row.cells for row in self.rows if self.has_number(row)), strict=True)
        self.numeric = [
            i
            for i, cells in enumerate(columns)
            if sum(cell in self.numbers for cell in cells) >= max(1, sum(map(self.is_text, cells)))
        ]
        if 0 not in self.numeric:  # Then a hash may belong to an identifier, as in "#12".
            fitting = (record for record in self.records if len(record.cells) == self.width)
            self.rows = [row for row in fitting if not row.hashed or self._is_clean(row)]
        self.start = next(filter(self._is_clean, self.rows), None)

    def after(self, record: Record) -> Record:
        """The next row, which may be a blank line."""
        return self._next[record.line]

    def has_number(self, record: Record) -> bool:
        """Whether any cell is a number."""
        return not self.numbers.isdisjoint(record.cells)

    def is_text(self, cell: str) -> bool:
        """Whether a cell is neither a number nor missing."""
        return cell not in self.numbers and cell not in self.options.missing

    def numeric_cells(self, cells: list[str]) -> list[str]:
        """A row's cells in the numeric columns."""
        return [cells[i] for i in self.numeric if i < len(cells)]

    def _is_clean(self, row: Record) -> bool:
        return self.has_number(row) and not any(map(self.is_text, self.numeric_cells(row.cells)))
