"""Dask arrays and frames as a Source. Each block of rows is a shard."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import dask
import numpy as np
from dask.delayed import Delayed
from dask.optimization import cull
from dask.typing import Key
from dask.utils import get_default_shuffle_method

from mixtura.core.categories import MOST_LEVELS, with_categories
from mixtura.core.frames import as_frame
from mixtura.core.schema import Column, Roles, Schema
from mixtura.io.tables.chunks import Chunk, Shard, Source, Weights, rechunk
from mixtura.io.tables.frames import arrange, as_chunk, side_cells, weighted, with_side
from mixtura.io.tables.reader import chunk_rows

if TYPE_CHECKING:
    from dask.array import Array
    from dask.dataframe import DataFrame, Series
    from distributed import Client

Collection: TypeAlias = "Array | DataFrame | Series"

_PROBES = 16
# The tasks that mark a shuffle through files or between workers. Both give another order each run.
_SHUFFLES = ("zpartd-", "shuffle-barrier-")


class DaskSource(Source):
    """`weights` is the name of a frame's column. It may also be values for the same rows, as
    those of the roles "label" and "error" in `sides` are.
    """

    def __init__(
        self,
        data: Collection,
        weights: "Weights | Collection",
        roles: Roles,
        sides: Mapping[str, Any],
        on_cluster: bool = False,
    ) -> None:
        data, roles = _as_table(data), weighted(roles, weights)
        if roles.categories is not None and roles.features is None and not _is_array(data):
            roles = replace(roles, features=_with_categories(data, roles))
            self.schema = roles.features or Schema(())
        else:
            self.schema = arrange(_sample(data), None, roles)[0]
        roles = replace(roles, features=self.schema, categories=None)
        others = {"weight": None if isinstance(weights, str) else weights}
        for role, side in sides.items():
            features = self.schema.features
            lazy = dask.is_dask_collection(side)
            known = _sample(side) if lazy else side
            cells = side_cells(known, len(known), role, features, _in_order(data, features))
            others[role] = side if lazy else cells
            self.schema = self.schema.plus([Column("", role=role)] * cells.shape[1])
        if _is_array(data):
            self.n_rows = None if np.isnan(data.shape[0]) else int(data.shape[0])
        else:
            data = _needed(data, self.schema)
        # Unless the client is its default, Dask would shuffle through one machine's files, which
        # on a cluster can lose rows without an error.
        by_files = on_cluster and get_default_shuffle_method() == "disk"
        with dask.config.set({"dataframe.shuffle.method": "tasks"} if by_files else {}):
            blocks = _together(data, others)
        hold = dask.delayed(partial(_hold, roles, tuple(sides)))
        self._shards = [hold(number, block) for number, block in enumerate(blocks)]
        self._separate: dict[Client | None, list[Delayed]] = {}

    def shards(self) -> Sequence[Delayed]:
        if self.client not in self._separate:
            self._separate[self.client] = _separated(self._shards, self.client)
        return self._separate[self.client]

    def _read(self) -> Iterator[Chunk]:
        for shard in self.shards():
            yield from shard.compute(scheduler=self.client).read()


def map_rows(
    function: Callable[[np.ndarray], np.ndarray],
    data: Collection,
    roles: Roles,
    names: Sequence[str] | None = None,
) -> Collection:
    """`function` of the cells that `roles` asks for in each block, lazily.

    A frame gives a series, or a frame whose columns have these `names`. An array would be a graph
    of its own, and so would not follow the frame's rows through a shuffle or a projection.
    """
    data = _as_table(data)
    found, (rows, _) = as_chunk(_sample(data), None, roles)
    # A trial on one row gives the result's type and shape, and raises what every block would.
    meta = function(np.zeros((1, rows.shape[1]), rows.dtype))[:0]
    task = partial(_map_block, function, roles, meta)
    if _is_array(data):
        chunks, dropped = (data.chunks[0], *meta.shape[1:]), [1] * (meta.ndim == 1)
        return data.map_blocks(task, chunks=chunks, drop_axis=dropped, meta=meta)
    data = _needed(data, found)
    empty = _indexed(lambda _: meta, names, data._meta)
    return data.map_partitions(partial(_indexed, task, names), meta=empty, enforce_metadata=False)


def map_values(function: Callable[[np.ndarray], np.ndarray], values: Collection) -> Collection:
    """`function`, which gives an integer for each value, of a column."""
    if _is_array(values):
        return values.map_blocks(function, meta=np.empty((0,) * values.ndim, int))
    task = partial(_indexed, partial(_on_values, function), None)
    return values.map_partitions(task, meta=(None, int))


def _on_values(function: Callable[[np.ndarray], np.ndarray], block: object) -> np.ndarray:
    return function(np.asarray(block).ravel())


def _map_block(
    function: Callable[[np.ndarray], np.ndarray], roles: Roles, meta: np.ndarray, block: object
) -> np.ndarray:
    parts = [function(rows) for rows, _ in _pieces(*as_chunk(block, None, roles)[1])]
    return np.concatenate([meta, *parts], dtype=meta.dtype)


def _indexed(task: Callable[[Any], np.ndarray], names: Sequence[str] | None, block: Any) -> Any:
    import pandas as pd

    values = task(block)
    if values.ndim == 1:
        return pd.Series(values, block.index)
    return pd.DataFrame(values, block.index, names)


def _is_array(data: object) -> bool:
    return hasattr(data, "rechunk")


def _as_table(data: Collection) -> Collection:
    """A frame, or an array whose blocks hold whole rows."""
    if not _is_array(data):
        data = data.to_frame() if getattr(data, "ndim", None) == 1 else data
    if getattr(data, "ndim", None) != 2:
        raise ValueError("a Dask collection must be a 2-D array or a DataFrame")
    return data.rechunk({1: -1}) if _is_array(data) else data


def _sample(data: Any) -> Any:
    """The same columns with no rows."""
    if _is_array(data):
        return np.empty((0, *data.shape[1:]), data.dtype)
    # Only their cells can tell whether objects, or categories yet unknown, are numbers.
    meta = data._meta if data.ndim == 2 else data._meta.to_frame()
    untold = [n for n, kind in meta.dtypes.items() if str(kind) in ("object", "category")]
    return meta.astype(dict.fromkeys(untold, float))


def _with_categories(data: "DataFrame", roles: Roles) -> Schema:
    """The frame's schema, from a pass over the columns that may hold words."""
    frame = as_frame(_sample(data))
    assert frame is not None
    untold = [
        j
        for j, kind in enumerate(data.dtypes)
        if str(kind) in ("object", "category") or frame.schema.columns[j].type == "text"
    ]
    blocks = _blocks(data[[data.columns[j] for j in untold]]) if untold else []
    schema = frame.schema
    counts: dict[int, Counter[str]] = {}
    for block in dask.compute(*map(dask.delayed(_census), blocks)):
        for j, (kind, words) in zip(untold, block, strict=True):
            if kind == "text":
                counts.setdefault(j, Counter()).update(words)
            elif kind == "category":
                schema = schema.changed({j: replace(schema.columns[j], type=kind)})
    return with_categories(schema, counts, roles.categories or ()).assign(roles).schema


