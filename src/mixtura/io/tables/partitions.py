"""The columns that a file takes from folders named as Hive names them, such as ``year=2024``."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from mixtura.core.categories import Words
from mixtura.core.schema import Column
from mixtura.io.tables.numbers import parse_number
from mixtura.io.tables.reader import Batch, TableFile

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(folder: str) -> dict[str, str | None]:
    """The names and values in the path of a folder."""
    pairs = (map(unquote, part.split("=", 1)) for part in Path(folder).parts if "=" in part[1:])
    return {name: None if value == _NULL else value for name, value in pairs}


def with_partitions(file: TableFile, path: str) -> TableFile:
    """`file`, with a column for each ``name=value`` folder above it that it lacks."""
    values = partitions_of(os.path.dirname(os.path.abspath(path)))
    for column in file.columns:
        values.pop(column.name, None)
    return _Partitioned(file, values) if values else file


class _Partitioned(TableFile):
    def __init__(self, file: TableFile, values: dict[str, str | None]) -> None:
        self._file, self._values = file, dict(enumerate(values.values(), len(file.columns)))
        self.columns = [*file.columns, *(Column(name, role="kept") for name in values)]
        self.named, self.n_rows, self.empty = file.named, file.n_rows, file.empty
        self.valueless, self.style = file.valueless, file.style

    @property
    def width(self) -> int:
        return self._file.width

    def spans(self) -> Sequence[range | None]:
        return self._file.spans()

    def rows_before(self, span: range | None) -> int:
        return self._file.rows_before(span)

    def head(self, positions: Sequence[int]) -> np.ndarray:
        return self._file.head(positions)

    def first_cells(self, positions: Sequence[int]) -> list[pa.Array]:
        return self._file.first_cells(positions)

    def words(self, cells: pa.Array) -> Words:
        return self._file.words(cells)

    def cell_type(self, position: int) -> pa.DataType:
        return pa.string() if position in self._values else self._file.cell_type(position)

    def read(
        self, positions: Sequence[int], span: range | None, keep: Sequence[int] = ()
    ) -> Iterator[Batch]:
        numbers = {j: self._number(i) for j, i in enumerate(positions) if i in self._values}
        own = [i for i in positions if i not in self._values]
        if not own and all(i in self._values for i in keep):
            raise ValueError("choose at least one column that is in the file itself")
        for rows, cells in self._file.read(own, span, [i for i in keep if i not in self._values]):
            for j, number in numbers.items():
                rows = np.insert(rows.astype(np.float64, copy=False), j, number, axis=1)
            for j, i in enumerate(keep):
                if i in self._values:
                    cells.insert(j, pa.repeat(pa.scalar(self._values[i], pa.string()), len(rows)))
            yield rows, cells

    def _number(self, position: int) -> float:
        value = self._values[position]
        number = math.nan if value is None else parse_number(value, ".")
        if number is None:
            name = self.columns[position].name
            raise ValueError(f"its folder gives column {name!r} the text {value!r}, not a number")
        return number
