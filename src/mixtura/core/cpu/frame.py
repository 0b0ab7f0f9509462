"""Which components can be summed as monomials without cancellation, and in what coordinates."""

import functools

import numpy as np

from mixtura.core.cpu.scorer import Scorer
from mixtura.core.moments import Moments

# By the bytes of a float: the greatest ratio of a raw second moment to a conditional variance.
# Summing monomials loses that many digits.
_MAX_CANCELLATION = {4: 3e3, 8: 1e6}


def n_monomials(d: int, diagonal: bool) -> int:
    """How many of 1, u_i and u_i u_j there are."""
    return 1 + d + (d if diagonal else d * (d + 1) // 2)


class Frame:
    """The coordinates ``u = axes @ (x - centre)``, in which the whole mixture has unit variances.

    `broad` (K,) marks those of the `wanted` components that keep their digits there. If that
    leaves some out, the mixture's principal axes are tried, which suit correlated columns.
    """

    def __init__(self, scorer: Scorer, wanted: np.ndarray, may_rotate: bool) -> None:
        self.gaussians = gaussians = scorer.gaussians
        weights = np.exp(scorer.log_weights - scorer.log_weights.max())
        weights /= weights.sum()
        self.centre = (weights @ gaussians.means).astype(scorer.dtype)
        offsets = gaussians.means - self.centre
        limit = _MAX_CANCELLATION[scorer.dtype.itemsize]
        squares = offsets**2 + scorer.variances
        scale = np.sqrt(weights @ squares)
        #: (d, d), or (d, 1) for a scaling alone.
        self.axes = (1 / scale[:, None]).astype(scorer.dtype)
        self.broad = wanted
        if not wanted.any():
            return
        subscripts = "kij,kij->ki" if gaussians.diagonal else "kij,kij->kj"
        precisions = np.einsum(subscripts, scorer.whiteners, scorer.whiteners)
        cancellations = (squares * precisions).max(1)
        self.broad = wanted & (cancellations < limit)
        if may_rotate and not gaussians.diagonal and (wanted != self.broad).any():
            seconds = gaussians.stack + offsets[:, :, None] * offsets[:, None]
            total = np.tensordot(weights, seconds, 1) / np.outer(scale, scale)
            values, vectors = np.linalg.eigh(total)
            axes = (vectors / np.sqrt(np.maximum(values, 1e-12))).T / scale
            squares = ((axes @ seconds) * axes).sum(2)
            precisions = ((scorer.whiteners @ np.linalg.inv(axes)) ** 2).sum(1)
            # Rotating a row itself loses the root of the digits that summing it unrotated would.
            worst = np.maximum((squares * precisions).max(1), np.sqrt(cancellations))
            if (broad := wanted & (worst < limit)).sum() > self.broad.sum():
                self.axes = np.ascontiguousarray(axes, scorer.dtype)
                self.broad = broad

    def moments(self, totals: np.ndarray) -> Moments:
        """The moments that sums of monomials (K, P) amount to."""
        d = self.gaussians.n_features
        axes = self.axes.astype(np.float64)
        counts, sums = totals[:, 0], totals[:, 1 : d + 1]
        if self.gaussians.diagonal:
            sums, squares = sums / axes.T, totals[:, d + 1 : 2 * d + 1] / axes.T**2
        elif axes.shape[1] == 1:
            sums, squares = sums / axes.T, totals[:, _product_positions(d)] / (axes * axes.T)
        else:
            back = np.linalg.inv(axes)
            sums, squares = sums @ back.T, back @ totals[:, _product_positions(d)] @ back.T
            squares = (squares + squares.mT) / 2
        return Moments.about(self.centre, counts, sums, squares)


@functools.lru_cache(maxsize=8)
def _product_positions(d: int) -> np.ndarray:
    """Where u_i u_j is among the monomials, (d, d)."""
    i, j = np.indices((d, d))
    high, low = np.maximum(i, j), np.minimum(i, j)
    return 1 + d + high * (high + 1) // 2 + low
