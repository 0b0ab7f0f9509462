"""Writing a table a chunk at a time, in the format that its name asks for."""

import gzip
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from mixtura._files import PathLike, atomic_write

#: One column of a chunk.
Cells: TypeAlias = "np.ndarray | pa.Array"

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq", ".npy")
_OTHER_TABLES = (
    ".xlsx", ".xlsm", ".xls", ".ods", ".feather", ".arrow", ".orc", ".jsonl", ".ndjson",
    ".parquet.gz", ".npy.gz",
)  # fmt: skip
_NOT_WRITTEN = (*_OTHER_TABLES, ".json", ".npz", ".zip", ".bz2", ".xz", ".zst", ".h5")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_HARMLESS = r"^([+\-]?(\d+[.,]?\d*|\.\d+)([eE][+\-]?\d+)?|-+|-inf)$"


def names_a_table(path: PathLike) -> bool:
    """Whether a file of this name would be written as a table."""
    return os.fspath(path).lower().endswith(_SUFFIXES)


def suggests_a_table(path: PathLike) -> bool:
    """Whether people and programs would take a file of this name for a table."""
    name = re.sub(r"\.(gz|bz2|xz|zst|zip)$", "", os.fspath(path).lower())
    return name.endswith((*_SUFFIXES, *_OTHER_TABLES, ".txt", ".tab", ".psv"))


def check_format(path: PathLike) -> None:
    """Refuse a name that promises a format which is not written."""
    if os.fspath(path).lower().endswith(_NOT_WRITTEN):
        raise ValueError(f"cannot write {path}: the formats are {', '.join(_SUFFIXES)}")


def write_table(
    path: PathLike | None, names: Sequence[str], chunks: Iterable[Sequence[Cells]]
) -> None:
    """Write chunks, each a list of columns. No path means CSV on standard output."""
    ending = "" if path is None else os.fspath(path).lower()
    check_format(path or "")
    batches = (pa.record_batch(list(map(_as_arrow, chunk)), list(names)) for chunk in chunks)
    with nullcontext(sys.stdout.buffer) if path is None else atomic_write(path) as file:
        first = next(batches, None)
        if first is None:
            raise ValueError("the table has no rows")
        write = _parquet if ending.endswith((".parquet", ".pq")) else _text
        write = _numpy if ending.endswith(".npy") else write
        write(file, ending, first.schema, chain([first], batches))


def _as_arrow(cells: Cells) -> pa.Array:
    # NaN becomes a null, which is an empty cell in text.
    return cells if isinstance(cells, pa.Array) else pa.array(cells, from_pandas=True)


def _heading(name: str) -> str:
    """A name that a spreadsheet keeps as text, whichever separator it splits lines at."""
    name = "'" + name if re.match(_FORMULA, name) else name
    return name if re.fullmatch(r"[\w.'=+\-@]+", name) else '"' + name.replace('"', '""') + '"'


def _guarded(name: str, cells: pa.Array) -> pa.Array:
    """Cells with an apostrophe before any text that a spreadsheet would run as a formula."""
    kind = cells.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return cells
    try:
        text = cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"column {name!r} holds {kind}, not text: write to Parquet") from error
    matches = (compute.match_substring_regex(text, pattern) for pattern in (_FORMULA, _HARMLESS))
    marked = compute.binary_join_element_wise("'", text, "")
    return compute.if_else(compute.and_not(*matches), marked, text)


def _text(
    file: BinaryIO, ending: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> None:
    delimiter = "\t" if ending.removesuffix(".gz").endswith(".tsv") else ","
    header = delimiter.join(map(_heading, schema.names)) + "\n"
    options = arrow_csv.WriteOptions(include_header=False, delimiter=delimiter)
    packed = ending.endswith(".gz")
    with gzip.GzipFile("", "wb", 3, file, mtime=0) if packed else nullcontext(file) as sink:
        pending = header.encode(errors="replace")  # Held back in case the first rows are refused.
        for batch in batches:
            columns = list(map(_guarded, schema.names, batch.columns))
            text = pa.BufferOutputStream()
            text.write(pending)
            pending = b""
            arrow_csv.write_csv(pa.record_batch(columns, schema.names), text, options)
            sink.write(text.getvalue())
            file.flush()


def _parquet(file: BinaryIO, _: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
    with parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _numpy(file: BinaryIO, _: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
    dtype = np.result_type(*(pa.array([], kind).to_numpy().dtype for kind in set(schema.types)))
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False}
    # NumPy pads a header so that the count of rows can grow in place.
    npy.write_array_header_1_0(file, header | {"shape": (0, len(schema))})
    count = 0
    for batch in batches:
        columns = [column.to_numpy(zero_copy_only=False) for column in batch.columns]
        file.write(np.column_stack(columns).astype(dtype, copy=False).data)
        count += batch.num_rows
    file.seek(0)
    npy.write_array_header_1_0(file, header | {"shape": (count, len(schema))})
