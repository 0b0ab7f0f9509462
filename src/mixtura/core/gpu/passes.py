"""Passes over all of some rows, a chunk at a time. The host waits for the device only at the end.

The kernels score complete rows. The few with a missing cell, or so far out that they might
overflow, are handed back, and the caller has them worked out on the host.
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, get_args

import numpy as np
import torch
from torch import Tensor

from mixtura.core.backend import Summary, summarised
from mixtura.core.gpu.device import download, download_together, upload
from mixtura.core.gpu.layout import Layout, Posterior
from mixtura.core.gpu.rows import DeviceRows
from mixtura.core.gpu.wide import WideStep
from mixtura.core.moments import Moments

#: The results that need every score, and so a `WideStep`.
FROM_ALL_SCORES = ("responsibilities", "entropy")

# The cells that come to the host at once.
_HANDED_CELLS = 1 << 24

#: ``on_host(positions, what)``: the same as `infer`, for the rows that the kernels leave.
OnHost = Callable[[np.ndarray, Any], np.ndarray]


class Step(Protocol):
    """The kernels for a mixture. X (n, d) and `weights` (n,) are in the layout's type."""

    layout: Layout
    #: The bytes of its buffers for each row.
    row_bytes: int

    def posterior(self, X: Tensor, weights: Tensor) -> Posterior:
        """What the mixture says of each row."""

    def sums(self, X: Tensor, weights: Tensor) -> tuple[Posterior, Tensor]:
        """That, and the components' sums about their anchors in float64, (K, terms and extras)."""


def e_step(
    step: Step, X: DeviceRows, weights: np.ndarray | None
) -> tuple[Moments, float, list[np.ndarray]]:
    """The moments and the log-likelihood of the rows that were scored, and batches of the rest."""
    layout = step.layout
    sums = tallies = torch.zeros((), dtype=torch.float64, device=X.device)
    unscored = torch.empty(len(X), dtype=torch.bool, device=X.device)
    for rows, chunk in X.chunks(step.row_bytes, layout.dtype):
        masses, unit = X.weights(weights, rows)
        found, own = step.sums(chunk, masses.to(layout.dtype))
        sums = sums.add(own, alpha=unit)
        tallies = tallies.add(found.tallies.sum(0), alpha=unit)
        unscored[rows] = found.densities.isneginf()
    *parts, extras, totals = download_together(*_centred(layout, sums), tallies)
    counts, means, scatters = parts
    likelihood, weight, weight_left = totals
    left = np.empty(0, np.intp)
    if weight_left:
        left = download(unscored.nonzero())[:, 0]
        left = left if weights is None else left[weights[left] > 0]
    # A fitted model keeps the means, and should not keep page-locked memory with them.
    moments = Moments(counts.copy(), means.copy(), scatters, extras.T.copy() if extras.size else 0)
    return moments, float(likelihood + layout.level * weight), list(_batches(left, layout.d))


def infer(step: Step, X: DeviceRows, what: str, on_host: OnHost, home: torch.device) -> Tensor:
    """An `Inference` other than "imputed", or a `Summary`, on the device `home`."""
    layout = step.layout
    shape = (len(X), layout.count) if what == "responsibilities" else (len(X),)
    dtype = torch.int64 if what == "labels" else X.tensor_type
    result = torch.empty(shape, dtype=dtype, device=home)
    unscored = torch.empty(len(X), dtype=torch.bool, device=X.device)
    copies = 16 * layout.count if what in FROM_ALL_SCORES else 0
    for rows, chunk in X.chunks(step.row_bytes + copies, layout.dtype):
        found, values = _inferred(step, chunk, what)
        result[rows] = values.to(dtype).contiguous().to(home)
        unscored[rows] = found.densities.isneginf()
    for batch in _batches(download(unscored.nonzero())[:, 0], layout.d):
        if what in get_args(Summary):
            others = summarised(on_host(batch, "responsibilities"), what)
        else:
            others = on_host(batch, what)
        result[upload(batch, home)] = upload(others, home).to(dtype)
    return result


def _inferred(step: Step, X: Tensor, what: str) -> tuple[Posterior, Tensor]:
    ones = X.new_ones(len(X))
    if what in FROM_ALL_SCORES:
        assert isinstance(step, WideStep)
        scores = step.scores(X)
        found = step.normalised(scores, ones)
        shares = scores.sub_(found.bests).exp_().mul_(found.scales)
        return found, -shares.xlogy(shares).sum(0) if what == "entropy" else shares.T
    found = step.posterior(X, ones)
    if what == "uncertainty":  # With a weight of 1, the scale is the largest share.
        return found, 1 - found.scales
    return found, found.labels if what == "labels" else found.densities + step.layout.level


def _centred(layout: Layout, sums: Tensor) -> tuple[Tensor, ...]:
    """The counts, the means, the scatters and any extras. At K d^2 numbers, the host is slow."""
    d = layout.d
    counts = sums[:, 0]
    shifts = sums[:, 1 : 1 + d] / torch.where(counts > 0, counts, 1)[:, None]
    lengthened = shifts * counts.sqrt()[:, None]
    squares = sums[:, 1 + d : layout.n_terms]
    if layout.diagonal:
        scatters = squares - lengthened.square()
    else:
        lower = squares.unflatten(1, (d, d)) - lengthened[:, :, None] * lengthened[:, None]
        scatters = lower.tril() + lower.tril(-1).mT
    parts = counts, layout.anchors + shifts, scatters, sums[:, layout.n_terms :]
    return tuple(part.contiguous() for part in parts)


def _batches(positions: np.ndarray, d: int) -> Iterator[np.ndarray]:
    height = max(1, _HANDED_CELLS // d)
    return (positions[top : top + height] for top in range(0, len(positions), height))
