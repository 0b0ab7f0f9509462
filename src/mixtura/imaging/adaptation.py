"""A mixture of the pictures in hand, learned from their noisy patches, beside a prior.

The prior denoises as ever. The own mixture's result is blended in wherever it is the better.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixtura._parallel import ordered_map
from mixtura._progress import silent
from mixtura.core.mixture import Mixture
from mixtura.imaging.cells import pooled
from mixtura.imaging.channels import Redundancy
from mixtura.imaging.intensity import IntensityMap, sorted_sample
from mixtura.imaging.noise.kinds import CorrelatedNoise, GaussianNoise, Noise
from mixtura.imaging.risk import PROBE, Estimate, blended, own_generator
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.stacks.box_prior import Block, BoxPrior, Design
from mixtura.imaging.stacks.boxes import BoxMixture, Component, cluster
from mixtura.imaging.stacks.frames import WHOLE, Frame
from mixtura.imaging.tiling import Tile, tiles

DESIGN = Design(side=8, spacing=8, taper=3.0, members=450, gate_size=16, growth=1.9)
# A picture is learned from by one patch for so many pixels, within these limits.
_PIXELS_A_PATCH, _PATCHES = 8, (16_000, 80_000)
_TILE = 256
# Patches are squared in float32.
_WILDEST = 1e6


@dataclass(frozen=True)
class Plane:
    """The brightness of a colour frame, or one channel of another, in units of its noise."""

    #: The plane is ``values @ weights / unit``.
    weights: np.ndarray
    unit: float
    noise: Noise

    @classmethod
    def all_of(cls, frame: Frame) -> Iterator["Plane"]:
        """Those that have noise, and room for a patch."""
        shape = frame.pixels.shape
        if min(shape[:2]) < DESIGN.side:
            return
        is_colour = shape[2] == 3 and not frame.noise.is_by_channel()
        is_colour = is_colour and not Redundancy.find(frame.pixels, None)
        for own, weights in enumerate(np.full((1, 3), 1 / 3) if is_colour else np.eye(shape[2])):
            noise = frame.steady_plane(own)
            if is_colour and isinstance(frame.steady, CorrelatedNoise):
                noise = frame.steady.along(shape, weights)
            elif is_colour:
                noise = GaussianNoise(np.sqrt(frame.sigmas() ** 2 @ weights**2))
            if unit := float(np.mean(noise.sigma)):
                yield cls(weights, unit, noise)

    def of(self, values: np.ndarray) -> np.ndarray:
        return values @ (self.weights / self.unit)

    def block(self, noisy: np.ndarray, probe: np.ndarray, offset: float) -> Block:
        """The plane of a stabilised frame, less `offset`, as a volume of one slice."""
        variances = np.maximum(np.square(self.noise.sigma / self.unit), 1e-6)
        parts = (self.of(noisy) - offset).clip(-_WILDEST, _WILDEST), self.of(probe), variances
        return Block(*(np.array(part, np.float32, ndmin=3) for part in parts))

    def prior(self, shape: tuple[int, ...]) -> BoxPrior:
        return BoxPrior.of(DESIGN, (1, *shape[:2]), self.noise)

    def intensity(self, denoised: np.ndarray) -> IntensityMap:
        """The plane's range, from a result: the noisy one's would vary with the noise."""
        return IntensityMap.fit(sorted_sample(self.of(denoised)), 1.0)


def sketched(frame: Frame, noisy: np.ndarray) -> np.ndarray:
    """The result that sets a plane's range. Learning and denoising must find it in one way."""
    return frame.denoised(noisy, 1.0, Solver(None, "fast", silent))


def sample_patches(prior: BoxPrior, block: Block, count: int) -> np.ndarray:
    """Up to `count` whitened patches, without the probe and with it."""
    places = np.subtract(block.values.shape[1:], DESIGN.side - 1)
    chosen = np.sort(own_generator(4).choice(places.prod(), min(count, places.prod()), False))
    return prior.sample(block, np.column_stack([0 * chosen, *np.divmod(chosen, places[1])]))


def fit_mixture(rows: np.ndarray, count: int, unwhitener: np.ndarray) -> Mixture:
    """The mixture of the clean patches behind noisy `rows`, which are whitened."""
    found = [
        Component.fit(rows[group])
        for group in cluster(rows, count, DESIGN.gate_size, DESIGN.growth)
    ]
    counts = np.array([own.count for own in found])
    roots = (unwhitener.T @ own.axes * np.sqrt(own.variances) for own in found)
    # A `Mixture` must have some variance in every direction.
    floor = 1e-6 * unwhitener.T @ unwhitener
    covariances = [root @ root.T + floor for root in roots]
    return Mixture(counts / counts.sum(), [own.mean @ unwhitener for own in found], covariances)


