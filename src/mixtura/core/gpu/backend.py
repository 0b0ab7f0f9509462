"""`Backend`, on the Triton kernels."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from mixtura.core.cpu.backend import CpuBackend
from mixtura.core.cpu.scorer import row_work
from mixtura.core.gaussians import Gaussians
from mixtura.core.gpu import narrow, passes
from mixtura.core.gpu.device import working_on
from mixtura.core.gpu.layout import Layout
from mixtura.core.gpu.rows import DeviceRows
from mixtura.core.gpu.student import StudentStep
from mixtura.core.gpu.wide import WideStep
from mixtura.core.moments import Moments

# In multiply-adds: about what a core does in the time that a pass's launches and copies take.
_LITTLE_WORK = 30_000_000
_HOST = torch.device("cpu")


@dataclass(frozen=True)
class GpuBackend(CpuBackend):
    """See `mixtura.core.backend.DeviceBackend`.

    Held rows are worked on by the device. An array, such as the search's sample, is uploaded for
    each call that is worth it. What is done to small groups of rows stays on the host.
    """

    device: torch.device = _HOST
    #: Whether `infer` gives a tensor on the device, in place of an array.
    keeps_results: bool = False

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
            return self._inferred(step, held, what, on_host)

    def student_e_step(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        X: Any,
        weights: np.ndarray | None,
    ) -> tuple[Moments, float, list[np.ndarray]]:
        with working_on(self.device):
            step = StudentStep(gaussians, freedom, log_weights, X.tensor_type, self.device)
            return passes.e_step(step, X, weights)

    def student_infer(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        X: Any,
        what: str,
        on_host: passes.OnHost,
    ) -> np.ndarray:
        with working_on(self.device):
            step = StudentStep(gaussians, freedom, log_weights, X.tensor_type, self.device)
            return self._inferred(step, X, what, on_host)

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
        result = passes.infer(step, X, what, on_host, self.device if self.keeps_results else _HOST)
        return result if self.keeps_results else result.numpy()
