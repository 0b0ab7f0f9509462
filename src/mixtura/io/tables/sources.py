"""Turning whatever a user passes as data into a Source."""

import copy
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mixtura.core.categories import recoded
from mixtura.core.coreset.value import Coreset
from mixtura.core.schema import Roles, Schema
from mixtura.io.tables.chunks import Chunk, Shard, Source, Weights, checked, copy_of, cut
from mixtura.io.tables.frames import arrange, as_chunk, is_blank, is_lazy, is_tensor
from mixtura.io.tables.reader import chunk_rows

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

_ANY = Roles()


def is_source(data: object) -> bool:
    """Whether `data` is something other than one table in memory."""
    if isinstance(data, Source | Coreset) or is_paths(data) or is_dask(data) or is_lazy(data):
        return True
    if isinstance(data, list | tuple):
        return bool(data) and (_is_table(data[0]) or _is_pair(data[0]) or _is_batch(data[0]))
    in_memory = isinstance(data, Mapping | bytes | range) or any(
        hasattr(data, name) for name in ("__array__", "shape")
    )
    return isinstance(data, Iterable) and not in_memory


def is_paths(data: object) -> bool:
    """Whether this is a path, or a list of them."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], str | os.PathLike)
    return isinstance(data, str | os.PathLike)


def is_dask(data: object) -> bool:
    """Whether this is a Dask collection."""
    return hasattr(data, "__dask_graph__") and hasattr(data, "to_delayed")


def _is_table(data: object) -> bool:
    return is_lazy(data) or len(getattr(data, "shape", ())) == 2


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and _is_table(item[0])


def _is_batch(item: object) -> bool:
    """Whether this is what a DataLoader makes of a data set of tuples: ``[x]`` or ``[x, y]``."""
    return isinstance(item, list) and bool(item) and is_tensor(item[0]) and item[0].ndim > 1


def as_source(
    data: Any,
    sample_weight: Weights = None,
    *,
    client: "Client | None" = None,
    roles: Roles = _ANY,
    sides: Mapping[str, Any] | None = None,
) -> Source:
    """A Source of an array, a frame, paths, chunks, a Dask collection or a coreset.

    Its rows hold the columns that `roles` asks for. Those of a Dask collection may end with the
    values that `sides` has for the roles "label" and "error".
    """
    if isinstance(data, Iterator):  # Such as Path.glob's.
        head = list(islice(data, 1))
        data = [*head, *data] if is_paths(head) else chain(head, data)
    source: Source
    if isinstance(data, Source | Coreset) and sample_weight is not None:
        raise ValueError("a coreset or an opened table brings its own weights: drop sample_weight")
    if sides and not is_dask(data):
        role = next(iter(sides))
        raise ValueError(
            f"with files, chunks or lazy frames, name the columns that hold the {role}s"
        )
    if isinstance(data, Source):
        source = data
    elif isinstance(data, Coreset):
        data = data.assigned(roles)
        source = ArraySource(data.points, data.weights, schema=data.schema)
    elif is_paths(data):
        from mixtura.io.tables.file_source import open_paths

        source = open_paths(data, sample_weight, roles)
    elif is_dask(data):
        from mixtura.io.tables.dask_source import DaskSource

        source = DaskSource(data, sample_weight, roles, sides or {}, on_cluster=client is not None)
    elif is_source(data) and not is_lazy(data):
        source = IterableSource(data, sample_weight, roles)
    else:
        source = ArraySource(data, sample_weight, roles)
    if client is not None:
        if not hasattr(client, "submit"):
            raise ValueError(f"client must be a dask.distributed.Client, not {client!r}")
        source = copy.copy(source) if source.rereadable else source
        source.client = client
    opened = isinstance(data, Source) or is_paths(data)
    return _Assigned(source, roles) if opened and (roles.features or roles.side) else source


def rereadable(source: Source) -> Source:
    """A source that can be read again: itself, or else its rows in memory."""
    if source.rereadable:
        return source
    if (chunk := source.collect()) is None:
        raise ValueError(
            "the rows must be read again, which an iterator or a pipe of over 1 GiB does not allow"
        )
    return ArraySource(*chunk, schema=source.schema)


def twice(
    data: Any, weights: Weights, categories: tuple[str, ...] | None = None
) -> tuple[Any, Weights]:
    """Data that is to be read more than once, and its weights. A stream is held in memory."""
    paths = [data] if isinstance(data, str | os.PathLike) else data if is_paths(data) else []
    piped = any(path == "-" or Path(path).is_fifo() for path in paths)
    if piped or isinstance(data, Iterator) or not getattr(data, "rereadable", True):
        return rereadable(as_source(data, weights, roles=Roles(categories=categories))), None
    # A second run of a query might give the rows in another order.
    return data.collect() if is_lazy(data) else data, weights


class _Assigned(Source):
    """An open source with its columns in other roles, or in another order."""

    def __init__(self, source: Source, roles: Roles) -> None:
        self.schema, positions = source.schema.reassigned(roles)
        self._order = positions
        same = positions == list(range(source.n_features))
        self._source, self._positions = source, None if same else positions
        self.n_rows, self.rereadable, self.client = source.n_rows, source.rereadable, source.client

    def _read(self) -> Iterator[Chunk]:
        return self._arranged(self._source.chunks)

    def shards(self) -> "Sequence[Shard | Delayed] | None":
        shards = self._source.shards()
        if shards is None or (self._positions is None and not self.schema.worded):
            return shards
        # Only files give shards whose columns are still to be arranged.
        return [Shard(s.number, partial(self._arranged, s.read)) for s in shards]

    def _arranged(self, read: Callable[[], Iterable[Chunk]]) -> Iterator[Chunk]:
        for rows, weights in read():
            rows = rows if self._positions is None else rows.take(self._positions, axis=1)
            if self.schema.worded:  # The source may be learning its words as it goes.
                rows = recoded(rows, self._source.schema.cells.at(self._order), self.schema)
            yield rows, weights


class ArraySource(Source):
    """One array or frame. A memory map is converted and checked a chunk at a time.

    `schema` describes an array whose columns are known already.
    """

    def __init__(
        self, data: Any, weights: Weights, roles: Roles = _ANY, schema: Schema | None = None
    ) -> None:
        own, rows, weights = arrange(data, weights, roles)
        self.schema, self.n_rows = schema or own, len(rows)
        if weights is not None and np.shape(weights) != (len(rows),):
            raise ValueError(
                f"there are {len(rows)} rows, but the weights have shape {np.shape(weights)}"
            )
        self._data = rows, None if weights is None else np.asarray(weights)
        self._sent: list[Future] | None = None

    def _read(self) -> Iterator[Chunk]:
        step = chunk_rows(self.n_features)
        for start in range(0, len(self._data[0]), step):
            yield checked(*cut(self._data, start, start + step), self.schema, start)

    def _portable_chunks(self) -> "Iterable[Chunk | Future]":
        if self.client is None:
            return self.chunks()
        if self._sent is None:
            # Unlike scattered data, a task's result is made again if its worker dies.
            self._sent = [self.client.submit(tuple, chunk, pure=False) for chunk in self.chunks()]
        return self._sent


class IterableSource(Source):
    """Arrays, frames, batches or ``(rows, weights)`` pairs. An iterator can be read only once."""

    def __init__(self, items: Iterable[object], weights: Weights, roles: Roles) -> None:
        if not isinstance(weights, str | None):
            raise ValueError(
                "with chunks, sample_weight must be the name of a column; "
                "or give each chunk as a pair, (rows, weights)"
            )
        self._items, self._weights, self._roles = items, weights, roles
        loading = sys.modules.get("torch.utils.data")
        self._loader = loading is not None and isinstance(items, loading.DataLoader)
        self.rereadable = not isinstance(items, Iterator)
        # Looking at the first chunk begins the first pass, in case there can be no second.
        rest, head = iter(items), []
        for item in rest:
            head.append(item)
            if not is_blank(self._split(item)[0]):
                break
        else:
            raise ValueError("there are no chunks of rows")
        second: Any = self._split(item)[1]
        if is_tensor(second) and not second.is_floating_point():
            message = "a tuple is (rows, weights): if its integers are labels, yield the rows alone"
            warnings.warn(message, stacklevel=1)
        self.schema = self._convert(item, len(head))[0]
        self._roles = replace(roles, features=self.schema)
        self._begun: Iterable[object] | None = chain(head, rest)
        self._first_count: int | None = None

    def _split(self, item: Any) -> tuple[Any, Weights]:
        # What follows the rows in a batch is their targets, even if it was collated as a tuple.
        if _is_batch(item) or (
            self._loader and isinstance(item, list | tuple) and item and _is_table(item[0])
        ):
            return item[0], self._weights
        return item if _is_pair(item) else (item, self._weights)

    def _convert(self, item: object, number: int) -> tuple[Schema, Chunk]:
        try:
            schema, chunk = as_chunk(*self._split(item), self._roles)
        except ValueError as error:
            raise ValueError(f"chunk {number}: {error}") from error
        # A generator may fill one buffer again and again.
        return schema, chunk if isinstance(self._items, Sequence) else copy_of(chunk)

    def _read(self) -> Iterator[Chunk]:
        items, self._begun = self._begun or self._items, None
        count = 0
        for number, item in enumerate(items, 1):
            schema, chunk = self._convert(item, number)
            if self.schema.worded:  # With any new words.
                self.schema = self.schema.with_levels(range(len(schema.features)), schema)
                self._roles = replace(self._roles, features=self.schema)
            count += len(chunk[0])
            yield chunk
        if self._first_count not in (None, count):
            raise ValueError(
                f"the chunks had {self._first_count} rows on one pass and {count} on the next: "
                "pass iter(chunks) if they can be read only once"
            )
        self._first_count = count
