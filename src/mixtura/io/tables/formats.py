"""Finding table files, and opening each by what its first bytes say it is."""

import bz2
import errno
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pyarrow as pa

from mixtura._files import PathLike
from mixtura.io.tables.binary import NumpyFile, ParquetFile
from mixtura.io.tables.grid import TextOptions
from mixtura.io.tables.partitions import with_partitions
from mixtura.io.tables.reader import TableFile
from mixtura.io.tables.text import TextFile
from mixtura.io.tables.workbook import OLD_EXCEL, ZIP, open_sheet

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

STDIN = "-"
_COMPRESSIONS: dict[bytes, Callable[[io.BufferedReader], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_SIGNATURE_BYTES = 8
_PARQUET, _NUMPY = b"PAR1", b"\x93NUMPY"
#: What marks the folder of a table whose files still hold the rows that its log has deleted.
_LOGS = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json": "an Iceberg",
}
# Arrow passes these on from its threads, its codecs and Thrift as errors of other classes.
_NO_MEMORY = re.compile("launch worker thread|bad_alloc|(out of|not enough) memory", re.IGNORECASE)


def find_tables(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """The files that these paths, folders and glob patterns name. Matches are sorted."""
    found, named = [], []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.path.expanduser(given)
        if path == STDIN or os.path.exists(path):
            matches = [path]
        elif "://" in path:
            raise ValueError(f"{path} is a URL: download it, or read it with Dask")
        else:
            matches = glob.glob(path, recursive=True)
        if not matches:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        files = {file for match in matches for file in _files_under(match)}
        if not files:
            raise ValueError(f"{path} holds no files")
        found += sorted(files, key=_natural)
        named.append(path)
    if not found:
        raise ValueError("no table was given")
    if len(found) > 1 or found != named:  # One file that is named is read as it is.
        _refuse_logged_tables(found)
    return found


def _refuse_logged_tables(files: list[str]) -> None:
    folders = {Path(os.path.abspath(file)).parent for file in files}
    for folder in {above for own in folders for above in (own, *own.parents)}:
        for pattern, kind in _LOGS.items():
            if glob.glob(pattern, root_dir=folder):
                raise ValueError(
                    f"{folder} is {kind} table, whose files also hold deleted rows: "
                    "read it with its own library, and pass the frame or save it as Parquet"
                )


def root_of(paths: Iterable[PathLike]) -> str:
    """The deepest folder that holds all that these paths and glob patterns can name."""
    folders = [os.path.abspath(os.path.expanduser(path)) for path in paths]
    for i, folder in enumerate(folders):
        while not os.path.isdir(folder) and folder != os.path.dirname(folder):
            folders[i] = folder = os.path.dirname(folder)
    one_drive = len({Path(folder).anchor for folder in folders}) == 1
    return os.path.commonpath(folders) if one_drive else ""


def _files_under(path: str) -> Iterator[str]:
    if path == STDIN or not os.path.isdir(path):
        yield path
        return
    for name in os.listdir(path):
        # Spark and Dask leave _SUCCESS, _metadata and hidden checksums beside their data.
        # Excel leaves ~$name beside a workbook that is open.
        if not name.startswith((".", "_", "~$")):
            yield from _files_under(os.path.join(path, name))


def _natural(path: str) -> tuple[list[int | str], str]:
    """A sort key that puts part.2 before part.10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path


def is_stream(path: str) -> bool:
    """Whether this is standard input or a pipe, which can be read only once."""
    return path == STDIN or not os.path.isfile(path)


def shown_name(path: str) -> str:
    """What messages call a file."""
    return "standard input" if path == STDIN else path


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Put the file's name in front of whatever goes wrong in reading it."""
    try:
        yield
    except (EOFError, MemoryError, OSError, lzma.LZMAError, zlib.error, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise OSError(error.errno, error.strerror, name) from error
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            raise MemoryError(f"{name}: {error}".removesuffix(": ")) from error
        if isinstance(error, NotImplementedError):
            raise ValueError(f"{name}: it holds what Arrow cannot read ({error})") from error
        raise ValueError(f"{name}: it is damaged or cut short ({error})") from error
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name}: it is not text in {error.encoding}: set the encoding option, "
            "as in --encoding cp1252"
        ) from error
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


@contextmanager
def open_file(path: str, name: str, options: TextOptions) -> Iterator[TableFile]:
    """Open a table of any format."""
    with ExitStack() as stack:
        with blamed_on(name):
            raw = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
            stream = stack.enter_context(_Peekable.around(cast(io.BufferedReader, raw)))
            packed = next(filter(stream.peek().startswith, _COMPRESSIONS), None)
            if packed:
                stream = _Peekable.around(stack.enter_context(_COMPRESSIONS[packed](stream)))
            start = stream.peek()
            file: TableFile
            if start.startswith((ZIP, OLD_EXCEL)):
                if packed or is_stream(path):
                    raise ValueError("a workbook cannot be piped in or compressed whole")
                file = open_sheet(os.path.abspath(path), name, options)
            elif not start.startswith((_PARQUET + b"\x15", _NUMPY)) and not _is_parquet(
                path, start
            ):
                file = TextFile(stream, name, options)
            elif packed or is_stream(path):
                raise ValueError("Parquet and NumPy files cannot be piped in or compressed whole")
            elif start.startswith(_NUMPY):
                file = NumpyFile(path)
            else:
                file = ParquetFile(stack.enter_context(pa.OSFile(path)))
        if not is_stream(path):
            file = with_partitions(file, path)
            file.reopen = partial(open_file, path, name, options)
        yield file


@contextmanager
def open_lines(path: str, encoding: str | None) -> Iterator[Iterator[str]]:
    """The lines of a text file, with their own ends."""
    with open(path, "rb") as raw:
        packed = next(filter(raw.peek(_SIGNATURE_BYTES).startswith, _COMPRESSIONS), None)
        stream = cast(io.BufferedReader, _COMPRESSIONS[packed](raw)) if packed else raw
        with io.TextIOWrapper(stream, encoding, newline="") as text:
            yield text


def _is_parquet(path: str, start: bytes) -> bool:
    # A text table may well begin with a column named PAR1.
    return start.startswith(_PARQUET) and path.lower().endswith((".parquet", ".pq"))


class _Peekable(io.RawIOBase):
    """A stream, left open, whose signature one read gives even if a pipe gives less."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream

    @classmethod
    def around(cls, stream: io.BufferedIOBase) -> io.BufferedReader:
        return io.BufferedReader(cls(stream), 1 << 16)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        # One system call at a time, so that Ctrl-C is noticed before the next one blocks.
        view, count = memoryview(buffer), 0
        while count < min(len(view), _SIGNATURE_BYTES):
            if not (more := self._stream.readinto1(view[count:])):
                break
            count += more
        return count
