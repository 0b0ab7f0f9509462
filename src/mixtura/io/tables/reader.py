"""What every format's reader offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mixtura.core.schema import Column, Schema

if TYPE_CHECKING:
    import pyarrow as pa

MAX_COLUMNS = 20_000
#: About how many cells a reader yields at a time.
CHUNK_CELLS = 1 << 20

#: Rows of numbers, and the same rows' cells in the columns that are kept as they are.
Batch = tuple[np.ndarray, list["pa.Array"]]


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
