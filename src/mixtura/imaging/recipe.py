"""Restoring an image file: every page of it, with its alpha and metadata carried over."""

import functools
import math
import operator as ops
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mixtura._files import atomic_write
from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Bayer, Downsample, Mask
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.step import open_prior
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.restore import frame_noise, missing_values, restore_array
from mixtura.imaging.stacks.files import Stacking, stacking
from mixtura.imaging.tasks import dejpeg
from mixtura.io.images import gaps
from mixtura.io.images.lazy import LazyPages, Spool
from mixtura.io.images.page import OPPONENT, ImageFile, Page
from mixtura.io.images.reader import open_image, read_image
from mixtura.io.images.thumbnails import redrawn
from mixtura.io.images.writer import write_image


def read_mask(path: Path) -> Mask:
    """The holes that a picture marks: its bright pixels, or the lesser of its clear and opaque."""
    page = read_image(path).pages[0]
    if page.alpha is not None and page.alpha.min() < page.alpha.max():
        opaque = page.alpha > page.alpha.max() / 2
        return Mask(opaque if opaque.mean() < 0.5 else ~opaque)
    if page.pixels.min() == page.pixels.max():
        return Mask(np.full(page.pixels.shape[:2], page.pixels.max() > 0))
    brightness = page.rgb().max(axis=2)
    return Mask(brightness > (int(brightness.min()) + int(brightness.max())) / 2)


def write_psf(path: Path, psf: np.ndarray) -> None:
    """As a ``.npy`` file, or as a 16-bit picture whose peak is white."""
    if path.suffix.lower() == ".npy":
        with atomic_write(path) as file:
            np.save(file, psf)
    else:
        pixels = cast(psf * (65535 / psf.max()), np.dtype(np.uint16))
        write_image(path, ImageFile((Page(pixels, "grey"),), "PNG"))


def _pick(pages: Sequence[Page], group: list[int], index: int) -> Page:
    return pages[group[index]]


def _labelled(progress: Progress, label: str, stage: str, done: int, total: int | None) -> None:
    progress(label + stage, done, total)


