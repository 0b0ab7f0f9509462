"""Restoring one page of an image file by a `Recipe`, with its alpha and its gaps carried over."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.imaging.companions import write_psf
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.wording import described
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Mask
from mixtura.imaging.priors.step import open_prior
from mixtura.imaging.recipe import Recipe
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame import missing_values
from mixtura.imaging.solver.frame_noise import frame_noise
from mixtura.imaging.solver.restore import restore_array
from mixtura.imaging.solver.strength import at_strength
from mixtura.imaging.tasks import dejpeg
from mixtura.io.images import gaps
from mixtura.io.images.page import Page


def restored_page(
    recipe: Recipe,
    path: Path,
    page: Page,
    label: str,
    tell: Callable[[str], None],
    progress: Progress,
) -> np.ndarray:
    """The page's new pixels. What is found in it is told, after its `label`."""
    if page.mosaic and not recipe.mosaic:
        return _by_site(recipe, path, page, label, tell, progress)
    if recipe.finds_blur:
        recipe = _with_blur_of(recipe, page, progress)
        tell(label + (f"estimated {recipe.blur!r}" if recipe.blur else "found no blur"))
    noise = noise_of(recipe, page)
    if _compression_dominates(recipe, page, noise):
        # A rare kind of JPEG can be decoded but not parsed, and is then only denoised.
        with suppress(ValueError):
            pixels = without_compression(recipe, path, page, tell, progress)
            if recipe.reduction is None:
                return pixels
            page, noise = replace(page, pixels=pixels), GaussianNoise(0.0)
            recipe = replace(recipe, sigma=0.0)
    if recipe.sigma is None:
        tell(label + finding(recipe, noise, page))
    return restored_pixels(recipe, page, noise, progress)


def _by_site(
    recipe: Recipe,
    path: Path,
    page: Page,
    label: str,
    tell: Callable[[str], None],
    progress: Progress,
) -> np.ndarray:
    """A mosaic that stays one. The pixels at each site of its pattern make a grey picture."""
    rows, columns = np.minimum(page.mosaic or 1, page.pixels.shape).tolist()
    pixels = page.pixels.copy()
    for number, (row, column) in enumerate(np.ndindex(rows, columns), 1):
        site = np.s_[row::rows, column::columns]
        part = replace(page, pixels=page.pixels[site], mosaic=None, alpha=None, hidden=None)
        mask = recipe.mask and Mask(recipe.mask.missing_in(page.pixels.shape)[site])
        own = f"{label}site {number} of {rows * columns}: "
        result = restored_page(replace(recipe, mask=mask), path, part, own, tell, progress)
        pixels = pixels.astype(np.promote_types(pixels.dtype, result.dtype), copy=False)
        pixels[site] = result
    return pixels


def finding(recipe: Recipe, noise: Noise, page: Page) -> str:
    """What the estimate of a page's noise means to its owner."""
    if words := described(noise, page.pixels):
        return f"found {words}"
    if recipe.sharpens() or recipe.mosaic or recipe.mask:
        return "found no noise"
    return (
        "found no noise, and changed next to nothing; if it looks grainy give --sigma, and if "
        "it looks blurred try --blur auto"
    )


def _with_blur_of(recipe: Recipe, page: Page, progress: Progress) -> Recipe:
    from mixtura.imaging.blind.estimation import estimate_blur

    observed = gaps.observed(page)
    if recipe.mask:
        observed = np.ma.masked_where(recipe.mask.missing_in(observed.shape), observed)
    psf = estimate_blur(observed, channel_axis=2, progress=progress)
    if recipe.psf_file:
        write_psf(recipe.psf_file, psf, page.bottom_up)
    if psf.size == 1:
        return replace(recipe, sigma=recipe.sigma or 0.0)
    return replace(recipe, blur=Blur(psf))


def noise_of(recipe: Recipe, page: Page) -> Noise:
    """The noise that the recipe gives, or else that which is found on the page."""
    observed = gaps.observed(page)
    masks = [recipe.mask] if recipe.mask else []
    masks += [Mask(observed.mask)] if np.ma.is_masked(observed) else []
    missing = missing_values(observed.data, masks)
    prior = open_prior(recipe.prior_for(page))
    careful = page.jpeg_steps is not None  # Its level decides between two methods.
    # As in `restore`: with more threads BLAS sums in another order, and the estimate moves.
    with serial_blas():
        return frame_noise(observed.data, missing, recipe.operator(), recipe.sigma, prior, careful)


def _compression_dominates(recipe: Recipe, page: Page, noise: Noise) -> bool:
    """Whether a JPEG file with nothing said about it suffers more from that than from noise."""
    is_unexplained = recipe.sigma is None and not (recipe.mask or recipe.blur or recipe.mosaic)
    if not is_unexplained or page.jpeg_steps is None:
        return False
    from mixtura.imaging.solver.terms.jpeg import jpeg_level

    level = math.sqrt(np.mean(noise.underlying().white_variance(page.pixels[::8, ::8])))
    table = jpeg_level(page.jpeg_steps)
    # What is found includes the file's own error. Little else survives a coarse table.
    return level < max(table, 2 * table - 2)


def without_compression(
    recipe: Recipe, path: Path, page: Page, tell: Callable[[str], None], progress: Progress
) -> np.ndarray:
    """The pixels of a JPEG file, from its own coefficients and tables."""
    dtype = page.pixels.dtype
    pixels = dejpeg(path, preset=recipe.preset, prior=recipe.prior, dtype=dtype, progress=progress)
    tell("removed JPEG artefacts")
    solver = Solver(recipe.prior, recipe.preset, silent, strength=recipe.strength)
    with serial_blas():
        return at_strength(page.pixels, None, pixels, solver)


def restored_pixels(recipe: Recipe, page: Page, noise: Noise, progress: Progress) -> np.ndarray:
    """The solver's result for a page whose `noise` is settled."""
    operator = recipe.mask @ recipe.operator() if recipe.mask else recipe.operator()
    prior, observed = recipe.prior_for(page), gaps.observed(page)
    observed = gaps.mirrored(observed) if operator.is_identity else observed
    dtype = np.promote_types(observed.dtype, np.float32) if recipe.needs_floats(page) else None
    options = recipe.preset, prior, 2, dtype, progress, recipe.adapt, recipe.strength, recipe.gpu
    pixels = restore_array(observed, None, operator, noise, *options)
    return recipe.blur.crop(pixels) if recipe.blur else pixels


def with_pixels(recipe: Recipe, page: Page, pixels: np.ndarray) -> Page:
    """The page with these restored `pixels`, and all else about it brought into line."""
    filled = recipe.mask.missing_in(page.pixels.shape) if recipe.mask else None
    pixels = gaps.with_gaps(page, pixels, filled)
    restored = replace(page, pixels=pixels, painted=recipe.mask is not None)
    if recipe.mosaic:
        restored = replace(restored, colour="rgb", palette=None, icc_profile=None, mosaic=None)
    if recipe.reduction:
        alpha = page.alpha
        if alpha is not None:
            alpha = cast(recipe.reduction.rough_inverse(alpha), alpha.dtype)
        restored = replace(restored, alpha=alpha, hidden=None, enlarged_by=recipe.reduction.factor)
    if page.premultiplied and restored.alpha is not None and pixels.dtype.kind == "u":
        # Colour may not rise above its alpha, or it would overflow where it is composited.
        ceiling = gaps.nearest(restored.alpha, pixels.shape)
        if pixels.shape == page.pixels.shape:
            ceiling = np.maximum(ceiling, page.pixels)
        restored = replace(restored, pixels=np.minimum(restored.pixels, ceiling))
    return restored
