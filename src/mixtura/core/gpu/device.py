"""Opening a GPU, taking turns on it, and moving arrays to and from it."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from mixtura._extras import installed

HOST = torch.device("cpu")

# Before it, Triton has no products in float64.
_LEAST_TRITON = (3, 5)
# Before Ampere, tensor cores have no TF32.
_LEAST_CAPABILITY = (8, 0)
# What the host stands in for under Triton's interpreter, in bytes.
_INTERPRETED_MEMORY = 1 << 32
# One pass fills the GPU, so threads lose nothing by waiting, and their buffers do not add up.
_TURN = threading.RLock()


def any_gpu() -> bool:
    """Whether "cuda" means anything here. It does not start CUDA, which breaks later forks."""
    return torch.cuda.device_count() > 0 or _interpreted()


def open_gpu(name: str) -> torch.device:
    """The GPU called "cuda" or "cuda:N", or a ValueError that says why it cannot be used.

    Without one, the host stands in if Triton's interpreter is on.
    """
    problem = f"device={name!r} cannot be used"
    if not torch.cuda.is_available():
        if _interpreted():
            return torch.device("cpu")
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA, so has no GPU"
        raise ValueError(f"{problem}: PyTorch {torch.__version__} {cause}")
    number = name.partition(":")[2]
    index = int(number) if number else torch.cuda.current_device()
    if index >= (count := torch.cuda.device_count()):
        raise ValueError(f"{problem}: the GPUs are numbered from 0 to {count - 1}")
    if torch.cuda.get_device_capability(index) < _LEAST_CAPABILITY:
        raise ValueError(f"{problem}: the GPU is older than Ampere (compute capability 8.0)")
    return torch.device("cuda", index)


@functools.cache
def require_triton() -> None:
    """Raise an ImportError unless there is a Triton that can compile the kernels."""
    wanted = "fitting on a GPU needs Triton 3.5 or later, as in PyTorch 2.9 for CUDA on Linux"
    if not installed("triton"):
        raise ImportError(wanted)
    from triton import __version__

    if tuple(map(int, __version__.split(".")[:2])) < _LEAST_TRITON:
        raise ImportError(f"{wanted}, not {__version__}")


def _interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Have the device alone, whatever the caller has set in PyTorch. Kernels are launched on it."""
    current = torch.cuda.device(device.index if device.type == "cuda" else -1)
    try:
        with _TURN, current, torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            f"the GPU {device} has too little free memory: free some, or use device='cpu'"
        ) from error


def memory(device: torch.device) -> tuple[int, int]:
    """The bytes that are free, with those in PyTorch's cache, and the bytes that there are."""
    if device.type != "cuda":
        return _INTERPRETED_MEMORY, _INTERPRETED_MEMORY
    free, total = torch.cuda.mem_get_info(device)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device), total


def capability(device: torch.device) -> tuple[int, int]:
    """The GPU's compute capability. The host stands in for the oldest."""
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else _LEAST_CAPABILITY


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A contiguous copy on the device. The array may be read-only."""
    # A contiguous array may still have a negative stride on an axis of length 1.
    cells = np.require(array, requirements=["C", "A"]).ravel()
    return torch.tensor(cells, device=device).view(array.shape)


def download(tensor: Tensor) -> np.ndarray:
    """The tensor on the host, once the device has worked it out."""
    return tensor.cpu().numpy()


def download_together(*tensors: Tensor) -> list[np.ndarray]:
    """With one wait, into page-locked memory, which is several times faster and is recycled."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream().synchronize()
    return [copy.numpy() for copy in copies]
