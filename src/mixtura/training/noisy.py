"""Learning from noisy images: a mixture of their own, for a prior to carry."""

from dataclasses import replace
from typing import Literal

import numpy as np

from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.imaging.adaptation import DESIGN, Plane, fit_mixture, sample_patches, sketched
from mixtura.imaging.layout import Layout, checked_image
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.priors.patch_prior import PatchPrior
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.stacks.frames import Frame, Stack
from mixtura.training.tiles import Images, named_arrays

_FEWEST_PATCHES, _MOST_PATCHES = 2000, 250_000
_MOST_COMPONENTS = 256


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
    known, most = None if isinstance(noise, str) else noise, min(n_patches, _MOST_PATCHES)
    keys, rows = np.empty(0), np.empty((0, DESIGN.side**2), np.float32)
    unwhiteners, count = [], 0
    with serial_blas():
        for count, (name, pixels) in enumerate(named_arrays(images), 1):
            channels = channels or (3 if pixels.shape[2:] in ((3,), (4,)) else 1)
            try:
                found = _patches(pixels, known, most)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error
            for patches, unwhitener, places in found:
                # The least keys are a sample in which every place of every image is as likely.
                keys = np.append(keys, np.cumsum(rng.exponential(1 / places, len(patches))))
                kept = np.argsort(keys)[:most]
                keys, rows = keys[kept], np.vstack([rows, rng.permutation(patches)])[kept]
                unwhiteners.append(unwhitener)
            progress("reading images", count, None)
        if len(rows) < _FEWEST_PATCHES:
            raise ValueError(
                f"there are {len(rows):,} noisy patches to learn from, and {_FEWEST_PATCHES:,} are "
                "needed: give more or larger images, or leave out the noise if they are clean"
            )
        progress("fitting the mixture", 0, 1)
        wanted = n_components or min(_MOST_COMPONENTS, len(rows) // (2 * DESIGN.members))
        mixture = fit_mixture(rows, wanted, np.median(unwhiteners, axis=0))
    start = start or PatchPrior.bundled("colour" if channels == 3 else "grey")
    return PatchPrior.from_parts(replace(start.parts, own=mixture)).with_gate(start.gate), count


def _patches(
    pixels: np.ndarray, noise: Noise | float | None, most: int
) -> list[tuple[np.ndarray, np.ndarray, int]]:
    """For each plane: whitened patches, the map from them to its range, and how many it has."""
    Layout.of(checked_image(pixels).shape, -1)
    if pixels.ndim > 3:
        raise ValueError(f"it must be (H, W) or (H, W, C), not {pixels.shape}")
    pixels = pixels[..., :3] if pixels.shape[2:] == (4,) else pixels
    solver = Solver(None, "fast", silent)
    frame = Frame.of(Stack(1, pixels.shape, lambda _: pixels, lambda _: noise), 0, solver)
    noisy, found = frame.stabilised(frame.pixels), []
    result = sketched(frame, noisy)
    for plane in Plane.all_of(frame):
        prior, intensity = plane.prior(noisy.shape), plane.intensity(result)
        block = plane.block(noisy, 0 * noisy, intensity.offset)
        whitener = np.eye(DESIGN.side**2) if prior.whitener is None else prior.whitener
        patches = sample_patches(prior, block, most)[0]
        places = int(np.prod(np.subtract(noisy.shape[:2], DESIGN.side - 1)))
        found.append((patches, np.linalg.inv(whitener) / intensity.scale, places))
    return found
