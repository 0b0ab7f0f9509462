"""Restoring a JPEG image: the image step keeps every coefficient within its stored interval."""

import math
from dataclasses import dataclass

import numpy as np

from mixtura._progress import Progress
from mixtura.imaging.cosine import cosine_transform
from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.layout import cast
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.solver.splitting import alternate
from mixtura.imaging.tiling import Window, tiles
from mixtura.io.images.jpeg import Component, Jpeg

_TO_YCC = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32
)
_MIDDLE = 128


@dataclass(frozen=True)
class JpegSchedule:
    """Levels fall from `first` to `last` times `jpeg_level`, which `power` shapes.

    A true coefficient is seldom near the edge of its interval, so the image step keeps one within
    `reach` steps of the centre, or `zero_reach` if that is zero, and only `slack` of its excess.
    """

    turns: int
    first: float
    last: float
    power: float
    reach: float
    zero_reach: float
    slack: float
    carry: float


#: Tuned on the crops of benchmarks/tune_schedules.py.
JPEG = JpegSchedule(3, 1.15, 0.6, 0.65, 0.25, 0.3, 0.2, 0.3)


def jpeg_level(steps: np.ndarray) -> float:
    """The sigma, of 255, of white noise that harms about as much as this quantisation table."""
    return 10 * (float(steps[:3, :3].mean()) / 50) ** JPEG.power


class _Intervals:
    """The coefficients under a window that starts on a whole block of every component."""

    def __init__(self, jpeg: Jpeg, window: Window) -> None:
        self.components = [_cropped(component, window) for component in jpeg.components]
        self.shape = tuple(side.stop - side.start for side in window)
        self.to_stored = np.eye(len(self.components), dtype=np.float32)
        if jpeg.is_ycc:
            self.to_stored[:3, :3] = _TO_YCC
        self.from_stored = np.linalg.inv(self.to_stored)

    def decoded(self) -> np.ndarray:
        """The usual decoding, less 128 and neither rounded nor clipped, as (H, W, C)."""
        planes = [self._plane(own.levels * own.steps, own, smooth=True) for own in self.components]
        return np.stack(planes, axis=2) @ self.from_stored.T

    def project(self, scene: np.ndarray) -> np.ndarray:
        """The scene near this one whose coefficients are all likely, and within their intervals."""
        stored = scene @ self.to_stored.T
        for index, own in enumerate(self.components):
            plane = stored[..., index]
            # A smooth correction to subsampled colour is not exact, so a blocky one follows it.
            if own.reduction != (1, 1):
                plane += self._plane(self._correction(plane, own), own, smooth=True)
            exact = own.reduction != (1, 1)
            plane += self._plane(self._correction(plane, own, exact), own, smooth=False)
        return stored @ self.from_stored.T

    def _correction(self, plane: np.ndarray, own: Component, bare: bool = False) -> np.ndarray:
        (rows, columns), (down, across) = own.levels.shape[:2], own.reduction
        # Encoders fill their last blocks by repeating the edge.
        growth = (0, rows * 8 * down - len(plane)), (0, columns * 8 * across - plane.shape[1])
        padded = np.pad(plane, growth, "edge")
        samples = sum(padded[i::down, j::across] for i, j in np.ndindex(down, across))
        blocks = np.reshape(samples, (rows, 8, columns, 8)).swapaxes(1, 2)
        offsets = cosine_transform(blocks) / (own.steps * (down * across)) - own.levels
        likely = offsets
        if not bare:
            reach = np.where(own.levels == 0, np.float32(JPEG.zero_reach), np.float32(JPEG.reach))
            likely = offsets.clip(-reach, reach)
            likely += JPEG.slack * (offsets - likely)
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


def restore_jpeg(
    jpeg: Jpeg, decoded: np.ndarray, step: PriorStep, progress: Progress
) -> np.ndarray:
    """The likeliest image behind a file, as stored. It has the shape and type of `decoded`."""
    level = jpeg_level(jpeg.components[0].steps)
    scale = IntensityMap.fit(sorted_sample(decoded), level).scale
    levels = (level / scale * np.geomspace(JPEG.first, JPEG.last, JPEG.turns)).tolist()
    unit = 8 * math.lcm(*(factor for own in jpeg.components for factor in own.reduction))
    pieces = tiles(
        jpeg.shape, 2 * step.denoiser.margin + unit, math.lcm(unit, step.denoiser.period)
    )
    result = np.empty((*jpeg.shape, len(jpeg.components)), decoded.dtype)
    # Adobe stores ink inverted, and inverts three channels again on their way to YCbCr.
    signs = np.ones(result.shape[2], np.float32)
    if len(signs) == 4:
        signs[3 if jpeg.is_ycc else 0 :] = -1
    for done, tile in enumerate(pieces, 1):
        scene = _restore_window(_Intervals(jpeg, tile.read), levels, scale, step)[tile.inner]
        result[tile.kept] = cast(signs * (scene + 0.5) + (_MIDDLE - 0.5), result.dtype)
        progress("restoring", done, len(pieces))
    return result.reshape(decoded.shape)


def _restore_window(
    intervals: _Intervals, levels: list[float], scale: float, step: PriorStep
) -> np.ndarray:
    start = intervals.decoded()

    def image_step(guess: np.ndarray, level: float) -> np.ndarray:
        return guess if guess is start else intervals.project(guess)

    def patch_step(noisy: np.ndarray, level: float, turn: int) -> np.ndarray:
        return (scale * step.whole(noisy / scale, level, turn)).clip(-_MIDDLE, 255 - _MIDDLE)

    return intervals.project(alternate(start, levels, image_step, patch_step, JPEG.carry))
