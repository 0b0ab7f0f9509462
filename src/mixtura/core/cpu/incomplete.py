"""Weighted Gaussians laid out for rows that have missing cells."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mixtura._kernels.em.missing import GROUP, incomplete_rows, pattern_keys
from mixtura._kernels.vectors.simd import VECTOR_BYTES
from mixtura._memory import aligned
from mixtura._parallel import serial_blas
from mixtura.core.buffers import NEGLIGIBLE, read_only, round_up
from mixtura.core.cpu.scorer import Scorer
from mixtura.core.gaussians import Gaussians

# Inverting a part of the precision loses as many digits as a column's variance has over what the
# other columns leave of it. Past this ratio, float32 rows are scored in float64.
_FLOAT32_INFLATION = 3e3
# Rows whose products are summed in the working type. More would lose digits.
_TILE = 256
# Rows that wait for that.
_WAITING = 16


class _Found(NamedTuple):
    densities: np.ndarray
    peaks: np.ndarray
    shares: np.ndarray
    completed: np.ndarray
    grams: np.ndarray


class Incomplete:
    """Scores rows whose cells may be NaN, or that overflow the scorer's type."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.gaussians = scorer.gaussians
        self._models: dict[np.dtype, tuple[np.ndarray, ...]] = {}

    @classmethod
    def unweighted(cls, gaussians: Gaussians) -> "Incomplete":
        """For components whose weights are another's business, in float64."""
        return cls(Scorer(gaussians, np.zeros(gaussians.n_components), np.dtype(np.float64)))

    def batches(self, X: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        """`rows` of a read-only X in batches, with those that lack the same columns together."""
        # The kernel's loops are also predictable while the number of gaps stays the same.
        rows = rows[np.argsort(_keys(X)[rows])]
        size = max(_TILE, (1 << 19) // self.gaussians.n_components)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def posterior(self, X: np.ndarray, complete: bool) -> tuple[np.ndarray, np.ndarray]:
        """Log-densities, and the responsibilities or else the completed rows."""
        found = self._run(X, None, complete)
        shares = found.shares[: len(X), : self.gaussians.n_components]
        return found.densities, found.completed if complete else shares

    def scores(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For float64 rows: the scores at the mean, and half the squared distances, each (K, n)."""
        found = self._run_in(read_only(X), None, False, given=())
        used = np.s_[: len(X), : self.gaussians.n_components]
        return found.peaks[used].T, -found.shares[used].T

    def add(self, X: np.ndarray, weights: np.ndarray, grams: np.ndarray) -> np.ndarray:
        """Add the rows' expected products to the `grams` of `accumulate`. Return log-densities."""
        unit = weights.max()
        found = self._run(X, weights / unit, False)
        self._add_grams(found, unit, grams)
        return found.densities

    def add_given(
        self, X: np.ndarray, responsibilities: np.ndarray, scales: np.ndarray, grams: np.ndarray
    ) -> None:
        """The same for float64 rows, with weighted `responsibilities` and `scales`, each (n, K)."""
        weights = np.maximum(responsibilities.max(1), np.finfo(np.float64).tiny, dtype=np.float64)
        unit = weights.max()
        given = responsibilities / weights[:, None], scales
        self._add_grams(self._run_in(read_only(X), weights / unit, False, given), unit, grams)

    def _add_grams(self, found: _Found, unit: float, grams: np.ndarray) -> None:
        count, d = self.gaussians.means.shape
        sums = np.moveaxis(found.grams[:, : d + 1, : d + 1], -1, 1)
        sums = sums.reshape(-1, *sums.shape[2:])[:count]
        widths = np.ones((count, d + 1))
        widths[:, :d] /= self._scales
        if self.gaussians.diagonal:
            grams[:, :, : d + 1] += unit * sums * np.stack([widths**2, widths], 1)
        else:
            grams[:, : d + 1, : d + 1] += sums * widths[:, None] * widths[:, :, None] * unit

    def _run(self, X: np.ndarray, weights: np.ndarray | None, complete: bool) -> _Found:
        scorer = self.scorer
        if (
            scorer.dtype == np.float32
            and (self._scales**2 * scorer.variances).max() < _FLOAT32_INFLATION
        ):
            found = self._run_in(read_only(X, np.float32), weights, complete)
            if all(np.isfinite(part).all() for part in (found[0], *found[3:])):
                return found
        return self._run_in(read_only(X, np.float64), weights, complete)

    def _run_in(
        self,
        X: np.ndarray,
        weights: np.ndarray | None,
        complete: bool,
        given: tuple[np.ndarray, ...] | None = None,
    ) -> _Found:
        """With `given`, which is nothing or shares and scales, the scores are not normalised."""
        n, d = X.shape
        dtype = X.dtype
        if dtype not in self._models:
            with serial_blas():
                self._models[dtype] = self._model(dtype)
        model = self._models[dtype]
        most = int(_keys(X).max() >> 32)
        blocks, lanes = model[0].shape
        width = round_up(d + 1, GROUP)
        matrix = 2 if self.gaussians.diagonal else width, width, lanes
        inverted = 0 if self.gaussians.diagonal else most
        # Room for a whole tile with a few gaps a row, and for a group of rows with the most.
        kept = max(16 * _TILE, width**2 if inverted else 0) + GROUP * (inverted + 1) ** 2
        space = (
            np.empty((_TILE, most + 1), np.intp),
            *np.empty((3, _TILE), np.intp),
            aligned((blocks, kept, lanes), dtype, np.empty),
            aligned((inverted, lanes), dtype),
            aligned((_WAITING, width, lanes), dtype),
            aligned(matrix, dtype),
        )
        scores = aligned((n + GROUP, blocks * lanes), dtype)
        found = _Found(
            np.empty(n if given is None else 0),
            scores if given is None else aligned(scores.shape, dtype),
            scores,
            np.where(np.isnan(X), 0, X) if complete else np.empty((0, d), dtype),
            aligned((0 if weights is None else blocks, *matrix), np.float64),
        )
        weights = read_only(np.empty(0) if weights is None else weights, dtype)
        padded = aligned((len(given or ()), n, blocks * lanes), dtype)
        for target, values in zip(padded, given or (), strict=True):
            target[:, : self.gaussians.n_components] = values
        incomplete_rows(X, weights, padded, model, NEGLIGIBLE[dtype.itemsize], space, tuple(found))
        return found

    @cached_property
    def _scales(self) -> np.ndarray:
        """The roots of the precisions' diagonals, (K, d)."""
        whiteners = self.scorer.whiteners
        return whiteners[..., 0] if self.gaussians.diagonal else np.linalg.norm(whiteners, axis=1)

    def _model(self, dtype: np.dtype) -> tuple[np.ndarray, ...]:
        gaussians = self.gaussians
        scales = self._scales
        count, d = scales.shape
        lanes = VECTOR_BYTES // dtype.itemsize
        # The spare lanes repeat the last component, with no weight.
        padded = np.minimum(np.arange(round_up(count, lanes)), count - 1).reshape(-1, lanes)

        def laid_out(values: np.ndarray) -> np.ndarray:
            result = aligned((len(padded), *values.shape[1:], lanes), dtype)
            result[:] = np.moveaxis(values[padded], 1, -1)
            return result

        width = 0 if gaussians.diagonal else round_up(d + 1, GROUP)
        whiteners = np.zeros((count, width, width))
        if width:
            whiteners[:, d % 2 : d + d % 2, :d] = self.scorer.whiteners / scales[:, None]
        anchors = gaussians.means.astype(dtype)
        constants = laid_out(self.scorer.constants)
        constants.reshape(-1)[count:] = -np.inf
        biases = (anchors - gaussians.means) * scales
        log_normalisers = np.log(math.sqrt(2 * np.pi) / scales)
        parts = anchors, scales, biases, log_normalisers, whiteners, whiteners.mT @ whiteners
        return constants, *map(laid_out, parts)


def is_whole(X: np.ndarray) -> np.ndarray:
    """Which rows of a read-only X have no gap."""
    return _keys(X) == 0


def _keys(X: np.ndarray) -> np.ndarray:
    pattern_keys(X, keys := np.empty(len(X), np.int64))
    return keys
