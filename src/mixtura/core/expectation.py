"""The E-step: from a mixture and weighted rows to `Moments`, with no n x K array."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from mixtura._kernels.accumulate import PANEL, add_assigned
from mixtura._kernels.e_step import e_step
from mixtura._kernels.simd import VECTOR_BYTES
from mixtura._parallel import map_reduce
from mixtura.core.buffers import aligned, frozen, row_blocks, working_type
from mixtura.core.columns import as_rows
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.core.scorer import Scorer, reject_unscored

#: By the bytes of a float: a responsibility under this share of the row's largest is dropped.
NEGLIGIBLE = {4: 1e-7, 8: 1e-16}
# Monomials lose as many digits as this ratio of a raw second moment to a conditional variance.
_MAX_CANCELLATION = {4: 1e3, 8: 1e6}
# Past this many monomials, queueing the few rows that matter to a component is cheaper.
_MAX_MONOMIALS = 160
_QUEUE_LENGTH = 64
_TILE_STRIPS = 2


def expect(
    mixture: Mixture, X: np.ndarray, weights: np.ndarray | None = None, *, n_jobs: int | None = None
) -> Moments:
    """The moments of X (n, d) under the mixture's responsibilities. NaN cells are missing."""
    X = as_rows(X, mixture.n_features)
    step = _Step(Scorer(mixture, working_type(X)))

    def add_block(rows: slice) -> _Sums:
        return step.add_block(X[rows], None if weights is None else weights[rows])

    # A task clears and adds K Gram matrices, which costs as much as some hundreds of rows.
    blocks = row_blocks(len(X), step.scorer.work, 256 if mixture._diagonal else 4096)
    grams, monomials, likelihood = map_reduce(add_block, blocks, _add_sums, n_jobs=n_jobs)
    return step.moments(grams, monomials, likelihood)


def expect_chunks(
    mixture: Mixture, chunks: Iterable[Any], *, n_jobs: int | None = None, client: Any = None
) -> Moments:
    """The sum of `expect` over chunks, on threads or a Dask client.

    A chunk is a pair (X, weights or None), or a function without arguments that reads one.
    """
    task = functools.partial(_expect_chunk, mixture, n_jobs)
    return map_reduce(task, chunks, n_jobs=n_jobs, client=client)


def label_moments(
    X: np.ndarray,
    labels: np.ndarray,
    k: int,
    weights: np.ndarray | None = None,
    *,
    diagonal: bool = False,
) -> Moments:
    """The moments of complete rows X (n, d), each wholly in one of k components."""
    if len(labels) != len(X) or (len(X) and not 0 <= labels.min() <= labels.max() < k):
        raise ValueError(f"there must be a label from 0 to {k - 1} for each row")
    shares = np.ones(len(X)) if weights is None else weights
    # Any member will do as an anchor: it is near the others, wherever they all are.
    anchors, members = np.zeros((k, X.shape[1])), np.zeros(k, np.intp)
    rows = np.flatnonzero(shares)
    if len(rows):
        members[labels[rows]] = rows
        anchors[:] = X[members]
    grams = assigned_grams(X, labels[:, None], shares[:, None], anchors, diagonal)
    return Moments.about(anchors, *unpack_grams(grams, X.shape[1]))


def assigned_grams(
    X: np.ndarray, components: np.ndarray, shares: np.ndarray, anchors: np.ndarray, diagonal: bool
) -> np.ndarray:
    """Gram matrices about `anchors`, with row i in ``components[i]`` by ``shares[i]``, (n, c)."""
    queues = new_queues(anchors, diagonal)
    X = frozen(X, working_type(X))
    add_assigned(X, frozen(components, np.int32), frozen(shares, np.float64), queues)
    return queues[-1]


