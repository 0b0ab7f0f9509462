"""Between a user's array and the frames, with channels last, that the solver takes."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mixtura._checks import is_count

_MOST_COLOURS, _MANY_CHANNELS = 4, 32


def is_lazy(image: object) -> bool:
    """Whether it is a Dask array, without importing Dask."""
    return isinstance(image, getattr(sys.modules.get("dask.array"), "Array", ()))


def checked_image(image: ArrayLike) -> np.ndarray:
    """`image` as a non-empty array of real numbers. It is not copied."""
    array = np.asarray(image)
    if array.dtype.kind not in "uif":
        hint = ": read the file first" if array.dtype.kind in "US" else ""
        raise ValueError(f"an image must hold integers or floats, not {array.dtype}{hint}")
    if array.size == 0:
        raise ValueError(f"the image is empty: its shape is {array.shape}")
    return array


def checked_type(dtype: DTypeLike | None, default: np.dtype) -> np.dtype:
    """The type that a user wants a result in."""
    wanted = default if dtype is None else np.dtype(dtype)
    if wanted.kind not in "uif":
        raise ValueError(f"dtype must be an integer or a float type, not {wanted}")
    return wanted


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`values` in a user's type, rounded and saturated and never wrapped. They may be changed."""
    if dtype.kind == "f":
        if dtype.itemsize < values.dtype.itemsize:
            values = values.clip(np.finfo(dtype).min, np.finfo(dtype).max, out=values)
        return values.astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    # The largest 64-bit integers round up to a float that does not fit.
    top = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return np.rint(values, out=values).clip(limits.min, top, out=values).astype(dtype)


@dataclass(frozen=True)
class Layout:
    """Where an array of `shape` has its channels, and whether it is a stack of frames."""

    shape: tuple[int, ...]
    channel_axis: int | None

    @classmethod
    def of(cls, shape: tuple[int, ...], channel_axis: int | None) -> "Layout":
        """Check a shape against a user's `channel_axis`, which a 2-D array ignores."""
        if not 2 <= len(shape) <= (3 if channel_axis is None else 4):
            raise ValueError(
                "an image must be (H, W) or (H, W, C), and a stack (N, H, W, C) or, with "
                f"channel_axis=None, (N, H, W); this one is {shape}"
            )
        if channel_axis is None or len(shape) == 2:
            return cls(shape, None)
        if not is_count(channel_axis, -len(shape), len(shape) - 1):
            raise ValueError(f"channel_axis={channel_axis} is not an axis of the shape {shape}")
        if channel_axis != -1:
            return cls(shape, channel_axis)
        # The default has to serve arrays from PyTorch and rasterio too, which put channels first.
        first, middle, last = shape[-3:]
        if first <= _MOST_COLOURS < min(middle, last):
            return cls(shape, len(shape) - 3)
        if len(shape) == 3 and last > max(_MANY_CHANNELS, 2 * first):
            raise ValueError(
                f"the shape {shape} may be a stack or a picture of {last} channels: pass "
                "channel_axis=None for a stack, 0 for channels first, or 2 for channels last"
            )
        return cls(shape, channel_axis)

    @property
    def is_stack(self) -> bool:
        return len(self.shape) == (3 if self.channel_axis is None else 4)

    def split(self, array: np.ndarray) -> list[np.ndarray]:
        """Views of the frames of an array in this layout."""
        if self.channel_axis is not None:
            array = np.moveaxis(array, self.channel_axis, -1)
        return list(array) if self.is_stack else [array]

    def share(self, values: ArrayLike) -> list[np.ndarray]:
        """For each frame, its part of a mask or a map: `values` may cover one frame or all.

        A stack also takes a number a frame, or a frame and channel, unless that fits one frame too.
        """
        array = np.asarray(values)
        if array.shape == self.shape:
            return self.split(array)
        frames = self.split(np.broadcast_to(0, self.shape))
        whole = (len(frames), *frames[0].shape[:2])
        one = frames[0].shape
        each = (whole, whole[:1], whole[:1] + one[2:])
        if self.is_stack and array.shape in each and array.shape not in (one[:2], one[2:]):
            return list(array)
        return [array] * len(frames)

    def join(self, frames: Iterable[np.ndarray], count: int) -> np.ndarray:
        """The inverse of `split`, for `count` frames that may have changed their shape."""
        rest = iter(frames)
        array = next(rest)
        if self.is_stack:
            first, array = array, np.empty((count, *array.shape), array.dtype)
            array[0] = first
            for index, frame in enumerate(rest, 1):
                array[index] = frame
        if self.channel_axis is not None and array.ndim == len(self.shape):
            array = np.moveaxis(array, -1, self.channel_axis)
        return np.ascontiguousarray(array)
