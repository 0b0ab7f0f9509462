"""The E-step: from Gaussians and weighted rows to `Moments`, with no large n x K array."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from mixtura._kernels.em.accumulate import PANEL, add_assigned
from mixtura._kernels.em.direct import direct_e_step
from mixtura._kernels.em.e_step import e_step
from mixtura._kernels.vectors.simd import VECTOR_BYTES
from mixtura._kernels.vectors.strips import STRIP_BYTES
from mixtura._memory import aligned
from mixtura._parallel import map_reduce
from mixtura.core.buffers import NEGLIGIBLE, read_only, round_up, row_blocks, working_type
from mixtura.core.cpu.frame import Frame, n_monomials
from mixtura.core.cpu.incomplete import Incomplete, is_whole
from mixtura.core.cpu.posterior import complete_rows
from mixtura.core.cpu.scorer import Scorer, row_work
from mixtura.core.expectation import reject_unscored
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments

# In a truncated step, a responsibility under this share of the row's largest is dropped.
_TRUNCATED = 1e-4
# Up to this many monomials are always cheaper than queues.
_FEW_MONOMIALS = 48
# Past this many they never are.
_MAX_MONOMIALS = 600
# From this many rows, planning the step with care costs less than it saves.
_MANY_ROWS = 4096
# Up to this many multiply-adds, any planning costs more than it saves.
_LITTLE_WORK = 1_500_000
# The rows that are scored to see how many each component matters to.
_PROBED_ROWS = 256
# The rows that wait for a component before their products are added at once.
_QUEUE_LENGTH = 64
# About what a core's second-level cache can spare for the sums by lane.
_CACHED_BYTES = 1 << 18
# Of one column of a deep tile.
_DEEP_BYTES = 2048
_NO_WEIGHTS = read_only(np.empty(0))


def direct(
    gaussians: Gaussians,
    log_weights: np.ndarray,
    X: np.ndarray,
    weights: np.ndarray | None,
    ends: np.ndarray | None = None,
) -> tuple[Moments, np.ndarray] | None:
    """The E-step on a few rows, and each group's log-likelihood. See `direct_e_step` for `ends`.

    None if the rows are many, or have gaps, or overflow.
    """
    ends = np.array([len(X)]) if ends is None else ends
    if len(X) * row_work(gaussians) > _LITTLE_WORK * len(ends):
        return None
    count, d = gaussians.means.shape
    each = count // len(ends)
    roots = read_only(gaussians.each(gaussians.roots).reshape(count, d, -1))
    height = STRIP_BYTES // 8
    strips = -(-len(X) // height)
    memory = aligned((strips * (d + each) + d, height), np.float64, np.empty)
    rows = memory[: strips * d].reshape(strips, d, height)
    shares = memory[strips * d : -d].reshape(strips, each, height)
    counts = np.empty(count)
    means = gaussians.means.copy()
    scatters = np.empty(roots.shape)
    likelihoods = np.empty(len(ends))
    finite = direct_e_step(
        read_only(X, np.float64),
        _NO_WEIGHTS if weights is None else read_only(weights, np.float64),
        ends,
        (read_only(log_weights), gaussians.means, roots),
        math.log(NEGLIGIBLE[working_type(X).itemsize]),
        (rows, shares, memory[-d:]),
        (counts, means, scatters, likelihoods),
    )
    scatters = scatters.reshape(count, *gaussians.roots.shape[1:])
    return (Moments(counts, means, scatters), likelihoods) if finite else None


def planned(
    gaussians: Gaussians,
    log_weights: np.ndarray,
    X: np.ndarray,
    weights: np.ndarray | None,
    n_jobs: int | None,
) -> tuple[Moments, float]:
    """The E-step on any rows, a block a thread."""
    step = Step(gaussians, log_weights, X)

    def add_block(rows: slice) -> Sums:
        return step.add_block(X[rows], None if weights is None else weights[rows])

    # A task clears and adds K Gram matrices, which costs as much as some hundreds of rows.
    blocks = row_blocks(len(X), step.scorer.work, 256 if gaussians.diagonal else 1024)
    sums = map_reduce(add_block, blocks, n_jobs=n_jobs)
    return step.moments(sums), float(sums.likelihoods.sum())


def assigned_moments(
    X: np.ndarray, components: np.ndarray, shares: np.ndarray, anchors: np.ndarray, diagonal: bool
) -> Moments:
    """See `mixtura.core.backend.Backend.assigned_moments`."""
    queues = _queues(anchors, diagonal)
    X = read_only(X, working_type(X))
    add_assigned(X, read_only(components, np.int32), read_only(shares, np.float64), queues)
    return Moments.about(anchors, *_unpack_grams(queues[-1], X.shape[1]))


def incomplete_moments(
    gaussians: Gaussians, X: np.ndarray, responsibilities: np.ndarray, scales: np.ndarray
) -> Moments:
    """See `mixtura.core.backend.Backend.incomplete_moments`."""
    incomplete = Incomplete.unweighted(gaussians)
    grams = _queues(gaussians.means, gaussians.diagonal)[-1]
    X = read_only(X, np.float64)
    for batch in incomplete.batches(X, np.arange(len(X))):
        incomplete.add_given(X[batch], responsibilities[batch], scales[batch], grams)
    return Moments.about(gaussians.means, *_unpack_grams(grams, X.shape[1]))


def _unpack_grams(grams: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counts, sums and products that Gram matrices hold."""
    if grams.shape[1] == 2:
        return grams[:, 1, d].copy(), grams[:, 1, :d], grams[:, 0, :d]
    lower = grams[:, :d, :d]
    return grams[:, d, d].copy(), grams[:, d, :d], np.where(_triangle(d), lower, lower.mT)


