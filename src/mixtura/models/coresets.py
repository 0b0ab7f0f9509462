"""Building a coreset of any source, on threads or on a Dask cluster."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from mixtura._checks import Seed, check_count, generator
from mixtura._parallel import limited_threads, ordered_map
from mixtura._progress import Progress, silent
from mixtura.core.coreset.tree import CoresetPlan, MergeTree
from mixtura.core.coreset.value import Coreset
from mixtura.core.schema import Roles, Schema
from mixtura.io.tables.chunks import Chunk, Data, Shard, Source, Weights, read_here, rechunk
from mixtura.io.tables.sources import as_source

if TYPE_CHECKING:
    from distributed import Client

_STAGE = "Summarising rows"


def build_coreset(
    X: Data,
    size: int,
    *,
    n_components: int = 10,
    sample_weight: Weights = None,
    random_state: Seed = None,
    client: "Client | None" = None,
    n_jobs: int | None = None,
    progress: Progress | None = None,
) -> Coreset:
    """Choose `size` weighted rows on which a mixture fits almost as it does on all of `X`.

    It takes one pass, in time linear in the rows and memory logarithmic in them. Far rows and small
    clusters are favoured, and weigh less in return. The columns' units and offsets do not matter.

    Parameters
    ----------
    X : array, frame, path or paths, iterable of chunks, or Dask collection
        Rows of d numbers, with NaN for a missing cell. A chunk may be a pair, (rows, weights).
        Columns of words are kept as categories, for a `LatentClassMixture`.
    size : int
        The number of points. A table with no more rows than this is kept whole.
    n_components : int, default=10
        The size of the largest mixture that will be fitted on it.
    sample_weight : array of shape (n,) or str, optional
        The rows' weights, or the column of a frame or file that holds them.
    random_state : int or Generator, optional
    client : dask.distributed.Client, optional
        The cluster to run on. Its workers read the files themselves.
    n_jobs : int, optional
        Threads, without a client; by default one for each core. Neither changes the result.
    progress : callable, optional
        Called as (stage, rows done, total or None).

    Returns
    -------
    Coreset

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> X = np.random.default_rng(0).normal(size=(100_000, 2))
    >>> X[:3] += 50
    >>> coreset = mx.build_coreset(X, 200, n_components=2, random_state=0)
    >>> coreset.indices[:3], round(coreset.weights.sum())
    (array([0, 1, 2]), 100000)
    """
    plan = make_plan(size, n_components, random_state)
    source = as_source(X, sample_weight, client=client, roles=Roles(categories=()))
    with limited_threads(n_jobs):
        if isinstance(X, Coreset):  # Its points keep their rows in the first table.
            return finish(plan, [X], source.schema)
        return finish(plan, _reduce(plan, source, progress or silent), source.schema)


def default_size(n_components: int, n_features: int) -> int:
    """The coreset size when the user gives none: ample for a fit, and modest in memory."""
    wanted = max(20_000, 50 * n_components * n_features)
    return max(min(wanted, (1 << 22) // n_features), 10 * n_components)


def make_plan(size: int, n_components: int, random_state: Seed) -> CoresetPlan:
    """A plan from a user's arguments."""
    seed = int(generator(random_state).integers(2**53))
    return CoresetPlan(check_count(size, "size"), check_count(n_components, "n_components"), seed)


def finish(plan: CoresetPlan, pieces: Sequence[Coreset], schema: Schema) -> Coreset:
    """The final coreset of consecutive pieces."""
    if not pieces:
        raise ValueError("the table has no rows")
    union = sum(pieces[1:], pieces[0])
    if not len(union):
        raise ValueError("the weights are all zero: at least one must be positive")
    return plan.finish(union).named(schema)


def _reduce(plan: CoresetPlan, source: Source, progress: Progress) -> list[Coreset]:
    """Inner coresets that cover the source, in order."""
    done = 0
    client = source.client
    shards = source.shards()
    height = plan.block_rows(source.n_features)

    def count(coreset: Coreset) -> Coreset:
        nonlocal done
        done += coreset.n_rows
        progress(_STAGE, done, source.n_rows)
        return coreset

    several = shards is not None and len(shards) > 1
    branches: Iterable[list[Coreset]]
    if shards is not None and client is not None:
        task = partial(_reduce_shard, plan, height, several)
        branches = (list(map(count, pieces)) for pieces in ordered_map(task, shards, client=client))
    else:
        readers = [source.chunks] if shards is None else (read_here(s).read for s in shards)
        blocks = (b for i, read in enumerate(readers) for b in _blocks(i, read(), height))
        leaves = ordered_map(partial(_leaf, plan), blocks, client=client)
        branches = (
            _branch(plan, number, height, (count(leaf) for _, leaf in group), several)
            for number, group in groupby(leaves, itemgetter(0))
        )
    pieces = (piece for branch in branches for piece in branch)
    return list(MergeTree(plan, len(shards or ())).extended(pieces).nodes if several else pieces)


# The number of a branch, that of the block within it, and the block's rows.
_Block = tuple[int, int, Chunk]


def _blocks(branch: int, chunks: Iterable[Chunk], height: int) -> Iterator[_Block]:
    return ((branch, *numbered) for numbered in enumerate(rechunk(chunks, height)))


def _leaf(plan: CoresetPlan, block: _Block) -> tuple[int, Coreset]:
    branch, number, chunk = block
    return branch, plan.leaf(*chunk, branch, number)


def _branch(
    plan: CoresetPlan, number: int, height: int, leaves: Iterable[Coreset], close: bool
) -> list[Coreset]:
    """Pieces that cover one shard: at most one if it is to be merged with others."""
    tree = MergeTree(plan, number)
    pieces = []
    for leaf in leaves:
        if leaf.n_rows == height:
            tree = tree.extended([leaf])
        else:
            pieces.append(leaf)
    pieces[:0] = tree.nodes
    return [plan.close(sum(pieces[1:], pieces[0]), number)] if close and pieces else pieces


def _reduce_shard(plan: CoresetPlan, height: int, close: bool, shard: Shard) -> list[Coreset]:
    blocks = _blocks(shard.number, shard.read(), height)
    leaves = (_leaf(plan, block)[1] for block in blocks)
    return _branch(plan, shard.number, height, leaves, close)
