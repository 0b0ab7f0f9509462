"""Running a `Method` over a file's pages, an array, or lazily over a Dask array."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mixtura._files import PathLike
from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.imaging.layout import Layout, cast, checked_image, checked_type, is_lazy
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.presets import check_preset
from mixtura.imaging.priors.step import open_prior
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame_noise import NoiseLike, frame_noises
from mixtura.imaging.solver.restore import warn_of_rounding
from mixtura.imaging.solver.strength import at_strength
from mixtura.imaging.stacks.choice import KINDS, Task, choose_method
from mixtura.imaging.stacks.stack import Method, Stack, slabs
from mixtura.io.images import gaps
from mixtura.io.images.page import Page

# A lazy result's blocks have this many times the frames that each must read beyond itself. Larger
# blocks repeat less work, and take more memory.
_BLOCK_OVER_REACH = 2
_MOST_CHANNELS = 4


def restored_frames(
    method: Method, stack: Stack, wanted: range, solver: Solver, dtype: np.dtype
) -> Iterator[np.ndarray]:
    """A method's results, in the frames' shape and as `dtype`."""
    solver.progress("restoring frames", 0, len(wanted))
    for done, scene in enumerate(method.run(stack, wanted, solver), 1):
        scene = scene.reshape(stack.shape)
        if solver.strength != 1:
            scene = at_strength(*stack.read(wanted.start + done - 1), scene, solver)
        result = cast(scene, dtype)
        if wanted.start + done == (stack.count + 1) // 2:  # One frame speaks for all.
            warn_of_rounding(*stack.read(wanted.start + done - 1), result)
        solver.progress("restoring frames", done, len(wanted))
        yield result


def restored_pages(
    task: Task,
    pages: Sequence[Page],
    kind: str,
    psf: np.ndarray | None,
    sigma: float | None,
    solver: Solver,
) -> tuple[Noise | None, Iterator[np.ndarray]]:
    """The noise that the pages were found to share, if any, and the new pixels of each."""
    shape = pages[0].pixels.shape
    dtype = pages[0].pixels.dtype

    def frame(index: int) -> np.ndarray:
        page = pages[index]
        if (page.pixels.shape, page.pixels.dtype) != (shape, dtype):
            raise ValueError(f"its pages differ in size or type, so they are no {kind}")
        return gaps.mirrored(gaps.observed(page))

    stack = Stack(len(pages), shape, frame, lambda _: sigma)
    with serial_blas():
        method = choose_method(task, kind, psf, stack).learn(stack, solver)
    return method.noise, restored_frames(method, stack, range(stack.count), solver, dtype)


def restore_stack(
    task: Task,
    image: Any,
    psf: Any,
    noise: NoiseLike,
    kind: str,
    preset: str,
    prior: Prior | PathLike | None,
    channel_axis: int | None,
    dtype: DTypeLike | None,
    progress: Progress | None,
    adapt: bool = False,
    strength: float = 1.0,
) -> Any:
    """The `task` for a stack of this `kind`: `denoise`, or with a `psf` `deblur`."""
    if is_lazy(image):
        if np.isnan(image.shape).any():
            raise ValueError("the Dask array's shape is not known: call compute_chunk_sizes()")
        checked_image(np.broadcast_to(np.zeros((), image.dtype), image.shape))
    elif not np.ma.is_masked(image):
        image = checked_image(image)
    check_preset(preset)
    channels = image.shape[channel_axis % 3] if image.ndim == 3 and channel_axis is not None else 1
    if kind in KINDS[1:] and channels > _MOST_CHANNELS:
        raise ValueError(
            f"the shape {image.shape} is read as one picture of many channels: pass "
            f"channel_axis=None for a {kind} of (N, H, W)"
        )
    layout = Layout.of(image.shape, channel_axis)
    wanted = checked_type(dtype, image.dtype)
    solver = Solver(open_prior(prior), preset, progress or silent, strength=strength)
    moved = image if layout.channel_axis is None else np.moveaxis(image, layout.channel_axis, -1)
    frames = moved if layout.is_stack else moved[None]
    noises = frame_noises(layout, noise)
    stack = Stack(len(frames), frames.shape[1:], frames.__getitem__, noises.__getitem__)
    method = choose_method(task, kind, psf, stack, adapt)
    if not is_lazy(image):
        with serial_blas():
            method = method.learn(stack, solver)
            results = restored_frames(method, stack, range(stack.count), solver, wanted)
            return layout.join(results, stack.count)
    lazy = _lazily(frames, stack, method, replace(solver, progress=silent), wanted)
    lazy = lazy if layout.is_stack else lazy[0]
    return lazy if layout.channel_axis is None else np.moveaxis(lazy, -1, layout.channel_axis)


def _lazily(frames: Any, stack: Stack, method: Method, solver: Solver, dtype: np.dtype) -> Any:
    import dask
    import dask.array

    def delayed(work: Callable[..., Any], indices: list[int], source: Any, *others: Any) -> Any:
        noises = {index: stack.noise(index) for index in indices}
        job = _Job(work, stack.count, stack.shape, noises, solver)
        return dask.delayed(job.__call__)(source, *others)

    # Dask takes a dataclass apart, unless it is told not to.
    learned = dask.delayed(method, traverse=False)
    if method.learns:
        sampled = stack.sampled_frames()
        learned = delayed(method.learn, sampled, frames[sampled])
    slabs_per_block = max(1, math.ceil(_BLOCK_OVER_REACH * method.reach / method.thickness))
    blocks = []
    for wanted in slabs(range(stack.count), slabs_per_block * method.thickness):
        near = stack.around(wanted, method.reach)
        work = functools.partial(_block, wanted, dtype)
        block = delayed(work, list(near), frames[near.start : near.stop], learned)
        blocks.append(dask.array.from_delayed(block, (len(wanted), *stack.shape), dtype))
    return dask.array.concatenate(blocks)


@dataclass(frozen=True)
class _Job:
    """Work on the part of a stack that holds the frames that `noises` has."""

    work: Callable[..., Any]
    count: int
    shape: tuple[int, ...]
    noises: Mapping[int, NoiseLike]
    solver: Solver

    def __call__(self, values: np.ndarray, *others: Any) -> Any:
        frames = dict(zip(self.noises, values, strict=True))
        stack = Stack(self.count, self.shape, frames.__getitem__, self.noises.__getitem__)
        with serial_blas():
            return self.work(stack, self.solver, *others)


def _block(
    wanted: range, dtype: np.dtype, stack: Stack, solver: Solver, method: Method
) -> np.ndarray:
    return np.stack(list(restored_frames(method, stack, wanted, solver, dtype)))