def _filters(mixture: Mixture, whitener: np.ndarray) -> BoxMixture:
    """The inverse of `fit_mixture`, under another noise."""
    variances, axes = np.linalg.eigh(whitener.T @ mixture.full_covariances @ whitener)
    parts = zip(mixture.weights, mixture.means @ whitener, axes, variances, strict=True)
    found = [Component(w, mean, a[:, v > 0.01], v[v > 0.01]) for w, mean, a, v in parts]
    return BoxMixture.of(found, DESIGN.gate_size)


def denoise_adapted(
    pixels: np.ndarray,
    missing: np.ndarray | None,
    noise: Noise,
    mixture: Mixture | None,
    solver: Solver,
) -> np.ndarray:
    """A frame's scene, with a learned `mixture` or else with one of its own."""
    frame = Frame.mended(pixels, missing, noise, solver)
    return _adapted(frame, mixture, solver).reshape(pixels.shape)


def _adapted(frame: Frame, mixture: Mixture | None, solver: Solver) -> np.ndarray:
    noisy, probe = frame.stabilised(frame.pixels), frame.probe(0)(WHOLE)
    planes, shape = list(Plane.all_of(frame)), noisy.shape
    if not planes:
        return frame.in_own_units(frame.denoised(noisy, 1.0, solver))

    def under_the_prior() -> list[Estimate]:
        probed = frame.denoised(noisy + PROBE * probe, math.hypot(1, PROBE), solver)
        result[:] = frame.denoised(noisy, 1.0, solver)
        return [Estimate.of(*map(plane.of, (result, probed, probe))) for plane in planes]

    def under_its_own(plane: Plane) -> Estimate:
        prior, count = plane.prior(shape), 0
        if mixture is None:
            offset = float(np.median(sorted_sample(plane.of(noisy))))
            block = plane.block(noisy, probe, offset)
            count = int(np.clip(block.values.size // _PIXELS_A_PATCH, *_PATCHES))
            prior = prior.learn(sample_patches(prior, block, count))
        else:
            intensity = plane.intensity(sketch)
            offset, block = intensity.offset, plane.block(noisy, probe, intensity.offset)
            whitener = np.eye(DESIGN.side**2) if prior.whitener is None else prior.whitener
            scales = intensity.scale, intensity.scale / math.hypot(1, PROBE)
            prior = replace(prior, mixtures=tuple(_filters(mixture, s * whitener) for s in scales))
        own, probed = _filtered(prior, block)
        found = Estimate.of(own + np.float64(offset), probed + np.float64(offset), block.probe[0])
        return found.learned_from(count / own.size)

    result, sketch = np.empty(shape), noisy if mixture is None else sketched(frame, noisy)
    jobs: list[Callable[[], list[Estimate]]] = [
        under_the_prior,
        lambda: [*map(under_its_own, planes)],
    ]
    runs = ordered_map(lambda job: job(), jobs)
    for done, (plane, first, second) in enumerate(zip(planes, *runs, strict=True), 1):
        variance = plane.noise.white_variance(first.values) / plane.unit**2
        variance = np.maximum(pooled(variance), 1e-6) if variance.ndim else variance
        change = blended(plane.of(noisy), first, second, variance).values - first.values
        result += change[..., None] * (plane.unit * (plane.weights > 0))
        solver.progress("adapting", done, len(planes))
    return frame.in_own_units(result)


def _filtered(prior: BoxPrior, block: Block) -> Sequence[np.ndarray]:
    """A plane, denoised tile by tile: without the probe, and with it."""
    sides = block.values.shape
    results = np.empty(sides[1:], np.float32), np.empty(sides[1:], np.float32)

    def run(tile: Tile) -> None:
        part = Block(*(a if a.size == 1 else np.ascontiguousarray(a[:, *tile.read]) for a in block))
        read = [range(1), *(range(own.start, own.stop) for own in tile.read)]
        for whole, found in zip(results, prior.filtered(part, read, sides), strict=True):
            whole[tile.kept] = found[0][tile.inner]

    list(ordered_map(run, tiles(sides[1:], DESIGN.side - 1, 1, _TILE)))
    return results
