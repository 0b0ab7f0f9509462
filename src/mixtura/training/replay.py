"""Replaying a step of training as a CUDA graph.

A step is thousands of small kernels, and on a GPU launching them takes longer than running them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Steps that are run as usual first, so that libraries set themselves up outside the graph.
_WARM_STEPS = 3

Work = Callable[[], object]


class CudaGraphs:
    """Runs or captures work, on the stream of its own that capturing needs."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def run(self, work: Work) -> None:
        """Do the work, in order with all that comes before and after it."""
        usual = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            work()
        usual.wait_stream(self._stream)

    def capture(self, work: Work) -> Work:
        """What launches the work's kernels again, on the same memory. This call runs none."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            work()
        return graph.replay


class Replayed:
    """Stands for ``step(*inputs)`` on the `device`, whose Python runs only the first few times.

    So the step must change its state in place, and must not wait for the device or copy to it.
    Whatever varies must be an input. Tensors are copied to where the graph reads them, and a new
    shape, or a new value of any other input, makes a new graph.
    """

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self._step = step
        self._device = device
        self._graphs = CudaGraphs(device)
        self._form: list[Any] | None = None

    def __call__(self, *inputs: Any) -> None:
        form = [each.shape if isinstance(each, Tensor) else each for each in inputs]
        if form != self._form:
            self._form = form
            self._inputs = [self._room_for(each) for each in inputs]
            self._replay: Work | None = None
            self._warm_steps = 0
        for kept, each in zip(self._inputs, inputs, strict=True):
            if isinstance(each, Tensor):
                kept.copy_(each)
        if self._warm_steps < _WARM_STEPS:
            self._warm_steps += 1
            self._graphs.run(self._work)
        else:
            self._replay = self._replay or self._graphs.capture(self._work)
            self._replay()

    def _room_for(self, value: Any) -> Any:
        return torch.empty_like(value, device=self._device) if isinstance(value, Tensor) else value

    def _work(self) -> None:
        self._step(*self._inputs)
