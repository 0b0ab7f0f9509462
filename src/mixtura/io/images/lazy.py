"""Pages that are not all in memory at once."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


class LazyPages(Sequence[Any]):
    """`count` pages of one size, each of which is read when it is asked for."""

    def __init__(self, count: int, read: Callable[[int], Any]) -> None:
        self._count, self._read = count, read

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._read(range(self._count)[index])


class Spool:
    """Pages that arrive in any order, kept in a nameless file in `folder`."""

    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._offsets: dict[int, int] = {}
        weakref.finalize(self, self._file.close)

    def __setitem__(self, index: int, page: object) -> None:
        self._offsets[index] = self._file.seek(0, 2)
        pickle.dump(page, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)
