"""Which device a model works on, and what a GPU cannot serve."""

import warnings
from collections.abc import Mapping
from typing import Any

from mixtura._checks import check_device
from mixtura._extras import installed
from mixtura.core.held import hold, require_gpu
from mixtura.io.tables.frames import is_tensor


def gpu_for(device: Any, X: object, unserved: Mapping[str, object]) -> str | None:
    """The name of the GPU to work on, or None for the CPU. By default that is where X lies.

    `unserved` is as for `require_gpu`.
    """
    own = str(X.device) if is_tensor(X) and X.is_cuda else None  # type: ignore[attr-defined]
    gpu = own if device is None else check_device(device)
    if gpu is None:
        return None
    gpu = own if own and gpu == "cuda" else gpu
    require_gpu(gpu, unserved)
    return gpu


def held_if_tensor(X: Any, gpu: str | None) -> Any:
    """A tensor as rows that are held for the GPU. Other data is first checked on the host."""
    if gpu is None or not is_tensor(X):
        return X
    if X.ndim != 2 or X.is_complex() or X.is_sparse:
        raise ValueError(
            "X must be a dense 2-D tensor of real numbers, with a row for each sample, not one of "
            f"{X.dtype} with the shape {tuple(X.shape)}"
        )
    return hold(X, gpu)


def device_here(device: Any) -> Any:
    """An unpickled model's `device`, or None, with a warning, on a machine that has no GPU."""
    if device is None or not str(device).startswith("cuda"):
        return device
    if installed("torch"):
        from mixtura.core.gpu.device import any_gpu

        if any_gpu():
            return device
    message = f"the model was pickled with device={device!r}, and with no GPU here it uses the CPU"
    warnings.warn(message, stacklevel=3)
    return None
