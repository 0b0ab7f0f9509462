"""A coreset of a stream of unknown length, which can be saved and resumed."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np

from mixtura._checks import Seed, check_count
from mixtura._parallel import ordered_map
from mixtura.core.coreset.tree import CoresetPlan, MergeTree
from mixtura.core.coreset.value import Coreset
from mixtura.core.schema import Roles, Schema
from mixtura.formats import pickles
from mixtura.formats.archive import Archive, prefixed
from mixtura.formats.kinds import Saveable, up_to_date
from mixtura.io.tables.chunks import Chunk, Data, Weights, copy_of, join, rechunk
from mixtura.io.tables.frames import as_chunk
from mixtura.models.coresets import default_size, finish, make_plan


class CoresetStream(Saveable):
    """A coreset of all the rows so far, in memory logarithmic in their number.

    With the same seed it is the coreset that `build_coreset` gives for those rows, however they
    were divided into chunks, and whether or not the stream was saved and opened on the way.

    Parameters
    ----------
    size : int, optional
        The number of points. By default it follows the columns and `n_components`.
    n_components : int, default=10
        The size of the largest mixture that will be fitted on it.
    random_state : int or Generator, optional

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> stream = mx.CoresetStream(300, n_components=3, random_state=0)
    >>> for chunk in np.random.default_rng(0).normal(size=(20, 1000, 2)):
    ...     stream = stream.update(chunk)
    >>> stream.coreset()
    <Coreset of 300 points in 2 dimensions, for 20,000 rows>
    """

    def __init__(
        self, size: int | None = None, *, n_components: int = 10, random_state: Seed = None
    ) -> None:
        self._sized = size is not None
        self._tree = MergeTree(make_plan(1 if size is None else size, n_components, random_state))
        self._schema: Schema | None = None
        # The rows that do not fill a block yet.
        self._waiting: list[Chunk] = []

    @property
    def n_rows(self) -> int:
        """The number of rows so far, which is where to resume an input."""
        return sum(node.n_rows for node in self._tree.nodes) + self._n_waiting

    @property
    def _n_waiting(self) -> int:
        return sum(len(rows) for rows, _ in self._waiting)

    def update(self, X: Data, sample_weight: Weights = None) -> Self:
        """Add an array or frame of rows, (n, d). If that fails, the stream is as it was.

        `sample_weight` is an array (n,), or the name of a frame's column.
        """
        schema, chunk = as_chunk(X, sample_weight, Roles(self._schema, categories=()))
        if self._schema is not None:
            schema = self._schema.with_levels(range(len(schema.features)), schema)
        tree = self._tree
        width = chunk[0].shape[1]
        count = len(chunk[0])
        if not self._sized:
            k = tree.plan.n_components
            seed = tree.plan.seed
            tree = MergeTree(CoresetPlan(default_size(k, width), k, seed))
        plan = tree.plan
        height = tree.plan.block_rows(width)
        if self._n_waiting + count < height:
            waiting = _compacted([*self._waiting, copy_of(chunk)]) if count else self._waiting
        else:
            blocks = list(rechunk([*self._waiting, chunk], height))
            waiting = [copy_of(blocks.pop())] if len(blocks[-1][0]) < height else []

            def leaf(numbered: tuple[int, Chunk]) -> Coreset:
                return plan.leaf(*numbered[1], 0, numbered[0])

            tree = tree.extended(ordered_map(leaf, enumerate(blocks, tree.count)))
        vars(self).update(_tree=tree, _waiting=waiting, _schema=schema, _sized=True)
        return self

    def coreset(self) -> Coreset:
        """The coreset of the rows so far. The stream can go on afterwards."""
        plan = self._tree.plan
        pieces = list(self._tree.nodes)
        if self._waiting:
            pieces.append(plan.leaf(*join(self._waiting), 0, self._tree.count))
        return finish(plan, pieces, self._schema or Schema(()))

    def __repr__(self) -> str:
        return f"<CoresetStream of {self.n_rows:,} rows>"

    def __getstate__(self) -> dict[str, Any]:
        return {"archive": vars(self.to_archive().as_read())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "archive" in state:
            archive = up_to_date(Archive(**state["archive"]), "a pickled CoresetStream")
            vars(self).update(vars(self.from_archive(archive)))
        else:
            vars(self).update(pickles.stream_attributes(state))

    def __copy__(self) -> Self:
        # `update` rebinds the attributes and never edits them, so they can be shared.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @property
    def _width(self) -> int | None:
        return None if self._schema is None else len(self._schema.features)

    def to_archive(self) -> Archive:
        nodes = [node.to_archive() for node in self._tree.nodes]
        meta = asdict(self._tree.plan) | {
            "size": self._tree.plan.size if self._sized else None,
            "n_features": self._width,
            **(self._schema.state() if self._schema else {}),
            "leaves": self._tree.count,
            "nodes": [node.meta for node in nodes],
        }
        arrays: dict[str, np.ndarray] = {}
        for i, node in enumerate(nodes):
            arrays |= prefixed(node.arrays, f"{i}/")
        if self._waiting:
            arrays["rows"], weights = join(self._waiting)
            arrays |= {} if weights is None else {"weights": weights}
        return self._archive(meta, arrays)

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        meta, arrays = archive.meta, archive.arrays
        self = cls(meta["size"], n_components=meta["n_components"])
        plan = self._tree.plan
        plan = CoresetPlan(plan.size, plan.n_components, check_count(meta["seed"], "seed", least=0))
        nodes = [
            Coreset.from_archive(archive.part(node, f"{i}/"))
            for i, node in enumerate(meta["nodes"])
        ]
        count = check_count(meta["leaves"], "leaves", least=0)
        self._tree = MergeTree(plan, 0, count, tuple(nodes))
        if "rows" in arrays:
            self._waiting = [copy_of(as_chunk(arrays["rows"], arrays.get("weights"), Roles())[1])]
        if meta["n_features"] is not None:
            self._schema = Schema.from_state(meta, check_count(meta["n_features"], "n_features"))
        held = [node.points for node in nodes] + [rows for rows, _ in self._waiting]
        if any(rows.shape[1] != self._width for rows in held) or len(nodes) != count.bit_count():
            raise ValueError("its parts do not match")
        if held and not self._sized:
            raise ValueError("it has rows but no size")
        return self

    def summary(self) -> dict[str, object]:
        summary = {
            "rows summarised": self.n_rows,
            "rows held": sum(map(len, self._tree.nodes)) + self._n_waiting,
            "features": self._width,
            "coreset size": self._tree.plan.size if self._sized else "automatic",
            "built for components": self._tree.plan.n_components,
        }
        names = self._schema and self._schema.names
        return summary | ({"columns": list(names)} if names else {})


def _compacted(chunks: list[Chunk]) -> list[Chunk]:
    """The same rows in chunks that at least halve in length, so that single rows stay cheap."""
    while len(chunks) > 1 and 2 * len(chunks[-1][0]) > len(chunks[-2][0]):
        chunks[-2:] = [join(chunks[-2:])]
    return chunks
