"""Learning from noisy images: a mixture of their own, for a prior to carry."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.imaging.layout import Layout, checked_image
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.base import Identity
from mixtura.imaging.priors.adaptive.spiked import SpikedGaussian, clean_mixture
from mixtura.imaging.priors.patch_prior import PatchPrior
from mixtura.imaging.solver.adaptation import (
    PICTURE_PATCHES,
    patch_whitener,
    picture_planes,
    plane_ranges,
    random_corners,
)
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame_noise import frame_noise
from mixtura.imaging.solver.prepared import PreparedFrame, values_and_holes
from mixtura.training.tiles import Images, named_arrays

# About two components' worth.
_FEWEST_PATCHES = 2000
# More would take more memory to learn, and more time in every later denoising.
_MOST_PATCHES = 250_000
_MOST_COMPONENTS = 256
# Twice as many as for one picture's own mixture.
_PATCHES_PER_COMPONENT = 2 * PICTURE_PATCHES.patches_per_component


class _Sample(NamedTuple):
    """Some of the patches of one plane of an image."""

    rows: np.ndarray  # Whitened.
    unwhitener: np.ndarray  # From those to a range of 1.
    population: int  # How many patches the plane has.


def learn_from_noisy(
    images: Images,
    noise: Noise | float | Literal["auto"],
    start: PatchPrior | None,
    channels: int | None,
    n_components: int | None,
    n_patches: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[PatchPrior, int]:
    """`start`, or a bundled prior, with the images' own mixture. And how many images there were."""
    if isinstance(noise, str) and noise != "auto":
        raise ValueError(f'noise must be None, "auto", a sigma or a Noise, not {noise!r}')
    known = None if isinstance(noise, str) else noise
    most = min(n_patches, _MOST_PATCHES)
    keys = np.empty(0)
    rows = np.empty((0, PICTURE_PATCHES.side**2), np.float32)
    unwhiteners = []
    count = 0
    with serial_blas():
        for count, (name, pixels) in enumerate(named_arrays(images), 1):
            channels = channels or (3 if pixels.shape[2:] in ((3,), (4,)) else 1)
            try:
                samples = _samples(pixels, known, most)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error
            for sample in samples:
                # Reservoir sampling: every patch of every image has a uniform key, and the least
                # are kept. A plane's least keys are the first arrivals of a Poisson process.
                gaps = rng.exponential(1 / sample.population, len(sample.rows))
                keys = np.append(keys, np.cumsum(gaps))
                kept = np.argsort(keys)[:most]
                keys = keys[kept]
                rows = np.vstack([rows, rng.permutation(sample.rows)])[kept]
                unwhiteners.append(sample.unwhitener)
            progress("reading images", count, None)
        if len(rows) < _FEWEST_PATCHES:
            raise ValueError(
                f"there are {len(rows):,} noisy patches to learn from, and {_FEWEST_PATCHES:,} are "
                "needed: give more or larger images, or leave out the noise if they are clean"
            )
        progress("fitting the mixture", 0, 1)
        wanted = n_components or min(_MOST_COMPONENTS, len(rows) // _PATCHES_PER_COMPONENT)
        groups = PICTURE_PATCHES.groups(rows, wanted)
        components = [SpikedGaussian.fit(rows[group]) for group in groups]
        mixture = clean_mixture(components, np.median(unwhiteners, axis=0))
    start = start or PatchPrior.bundled("colour" if channels == 3 else "grey")
    return PatchPrior.from_parts(replace(start.parts, own=mixture)).with_gate(start.gate), count


def _samples(pixels: np.ndarray, noise: Noise | float | None, most: int) -> list[_Sample]:
    """Up to `most` patches of each plane of an image."""
    Layout.of(checked_image(pixels).shape, -1)
    if pixels.ndim > 3:
        raise ValueError(f"it must be (H, W) or (H, W, C), not {pixels.shape}")
    if pixels.shape[2:] == (4,):
        pixels = pixels[..., :3]
    pixels, missing = values_and_holes(pixels)
    own_noise = frame_noise(pixels, missing, Identity(), noise)
    frame = PreparedFrame.of(pixels, missing, own_noise, Solver(None, "fast", silent))
    population = int(np.prod(np.subtract(pixels.shape[:2], PICTURE_PATCHES.side - 1)))
    samples = []
    for plane, value_range in plane_ranges(frame, picture_planes(frame)).items():
        lattice = plane.lattice(frame, PICTURE_PATCHES)
        rows, _ = lattice.cut(plane.read([frame]), random_corners(pixels.shape, most))
        unwhitener = np.linalg.inv(patch_whitener(lattice)) / value_range
        samples.append(_Sample(rows, unwhitener, population))
    return samples
