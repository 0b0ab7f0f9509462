"""Writing a table a chunk at a time, in the format that its name asks for."""

import csv
import gzip
import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from mixtura._files import PathLike, atomic_write

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".npy")
_NOT_WRITTEN = (".xlsx", ".xls", ".json", ".npz", ".zip", ".bz2", ".xz", ".zst", ".feather", ".h5")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def names_a_table(path: PathLike) -> bool:
    """Whether a file of this name would be written as a table."""
    return os.fspath(path).lower().endswith(_SUFFIXES)


def check_format(path: PathLike) -> None:
    """Refuse a name that promises a format which is not written."""
    if os.fspath(path).lower().endswith(_NOT_WRITTEN):
        raise ValueError(f"cannot write {path}: the formats are {', '.join(_SUFFIXES)}")


def write_table(
    path: PathLike | None, names: Sequence[str], chunks: Iterable[Sequence[np.ndarray]]
) -> None:
    """Write chunks, each a list of columns. No path means CSV on standard output."""
    ending = "" if path is None else os.fspath(path).lower()
    check_format(path or "")
    # NaN becomes a null, which is an empty cell in text.
    batches = (
        pa.record_batch([pa.array(column, from_pandas=True) for column in chunk], list(names))
        for chunk in chunks
    )
    with nullcontext(sys.stdout.buffer) if path is None else atomic_write(path) as file:
        first = next(batches, None)
        if first is None:
            raise ValueError("the table has no rows")
        write = _parquet if ending.endswith(".parquet") else _text
        write = _numpy if ending.endswith(".npy") else write
        write(file, ending, first.schema, chain([first], batches))


def _text(
    file: BinaryIO, ending: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> None:
    delimiter = "\t" if ending.removesuffix(".gz").endswith(".tsv") else ","
    header = io.StringIO()
    # The apostrophe keeps a spreadsheet from running a column's name as a formula.
    csv.writer(header, delimiter=delimiter).writerow(
        "'" * name.startswith(_FORMULA_STARTS) + name for name in schema.names
    )
    options = arrow_csv.WriteOptions(include_header=False, delimiter=delimiter)
    packed = ending.endswith(".gz")
    with gzip.GzipFile("", "wb", 3, file, mtime=0) if packed else nullcontext(file) as sink:
        sink.write(header.getvalue().removesuffix("\r\n").encode(errors="replace") + b"\n")
        for batch in batches:
            text = pa.BufferOutputStream()
            arrow_csv.write_csv(batch, text, options)
            sink.write(text.getvalue())
            file.flush()


def _parquet(file: BinaryIO, _: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
    with parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _numpy(file: BinaryIO, _: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
    dtype = np.result_type(*(kind.to_pandas_dtype() for kind in schema.types))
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
