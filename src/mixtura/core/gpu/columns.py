"""What a fit asks of all the rows before EM. See `mixtura.core.backend.Backend`."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from mixtura.core.gpu.device import download, upload

if TYPE_CHECKING:
    from mixtura.core.gpu.rows import DeviceRows

# The buffers for each cell: a few copies in float64.
_CELL_BYTES = 40


def has_infinity(X: "DeviceRows") -> bool:
    found = [chunk.isinf().any() for _, chunk in X.chunks(_CELL_BYTES * X.shape[1], X.tensor_type)]
    return bool(found) and bool(torch.stack(found).any())


def column_sums(X: "DeviceRows", weights: np.ndarray | None) -> np.ndarray:
    d = X.shape[1]
    origins, masses, sums, squares = torch.zeros((4, d), dtype=torch.float64, device=X.device)
    for rows, chunk in X.chunks(_CELL_BYTES * d, torch.float64):
        own = X.weights(weights, rows)[0][:, None].double()
        seen = ~chunk.isnan() & (own > 0)
        firsts = chunk.gather(0, seen.byte().argmax(0, keepdim=True))[0]
        origins = torch.where(masses > 0, origins, firsts)
        offsets = torch.where(seen, chunk - origins, 0)
        weighted = offsets * own
        masses = masses + (seen * own).sum(0)
        sums = sums + weighted.sum(0)
        squares = squares + (weighted * offsets).sum(0)
    return download(torch.stack([origins, masses, sums, squares]))


def distances_from(
    X: "DeviceRows", centre: np.ndarray, scale: np.ndarray
) -> list[tuple[slice, np.ndarray]]:
    origin, unit = upload(np.array([centre, scale]), X.device)
    return [
        (rows, download(((chunk - origin) / unit).square_().sum(1).to(X.tensor_type)))
        for rows, chunk in X.chunks(_CELL_BYTES * X.shape[1], torch.float64)
    ]
