"""The second implementation of the patch step: a tuned schedule's PyTorch twin, on a GPU."""

from collections import deque
from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from mixtura.core.gpu.device import download_together, open_gpu, upload, working_on
from mixtura.core.held import not_on_gpu
from mixtura.imaging.priors.blind import Reading
from mixtura.imaging.priors.passes import PatchDenoiser, Sigma, grid_offset
from mixtura.imaging.priors.presets import Origin
from mixtura.imaging.priors.twin.unrolled import Tensors, unroll

# Each schedule's weights and centres on each device. They are freed when its prior is.
_UPLOADED: WeakKeyDictionary[Origin, dict[torch.device, tuple[Tensors, Tensor]]]
_UPLOADED = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class GpuDenoiser(PatchDenoiser):
    """A `PatchDenoiser` whose passes run on `device`. Arrays go in and come out as ever."""

    device: torch.device

    @classmethod
    def of(cls, denoiser: PatchDenoiser, gpu: str) -> Self:
        """The same step on the GPU of this name."""
        if denoiser.origin is None:
            raise not_on_gpu("a prior without a tuned context gate for the preset")
        return cls(**vars(denoiser), device=open_gpu(gpu))

    def _run(self, planes: np.ndarray, sigma: Sigma, turn: int) -> np.ndarray:
        assert self.origin is not None
        shift = np.array(grid_offset(turn, self.stride))
        with working_on(self.device):
            noise: Tensor | Reading[Tensor]
            if isinstance(sigma, Reading):
                noise = Reading._make(map(self._batch, sigma))
            else:
                noise = self._batch(sigma)
            weights, centres = self._weights(self.origin)
            noisy, design = self._batch(planes), self.origin.tuning.design
            stages = unroll(design, weights, centres, noisy, noise, upload(shift, self.device))
            (last,) = deque(stages, maxlen=1)
            return download_together(last.estimate[0].contiguous())[0]

    def _batch(self, values: float | np.ndarray) -> Tensor:
        return upload(np.asarray(values, np.float32)[None], self.device)

    def _weights(self, origin: Origin) -> tuple[Tensors, Tensor]:
        uploaded = _UPLOADED.setdefault(origin, {})
        if self.device not in uploaded:
            tuning = origin.tuning
            axes, centres = tuning.axes_and_centres(origin.components)
            names = tuning.design.shapes(*centres.shape)
            arrays = {name: tuning.weights[name] for name in names} | {"axes": axes}
            weights = {name: upload(array, self.device).float() for name, array in arrays.items()}
            uploaded[self.device] = weights, upload(centres, self.device).float()
        return uploaded[self.device]
