"""Which `Method` restores a stack."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.measured import mended
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.stacks.deconvolution import Deconvolution, volume_psf
from mixtura.imaging.stacks.stack import Method, Stack
from mixtura.imaging.stacks.video import Video
from mixtura.imaging.stacks.volume import Volume

KINDS = "frames", "volume", "video"

#: `denoise` or `deblur`. They call this package, so they are handed to it, and not imported.
Task = Callable[..., np.ndarray]


@dataclass(frozen=True)
class _FrameByFrame:
    """The `Method` that gives each frame to a task, as a picture."""

    task: Task
    reach = 0
    thickness = 1
    learns = False
    noise = None

    def learn(self, stack: Stack, solver: Solver) -> "_FrameByFrame":
        return self

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        task = partial(self.task, preset=solver.preset, prior=solver.prior, dtype=float)
        for index in wanted:
            yield task(stack.frame(index), sigma=stack.noise(index))


def choose_method(task: Task, kind: str, psf: Any, stack: Stack, adapt: bool = False) -> Method:
    """To denoise a stack of this kind, or to undo a user's `psf` if there is one."""
    if kind not in KINDS:
        raise ValueError(f"stack must be one of {', '.join(KINDS)}, not {kind!r}")
    if adapt and kind == "video":
        raise ValueError("adapt is for single pictures, and a video has its neighbours instead")
    if psf is not None:
        return _deblurring_method(task, kind, psf, stack)
    if kind == "frames" or stack.count == 1:
        return _FrameByFrame(partial(task, adapt=adapt))
    return Video() if kind == "video" else Volume(stack.slab_thickness())


def _deblurring_method(task: Task, kind: str, psf: Any, stack: Stack) -> Method:
    is_unknown = isinstance(psf, str) and psf == "auto"
    if kind == "video":
        raise ValueError('a video is deblurred frame by frame: use the stack "frames"')
    if kind == "volume":
        if is_unknown:
            raise ValueError("a volume's PSF cannot be estimated: give it")
        return Deconvolution.of(volume_psf(psf), stack)
    if not is_unknown and not isinstance(psf, Blur):
        psf = mended(Blur(psf))  # Once, so that its warnings are not repeated for each frame.
    return _FrameByFrame(partial(task, psf=psf))
