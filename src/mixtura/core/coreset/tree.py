"""The one algorithm behind batch, streamed and distributed coresets.

Rows are cut into blocks, and each block becomes a leaf coreset. Leaves are merged and compressed
like the carries of a binary counter. Every draw is seeded by its place in the tree, so the result
does not depend on threads, workers, retries or the size of the chunks in which rows arrive.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from mixtura.core.coreset.value import Coreset
from mixtura.core.schema import Schema

_BLOCK_CELLS = 1 << 20
# Inner coresets are this many times the final size, so that the levels add little error.
_HEADROOM = 4
# A leaf's size is not known until it is drawn. One that is this many times too large is thinned.
_OVERSHOOT = 2
_LEAF, _MERGE, _SHARD, _FINAL = range(4)


@dataclass(frozen=True)
class CoresetPlan:
    """What every step in building one coreset shares. A branch is the tree of one shard."""

    size: int
    n_components: int
    seed: int

    def block_rows(self, n_features: int) -> int:
        """The rows in a block."""
        return max(_BLOCK_CELLS // n_features, 4 * _HEADROOM * self.size)

    def whole(self, rows: np.ndarray, weights: np.ndarray | None) -> Coreset:
        """Every row that has weight, as a coreset that may share the rows' memory."""
        count = len(rows)
        indices = np.arange(len(rows))
        if weights is None:
            weights = np.ones(count)
        elif not weights.all():
            indices = np.flatnonzero(weights)
            rows, weights = rows[indices], weights[indices]
        schema = Schema.of(None, rows.shape[1])
        return Coreset.unchecked(rows, weights, indices, count, self.n_components, schema)

    def leaf(
        self, rows: np.ndarray, weights: np.ndarray | None, branch: int, number: int
    ) -> Coreset:
        """The inner coreset of a block. A branch that has no full block is left whole."""
        # Imported here so that opening a stream does not load the compiler.
        from mixtura.core.coreset.sieve import sieve

        count, d = rows.shape
        size = _HEADROOM * self.size
        weighted = count if weights is None else np.count_nonzero(weights)
        rng = self._rng(_LEAF, branch, number)
        if number == 0 and count < self.block_rows(d):
            return self.whole(rows, weights)
        if weighted <= size:
            return self.whole(rows, weights).thinned(size, rng)
        kept, masses = sieve(rows, weights, size, self.n_components, rng)
        schema = Schema.of(None, d)
        leaf = Coreset.unchecked(rows[kept], masses, kept, count, self.n_components, schema)
        return leaf.thinned(_OVERSHOOT * size, rng)

    def merge(self, first: Coreset, second: Coreset, *place: int) -> Coreset:
        """The inner coreset of two others."""
        return self._inner(first + second, _MERGE, *place)

    def close(self, coreset: Coreset, branch: int) -> Coreset:
        """The inner coreset of a whole branch, which is a leaf in the tree of all the shards."""
        return self._inner(coreset, _SHARD, branch)

    def finish(self, coreset: Coreset) -> Coreset:
        """The final coreset."""
        return coreset.compress(
            self.size, n_components=self.n_components, random_state=self._rng(_FINAL)
        )

    def _inner(self, coreset: Coreset, *place: int) -> Coreset:
        return coreset.thinned(_HEADROOM * self.size, self._rng(*place))

    def _rng(self, *place: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=place))


@dataclass(frozen=True)
class MergeTree:
    """The coresets of `count` leaves: one for each set bit of the count, the oldest first."""

    plan: CoresetPlan
    branch: int = 0
    count: int = 0
    nodes: tuple[Coreset, ...] = field(default=(), repr=False)

    def extended(self, leaves: Iterable[Coreset]) -> "MergeTree":
        """The tree with more leaves. This one is unchanged, so an interruption loses nothing."""
        count = self.count
        nodes = list(self.nodes)
        for node in leaves:
            count = count + 1
            level = 0
            while not count >> level & 1:
                node = self.plan.merge(nodes.pop(), node, self.branch, count, level)
                level += 1
            nodes.append(node)
        return MergeTree(self.plan, self.branch, count, tuple(nodes))
