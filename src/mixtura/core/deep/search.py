"""The E-steps of a deep mixture, and its density."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mixtura._kernels.em.deep import scan_nodes
from mixtura._kernels.vectors.simd import VECTOR_BYTES
from mixtura._parallel import ordered_map
from mixtura.core.deep.mixture import DeepMixture
from mixtura.core.deep.shortlist import Shortlist

if TYPE_CHECKING:
    from distributed import Client

SEARCHES = ("exact", "shortlist", "ascent")
# A draw may leave out a path that is this many nats below the best.
_DRAW_MARGIN = 7.0
_MAX_SWEEPS = 5
_CHUNK_ROWS = 2048
_CANDIDATE_CELLS = 1 << 17


class Choice(NamedTuple):
    """One path for each row, (n, layers), and each row's score, (n,)."""

    paths: np.ndarray
    scores: np.ndarray


class _Scan(NamedTuple):
    """For each row, the outcome of trying every node of a layer."""

    top: np.ndarray  # The highest log p(x, path).
    total: np.ndarray  # The log of the sum of p(x, path).
    best: np.ndarray
    drawn: np.ndarray


@dataclass(frozen=True)
class Search:
    """An E-step: one of the `SEARCHES`, for the best path or a drawn one."""

    kind: str
    draw: bool
    restarts: int = 1
    n_jobs: int | None = None
    client: "Client | None" = None

    def choose(
        self,
        model: DeepMixture,
        rows: np.ndarray,
        rng: np.random.Generator,
        start: np.ndarray | None = None,
    ) -> Choice:
        """A path for each row, looking first at `start`.

        A score is the best log p(x, path) found or, if a draw weighed many paths, their log sum.
        """
        margin = _DRAW_MARGIN if self.draw else 0.0
        if self.kind == "exact" or len(model.maps) == 1:
            return self._all_paths(model, rows, start, margin, rng)
        if self.kind == "shortlist":
            return self._chunked(
                partial(_shortlisted, Shortlist.of(model), margin), rng, rows, start
            )
        return self._chunked(partial(_climb, model, self.restarts, self.draw), rng, rows, start)

    def log_density(self, model: DeepMixture, rows: np.ndarray) -> np.ndarray:
        """log p(x). The paths that are dropped sum to less than its rounding error."""
        margin = math.log(model.n_paths / np.finfo(model.dtype).eps)
        return self._all_paths(model, rows, None, margin, np.random.default_rng(0)).scores

    def lower_bound(self, model: DeepMixture, rows: np.ndarray) -> np.ndarray:
        """The log of the sum over the shortlist, or else over a summit and its neighbours."""
        rng = np.random.default_rng(0)
        if self.kind == "shortlist":
            return replace(self, draw=True).choose(model, rows, rng).scores
        return self._chunked(partial(_neighbourhood, model, self.restarts), rng, rows).scores

    def map(self, function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """``function(*task)`` for each task, on the threads or the cluster."""
        return ordered_map(partial(_call, function), tasks, n_jobs=self.n_jobs, client=self.client)

    def _all_paths(
        self,
        model: DeepMixture,
        rows: np.ndarray,
        start: np.ndarray | None,
        margin: float,
        rng: np.random.Generator,
    ) -> Choice:
        # A good first guess lets the scan drop most nodes early, if similar rows share its tiles.
        paths, scores = self._chunked(partial(_guess, model), rng, rows, start)
        order = np.lexsort((scores, paths[:, 0]))
        sweep = partial(_enumerate, model, margin)
        found = self._chunked(sweep, rng, rows[order], paths[order], scores[order])
        back = np.argsort(order)
        return Choice(found.paths[back], found.scores[back])

    def _chunked(
        self, function: Callable[..., Choice], rng: np.random.Generator, *columns: Any
    ) -> Choice:
        starts = range(0, len(columns[0]), _CHUNK_ROWS)
        tasks = (
            (*(None if c is None else c[start : start + _CHUNK_ROWS] for c in columns), child)
            for start, child in zip(starts, rng.integers(1 << 62, size=len(starts)), strict=True)
        )
        return Choice(*map(np.concatenate, zip(*self.map(function, tasks), strict=True)))


def _call(function: Callable[..., Any], task: tuple[Any, ...]) -> Any:
    return function(*task)


def _guess(model: DeepMixture, rows: np.ndarray, start: np.ndarray | None, seed: int) -> Choice:
    if len(model.maps) == 1:
        return Choice(np.zeros((len(rows), 1), np.intp), np.full(len(rows), -np.inf, model.dtype))
    return _ascend(model, rows, _start(model, rows, start), range(1))


def _enumerate(
    model: DeepMixture,
    margin: float,
    rows: np.ndarray,
    paths: np.ndarray,
    top: np.ndarray,
    seed: int,
) -> Choice:
    """The best paths and their scores or, given a margin, drawn paths and log p(x)."""
    rng = np.random.default_rng(seed) if margin else None
    paths = paths.copy()
    total = np.full(len(rows), -np.inf)
    for path, pulled in _data_sides(model, rows, len(model.maps) - 1, ()):
        scan = _scan_first(model, pulled, np.array([path]), top, margin, rng)
        if rng is None:
            taken = scan.top > top
            nodes = scan.best
        else:
            total = np.logaddexp(total, scan.total)
            taken = scan.total > total - rng.standard_exponential(len(rows))
            nodes = scan.drawn
        paths[taken] = path
        paths[taken, 0] = nodes[taken]
        top = np.maximum(top, scan.top)
    return Choice(paths, np.maximum(total, top))


def _shortlisted(
    shortlist: Shortlist, margin: float, rows: np.ndarray, start: np.ndarray | None, seed: int
) -> Choice:
    guess = _start(shortlist.model, rows, start)
    rng = np.random.default_rng(seed)
    return Choice(*shortlist.choose(rows, guess, start is not None, margin, rng))


def _climb(
    model: DeepMixture,
    restarts: int,
    draw: bool,
    rows: np.ndarray,
    start: np.ndarray | None,
    seed: int,
) -> Choice:
    """The best of several ascents and then, with `draw`, one Gibbs sweep from there."""
    rng = np.random.default_rng(seed)
    steps = range(_MAX_SWEEPS * len(model.maps))
    found = paths, scores = _ascend(model, rows, _start(model, rows, start), steps)
    for _ in range(restarts):
        other = _ascend(model, rows, model.draw_paths(len(rows), rng), steps)
        better = other.scores > scores
        paths[better] = other.paths[better]
        scores[better] = other.scores[better]
    for layer in rng.permutation(len(model.maps)) if draw else ():
        scan = _scan(model, rows, found, layer, _DRAW_MARGIN, rng)
        paths[:, layer] = np.where(np.isfinite(scan.total), scan.drawn, paths[:, layer])
    return found


def _neighbourhood(model: DeepMixture, restarts: int, rows: np.ndarray, seed: int) -> Choice:
    found = _climb(model, restarts, False, rows, None, seed)
    margin = -math.log(np.finfo(model.dtype).eps)
    totals = [_scan(model, rows, found, j, margin, None).total for j in range(len(model.maps))]
    top = np.max([found.scores, *totals], axis=0).astype(float)
    # Every layer's total counts the best path.
    mass = np.exp(totals - top).sum(axis=0) - (len(totals) - 1) * np.exp(found.scores - top)
    return Choice(found.paths, top + np.log(np.fmax(mass, 1)))


def _data_sides(
    model: DeepMixture, rows: np.ndarray, layer: int, nodes: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each way through the layers down to 1, and the rows at its end. Shared steps run once."""
    if layer == 0:
        yield (0, *nodes), rows
        return
    for node, matrix in enumerate(model.pullers[layer]):
        yield from _data_sides(model, rows[:, : len(matrix)] @ matrix, layer - 1, (node, *nodes))


def _start(model: DeepMixture, rows: np.ndarray, paths: np.ndarray | None) -> np.ndarray:
    """The given paths, or else data sides that suit the rows if layer 0 is one Gaussian."""
    if paths is not None:
        return paths.astype(np.intp)
    merged = model.merged
    depth = len(model.maps)
    paths = np.tile([merged.node_weights(j).argmax() for j in range(depth)], (len(rows), 1))
    return _ascend(merged, rows, paths, range(1, depth)).paths


def _ascend(model: DeepMixture, rows: np.ndarray, paths: np.ndarray, steps: range) -> Choice:
    """Move `paths` to the best node of each layer in turn, until no layer can improve a row."""
    depth = len(model.maps)
    scores = np.full(len(rows), -np.inf, model.dtype)
    settled = np.zeros(len(rows), np.intp)  # How many layers are known to be at their best.
    for step in steps:
        layer = step % depth
        active = np.flatnonzero(settled < depth)
        if not len(active):
            break
        # A scan of layer 0 wants rows of like score together, and the others like matrices.
        if layer:
            keys = paths[active, 0]
        elif step:
            keys = scores[active]
        else:
            keys = np.vecdot(rows, rows)
        active = active[np.argsort(keys)]
        scan = _scan(model, rows[active], Choice(paths[active], scores[active]), layer, 0.0, None)
        moved = (scan.top > scores[active]) & (scan.best != paths[active, layer])
        paths[active[moved], layer] = scan.best[moved]
        scores[active] = np.maximum(scores[active], scan.top)
        settled[active] = np.where(moved, 1, settled[active] + 1)
    return Choice(paths, scores)


def _scan(
    model: DeepMixture,
    rows: np.ndarray,
    current: Choice,
    layer: int,
    margin: float,
    rng: np.random.Generator | None,
) -> _Scan:
    """Try every node of one layer, holding each row's other nodes."""
    pulled = model.pull(rows, current.paths, len(model.maps), layer + 1)
    if layer == 0:
        return _scan_first(model, pulled, current.paths, current.scores, margin, rng)

    d = model.n_features
    width = model.widths[layer]
    matrices = np.concatenate(model.pullers[layer], axis=1)  # type: ignore[call-overload]
    scores = model.log_peaks(current.paths, layer)
    step = max(1, _CANDIDATE_CELLS // matrices.shape[1])
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        candidates = (pulled[block, : d + 1] @ matrices).reshape(-1, rows.shape[1])
        noise = model.pull(candidates, np.repeat(current.paths[block], width, axis=0), layer)[:, :d]
        scores[block] -= np.vecdot(noise, noise).reshape(-1, width) / 2
    scores = np.ascontiguousarray(scores.T)
    top = scores.max(axis=0)
    best = scores.argmax(axis=0)
    if margin == 0:
        return _Scan(top, top, best, best)
    running = np.exp(np.maximum(scores - top, -80)).cumsum(axis=0)
    drawn = best if rng is None else (running < running[-1] * rng.random(len(rows))).sum(axis=0)
    return _Scan(top, top + np.log(running[-1]), best, drawn)


def _scan_first(
    model: DeepMixture,
    pulled: np.ndarray,
    paths: np.ndarray,
    floor: np.ndarray,
    margin: float,
    rng: np.random.Generator | None,
) -> _Scan:
    count = len(pulled)
    dtype = model.dtype
    uniforms = np.zeros(count, dtype) if rng is None else rng.random(count, dtype)
    out = np.empty((4, count + -count % (2 * VECTOR_BYTES // dtype.itemsize)), dtype)
    scan_nodes(pulled, model.factors, model.log_peaks(paths, 0), floor, margin, uniforms, out)
    top, mass, best, drawn = out[:, :count]
    with np.errstate(divide="ignore"):
        return _Scan(top, top + np.log(mass), best.astype(np.intp), drawn.astype(np.intp))
