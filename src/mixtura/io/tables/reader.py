"""What every format's reader offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mixtura.core.categories import Words
from mixtura.core.schema import Column, Schema

if TYPE_CHECKING:
    import pyarrow as pa

MAX_COLUMNS = 20_000
#: About how many cells a reader yields at a time.
CHUNK_CELLS = 1 << 20
HEAD_ROWS = 1000
#: Among the positions of a text file's columns to keep, the line on which each row starts.
LINES = -1

#: Rows of numbers, and the same rows' cells in the columns that are kept as they are.
Batch = tuple[np.ndarray, list["pa.Array"]]


@dataclass(frozen=True)
class Style:
    """What a copy of a file needs besides its cells."""

    #: Of text. The decimal mark is None if its first rows have none.
    delimiter: str | None = None
    decimal: str | None = "."
    encoding: str | None = None
    #: How the header spells each column's name.
    headings: Mapping[str, str] = field(default_factory=dict)
    #: Of Parquet, whose metadata may stand for a column: pandas' index of consecutive numbers.
    schema: "pa.Schema | None" = None
    implied: str | None = None

    @property
    def signed(self) -> bool:
        """Whether it starts with the byte-order mark by which Excel knows UTF-8."""
        return self.encoding == "utf-8-sig"


class TableFile(ABC):
    """An open file. Without names (`named` is False), its columns are called 1, 2, 3...

    A column that an index, a folder's name or a stray delimiter made has the role "kept", so it is
    left out unless it is asked for.
    """

    columns: list[Column]
    named = True
    n_rows: int | None = None
    empty = False
    #: Every cell is missing, so the file cannot show which columns are numeric.
    valueless = False
    style = Style()
    #: Opens it a second time, unless it is a pipe.
    reopen: Callable[[], AbstractContextManager["TableFile"]] | None = None

    @cached_property
    def schema(self) -> Schema:
        """All its columns."""
        return Schema(tuple(self.columns), self.named)

    @property
    def width(self) -> int:
        """The number of columns in the file itself."""
        return len(self.columns)

    def spans(self) -> Sequence[range | None]:
        """The pieces that can be read on their own. None is the whole file."""
        return [None]

    def rows_before(self, span: range | None) -> int:
        """How many rows come before a piece."""
        return 0 if span is None else span.start

    def head(self, positions: Sequence[int]) -> np.ndarray:
        """The first rows of these columns, which `read` still gives afterwards."""
        first = next(self.read(positions, None), None)
        return np.empty((0, len(positions))) if first is None else first[0][:HEAD_ROWS]

    def first_cells(self, positions: Sequence[int]) -> list["pa.Array"]:
        """The first cells of these columns as they are, which `read` still gives afterwards."""
        first = next(self.read([], None, positions), None)
        return [] if first is None else first[1]

    def words(self, cells: "pa.Array") -> Words:
        """Some cells of one of its columns, as text."""
        return Words.of(cells)

    @abstractmethod
    def cell_type(self, position: int) -> "pa.DataType":
        """The type that a column has when it is kept."""

    @abstractmethod
    def read(
        self, positions: Sequence[int], span: range | None, keep: Sequence[int] = ()
    ) -> Iterator[Batch]:
        """Yield these columns as floats, with NaN for a missing cell, and `keep` unchanged."""


def check_width(width: int) -> None:
    """Refuse a table with too many columns."""
    if width > MAX_COLUMNS:
        raise ValueError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")


def chunk_rows(width: int) -> int:
    """The rows in a chunk with this many columns."""
    return max(1, CHUNK_CELLS // max(1, width))