def unpack_grams(grams: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counts, sums and products that Gram matrices hold."""
    if grams.shape[1] == 2:
        return grams[:, 1, d].copy(), grams[:, 1, :d], grams[:, 0, :d]
    lower = grams[:, :d, :d]
    return grams[:, d, d].copy(), grams[:, d, :d], np.where(_triangle(d), lower, lower.mT)


# Gram matrices, sums of monomials, and the log-likelihood.
_Sums = tuple[np.ndarray, np.ndarray, float]


class _Step:
    """One E-step: which components are summed in which of the two ways of `accumulate`."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, mixture = scorer, scorer.mixture
        d = mixture.n_features
        self.terms = 1 + d + (d if mixture._diagonal else d * (d + 1) // 2)
        centre = (mixture.weights @ mixture.means).astype(scorer.dtype)
        squares = (mixture.means - centre) ** 2 + scorer.variances
        self.frame = np.array([centre, (mixture.weights @ squares) ** -0.5], scorer.dtype)
        broad = np.zeros(mixture.n_components, bool)
        if mixture._diagonal or self.terms <= _MAX_MONOMIALS:
            precisions = np.einsum(
                "kij,kij->ki" if mixture._diagonal else "kij,kij->kj", *[scorer.whiteners] * 2
            )
            broad = (squares * precisions).max(1) < _MAX_CANCELLATION[scorer.dtype.itemsize]
        self.broad, self.queued = np.flatnonzero(broad), np.flatnonzero(~broad)
        self.padded = np.zeros(_round_up(len(self.broad), 4), np.intp)
        self.padded[: len(self.broad)] = self.broad

    def add_block(self, X: np.ndarray, weights: np.ndarray | None) -> _Sums:
        """The sums of a block of rows."""
        X = frozen(X, self.scorer.dtype)
        # Most data has no gaps, so its first rows are taken as a sign, and the result as proof.
        if not np.isnan(X[:64]).any():
            sums = self._add_complete(X, weights)
            if math.isfinite(sums[2]) and np.isfinite(sums[1]).all():
                return sums
        weights = np.ones(len(X)) if weights is None else weights
        plain = np.isfinite(X).all(1) & (weights > 0)
        grams, monomials, likelihood = self._add_complete(frozen(X[plain]), weights[plain])
        if not (math.isfinite(likelihood) and np.isfinite(monomials).all()):  # An overflow.
            plain[:], grams[:], monomials[:], likelihood = False, 0, 0, 0.0
        for batch in self.scorer.by_pattern(X, np.flatnonzero(~plain & (weights > 0))):
            densities = self.scorer.incomplete(X[batch], weights[batch], grams)[0]
            reject_unscored(X[batch], densities)
            likelihood += float(weights[batch] @ densities)
        return grams, monomials, likelihood

    def _add_complete(self, X: np.ndarray, weights: np.ndarray | None) -> _Sums:
        scorer, mixture, dtype = self.scorer, self.scorer.mixture, self.scorer.dtype
        # The kernel holds weights in the rows' own type, whose range they may exceed.
        unit = 1.0 if weights is None else float(weights.max(initial=0)) or 1.0
        scaled = np.empty(0) if weights is None else np.divide(weights, unit, dtype=np.float64)
        terms = _round_up(self.terms, 3) if len(self.broad) else 0
        sums = aligned((len(self.padded), terms, VECTOR_BYTES // dtype.itemsize), dtype)
        monomials = aligned((_TILE_STRIPS, terms, scorer.height), dtype)
        scores = aligned((_TILE_STRIPS, mixture.n_components, scorer.height), dtype)
        queues = new_queues(mixture.means, mixture._diagonal)
        broad = (self.padded, self.frame, monomials, sums)
        cut = NEGLIGIBLE[dtype.itemsize]
        likelihood = e_step(
            X, scaled, scorer.model, cut, scorer.strips(), scores, self.queued, queues, broad
        )
        grams = queues[-1]
        if unit != 1:
            grams *= unit
        with np.errstate(invalid="ignore"):
            totals = sums[: len(self.broad), : self.terms].sum(2, dtype=np.float64)
        return grams, unit * totals, unit * likelihood

    def moments(self, grams: np.ndarray, monomials: np.ndarray, likelihood: float) -> Moments:
        """The moments that the sums of all the blocks amount to."""
        mixture = self.scorer.mixture
        d = mixture.n_features
        moments = Moments.about(mixture.means, *unpack_grams(grams, d), likelihood)
        if not len(self.broad):
            return moments
        centre, scale = self.frame.astype(np.float64)
        counts, sums = np.zeros_like(moments.counts), np.zeros_like(moments.means)
        squares = np.zeros_like(moments.scatters)
        counts[self.broad], sums[self.broad] = monomials[:, 0], monomials[:, 1 : d + 1] / scale
        if mixture._diagonal:
            squares[self.broad] = monomials[:, d + 1 :] / scale**2
        else:
            squares[self.broad] = monomials[:, _product_positions(d)] / np.outer(scale, scale)
        return moments + Moments.about(centre, counts, sums, squares)


def _expect_chunk(mixture: Mixture, n_jobs: int | None, chunk: Any) -> Moments:
    X, weights = chunk() if callable(chunk) else chunk
    return expect(mixture, X, weights, n_jobs=n_jobs)


def new_queues(anchors: np.ndarray, diagonal: bool) -> tuple[np.ndarray, ...]:
    """The empty `queues` of `accumulate`."""
    count, d = anchors.shape
    width = _round_up(d + 1, PANEL)
    return (
        np.empty((count, _QUEUE_LENGTH), np.intp),
        np.empty((count, _QUEUE_LENGTH)),
        np.zeros(count, np.intp),
        frozen(anchors),
        aligned((_QUEUE_LENGTH, width), np.float64),
        aligned((count, 2 if diagonal else width, width), np.float64),
    )


def _add_sums(total: _Sums, more: _Sums) -> _Sums:
    return np.add(total[0], more[0], out=total[0]), total[1] + more[1], total[2] + more[2]


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@functools.lru_cache(maxsize=8)
def _triangle(d: int) -> np.ndarray:
    return np.tri(d, dtype=bool)


@functools.lru_cache(maxsize=8)
def _product_positions(d: int) -> np.ndarray:
    """Where u_i u_j is among the monomials, (d, d)."""
    i, j = np.indices((d, d))
    high, low = np.maximum(i, j), np.minimum(i, j)
    return 1 + d + high * (high + 1) // 2 + low
