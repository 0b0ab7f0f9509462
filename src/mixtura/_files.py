"""Writing a file so that it is either whole or absent."""

import errno
import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def shareable(path: PathLike) -> str:
    """A path as a saved file may record it: one that leaves the working folder is only a name."""
    given = Path(path)
    return given.name if given.anchor or ".." in given.parts else os.fspath(path)


class _WithoutDescriptor(io.FileIO):
    """A file that libraries must write through Python.

    Given its descriptor, Pillow and NumPy write to that, and miss a last write that falls short.
    """

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")

    def sync(self) -> None:
        os.fsync(super().fileno())


def check_replaceable(path: PathLike) -> None:
    """Raise now what `atomic_write` would raise on opening `path` after the work."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if not _is_special(path):
        # Only a trial tells of a read-only disk, an access list or a server's own rules.
        with _stand_in(path) as (_, temporary):
            temporary.touch(exist_ok=False)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once the block has succeeded."""
    if _is_special(path):
        # A device or a pipe cannot be replaced, and a folder fails here with the right error.
        with io.BufferedWriter(_WithoutDescriptor(os.fspath(path), "w")) as stream:
            yield stream
        return
    with _stand_in(path) as (target, temporary):
        with _WithoutDescriptor(os.fspath(temporary), "x+") as raw, io.BufferedRandom(raw) as file:
            yield file
            file.flush()
            raw.sync()
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        os.replace(temporary, target)


def _is_special(path: PathLike) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _stand_in(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """The real `path`, and a temporary name beside it, which no error shows and no file keeps."""
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    temporary = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.part")
    try:
        yield target, temporary
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
