"""Writing a table a chunk at a time, in the format that its name asks for."""

import gzip
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from pyarrow import compute, parquet

from mixtura._files import PathLike, atomic_write

#: One column of a chunk.
Cells: TypeAlias = "np.ndarray | pa.Array"

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq", ".npy")
_OTHER_TABLES = (
    ".xlsx", ".xlsm", ".xls", ".ods", ".feather", ".arrow", ".orc", ".jsonl", ".ndjson",
    ".parquet.gz", ".npy.gz",
)  # fmt: skip
_NOT_WRITTEN: tuple[str, ...] = (
    *_OTHER_TABLES,
    ".json",
    ".npz",
    ".zip",
    ".bz2",
    ".xz",
    ".zst",
    ".h5",
)
_NOT_WRITTEN += (".mixtura", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".svg", ".pdf")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_HARMLESS = r"^([+\-]?(\d+[.,]?\d*|\.\d+)([eE][+\-]?\d+)?|-+|-inf)$"
#: A cell needs quotes if another separator would cut a formula out of it, or if it is padded.
_AWKWARD = r'["\r\n]|[,;|\t ][=+\-@]|^ '
_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f]")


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


def format_of(path: PathLike | None) -> str:
    """What is written under this name: "parquet", "numpy" or "text"."""
    check_format(path or "")
    name = os.fspath(path or "").lower()
    if name.endswith((".parquet", ".pq")):
        return "parquet"
    return "numpy" if name.endswith(".npy") else "text"


def write_table(
    path: PathLike | None,
    names: Sequence[str],
    chunks: Iterable[Sequence[Cells]],
    *,
    delimiter: str = ",",
    signed: bool = False,
    guarded: bool = True,
    metadata: Mapping[bytes, bytes] | None = None,
) -> None:
    """Write chunks, each a list of columns. No path means CSV on standard output.

    `delimiter` is that of CSV, and `metadata` that of Parquet. Text starts with a byte-order mark
    if `signed`. It is `guarded` from being run as a formula, unless it was delimited text already.
    """
    kind, name = format_of(path), os.fspath(path or "").lower()
    batches = (pa.record_batch(list(map(_as_arrow, chunk)), list(names)) for chunk in chunks)
    with nullcontext(sys.stdout.buffer) if path is None else atomic_write(path) as file:
        first = next(batches, None)
        if first is None:
            raise ValueError("the table has no rows")
        every = chain([first], batches)
        if kind == "parquet":
            _parquet(file, first.schema.with_metadata(metadata or {}), every)
        elif kind == "numpy":
            _numpy(file, first.schema, every)
        else:
            delimiter = delimiter_of(path, delimiter)
            header = "\ufeff" * signed + delimiter.join(_heading(each, guarded) for each in names)
            _text(file, name.endswith(".gz"), _lines(header, every, delimiter, guarded))


def delimiter_of(path: PathLike | None, default: str) -> str:
    """The delimiter of the text that is written under this name."""
    return "\t" if os.fspath(path or "").lower().removesuffix(".gz").endswith(".tsv") else default


def write_text(path: PathLike | None, parts: Iterable[str]) -> None:
    """Write text as it is, in UTF-8."""
    with nullcontext(sys.stdout.buffer) if path is None else atomic_write(path) as file:
        _text(file, os.fspath(path or "").lower().endswith(".gz"), map(str.encode, parts))


def _as_arrow(cells: Cells) -> pa.Array:
    # NaN becomes a null, which is an empty cell in text.
    return cells if isinstance(cells, pa.Array) else pa.array(cells, from_pandas=True)


def _heading(name: str, guarded: bool) -> str:
    """A name that a spreadsheet keeps as text, whichever separator it splits lines at."""
    name = "'" + name if guarded and re.match(_FORMULA, name) else name
    return name if re.fullmatch(r"[\w.'=+\-@]*", name) else '"' + name.replace('"', '""') + '"'


def as_text(name: str, cells: pa.Array, delimiter: str, guarded: bool) -> pa.Array:
    """Cells as text. If `guarded`, an apostrophe precedes any that a spreadsheet would run."""
    kind = cells.type
    try:
        text = cells.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"column {name!r} holds {kind}, not text: write to Parquet") from error
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return text
    if guarded:
        risky, safe = (compute.match_substring_regex(text, each) for each in (_FORMULA, _HARMLESS))
        marked = compute.binary_join_element_wise("'", text, "")
        text = compute.if_else(compute.and_not(risky, safe), marked, text)
    awkward = compute.match_substring_regex(text, f"{_AWKWARD}|{delimiter}")
    if not compute.any(awkward).as_py():
        return text
    inner = compute.replace_substring(text, '"', '""')
    return compute.if_else(awkward, compute.binary_join_element_wise('"', inner, '"', ""), text)


def _lines(
    header: str, batches: Iterator[pa.RecordBatch], delimiter: str, guarded: bool
) -> Iterator[bytes]:
    """Each batch as text. Arrow's own writer would put every cell of text in quotes."""
    # The header is held back in case the first rows are refused.
    pending = f"{header}\n".encode(errors="replace")
    for batch in filter(len, batches):
        columns = zip(batch.schema.names, batch.columns, strict=True)
        cells = [as_text(name, column, delimiter, guarded) for name, column in columns]
        lines = compute.binary_join_element_wise(*cells, delimiter)
        whole = compute.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        yield b"".join([pending, whole[0].as_buffer(), b"\n"])
        pending = b""


def _text(file: BinaryIO, packed: bool, parts: Iterator[bytes]) -> None:
    with gzip.GzipFile("", "wb", 3, file, mtime=0) if packed else nullcontext(file) as sink:
        for part in parts:
            if file.isatty():  # Where a control character would be obeyed, it is spelt out.
                text = part.decode().replace("\r\n", "\n")
                part = _CONTROL.sub(lambda code: ascii(code[0])[1:-1], text).encode()
            sink.write(part)
            file.flush()


def _parquet(file: BinaryIO, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
    with parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _numpy(file: BinaryIO, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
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