def _census(block: object) -> list[tuple[str, dict[str, int]]]:
    """Each column's type, and the counts of its words, or of enough to show that they are many."""
    frame = as_frame(block)
    assert frame is not None
    found = []
    for j, column in enumerate(frame.schema.columns):
        counts = frame.words(j).counts() if column.type == "text" else {}
        found.append((column.type, dict(islice(counts.items(), MOST_LEVELS + 1))))
    return found


def _in_order(data: Collection, features: Schema) -> bool:
    """Whether the collection has these features in their own order."""
    frame = as_frame(_sample(data))
    positions = frame.schema.match(features) if frame and features.named else []
    return positions == sorted(positions)


def _needed(frame: "DataFrame", schema: Schema) -> "DataFrame":
    """Without the columns that are not used, so that Dask need not read them."""
    unused = {column.name for column in schema.having("kept").columns}
    return frame[[name for name in frame.columns if name not in unused]] if unused else frame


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


def _together(data: Collection, others: dict[str, Any]) -> list[Delayed]:
    """For each block, its rows and then their values in each of the `others`, or None.

    They come from one graph, in which a shuffle that they share is run once.
    """
    parts = [data, *(_partitioned(data, values, role) for role, values in others.items())]
    lazy = [part for part in parts if part is not None]
    if any(map(_is_array, lazy)):
        absent = [None] * data.npartitions
        columns = [absent if part is None else _blocks(part) for part in parts]
        blocks = [dask.delayed(_group)(*group) for group in zip(*columns, strict=True)]
    else:
        # One expression, or Dask would optimise each part into a shuffle of its own.
        options = {"enforce_metadata": False, "align_dataframes": False}
        blocks = _blocks(data.map_partitions(_group, *parts[1:], meta=data._meta, **options))
    if len(lazy) > 1 and len({_n_shuffles(each) for each in [blocks, *map(_blocks, lazy)]}) > 1:
        role = next(role for role, values in others.items() if values is not None)
        raise ValueError(
            f"after a shuffle, Dask may give the rows and the {role}s in different orders: "
            "keep them in one frame, and name their column"
        )
    return blocks


def _group(*parts: object) -> tuple[object, ...]:
    return parts


def _n_shuffles(blocks: list[Delayed]) -> int:
    keys = dask.delayed(blocks).__dask_graph__()
    return sum(str(key[0] if isinstance(key, tuple) else key).startswith(_SHUFFLES) for key in keys)


def _partitioned(data: Collection, values: Any, role: str) -> "Collection | None":
    """Values for the rows of `data`, as a collection with the same blocks."""
    if values is None:
        return None
    lazy = dask.is_dask_collection(values)
    if not lazy or (_is_array(data) and not np.isnan(data.shape[0])):
        from dask import array

        lengths = _lengths(data)
        if lazy and not _is_array(values):
            values = values.to_dask_array(lengths=True)
        values = array.asarray(values if lazy else np.asarray(values))
        if values.shape[:1] != (sum(lengths),):
            raise ValueError(
                f"there are {sum(lengths)} rows, but the {role}s have shape {values.shape}"
            )
        values = values.rechunk({0: lengths})
    if _is_array(values) and values.ndim > 1:
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    if values.npartitions != data.npartitions:
        raise ValueError(f"the {role}s must be a named column, or have the same partitions as X")
    return values


def _lengths(data: Collection) -> tuple[int, ...]:
    if not _is_array(data):
        return tuple(data.map_partitions(len).compute())
    return (data.copy().compute_chunk_sizes() if np.isnan(data.shape[0]) else data).chunks[0]


def _hold(roles: Roles, side_roles: Sequence[str], number: int, block: tuple[Any, ...]) -> Shard:
    data, weights, *sides = block
    try:
        schema, (rows, weights) = as_chunk(data, weights, roles)
        for role, side in zip(side_roles, sides, strict=True):
            beside = side_cells(side, len(rows), role, schema.features)
            rows = with_side(rows, beside, role, len(schema.features))
    except ValueError as error:
        raise ValueError(f"partition {number}: {error}") from error
    return Shard(number, partial(_pieces, rows, weights))


def _pieces(rows: np.ndarray, weights: np.ndarray | None) -> Iterator[Chunk]:
    return rechunk([(rows, weights)], chunk_rows(rows.shape[1]))
