"""The data term of a JPEG file: every coefficient lies within the interval that it stores."""

import copy
import math
from dataclasses import replace

import numpy as np

from mixtura.imaging.cosine import cosine_transform
from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.priors.schedules import AnySchedule, JpegSchedule
from mixtura.imaging.solver.terms.base import ScaledTerm
from mixtura.imaging.tiling import Window
from mixtura.io.images.jpeg import Component, Jpeg

_TO_YCC = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32
)
_MIDDLE = 128


#: Tuned on the crops of benchmarks/restoration/tune_schedules.py.
JPEG = JpegSchedule(3, 1.15, 0.6, 0.25, 0.3, 0.2, 0.3)
#: The same, for the preset "best".
THOROUGH_JPEG = replace(JPEG, turns=8, last=0.5, slack=0.15, carry=0.6)


def jpeg_level(steps: np.ndarray) -> float:
    """The sigma, of 255, of white noise that harms about as much as this quantisation table."""
    return 10 * (float(steps[:3, :3].mean()) / 50) ** 0.65


class JpegTerm(ScaledTerm):
    """The scene is (H, W, C), as stored. `decoded` is the usual decoding, which sets the scale."""

    def __init__(self, jpeg: Jpeg, decoded: np.ndarray, preset: str) -> None:
        self.components, self.shape = jpeg.components, (*jpeg.shape, len(jpeg.components))
        # Gates are trained on grey and YCbCr files. Other channels have errors of other shapes.
        self.task = "jpeg" if self.shape[2] == (3 if jpeg.is_ycc else 1) else ""
        level = jpeg_level(jpeg.components[0].steps)
        scale = IntensityMap.fit(sorted_sample(decoded), level).scale
        self.intensity, self.level = IntensityMap(0.0, scale), level / scale
        self.follow(THOROUGH_JPEG if preset == "best" else JPEG)
        self.to_stored = np.eye(self.shape[2], dtype=np.float32)
        if jpeg.is_ycc:
            self.to_stored[:3, :3] = _TO_YCC
        self.to_stored *= scale
        self.from_stored = np.linalg.inv(self.to_stored)
        # Adobe stores ink inverted, and inverts three channels again on their way to YCbCr.
        self.signs = np.ones(self.shape[2], np.float32)
        if len(self.signs) == 4:
            self.signs[3 if jpeg.is_ycc else 0 :] = -1

    def follow(self, schedule: JpegSchedule) -> None:
        """Take this schedule from now on."""
        self.schedule = schedule
        self.carry = schedule.carry
        shares = np.geomspace(schedule.first, schedule.last, schedule.turns)
        self.levels = (self.level * shares).tolist()

    def with_schedule(self, schedule: AnySchedule) -> "JpegTerm":
        assert isinstance(schedule, JpegSchedule)
        other = copy.copy(self)
        other.follow(schedule)
        return other

    def tiling(self, margin: int, period: int) -> tuple[int, int]:
        # A tile starts on a whole block of every component.
        unit = 8 * math.lcm(*(factor for own in self.components for factor in own.reduction))
        return 2 * margin + unit, math.lcm(unit, period)

    def within(self, window: Window) -> "JpegTerm":
        part = copy.copy(self)
        part.components = tuple(_cropped(component, window) for component in self.components)
        part.shape = (*(side.stop - side.start for side in window), self.shape[2])
        return part

    def first_guess(self) -> np.ndarray:
        planes = [self._plane(own.levels * own.steps, own, smooth=True) for own in self.components]
        return np.stack(planes, axis=2) @ self.from_stored.T

    def confine(self, estimate: np.ndarray) -> np.ndarray:
        scale = self.intensity.scale
        return estimate.clip(-_MIDDLE / scale, (255 - _MIDDLE) / scale)

    def finish(self, estimate: np.ndarray) -> np.ndarray:
        return self.fit(estimate, self.levels[-1])

    def to_own_units(self, scene: np.ndarray, window: Window) -> np.ndarray:
        return self.signs * (self.intensity.scale * scene + 0.5) + (_MIDDLE - 0.5)

    def fit(self, guess: np.ndarray, level: float) -> np.ndarray:
        """The scene near `guess` whose coefficients are all likely, and within their intervals."""
        stored = guess @ self.to_stored.T
        for index, own in enumerate(self.components):
            plane = stored[..., index]
            # A smooth correction to subsampled colour is not exact, so a blocky one follows it.
            if subsampled := own.reduction != (1, 1):
                plane += self._plane(self._correction(plane, own), own, smooth=True)
            plane += self._plane(self._correction(plane, own, subsampled), own, smooth=False)
        return stored @ self.from_stored.T

    def _correction(self, plane: np.ndarray, own: Component, bare: bool = False) -> np.ndarray:
        """What makes each coefficient likely, or if `bare`, only brings it into its interval."""
        (rows, columns), (down, across) = own.levels.shape[:2], own.reduction
        # Encoders fill their last blocks by repeating the edge.
        growth = (0, rows * 8 * down - len(plane)), (0, columns * 8 * across - plane.shape[1])
        padded = np.pad(plane, growth, "edge")
        samples = sum(padded[i::down, j::across] for i, j in np.ndindex(down, across))
        blocks = np.reshape(samples, (rows, 8, columns, 8)).swapaxes(1, 2)
        offsets = cosine_transform(blocks) / (own.steps * (down * across)) - own.levels
        likely = offsets
        if not bare:
            zero, other = np.float32(self.schedule.zero_reach), np.float32(self.schedule.reach)
            reach = np.where(own.levels == 0, zero, other)
            likely = offsets.clip(-reach, reach)
            likely += self.schedule.slack * (offsets - likely)
        return (likely.clip(-0.49, 0.49) - offsets) * own.steps

    def _plane(self, coefficients: np.ndarray, own: Component, smooth: bool) -> np.ndarray:
        blocks = cosine_transform(coefficients, inverse=True)
        plane = blocks.swapaxes(1, 2).reshape(8 * len(blocks), -1)
        for factor in own.reduction:
            plane = _enlarged(plane, factor, smooth).T
        return plane[: self.shape[0], : self.shape[1]]


def _cropped(component: Component, window: Window) -> Component:
    rows, columns = (
        slice(side.start // (8 * factor), math.ceil(side.stop / (8 * factor)))
        for side, factor in zip(window, component.reduction, strict=True)
    )
    return Component(component.levels[rows, columns], component.steps, component.reduction)


def _enlarged(plane: np.ndarray, factor: int, smooth: bool) -> np.ndarray:
    """`factor` rows for each one, repeated or else interpolated linearly."""
    if factor == 1:
        return plane
    if not smooth:
        return plane.repeat(factor, axis=0)
    padded = np.pad(plane, ((1, 1), (0, 0)), "edge")
    shifts = ((index + 0.5) / factor - 0.5 for index in range(factor))
    rows = [plane + abs(s) * ((padded[2:] if s > 0 else padded[:-2]) - plane) for s in shifts]
    return np.stack(rows, axis=1).reshape(-1, plane.shape[1])
