"""Rows of any origin and number, as a sequence of chunks."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mixtura._parallel import ordered_map
from mixtura._progress import Progress, silent
from mixtura.core.schema import Schema

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

T = TypeVar("T")
#: A weight for each row, or the name of their column.
Weights: TypeAlias = ArrayLike | str | None
#: Whatever `as_source` reads: an array, a frame, paths, chunks, a Dask collection or a coreset.
Data = Any
#: C-contiguous float32 or float64 rows with NaN for missing cells, and their weights if any.
Chunk = tuple[np.ndarray, np.ndarray | None]

_COLLECT_BYTES = 1 << 30


@dataclass(frozen=True)
class Shard:
    """A piece of a source that another process can read: small, and it pickles."""

    number: int
    read: Callable[[], Iterable[Chunk]]


class Source(ABC):
    """A table that is read a chunk at a time. A row holds the `cells` of its schema."""

    schema: Schema
    n_rows: int | None = None
    rereadable = True
    client: "Client | None" = None
    _unread: Iterator[Chunk] | None = None
    _spent = False

    @property
    def names(self) -> tuple[str, ...] | None:
        """The features' names, if they have any."""
        return self.schema.names

    @property
    def n_features(self) -> int:
        """The length of a row, with any labels or errors."""
        return len(self.schema.cells)

    @abstractmethod
    def _read(self) -> Iterable[Chunk]:
        """Every chunk, in order."""

    def shards(self) -> "Sequence[Shard | Delayed] | None":
        """The source as Shards, or Dask values of them. None if only this process can read it."""
        return None

    def chunks(self) -> Iterator[Chunk]:
        """Every chunk that has rows, in order."""
        if self._unread is not None:
            unread, self._unread = self._unread, None
            return unread
        if self._spent:
            raise ValueError("this stream has been read already, and cannot be read again")
        self._spent = not self.rereadable
        return (chunk for chunk in self._read() if len(chunk[0]))

    def collect(self, progress: Progress = silent) -> Chunk | None:
        """All the rows, or None if they take over 1 GiB. A stream loses nothing by the attempt."""
        if (self.n_rows or 0) * self.n_features * 4 > _COLLECT_BYTES:
            return None
        held: list[Chunk] = []
        count, size, chunks = 0, 0, self.chunks()
        for chunk in chunks:
            held.append(chunk)
            count, size = count + len(chunk[0]), size + chunk[0].nbytes
            progress("Reading rows", count, self.n_rows)
            if size > _COLLECT_BYTES:
                if not self.rereadable:
                    self._unread = chain(_drain(held), chunks)
                return None
        if not held:
            raise ValueError("the table has no rows")
        return join(held)

    def total(self, function: Callable[..., T], *, n_jobs: int | None = None) -> T:
        """The sum of ``function(rows, weights)`` over the chunks, in a fixed order."""
        shards = None if self.client is None else self.shards()
        task: Callable[..., T | None]
        if shards is None:
            task, items = functools.partial(_on_chunk, function), self._portable_chunks()
        else:
            task, items = functools.partial(_on_shard, function), shards
        total = _sum(ordered_map(task, items, n_jobs=n_jobs, client=self.client))
        if total is None:
            raise ValueError("the table has no rows")
        return total

    def _portable_chunks(self) -> "Iterable[Chunk | Future]":
        return self.chunks()


def _drain(chunks: list[Chunk]) -> Iterator[Chunk]:
    chunks.reverse()
    while chunks:
        yield chunks.pop()


def _sum(terms: Iterable[T | None]) -> T | None:
    present = (term for term in terms if term is not None)
    return functools.reduce(operator.add, present, next(present, None))


def _on_chunk(function: Callable[..., T], chunk: Chunk) -> T:
    return function(*chunk)


def _on_shard(function: Callable[..., T], shard: Shard) -> T | None:
    return _sum(function(*chunk) for chunk in shard.read() if len(chunk[0]))


def read_here(shard: "Shard | Delayed") -> Shard:
    """A shard that this process can read, computed first if it is a Dask value."""
    return shard if isinstance(shard, Shard) else shard.compute()


def join(chunks: Sequence[Chunk]) -> Chunk:
    """One chunk of all these rows. Rows that had no weights get the weight 1 if others have."""
    if len(chunks) == 1:
        return chunks[0]
    rows = np.concatenate([part for part, _ in chunks])
    if all(weights is None for _, weights in chunks):
        return rows, None
    return rows, np.concatenate([np.ones(len(x)) if w is None else w for x, w in chunks])


def cut(chunk: Chunk, start: int, stop: int | None) -> Chunk:
    """A view of some of a chunk's rows."""
    rows, weights = chunk
    return rows[start:stop], None if weights is None else weights[start:stop]


def rechunk(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """The same rows in chunks of exactly `size`, but for the last."""
    held: list[Chunk] = []
    count = 0
    for chunk in chunks:
        while count + len(chunk[0]) >= size:
            yield join([*held, cut(chunk, 0, size - count)])
            chunk, held, count = cut(chunk, size - count, None), [], 0
        if len(chunk[0]):
            held.append(chunk)
            count += len(chunk[0])
    if held:
        yield join(held)


def copy_of(chunk: Chunk) -> Chunk:
    """A chunk that shares no memory with this one."""
    rows, weights = chunk
    return rows.copy(), None if weights is None else weights.copy()


def checked(
    rows: np.ndarray, weights: ArrayLike | None, schema: Schema | None, before: int = 0
) -> Chunk:
    """A Chunk of these rows, which come after `before` others, or an error that names the row."""
    single = rows.dtype.kind == "f" and rows.dtype.itemsize <= 4
    rows = np.ascontiguousarray(rows, np.float32 if single else np.float64)
    if np.isinf(rows).any():
        row, column = np.argwhere(np.isinf(rows))[0]
        label = repr(schema.columns[column].name) if schema and schema.named else column + 1
        raise ValueError(f"row {before + row + 1}, column {label} is infinite")
    if weights is None:
        return rows, None
    weights = np.ascontiguousarray(weights, np.float64)
    if weights.shape != (len(rows),):
        raise ValueError(f"there are {len(rows)} rows, but the weights have shape {weights.shape}")
    bad = ~((weights >= 0) & (weights < np.inf))
    if bad.any():
        row = bad.argmax()
        fault = "negative" if weights[row] < 0 else "infinite" if weights[row] > 0 else "NaN"
        raise ValueError(f"the weight of row {before + row + 1} is {fault}")
    return rows, weights
