"""What every format's reader offers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

MAX_COLUMNS = 20_000
#: About how many cells a reader yields at a time.
CHUNK_CELLS = 1 << 20

#: Rows of numbers, and the same rows' cells in the columns that are kept as they are.
Batch = tuple[np.ndarray, list["pa.Array"]]


class Column(NamedTuple):
    """A column of a file. `holds` says what is in it, if that is not numbers."""

    name: str
    holds: str | None = None
    #: An index, a folder's name or a stray delimiter made it, so it is left out unless asked for.
    incidental: bool = False


class TableFile(ABC):
    """An open file. Without names (`named` is False), its columns are called 1, 2, 3..."""

    columns: list[Column]
    named = True
    n_rows: int | None = None
    empty = False
    #: Every cell is missing, so the file cannot show which columns are numeric.
    valueless = False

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


def distinct_names(names: Sequence[str]) -> list[str]:
    """Call a nameless column by its position, and the repeats of "x" "x.1", "x.2"..."""
    taken: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, name in enumerate(names, 1):
        stem = name = name or str(position)
        while name in taken:
            repeats[stem] += 1
            name = f"{stem}.{repeats[stem]}"
        taken[name] = None
    return list(taken)


def listed(items: Iterable[str], limit: int = 8) -> str:
    """The first few items, for a message."""
    items = list(items)
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def describe(columns: Iterable[Column]) -> str:
    """Columns that are not numeric, and what they hold."""
    return listed(f"{column.name!r} ({column.holds})" for column in columns)


def require_numbers(columns: Iterable[Column]) -> None:
    """Raise a ValueError that names the columns which are not numeric."""
    if others := [column for column in columns if column.holds]:
        raise ValueError(f"these columns are not numeric, so leave them out: {describe(others)}")
