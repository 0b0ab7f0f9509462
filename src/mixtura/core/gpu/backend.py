"""`Backend`, on the Triton kernels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from mixtura.core.backend import Inference, Points, Selection
from mixtura.core.cpu.backend import CpuBackend
from mixtura.core.cpu.scorer import row_work
from mixtura.core.expectation import Expectation
from mixtura.core.gaussians import Gaussians
from mixtura.core.gpu import columns, kmeans, narrow, passes
from mixtura.core.gpu.device import HOST, working_on
from mixtura.core.gpu.layout import Layout
from mixtura.core.gpu.rows import DeviceRows
from mixtura.core.gpu.student import StudentStep
from mixtura.core.gpu.wide import WideStep
from mixtura.core.moments import Moments

# In multiply-adds: about what a core does in the time that a pass's launches and copies take.
_LITTLE_WORK = 30_000_000
# Below this many cells, a core reads the rows in the time that a step of k-means takes to launch.
_FEW_CELLS = 1 << 19


@dataclass(frozen=True)
class GpuBackend(CpuBackend):
    """See `mixtura.core.backend.Backend`.

    Held rows are worked on by the device. An array, such as the search's sample, is uploaded for
    each call that is worth it. What is done to small groups of rows stays on the host.
    """

    device: torch.device = HOST
    #: Whether `infer` gives a tensor where the rows' source lies, in place of an array.
    keeps_results: bool = False

    def takes_whole(self, X: np.ndarray) -> bool:
        return isinstance(X, DeviceRows)

    def column_sums(self, X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if not isinstance(X, DeviceRows):
            return super().column_sums(X, weights)
        with working_on(self.device):
            return columns.column_sums(X, weights)

    def distances_from(
        self, X: np.ndarray, centre: np.ndarray, scale: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        if not isinstance(X, DeviceRows):
            return super().distances_from(X, centre, scale)
        with working_on(self.device):
            return iter(columns.distances_from(X, centre, scale))

    def nearest(
        self, X: np.ndarray, centres: np.ndarray, scale: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if X.size < _FEW_CELLS:
            return super().nearest(X, centres, scale)
        units = 1.0 if scale is None else scale
        return kmeans.Points(X / units, np.ones(len(X)), self.device).nearest(centres / units)

    def points(self, X: np.ndarray, weights: np.ndarray) -> Points:
        if X.size < _FEW_CELLS:
            return super().points(X, weights)
        return kmeans.Points(X, weights, self.device)

    def e_step(
        self,
        gaussians: Gaussians,
        log_weights: np.ndarray,
        X: np.ndarray,
        weights: np.ndarray | None,
    ) -> tuple[Moments, float]:
        on_host = partial(super().e_step, gaussians, log_weights)
        if (held := self._held(X, gaussians)) is None:
            return on_host(X[:], weights)
        with working_on(self.device):
            step = self._step(gaussians, log_weights, held)
            moments, likelihood, left = passes.e_step(step, held, weights)
        for batch in left:
            others, more = on_host(X[batch], None if weights is None else weights[batch])
            moments, likelihood = moments + others, likelihood + more
        return moments, likelihood

    def infer(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray, what: str
    ) -> np.ndarray:
        on_host = partial(super().infer, gaussians, log_weights)
        if what == "imputed" or (held := self._held(X, gaussians)) is None:
            return on_host(X[:], what)
        with working_on(self.device):
            step = self._step(gaussians, log_weights, held, what in passes.FROM_ALL_SCORES)
            return self._inferred(step, held, what, lambda at, what: on_host(X[at], what))

    def student_e_step(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        X: np.ndarray,
        weights: np.ndarray | None,
        unfused: Callable[[Selection], Expectation],
    ) -> Expectation:
        if not isinstance(X, DeviceRows) or not len(X):
            return unfused(slice(None))
        with working_on(self.device):
            step = StudentStep(gaussians, freedom, log_weights, X.tensor_type, self.device)
            moments, likelihood, left = passes.e_step(step, X, weights)
        # The first extra is what the hidden weights have taken from the counts.
        found = Expectation(moments.counts + np.asarray(moments.extras)[0], moments, likelihood)
        return sum(map(unfused, left), found)

    def student_infer(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        X: np.ndarray,
        what: Inference,
        unfused: Callable[[Selection, Inference], np.ndarray],
    ) -> np.ndarray:
        if what == "imputed" or not isinstance(X, DeviceRows):
            return unfused(slice(None), what)
        with working_on(self.device):
            step = StudentStep(gaussians, freedom, log_weights, X.tensor_type, self.device)
            return self._inferred(step, X, what, unfused)

    def _held(self, X: np.ndarray | DeviceRows, gaussians: Gaussians) -> DeviceRows | None:
        """The rows for the device, unless the host is quicker."""
        if isinstance(X, DeviceRows):
            return X if len(X) else None
        return DeviceRows(X, self.device) if len(X) * row_work(gaussians) > _LITTLE_WORK else None

    def _step(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: DeviceRows, scores: bool = False
    ) -> passes.Step:
        """The quickest kernels, or those that keep the `scores`."""
        layout = Layout(gaussians, log_weights + gaussians.log_peaks, X.tensor_type, self.device)
        wide = scores or layout.d > narrow.MOST_COLUMNS
        return WideStep(layout) if wide else narrow.NarrowStep(layout)

    def _inferred(
        self,
        step: passes.Step,
        X: DeviceRows,
        what: str,
        on_host: passes.OnHost,
    ) -> Any:
        result = passes.infer(step, X, what, on_host, X.home if self.keeps_results else HOST)
        return result if self.keeps_results else result.numpy()
