"""Rows that a GPU works on: uploaded once if they fit, and else streamed through it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixtura.core.buffers import working_type
from mixtura.core.gpu import columns
from mixtura.core.gpu.device import HOST, download, memory, upload, working_on
from mixtura.core.held import HeldRows

# Rows stay on the device if they take at most this share of its free memory.
_RESIDENT_SHARE = 0.6
# A chunk's buffers take this share of all the memory, so that the order of the sums does not follow
# what else is on the device. Only when less than the second share of the free memory is that.
_CHUNK_SHARE, _CROWDED_SHARE = 1 / 32, 1 / 10
# Chunks start at multiples of this, so that each is aligned as the first is.
_ALIGNMENT = 16


class DeviceRows(HeldRows):
    """`source` is an array, or a tensor on any device."""

    def __init__(self, source: np.ndarray | Tensor, device: torch.device) -> None:
        self.device = device
        if isinstance(source, Tensor):
            short = source.is_floating_point() and source.element_size() <= 4
            self.dtype = np.dtype(np.float32 if short else np.float64)
            source = source.detach()
        else:
            self.dtype = working_type(source)
        self.source = source
        #: Where the source lies.
        self.home = source.device if isinstance(source, Tensor) else HOST
        self.tensor_type = torch.float32 if self.dtype == np.float32 else torch.float64
        self.shape = tuple(source.shape)
        self._weights: tuple[np.ndarray, Tensor, float] | None = None

    def __getitem__(self, at: Any) -> Any:
        source = self.source
        filters = isinstance(at, np.ndarray) and at.dtype == bool
        if filters and at.all():
            return self
        if not isinstance(source, Tensor):
            return DeviceRows(source[at], self.device) if filters else source[at]
        with working_on(self.device):
            taken = source[upload(at, source.device) if isinstance(at, np.ndarray) else at]
            if filters:
                return DeviceRows(taken, self.device)
            return download(taken.to(self.tensor_type))

    def holding(self, X: np.ndarray) -> Any:
        return DeviceRows(X, self.device)

    def beside_source(self, result: Any) -> Tensor:
        with working_on(self.device):
            return result if isinstance(result, Tensor) else upload(result, self.home)

    def has_infinity(self) -> bool:
        with working_on(self.device):
            return columns.has_infinity(self)

    def backend(self, n_jobs: int | None, keeps_results: bool = False) -> Any:
        from mixtura.core.gpu.backend import GpuBackend  # It imports this module.

        return GpuBackend(n_jobs, self.device, keeps_results)

    def chunks(self, work_bytes: int, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
        """Runs of rows, contiguous on the device, each of which needs `work_bytes` of buffers."""
        resident = self._resident
        for rows in self._spans(work_bytes):
            chunk = self._fetched(rows) if resident is None else resident[rows]
            yield rows, chunk.to(dtype).contiguous()

    def weights(self, weights: np.ndarray | None, rows: slice) -> tuple[Tensor, float]:
        """Some rows' weights in a unit that keeps them within float32's range, and that unit."""
        if weights is None:
            return torch.ones(rows.stop - rows.start, dtype=self.tensor_type, device=self.device), 1
        if self._weights is None or self._weights[0] is not weights:
            unit = float(weights.max(initial=0)) or 1.0
            # Streamed rows have streamed weights.
            home = HOST if self._resident is None else self.device
            self._weights = weights, upload(np.divide(weights, unit, dtype=float), home), unit
        _, scaled, unit = self._weights
        return scaled[rows].to(self.device), unit

    @cached_property
    def _memory(self) -> tuple[int, int]:
        return memory(self.device)

    @cached_property
    def _resident(self) -> Tensor | None:
        """All the rows on the device, if they fit."""
        if isinstance(self.source, Tensor) and self.home == self.device:
            return self.source
        # With each row's weight, and its label or its density.
        if self.size * self.dtype.itemsize + 16 * len(self) > _RESIDENT_SHARE * self._memory[0]:
            return None
        resident = torch.empty(self.shape, dtype=self.tensor_type, device=self.device)
        for rows in self._spans(0):
            resident[rows] = self._fetched(rows)
        return resident

    def _spans(self, work_bytes: int) -> list[slice]:
        free, total = self._memory
        room = int(min(_CHUNK_SHARE * total, _CROWDED_SHARE * free))
        # A chunk may be copied to float64, and its rows have a few results each.
        height = room // (work_bytes + 8 * self.shape[1] + 48) // _ALIGNMENT * _ALIGNMENT
        height = max(height, _ALIGNMENT)
        return [slice(top, min(top + height, len(self))) for top in range(0, len(self), height)]

    def _fetched(self, rows: slice) -> Tensor:
        chunk = self.source[rows]
        if isinstance(chunk, Tensor):
            return chunk.to(self.device)
        return upload(chunk.astype(self.dtype, copy=False), self.device)
