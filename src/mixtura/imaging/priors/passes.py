"""The patch step of EPLL, and its unrolled schedule for white Gaussian noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from mixtura._kernels.patches.grid import SIDE
from mixtura._memory import empty_floats
from mixtura.core.mixture import Mixture
from mixtura.imaging.priors.blind import Reading
from mixtura.imaging.priors.coarse import add_change, can_reduce, fine_patches, reduced
from mixtura.imaging.priors.context import ContextPass
from mixtura.imaging.priors.enlarger import Enlarger
from mixtura.imaging.priors.filters import Choice
from mixtura.imaging.priors.gates import Gate, Weights
from mixtura.imaging.priors.patches import Grid, Patches
from mixtura.imaging.priors.schedules import AnySchedule
from mixtura.imaging.priors.survey import KNOTS, knot_weights
from mixtura.imaging.tiling import in_bands

if TYPE_CHECKING:
    from mixtura.imaging.priors.presets import Origin

# Patches are divided by sigma and then squared, in float32.
_MIN_SIGMA = 1e-7
# Grids this many turns apart share no offset in their first passes.
_TURNS_APART = 5

Filters = Callable[[Patches, Choice], np.ndarray]
#: What a denoiser is told of the noise: one level, a map of them, or a blind gate's reading.
Sigma = float | np.ndarray | Reading[np.ndarray]


@runtime_checkable
class Prior(Protocol):
    """A model of clean patches, of any kind."""

    @property
    def channels(self) -> int: ...

    @property
    def own_mixture(self) -> Mixture | None:
        """What noisy images taught it, if anything."""

    def denoiser(self, preset: str, task: str = "") -> "PatchDenoiser":
        """Its patch step: that of its own gate for the task, if it has one."""


@dataclass(frozen=True)
class Pass:
    """Choose and filter at `noise` times sigma, average, and go `blend` back to the input."""

    gate: Gate
    filters: Filters
    noise: float
    blend: float

    def __call__(
        self, planes: np.ndarray, grid: Grid, observed: np.ndarray, memory: np.ndarray | None
    ) -> tuple[np.ndarray, None]:
        """The next estimate. Unlike a `ContextPass`, it hands nothing on."""
        patches = Patches.cut(planes, grid)
        filtered = self.filters(patches, self.gate(patches))
        return patches.average(filtered, observed, self.blend), None


def grid_offset(turn: int, stride: int) -> tuple[int, int]:
    """Where the grid lies on this turn: far from where it has just been, and in time everywhere."""
    half = (stride + 1) // 2
    lap, corner = divmod(turn, 4)
    dy, dx = ((0, 0), (1, 1), (0, 1), (1, 0))[corner]
    if stride % 2:
        return turn * half % stride, (turn * half + turn // stride) % stride
    return (dy * half + lap) % stride, (dx * half + lap + lap // half) % stride


@dataclass(frozen=True)
class PatchDenoiser:
    """Passes over a sparse grid of patches. If they were `tuned` together, they only run whole.

    This is the one seam between the solver and the kernels of the patch step. On a GPU, a
    `GpuDenoiser` takes its place.

    With several `views`, they run on as many shifted grids, every other one transposed, and the
    results are averaged.
    """

    passes: Sequence[Pass | ContextPass]
    stride: int
    margin: int  # The pixels of overlap that a tile needs.
    tuned: bool = False
    views: int = 1
    halvings: int = 0  # How often the gates halve the grid.
    coarse: bool = False  # Whether the last pass works on the reduced picture.
    turn_views: int = 1  # The views in each turn of an inverse problem.
    schedule: AnySchedule | None = None  # That of a task's gate, which must be run on it.
    reader: Weights | None = None  # The networks with which a blind gate reads a survey.
    origin: "Origin | None" = None  # What tuned passes were laid out from.
    enlarger: Enlarger | None = None  # The gates that take the place of upscaling's turns.

    @property
    def period(self) -> int:
        """Tiles that start at multiples of this see the same grids."""
        return self.stride << self.halvings

    def denoise(self, planes: np.ndarray, sigma: Sigma, turn: int | None = None) -> np.ndarray:
        """Remove white Gaussian noise: completely, or as step `turn` of an inverse problem.

        `planes` is finite float32 (channels, height, width) on the prior's scale, and `sigma` is a
        number or a (height, width) map. A blind gate takes its reading of the picture instead, and
        removes whatever noise it finds. The result is a new array.
        """
        _, height, width = planes.shape
        if isinstance(sigma, np.ndarray) and sigma.ndim:
            sigma = np.maximum(np.broadcast_to(sigma, (height, width)), _MIN_SIGMA)
        elif not isinstance(sigma, Reading):
            sigma = max(float(sigma), _MIN_SIGMA)
        if min(height, width) < SIDE:
            growth = (0, max(0, SIDE - height)), (0, max(0, SIDE - width))
            if isinstance(sigma, np.ndarray):
                sigma = np.pad(sigma, growth, "symmetric")
            grown = self.denoise(np.pad(planes, ((0, 0), *growth), "symmetric"), sigma, turn)
            return grown[:, :height, :width].copy()
        views = self.views if turn is None else self.turn_views
        if turn is not None and not self.tuned:
            self = replace(self, passes=[replace(self.passes[0], noise=1.0, blend=0.0)])
        total = self._run(planes, sigma, turn or 0)
        for view in range(1, views):
            later = (turn or 0) + _TURNS_APART * view
            # Transposing, unlike flipping, leaves the grid where a tile's neighbours have it.
            if view % 2:
                across = sigma.T if isinstance(sigma, np.ndarray) else sigma
                total += self._run(planes.mT, across, later).mT
            else:
                total += self._run(planes, sigma, later)
        mean = total if views == 1 else total / np.float32(views)
        if isinstance(sigma, Reading):

            def unbias(rows: slice) -> None:
                mean[:, rows] = sigma.unbiased(mean[:, rows])

            in_bands(unbias, height, mean[:, 0].size)
        return mean

    def _run(self, planes: np.ndarray, sigma: Sigma, turn: int) -> np.ndarray:
        observed = estimate = np.require(planes, np.float32, ["C", "W", "E"])
        memory = None
        fine = len(self.passes) - self.coarse
        for index, stage in enumerate(self.passes[:fine]):
            grid = self._grid(estimate, sigma, index, turn)
            if isinstance(sigma, Reading):
                if index == 0:
                    memory = empty_floats(grid.tops.size, grid.lefts.size, sigma.features.shape[2])
                _apply_reading(sigma, grid, memory if index == 0 else None)
            estimate, memory = stage(estimate, grid, observed, memory)
        if self.coarse and can_reduce(estimate.shape):
            assert memory is not None
            add_change(self._coarse_change(reduced(estimate), sigma, memory, turn), estimate)
        return estimate

    def _coarse_change(
        self, small: np.ndarray, sigma: Sigma, memory: np.ndarray, turn: int
    ) -> np.ndarray:
        """What the last pass does to the reduced estimate, given the fine passes' `memory`."""
        if isinstance(sigma, np.ndarray):
            sigma = np.sqrt(reduced(np.square(sigma, dtype=np.float32, order="C")[None])[0])
        grid = self._grid(small, sigma, len(self.passes) - 1, turn)
        if isinstance(sigma, Reading):
            _apply_reading(sigma, grid, None)
        rows = fine_patches(np.arange(grid.tops.size), memory.shape[0])
        columns = fine_patches(np.arange(grid.lefts.size), memory.shape[1])
        features = empty_floats(len(rows), len(columns), memory.shape[2])
        features[:] = memory[rows[:, None], columns]
        change, _ = self.passes[-1](small, grid, small, features)
        change -= small
        return change

    def _grid(self, planes: np.ndarray, sigma: Sigma, index: int, turn: int) -> Grid:
        """The grid of pass `index`. A reading is still to be applied to it."""
        dy, dx = grid_offset(index, self.stride)
        down, across = grid_offset(turn, self.stride)
        noise = self.passes[index].noise * (1.0 if isinstance(sigma, Reading) else sigma)
        return Grid.over(planes, noise, self.stride, (dy + down, dx + across))


def _apply_reading(reading: Reading[np.ndarray], grid: Grid, features: np.ndarray | None) -> None:
    """Scale the grid's sigmas by the noise at each patch's brightness, and fill any `features`."""
    channels = grid.bases.shape[1]
    average = np.full(channels, 1 / channels, np.float32)
    # A patch's features are the mean of those that its channels have at their own levels.
    hints = reading.features.reshape(len(KNOTS) * channels, -1) / channels

    def fill(patches: slice) -> None:
        brightness = grid.bases[patches] @ average
        log_sigmas = np.interp(brightness, KNOTS, reading.log_sigmas[:, 0])
        grid.sigmas[patches] *= np.exp(log_sigmas, dtype=np.float32)
        if features is not None:
            rows = features.reshape(len(grid.sigmas), -1)[patches]
            weights = knot_weights(grid.bases[patches]).mT.reshape(len(rows), -1)
            np.matmul(weights, hints, out=rows)

    in_bands(fill, len(grid.sigmas), len(KNOTS))
