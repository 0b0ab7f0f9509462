"""Rows that are held for a GPU, as the rest of the library sees them. It loads PyTorch late."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mixtura._extras import require

if TYPE_CHECKING:
    from mixtura.core.backend import Backend


class HeldRows(ABC):
    """It stands in for a read-only array X (n, d), whose rows go to the device only once.

    Slices and positions give arrays on the host, and so should be few. A Boolean mask gives held
    rows again. NumPy's functions work on it too, at the cost of fetching all the rows.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    ndim = 2

    @abstractmethod
    def __getitem__(self, at: Any) -> Any: ...

    @abstractmethod
    def backend(self, n_jobs: int | None, keeps_results: bool = False) -> "Backend":
        """What computes on them. With `keeps_results`, its `infer` gives tensors, by the source."""

    @abstractmethod
    def holding(self, X: np.ndarray) -> np.ndarray:
        """Other rows, held for the same device."""

    @abstractmethod
    def beside_source(self, result: Any) -> Any:
        """An array or a tensor as a tensor, where the tensor that gave these rows lies."""

    @abstractmethod
    def has_infinity(self) -> bool:
        """Whether any cell is infinite."""

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.shape[0] * self.shape[1]

    def take(self, positions: np.ndarray, axis: int) -> np.ndarray:
        """These rows, on the host."""
        assert axis == 0
        return self[positions]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)


def held(X: object) -> HeldRows | None:
    """X, if it is held for a GPU."""
    return X if not isinstance(X, np.ndarray) and isinstance(X, HeldRows) else None


def hold(X: Any, gpu: str | None) -> np.ndarray:
    """An array or a tensor as `HeldRows` for the GPU of this name. With None, it stays as it is."""
    if gpu is None or held(X) is not None:
        return X
    from mixtura.core.gpu.device import open_gpu
    from mixtura.core.gpu.rows import DeviceRows

    return cast(np.ndarray, DeviceRows(X, open_gpu(gpu)))


def require_gpu(gpu: str, unserved: Mapping[str, object], kernels: bool = True) -> None:
    """Raise an error that says why, unless the GPU of this name can be used, with any `kernels`.

    `unserved` are the options that a GPU cannot serve, each with whether it is in use.
    """
    for name, used in unserved.items():
        if used:
            raise not_on_gpu(name)
    require("torch", extra="torch", purpose=f"device={gpu!r}")
    from mixtura.core.gpu.device import open_gpu, require_triton

    open_gpu(gpu)
    if kernels:
        require_triton()


def not_on_gpu(option: str, remedy: str = "") -> ValueError:
    """The error for an option that a GPU cannot serve."""
    others = f", or {remedy}" if remedy else ""
    return ValueError(f"{option} cannot be combined with a GPU: use the device 'cpu'{others}")
