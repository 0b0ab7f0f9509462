"""A pretend GPU, for machines that have none. It holds PyTorch to a real one's rules.

Its tensors lie on the host but say that they are on "cuda:0". They cannot be mixed with the host's,
or be read by NumPy, and a kernel takes no others. Triton's interpreter runs the kernels.
"""

import os
import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

#: Whether this machine has a GPU, which the tests then use.
REAL = torch.cuda.is_available()
GPU = torch.device("cuda", 0)
HOST = torch.device("cpu")
if not REAL and os.environ.get("TRITON_INTERPRET") != "1":
    pytest.skip("PyTorch finds no GPU: set TRITON_INTERPRET=1", allow_module_level=True)
GridExecutor = pytest.importorskip("triton.runtime.interpreter").GridExecutor
# Each of these makes the host wait for the device.
_WAITS = {"item", "tolist", "nonzero", "__bool__", "__float__", "__int__", "__index__"}
# The "waits" for the device, and the bytes that went "up" to it and came "down".
_TRAFFIC = Counter()


class Remote(torch.Tensor):
    """A tensor on the pretend GPU."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return _call(func, args, kwargs or {})


class _Factories(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return _call(func, args, kwargs or {})


def _call(func, args, kwargs):
    with torch._C.DisableTorchFunction():
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        remote = any(isinstance(each, Remote) for each in tensors)
        if remote and name in ("device", "is_cuda"):
            return GPU if name == "device" else True
        if remote and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        named = [each for each in (*args, kwargs.get("device")) if _is_device(each)]
        target = torch.device(named[0]).type == "cuda" if named else remote
        target = target and name not in ("cpu", "numpy")
        indexes = name in ("__getitem__", "__setitem__") and isinstance(args[0], Remote)
        checked = tensors[:1] + tree_leaves(args[2:]) if indexes else tensors
        if remote and any(type(each) is torch.Tensor and each.ndim for each in checked):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        args, kwargs = tree_map(lambda each: HOST if _is_device(each) else each, (args, kwargs))
        result = func(*args, **kwargs)
        moved = target != remote and name in ("to", "cpu", "numpy", "tensor", "as_tensor")
        if moved:
            _TRAFFIC["up" if target else "down"] += result.nbytes
            result = result.clone() if isinstance(result, torch.Tensor) else result.copy()
        if remote and (name in _WAITS or (moved and not kwargs.get("non_blocking"))):
            _TRAFFIC["waits"] += 1
        if name in ("empty", "new_empty") and result.is_floating_point():
            result.fill_(torch.nan)  # So that whatever is read before it is written shows.
        return tree_map(lambda each: _placed(each, target), result) if tensors or named else result


def _is_device(value):
    named = isinstance(value, str) and value.partition(":")[0] in ("cpu", "cuda")
    return named or isinstance(value, torch.device)


def _placed(value, remote):
    kind = Remote if remote else torch.Tensor
    wrong = isinstance(value, torch.Tensor) and type(value) is not kind
    return value.as_subclass(kind) if wrong else value


def to_gpu(array):
    """A copy of an array, as a tensor on the GPU."""
    tensor = torch.tensor(array)
    return tensor.cuda() if REAL else _placed(tensor, True)


def install(monkeypatch):
    """Make "cuda" mean the pretend GPU. The result has its `free` bytes, which may be changed."""
    card = SimpleNamespace(free=1 << 32, traffic=_TRAFFIC)
    current = threading.local()
    launch = GridExecutor.__call__

    @contextmanager
    def device(index):
        outer, current.index = getattr(current, "index", None), index
        try:
            with _Factories():
                yield
        finally:
            current.index = outer

    def checked_launch(self, *args, **kwargs):
        assert getattr(current, "index", None) == 0, "a kernel is launched on the current device"
        assert min(self.grid) > 0
        assert max(self.grid[1:], default=1) < 1 << 16
        with torch._C.DisableTorchFunction():
            for tensor in (each for each in args if isinstance(each, torch.Tensor)):
                assert isinstance(tensor, Remote), "a kernel cannot read the host's memory"
                assert tensor.is_contiguous(), "a kernel knows no strides"
            return launch(self, *(_placed(each, False) for each in args), **kwargs)

    stream = SimpleNamespace(synchronize=lambda: _TRAFFIC.update(waits=1))
    for name, stand_in in {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_capability": lambda index=0: (9, 0),
        "is_bf16_supported": lambda: True,
        "mem_get_info": lambda device: (card.free, 1 << 32),
        "memory_reserved": lambda device: 0,
        "memory_allocated": lambda device: 0,
        "current_stream": lambda: stream,
        "device": device,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(GridExecutor, "__call__", checked_launch)
    _TRAFFIC.clear()
    return card
