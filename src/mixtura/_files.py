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


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once the block has succeeded."""
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a pipe cannot be replaced, and a folder fails here with the right error.
        with io.BufferedWriter(_WithoutDescriptor(os.fspath(path), "w")) as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    temporary = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.part")
    try:
        with _WithoutDescriptor(os.fspath(temporary), "x+") as raw, io.BufferedRandom(raw) as file:
            yield file
            file.flush()
            raw.sync()
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
