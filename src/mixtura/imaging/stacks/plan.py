"""Which `Method` restores a stack."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixtura.imaging import tasks
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.measured import mended
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.stacks.deconvolution import Deconvolution, volume_psf
from mixtura.imaging.stacks.frames import Method, Stack
from mixtura.imaging.stacks.video import Video
from mixtura.imaging.stacks.volume import Volume

KINDS = "frames", "volume", "video"


@dataclass(frozen=True)
class _Frames:
    """The `Method` that takes each frame alone."""

    blur: Blur | str | None
    adapt: bool
    reach, slab = 0, 1

    def learn(self, stack: Stack, solver: Solver) -> "_Frames":
        return self

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        options: dict[str, Any] = {"preset": solver.preset, "prior": solver.prior, "dtype": float}
        for index in wanted:
            frame, noise = stack.frame(index), stack.noise(index)
            if self.blur is None:
                yield tasks.denoise(frame, noise, adapt=self.adapt, **options)
            else:
                yield tasks.deblur(frame, self.blur, noise, **options)


@dataclass(frozen=True)
class Plan:
    """A `Method`, before it has seen any pixels."""

    learn: Callable[[Stack, Solver], Method]
    reach: int
    slab: int
    #: Whether `learn` reads the stack's `sampled_runs`. Otherwise it reads nothing.
    learns: bool

    @classmethod
    def of(cls, kind: str, psf: Any, stack: Stack, adapt: bool = False) -> "Plan":
        """To denoise a stack of this kind, or to undo a user's `psf` if there is one."""
        if kind not in KINDS:
            raise ValueError(f"stack must be one of {', '.join(KINDS)}, not {kind!r}")
        if adapt and kind == "video":
            raise ValueError("adapt is for single pictures, and a video has its neighbours instead")
        is_unknown = isinstance(psf, str) and psf == "auto"
        if psf is not None and kind == "video":
            raise ValueError('a video is deblurred frame by frame: use the stack "frames"')
        if psf is not None and kind == "volume":
            if is_unknown:
                raise ValueError("a volume's PSF cannot be estimated: give it")
            method = Deconvolution.of(volume_psf(psf), stack)
            return cls(method.learn, method.reach, method.slab, True)
        if kind == "frames" or stack.count == 1:
            is_ready = psf is None or is_unknown or isinstance(psf, Blur)
            return cls(_Frames(psf if is_ready else mended(Blur(psf)), adapt).learn, 0, 1, False)
        if kind == "video":
            return cls(Video().learn, Video.reach, Video.slab, False)
        return cls(Volume.learn, Volume.reach, Volume.slab_of(stack), True)
