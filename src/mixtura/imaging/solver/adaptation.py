"""Denoising a picture with a mixture of its own noisy patches, or of others', beside a prior.

The prior denoises as ever. The mixture's result is blended in wherever it is the better.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mixtura._parallel import ordered_map, split_map
from mixtura._progress import silent
from mixtura.core.mixture import Mixture
from mixtura.imaging.channels import Redundancy
from mixtura.imaging.intensity import IntensityMap, sample_grid
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.priors.adaptive.denoiser import Block, PatchLattice, PatchSettings
from mixtura.imaging.priors.adaptive.spiked import LowRankFilters, whitened_components
from mixtura.imaging.risk import PROBE, Estimate, own_generator
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.planes import Plane, PriorResult
from mixtura.imaging.solver.prepared import PreparedFrame
from mixtura.imaging.tiling import Tile, tiles

#: Saved priors hold mixtures over patches of this side.
PICTURE_PATCHES = PatchSettings(
    side=8, is_dense=False, kaiser_beta=3.0, patches_per_component=450, gate_size=16, growth=1.9
)
# A picture is learned from by one patch for so many pixels, within these limits. More patches give
# more components, and take longer.
_PIXELS_PER_PATCH = 8
_FEWEST_PATCHES = 16_000
_MOST_PATCHES = 80_000
# A tile's patches are held at once, and its margin is filtered twice.
_TILE_SIDE = 256
# Up to this many values, the mixture is learned while the prior runs, since learning keeps only one
# core busy. Past it, learning is a small part of the time, and both at once take too much memory.
_CONCURRENT_VALUES = 1 << 22


def denoise_adapted(
    pixels: np.ndarray,
    missing: np.ndarray | None,
    noise: Noise,
    mixture: Mixture | None,
    solver: Solver,
    dtype: np.dtype,
) -> np.ndarray:
    """A frame's scene as `dtype`, with a learned `mixture` or else with one of its own."""
    frame = PreparedFrame.of(pixels, missing, noise, solver)
    planes = picture_planes(frame)
    if not planes:
        values = frame.denoised(frame.stabilised(), 1.0, solver)
        return frame.destabilised(values, dtype).reshape(pixels.shape)
    if mixture is None:
        planes = [_centred_on_median(plane, frame) for plane in planes]
    else:
        ranges = plane_ranges(frame, planes)
        planes = list(ranges)

    def under_the_mixture(plane: Plane) -> Estimate:
        if mixture is None:
            return _under_own_mixture(frame, plane)
        return _under_learned_mixture(frame, plane, mixture, ranges[plane])

    jobs: list[Callable[[], Any]] = [
        lambda: PriorResult.of(frame, planes, solver),
        lambda: list(map(under_the_mixture, planes)),
    ]
    at_once = 2 if pixels.size <= _CONCURRENT_VALUES else 1
    result, estimates = ordered_map(lambda job: job(), jobs, at_once=at_once)
    for done, (plane, estimate) in enumerate(zip(planes, estimates, strict=True), 1):
        result.blend_in(plane, estimate)
        solver.progress("adapting", done, len(planes))
    return frame.destabilised(result.values, dtype).reshape(pixels.shape)


def picture_planes(frame: PreparedFrame) -> list[Plane]:
    """The brightness of a colour frame, or else each channel, if it has noise and holds a patch."""
    if min(frame.pixels.shape[:2]) < PICTURE_PATCHES.side:
        return []
    channels = tuple(range(frame.n_channels))
    is_colour = (
        frame.n_channels == 3
        and not frame.noise.is_by_channel()
        and not Redundancy.find(frame.pixels, None)
    )
    groups = [channels] if is_colour else [(channel,) for channel in channels]
    planes = [Plane.of(frame, group) for group in groups]
    return [plane for plane in planes if plane.unit]


def plane_ranges(frame: PreparedFrame, planes: Sequence[Plane]) -> dict[Plane, float]:
    """Each plane with its dark end as 0, and its range in its own units.

    A saved mixture is on a range of 1, so learning and denoising must find the range in one way.
    They take it from a quick result, since the noisy values' range would vary with the noise.
    """
    denoised = frame.denoised(frame.stabilised(), 1.0, Solver(None, "fast", silent))
    sample = denoised[sample_grid(denoised.shape)]
    ranges = {}
    for plane in planes:
        values = np.sort(sample[..., plane.channels].mean(axis=2), axis=None)
        intensity = IntensityMap.fit(values, plane.unit)
        ranges[replace(plane, centre=intensity.offset)] = intensity.scale / plane.unit
    return ranges


def random_corners(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Those of up to `count` different patches of a picture, (n, 3)."""
    down, across = np.subtract(shape[:2], PICTURE_PATCHES.side - 1)
    chosen = own_generator(4).choice(down * across, min(count, down * across), replace=False)
    return np.column_stack(np.unravel_index(np.sort(chosen), (1, down, across)))


def patch_whitener(lattice: PatchLattice) -> np.ndarray:
    """What makes the noise of a picture's patch white."""
    return np.eye(math.prod(lattice.shape)) if lattice.whitener is None else lattice.whitener


def _centred_on_median(plane: Plane, frame: PreparedFrame) -> Plane:
    sample = frame.stabilised(frame.pixels[sample_grid(frame.pixels.shape)])
    return replace(plane, centre=float(np.median(sample[..., plane.channels].mean(axis=2))))


def _under_own_mixture(frame: PreparedFrame, plane: Plane) -> Estimate:
    lattice = plane.lattice(frame, PICTURE_PATCHES)
    n_pixels = math.prod(lattice.volume_shape)
    count = int(np.clip(n_pixels // _PIXELS_PER_PATCH, _FEWEST_PATCHES, _MOST_PATCHES))
    block = plane.read([frame])
    corners = random_corners(frame.pixels.shape, count)
    probe = plane.probe(frame)
    filters = lattice.learn(lattice.sample([block, block.probed(probe)], corners))
    return _denoised(block, probe, lattice, filters).learned_from(count / n_pixels)


def _under_learned_mixture(
    frame: PreparedFrame, plane: Plane, mixture: Mixture, value_range: float
) -> Estimate:
    lattice = plane.lattice(frame, PICTURE_PATCHES)
    filters = []
    for sigma in (1, math.hypot(1, PROBE)):
        components = whitened_components(mixture, value_range / sigma * patch_whitener(lattice))
        filters.append(LowRankFilters(components, PICTURE_PATCHES.gate_size))
    return _denoised(plane.read([frame]), plane.probe(frame), lattice, filters)


def _denoised(
    block: Block, probe: np.ndarray, lattice: PatchLattice, filters: Sequence[LowRankFilters]
) -> Estimate:
    """A plane, tile by tile. The `filters` are for it, and for its probed twin."""
    result = np.empty(probe.shape, np.float32)
    probed = np.empty(probe.shape, np.float32)

    def denoise(tile: Tile) -> None:
        # Variances that are the same everywhere are a single number.
        part = Block(*(a if a.size == 1 else a[:, *tile.read].copy() for a in block))
        corners = lattice.corners([range(1), *(range(at.start, at.stop) for at in tile.read)])
        result[tile.kept] = lattice.denoised(part, filters[0], corners)[0][tile.inner]
        part = part.probed(probe[tile.read])
        probed[tile.kept] = lattice.denoised(part, filters[1], corners)[0][tile.inner]

    split_map(denoise, tiles(probe.shape, PICTURE_PATCHES.side - 1, 1, _TILE_SIDE))
    return Estimate.of(result, probed, probe)