@dataclass
class Sums:
    """What the kernel gives for a block of rows. Adding uses up the left side."""

    grams: np.ndarray
    monomials: np.ndarray
    #: One for each group of rows.
    likelihoods: np.ndarray

    @property
    def finite(self) -> bool:
        """False after a missing cell or an overflow."""
        return bool(np.isfinite(self.likelihoods).all() and np.isfinite(self.monomials).all())

    def __add__(self, other: "Sums") -> "Sums":
        self.grams += other.grams
        self.monomials += other.monomials
        self.likelihoods += other.likelihoods
        return self


class Step:
    """The plan of one E-step: which way of `accumulate` sums each component.

    With `truncated`, a component meets only rows that are near it, and so matters to most.
    """

    def __init__(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray, truncated: bool = False
    ) -> None:
        self.scorer = scorer = Scorer(gaussians, log_weights, working_type(X))
        self.incomplete = Incomplete(scorer)
        self.cut = math.log(_TRUNCATED if truncated else NEGLIGIBLE[scorer.dtype.itemsize])
        terms = n_monomials(gaussians.n_features, gaussians.diagonal)
        many = len(X) >= _MANY_ROWS
        wanted = np.full(gaussians.n_components, gaussians.diagonal or terms <= _MAX_MONOMIALS)
        if wanted[0] and terms > _FEW_MONOMIALS and many and not truncated:
            wanted = self._crowded(X, terms)
        self.frame = Frame(scorer, wanted, may_rotate=many)
        self.terms = round_up(terms, 3) if self.frame.broad.any() else 0
        self.everyone = np.argsort(~self.frame.broad, kind="stable")[None]

    def _crowded(self, X: np.ndarray, terms: int) -> np.ndarray:
        """The components that matter to so many rows that queueing those would cost more."""
        scorer = self.scorer
        rows = read_only(X[:: len(X) // _PROBED_ROWS], scorer.dtype)
        shares = complete_rows(scorer, rows, scorer.gaussians.n_components)["responsibilities"]
        # Cycles for one row and one component, as measured.
        queue = 50 + terms / 5
        product = 0.75 * terms * scorer.dtype.itemsize / VECTOR_BYTES
        return (shares > math.exp(self.cut)).mean(0) * queue > product

    def add_block(self, X: np.ndarray, weights: np.ndarray | None) -> Sums:
        """The sums of a block of rows, whatever they hold."""
        X = read_only(X, self.scorer.dtype)
        # Most data has no gaps, so its first rows are taken as a sign, and the result as proof.
        if not np.isnan(X[:64]).any() and (sums := self.add_complete(X, weights)).finite:
            return sums
        weights = np.ones(len(X)) if weights is None else weights
        plain = is_whole(X) & (weights > 0)
        if not (sums := self.add_complete(read_only(X[plain]), weights[plain])).finite:
            plain[:] = False
            sums = self.add_complete(X[:0], None)
        for batch in self.incomplete.batches(X, np.flatnonzero(~plain & (weights > 0))):
            densities = self.incomplete.add(rows := X.take(batch, 0), weights[batch], sums.grams)
            reject_unscored(rows, densities)
            sums.likelihoods += weights[batch] @ densities
        return sums

    def add_complete(
        self,
        X: np.ndarray,
        weights: np.ndarray | None,
        groups: tuple[np.ndarray, np.ndarray] | None = None,
        found: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Sums:
        """The sums of read-only rows in the scorer's type. See `e_step` for `groups` and `found`.

        `groups` is the ends and the candidates, with broad ones first, and `found` the labels and
        the masses to fill.
        """
        scorer = self.scorer
        frame = self.frame
        gaussians = scorer.gaussians
        dtype = X.dtype
        ends, candidates = groups or (np.array([len(X)]), self.everyone)
        broad = frame.broad[candidates].sum(1)
        # The kernel holds weights in the rows' own type, whose range they may exceed.
        unit = 1.0 if weights is None else float(weights.max(initial=0)) or 1.0
        scaled = np.empty(0) if weights is None else np.divide(weights, unit, dtype=np.float64)
        held = round_up(broad.max(), 4)
        depth = 2
        # Sums by lane that do not fit in the cache cost more than folding those of a deeper tile.
        if held * self.terms * VECTOR_BYTES > _CACHED_BYTES:
            held = 0
            depth = _DEEP_BYTES // STRIP_BYTES
        space = (
            scorer.strips(),
            aligned((depth, round_up(candidates.shape[1], 4), scorer.height), dtype),
            (frame.centre, frame.axes, not gaussians.diagonal),
            aligned((depth, self.terms, scorer.height), dtype),
            aligned((held, self.terms, VECTOR_BYTES // dtype.itemsize), dtype),
        )
        queues = _queues(gaussians.means, gaussians.diagonal)
        totals = np.zeros((gaussians.n_components, self.terms))
        out = (totals, np.zeros(len(ends)), *(found or (np.empty(0, np.intp), np.empty((0, 0)))))
        e_step(X, scaled, (ends, candidates, broad), scorer.model, self.cut, space, queues, out)
        for array in (queues[-1], totals, out[1], out[3]) if unit != 1 else ():
            array *= unit
        return Sums(queues[-1], totals, out[1])

    def moments(self, sums: Sums) -> Moments:
        """The moments that the sums of all the blocks amount to."""
        means = self.scorer.gaussians.means
        parts = _unpack_grams(sums.grams, means.shape[1])
        if self.terms and not parts[0].any():
            return self.frame.moments(sums.monomials)
        queued = Moments.about(means, *parts)
        return queued + self.frame.moments(sums.monomials) if self.terms else queued


def _queues(anchors: np.ndarray, diagonal: bool) -> tuple[np.ndarray, ...]:
    """The empty `queues` of `accumulate`."""
    count, d = anchors.shape
    width = round_up(d + 1, PANEL)
    return (
        np.empty((count, _QUEUE_LENGTH), np.intp),
        np.empty((count, _QUEUE_LENGTH)),
        np.zeros(count, np.intp),
        read_only(anchors),
        aligned((_QUEUE_LENGTH, width), np.float64),
        aligned((count, 2 if diagonal else width, width), np.float64),
    )


@functools.lru_cache(maxsize=8)
def _triangle(d: int) -> np.ndarray:
    return np.tri(d, dtype=bool)