@dataclass(frozen=True)
class Recipe:
    """The damage to undo, in the order it was done: blur, reduction, mosaic, holes and noise."""

    blur: Blur | None = None
    reduction: Downsample | None = None
    mosaic: Bayer | None = None
    mask: Mask | None = None
    #: None estimates the noise.
    sigma: float | None = None
    #: Undo JPEG compression and nothing else.
    jpeg: bool = False
    preset: str = "balanced"
    prior: Prior | None = None
    #: Keep the result as floats, in the file's own units.
    floats: bool = False
    #: Estimate each page's `blur`, and where to write it if there is one page.
    finds_blur: bool = False
    psf_file: Path | None = None
    adapt: bool = False
    #: What a file's pages are. None goes by its axes.
    stack: str | None = None
    #: A volume's PSF (d, h, w), in place of `blur`.
    deep_psf: np.ndarray | None = None
    #: Where a large stack's results wait to be written.
    scratch: Path | None = None

    def read(self, path: Path) -> ImageFile:
        """The file to restore, in the type that the result will have."""
        image = open_image(path)
        return image.in_floats() if self.floats else image

    def run(
        self, path: Path, image: ImageFile, tell: Callable[[str], None], progress: Progress
    ) -> ImageFile:
        """Restore `image`, which was read from `path`, and `tell` what was found in it."""
        if self.jpeg:
            return replace(image, pages=(self._dejpeg(path, image.pages[0], tell, progress),))
        if self.psf_file and len(image.pages) > 1:
            raise ValueError(f"each of its {len(image.pages)} pages has a PSF: none can be saved")
        found = stacking(path, image, self.stack)
        if self.adapt and found.kind == "video":
            found = stacking(path, image, "frames")
        if len(image.pages) > 1 and found.finding:
            tell(found.finding)
        elif len(image.pages) > 2 and self.stack is None and self.sigma is None:
            tell("taking its pages one by one: see --stack if they are a volume or a video")
        is_large = isinstance(image.pages, LazyPages)
        results: Spool | dict[int, Page] = Spool(self.scratch) if is_large else {}
        if found.kind == "frames" or (len(image.pages) == 1 and self.deep_psf is None):
            restored: Iterator[tuple[int, Page]] = enumerate(
                self._one_by_one(path, image.pages, tell, progress)
            )
        else:
            restored = self._stacks(found, image.pages, tell, progress)
        for index, page in restored:
            results[index] = page
        pages: Sequence[Page] = LazyPages(len(image.pages), results.__getitem__)
        pages = pages if is_large else tuple(pages)
        if image.extensions:
            tell(f"left the extensions {', '.join(image.extensions)} as they are")
        cover = image.cover and self._restore(image.cover, self._noise(image.cover), progress)
        return replace(image, pages=pages, cover=cover, attachments=redrawn(image, pages))

    def _one_by_one(
        self, path: Path, pages: Sequence[Page], tell: Callable[[str], None], progress: Progress
    ) -> Iterator[Page]:
        recipe = self
        for number, page in enumerate(pages, 1):
            label = f"page {number}: " * (len(pages) > 1)
            if self.finds_blur:
                recipe = self._with_blur_of(page, progress)
                tell(label + (f"estimated {recipe.blur!r}" if recipe.blur else "found no blur"))
            noise = recipe._noise(page)
            if recipe._compression_dominates(page, noise):
                # A rare kind of JPEG can be decoded but not parsed, and is then only denoised.
                with suppress(ValueError):
                    yield self._dejpeg(path, page, tell, progress)
                    continue
            if recipe.sigma is None:
                tell(f"{label}estimated {noise!r}")
            if len(pages) > 1:
                progress("restoring pages", number - 1, len(pages))
            yield recipe._restore(page, noise, silent if len(pages) > 1 else progress)

    def _stacks(
        self,
        found: Stacking,
        pages: Sequence[Page],
        tell: Callable[[str], None],
        progress: Progress,
    ) -> Iterator[tuple[int, Page]]:
        from mixtura.imaging.stacks.running import restored_pages

        for number, group in enumerate(found.groups, 1):
            label = f"{found.kind} {number} of {len(found.groups)}: " * (len(found.groups) > 1)
            own = LazyPages(len(group), functools.partial(_pick, pages, group))
            report = functools.partial(_labelled, progress, label)
            solver = Solver(open_prior(self._prior_for(own[0])), self.preset, report)
            noise, frames = restored_pages(own, found.kind, self.deep_psf, self.sigma, solver)
            if self.sigma is None:
                tell(f"{label}estimated {noise or self._noise(own[len(own) // 2])!r}")
            with serial_blas():
                for index, pixels in zip(group, frames, strict=True):
                    yield index, self._with_pixels(pages[index], pixels)

    def _prior_for(self, page: Page) -> Prior | str | None:
        """The colour prior knows only red, green and blue."""
        return self.prior or ("grey" if page.colour in OPPONENT else None)

    def _with_blur_of(self, page: Page, progress: Progress) -> "Recipe":
        from mixtura.imaging.blind.estimation import estimate_blur

        observed = gaps.observed(page)
        if self.mask:
            observed = np.ma.masked_where(self.mask._spread(observed.shape), observed)
        psf = estimate_blur(observed, channel_axis=2, progress=progress)
        if self.psf_file:
            write_psf(self.psf_file, psf)
        if psf.size == 1:
            return replace(self, sigma=self.sigma or 0.0)
        return replace(self, blur=Blur(psf))

    def _operator(self) -> Operator:
        factors = [part for part in (self.mosaic, self.reduction, self.blur) if part is not None]
        return functools.reduce(ops.matmul, factors) if factors else Identity()

    def _noise(self, page: Page) -> Noise:
        observed = gaps.observed(page)
        masks = [self.mask] if self.mask else []
        masks += [Mask(observed.mask)] if np.ma.is_masked(observed) else []
        missing = missing_values(observed.data, masks)
        # As in `restore`: with more threads BLAS sums in another order, and the estimate moves.
        with serial_blas():
            return frame_noise(observed.data, missing, self._operator(), self.sigma)

    def _compression_dominates(self, page: Page, noise: Noise) -> bool:
        """Whether a JPEG file with nothing said about it suffers more from that than from noise."""
        unexplained = (
            self.sigma is None and not self.mask and isinstance(self._operator(), Identity)
        )
        if not unexplained or page.jpeg_steps is None:
            return False
        from mixtura.imaging.solver.terms.jpeg import jpeg_level

        level = math.sqrt(np.mean(noise._unclipped()._white_variance(page.pixels[::8, ::8])))
        return level < jpeg_level(page.jpeg_steps)

    def _dejpeg(
        self, path: Path, page: Page, tell: Callable[[str], None], progress: Progress
    ) -> Page:
        dtype = page.pixels.dtype
        pixels = dejpeg(path, preset=self.preset, prior=self.prior, dtype=dtype, progress=progress)
        tell("removed JPEG artefacts")
        return replace(page, pixels=pixels)

    def _restore(self, page: Page, noise: Noise, progress: Progress) -> Page:
        operator = self.mask @ self._operator() if self.mask else self._operator()
        prior, observed = self._prior_for(page), gaps.observed(page)
        observed = gaps.mirrored(observed) if isinstance(operator, Identity) else observed
        options = self.preset, prior, 2, None, progress, self.adapt
        pixels = restore_array(observed, None, operator, noise, *options)
        return self._with_pixels(page, self.blur.crop(pixels) if self.blur else pixels)

    def _with_pixels(self, page: Page, pixels: np.ndarray) -> Page:
        filled = self.mask._spread(page.pixels.shape) if self.mask else None
        restored = replace(page, pixels=gaps.with_gaps(page, pixels, filled))
        if self.mosaic:
            restored = replace(restored, colour="rgb", palette=None, icc_profile=None, tiff=None)
        if self.reduction:
            factor, alpha = self.reduction.factor, page.alpha
            if alpha is not None:
                alpha = cast(self.reduction._rough_inverse(alpha), alpha.dtype)
            dpi = page.dpi and (page.dpi[0] * factor, page.dpi[1] * factor)
            restored = replace(restored, alpha=alpha, hidden=None, dpi=dpi)
        if page.premultiplied and restored.alpha is not None and pixels.dtype.kind == "u":
            # Colour may not rise above its alpha, or it would overflow where it is composited.
            ceiling = gaps.nearest(restored.alpha, pixels.shape)
            if pixels.shape == page.pixels.shape:
                ceiling = np.maximum(ceiling, page.pixels)
            restored = replace(restored, pixels=np.minimum(restored.pixels, ceiling))
        return restored
