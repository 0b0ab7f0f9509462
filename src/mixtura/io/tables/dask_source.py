"""Dask arrays and frames as a Source. Each block of rows is a shard."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import dask
import numpy as np
from dask.delayed import Delayed
from dask.optimization import cull
from dask.typing import Key
from dask.utils import get_default_shuffle_method

from mixtura.io.tables.chunks import Chunk, Shard, Source, Weights, rechunk
from mixtura.io.tables.frames import as_chunk, column_names, feature_names
from mixtura.io.tables.reader import chunk_rows

if TYPE_CHECKING:
    from dask.array import Array
    from dask.dataframe import DataFrame, Series
    from distributed import Client

Collection: TypeAlias = "Array | DataFrame | Series"

_PROBES = 16


class DaskSource(Source):
    """`weights` is the name of a frame's column, or an array or series with the same rows."""

    def __init__(
        self, data: Collection, weights: "Weights | Collection", on_cluster: bool = False
    ) -> None:
        _check_table(data)
        self.names = feature_names(data, weights)
        self.n_features = int(data.shape[1]) - isinstance(weights, str)
        if hasattr(data, "rechunk"):
            data = data.rechunk({1: -1})
            self.n_rows = None if np.isnan(data.shape[0]) else int(data.shape[0])
        # Unless the client is its default, Dask would shuffle through one machine's files, which
        # on a cluster can lose rows without an error.
        by_files = on_cluster and get_default_shuffle_method() == "disk"
        with dask.config.set({"dataframe.shuffle.method": "tasks"} if by_files else {}):
            blocks = _blocks(data)
            pairs = zip(blocks, _weight_blocks(data, weights, len(blocks)), strict=True)
        hold = dask.delayed(partial(_hold, self.names, self.n_features))
        self._shards = [hold(number, *pair) for number, pair in enumerate(pairs)]
        self._separate: dict[Client | None, list[Delayed]] = {}

    def shards(self) -> Sequence[Delayed]:
        if self.client not in self._separate:
            self._separate[self.client] = _separated(self._shards, self.client)
        return self._separate[self.client]

    def _read(self) -> Iterator[Chunk]:
        for shard in self.shards():
            yield from shard.compute(scheduler=self.client).read()


def map_rows(
    function: Callable[[np.ndarray], np.ndarray], data: Collection, names: Sequence[str]
) -> "Array":
    """`function` of each block's rows, lazily. Of a frame, it gets the columns in `names`."""
    _check_table(data)
    if names and (own := column_names(data)):
        if absent := [name for name in names if name not in own]:
            raise ValueError(f"the data lacks the columns {absent}, which the model was fitted on")
        data = data[list(names)]
    is_array = hasattr(data, "rechunk")
    empty = np.empty((0, data.shape[1]), data.dtype) if is_array else data._meta
    rows = as_chunk(empty, None, None, None)[0]
    # A trial on one row gives the result's type and shape, and raises what every block would.
    meta = function(np.zeros((1, rows.shape[1]), rows.dtype))[:0]
    task = partial(_map_block, function, meta)
    if not is_array:
        return data.map_partitions(task, meta=meta, enforce_metadata=False)
    chunks, dropped = (data.chunks[0], *meta.shape[1:]), [1] * (meta.ndim == 1)
    return data.rechunk({1: -1}).map_blocks(task, chunks=chunks, drop_axis=dropped, meta=meta)


def _map_block(
    function: Callable[[np.ndarray], np.ndarray], meta: np.ndarray, block: object
) -> np.ndarray:
    parts = [function(rows) for rows, _ in _pieces(*as_chunk(block, None, None, None))]
    return np.concatenate([meta, *parts], dtype=meta.dtype)


def _check_table(data: Collection) -> None:
    if getattr(data, "ndim", None) != 2:
        raise ValueError("a Dask collection must be a 2-D array or a DataFrame")


def _separated(shards: list[Delayed], client: "Client | None") -> list[Delayed]:
    """The same values, with the work that many of them share done once, and kept.

    Each block of ``x - x.mean(0)`` would otherwise load all of `x` for the mean. Computing the
    blocks together would not do: Dask would hold every one until it had the mean.
    """
    graph = dict(dask.delayed(shards).__dask_graph__())
    probes = shards[:: max(1, len(shards) // _PROBES)]

    def popular(tasks: dict[Key, object]) -> set[Key]:
        uses = Counter(key for shard in probes for key in cull(tasks, [shard.key])[0])
        return {key for key, count in uses.items() if count > max(1, len(probes) // 4)}

    shared = popular(graph)
    # The blocks of `x` are shared only through the mean, so they drop out once that is known.
    kept = [Delayed(key, graph) for key in popular(graph | dict.fromkeys(shared))]
    if not kept:
        return shards
    for done in dask.persist(*kept, scheduler=client):
        graph.update(done.__dask_graph__())
    return [Delayed(shard.key, cull(graph, [shard.key])[0]) for shard in shards]


def _blocks(collection: Collection) -> list[Delayed]:
    blocks = collection.to_delayed()
    return blocks.ravel().tolist() if isinstance(blocks, np.ndarray) else blocks


def _weight_blocks(data: Collection, weights: Any, count: int) -> list[Delayed | str | None]:
    if isinstance(weights, str | None):
        return [weights] * count
    if hasattr(data, "rechunk") and not np.isnan(data.shape[0]):
        from dask import array

        weights = array.asarray(weights)
        if weights.shape != data.shape[:1]:
            raise ValueError(
                f"there are {data.shape[0]} rows, but the weights have shape {weights.shape}"
            )
        weights = weights.rechunk(data.chunks[:1])
    if not hasattr(weights, "to_delayed") or weights.npartitions != count:
        raise ValueError("sample_weight must name a column, or have the same partitions as X")
    return _blocks(weights)


def _hold(
    names: Sequence[str] | None, width: int, number: int, block: object, weights: Weights
) -> Shard:
    try:
        rows, weights = as_chunk(block, weights, names, width)
    except ValueError as error:
        raise ValueError(f"partition {number}: {error}") from error
    return Shard(number, partial(_pieces, rows, weights))


def _pieces(rows: np.ndarray, weights: np.ndarray | None) -> Iterator[Chunk]:
    return rechunk([(rows, weights)], chunk_rows(rows.shape[1]))
