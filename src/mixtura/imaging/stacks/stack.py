"""`Stack`: frames that are read when they are needed. `Method`: a way to restore them."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

import numpy as np

from mixtura._parallel import ordered_map
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame_noise import NoiseLike, frame_noise
from mixtura.imaging.solver.prepared import PreparedFrame, values_and_holes
from mixtura.imaging.tiling import frames_at_once

R = TypeVar("R")

#: The frames in a sampled run: as many as the deepest patch has.
RUN_LENGTH = 6
#: About how many of a stack's values are learned from. More would take longer to read.
SAMPLED_VALUES = 1 << 25
_FEWEST_RUNS = 2
_MOST_RUNS = 32
# About how many values are restored at a time. A thicker slab takes more memory, and spends less
# of its time on the frames beyond its ends.
_SLAB_VALUES = 1 << 25
_THINNEST_SLAB = 4
_THICKEST_SLAB = 96


@dataclass(frozen=True)
class Stack:
    """`count` frames of one shape, channels last."""

    count: int
    shape: tuple[int, ...]
    #: The frame at an index, which may be masked.
    frame: Callable[[int], np.ndarray]
    #: What the user said of its noise.
    noise: Callable[[int], NoiseLike]

    @property
    def volume_shape(self) -> tuple[int, ...]:
        """(N, H, W)."""
        return self.count, *self.shape[:2]

    def read(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """A frame's values, and where they are missing."""
        return values_and_holes(self.frame(index))

    def prepared(
        self,
        index: int,
        solver: Solver,
        shared: Noise | None = None,
        operator: Operator | None = None,
    ) -> PreparedFrame:
        """A frame with its own noise, or with the stack's `shared` one at its own level."""
        pixels, missing = self.read(index)
        noise = frame_noise(
            pixels, missing, operator or Identity(), self.noise(index), solver.prior
        )
        frame = PreparedFrame.of(pixels, missing, noise, solver, index)
        if shared is None:
            return frame
        alike = replace(frame, noise=shared.without_faults())
        return replace(alike, level=math.sqrt(frame.variance_ratio(alike)))

    def each(self, work: Callable[["Stack", int], R], indices: Iterable[int]) -> Iterator[R]:
        """``work(stack, index)`` for several frames side by side. It may read only its own frame.

        The frames are read in order and on this thread, as a file needs.
        """

        def with_frame(item: tuple[int, np.ndarray]) -> R:
            index, frame = item
            return work(replace(self, frame={index: frame}.__getitem__), index)

        frames = ((index, self.frame(index)) for index in indices)
        return ordered_map(with_frame, frames, at_once=frames_at_once(self.shape))

    def around(self, wanted: range, reach: int) -> range:
        """The frames within `reach` of the wanted ones."""
        return range(max(0, wanted.start - reach), min(self.count, wanted.stop + reach))

    def sampled_runs(self) -> list[range]:
        """Evenly spaced runs of frames, which are all that a `Method` may learn from."""
        depth = min(RUN_LENGTH, self.count)
        affordable = SAMPLED_VALUES // (depth * math.prod(self.shape))
        count = np.clip(affordable, _FEWEST_RUNS, _MOST_RUNS)
        starts = (np.arange(count) + 0.5) / count * (self.count - depth + 1)
        return [range(start, start + depth) for start in np.unique(starts.astype(int)).tolist()]

    def sampled_frames(self) -> list[int]:
        """The frames in those runs."""
        return sorted({index for run in self.sampled_runs() for index in run})

    def slab_thickness(self) -> int:
        """How many frames of a volume to restore at a time."""
        return int(np.clip(_SLAB_VALUES // math.prod(self.shape), _THINNEST_SLAB, _THICKEST_SLAB))


def slabs(wanted: range, thickness: int) -> list[range]:
    """The wanted frames, cut into consecutive runs."""
    return [wanted[start : start + thickness] for start in range(0, len(wanted), thickness)]


class Method(Protocol):
    """A way to restore a stack. A frame's result does not depend on which others are wanted."""

    @property
    def reach(self) -> int:
        """How many frames on either side a frame's result depends on."""

    @property
    def thickness(self) -> int:
        """How many frames it restores at a time."""

    @property
    def learns(self) -> bool:
        """Whether `learn` does anything."""

    @property
    def noise(self) -> Noise | None:
        """The noise that `learn` found the frames to share, if any."""

    def learn(self, stack: Stack, solver: Solver) -> Self:
        """The method, ready to `run`. It reads only the stack's `sampled_frames`."""

    def run(self, stack: Stack, wanted: range, solver: Solver) -> Iterator[np.ndarray]:
        """The wanted frames, in the stack's units."""
