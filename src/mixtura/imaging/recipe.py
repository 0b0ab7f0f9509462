"""Restoring an image file: every page of it, with its alpha and metadata carried over."""

import functools
import math
import operator as ops
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from mixtura._parallel import ordered_map, serial_blas
from mixtura._progress import Progress, silent
from mixtura._version import __version__
from mixtura.core.held import not_on_gpu
from mixtura.imaging.companions import upside_down, write_psf
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.wording import described
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Bayer, Downsample, Mask
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.step import open_prior
from mixtura.imaging.results import Results
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame import missing_values
from mixtura.imaging.solver.frame_noise import frame_noise
from mixtura.imaging.solver.restore import restore_array
from mixtura.imaging.solver.strength import at_strength
from mixtura.imaging.stacks.files import Stacking, stacking
from mixtura.imaging.tasks import deblur, dejpeg, denoise
from mixtura.imaging.tiling import frames_at_once
from mixtura.io.images import gaps, levels
from mixtura.io.images.lazy import LazyPages
from mixtura.io.images.page import OPPONENT, ImageFile, Page
from mixtura.io.images.reader import open_image

#: A page's place in its file, the page as it was read, and its new pixels.
_Result = tuple[int, Page, np.ndarray]


class _Group:
    """Some of a file's pages. A video's that are read ahead are held until their result is due.

    Going back for one would make its decoder start again.
    """

    def __init__(self, image: ImageFile, places: list[int], in_floats: bool) -> None:
        self._image = image
        self._places = places
        self._in_floats = in_floats
        self.held: dict[int, Page] = {}

    def read(self, index: int) -> Page:
        page = self._page(index)
        return page.in_floats() if self._in_floats else page

    def done(self, index: int) -> Page:
        """The page as the file has it. It and those before it are let go."""
        page = self._page(index)
        self.held = {later: own for later, own in self.held.items() if later > index}
        return page

    def _page(self, index: int) -> Page:
        page = self.held.get(index) or self._image.pages[self._places[index]]
        if self._image.clip:
            self.held[index] = page
        return page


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
    #: Keep the result as floats, in the file's own units. None does so if integers would lose it.
    floats: bool | None = None
    #: Whether the output can hold them.
    holds_floats: bool = True
    #: Estimate each page's `blur`, and where to write it if there is one page.
    finds_blur: bool = False
    psf_file: Path | None = None
    adapt: bool = False
    #: Scales what denoising removes.
    strength: float = 1.0
    #: What a file's pages are. None goes by its axes.
    stack: str | None = None
    #: A volume's PSF (d, h, w), in place of `blur`.
    deep_psf: np.ndarray | None = None
    #: The order of the rows of either PSF. None is that of the picture.
    psf_bottom_up: bool | None = None
    #: Where a large stack's results wait to be written.
    scratch: Path | None = None
    #: The GPU that runs the prior, if any.
    gpu: str | None = None

    @contextmanager
    def open(self, path: Path) -> Iterator[ImageFile]:
        """The file to restore, as floats if they were asked for."""
        with open_image(path) as image:
            yield image.in_floats() if self.floats else image

    def run(
        self, path: Path, image: ImageFile, tell: Callable[[str], None], progress: Progress
    ) -> ImageFile:
        """Restore `image`, which was read from `path`, and `tell` what was found in it."""
        recipe = self._facing(image.pages[0].bottom_up)
        may_widen = self.floats is None
        results = Results(image, self.scratch, recipe.with_pixels, may_widen, self.holds_floats)
        for index, page, pixels in recipe.restored_pixels(path, image, tell, progress):
            results.add(index, page, pixels)
        if results.why_floats:
            tell(f"writing the result as floats, since {results.why_floats}")
        if image.extensions:
            names = ", ".join(image.extensions)
            tell(
                f"enlarged the extensions {names} by repeating their values"
                if self.reduction
                else f"left the extensions {names} as they are"
            )
        if cover := image.cover:
            plain = replace(recipe, floats=False)
            cover = recipe.with_pixels(
                cover, plain.restored(cover, plain.noise_of(cover), progress)
            )
        return replace(results.image(), cover=cover, history=self._history())

    def frames(
        self, path: Path, video: ImageFile, tell: Callable[[str], None], progress: Progress
    ) -> Iterator[Page]:
        """The restored pages of a video, in order and in its own type, each once it is done."""
        recipe = replace(self._facing(bottom_up=False), floats=False)
        for _, page, pixels in recipe.restored_pixels(path, video, tell, progress):
            yield recipe.with_pixels(page, pixels)

    def _history(self) -> str:
        steps = {
            "blur=auto": self.finds_blur,
            "blur": self.blur or self.deep_psf is not None,
            f"scale={self.reduction and self.reduction.factor}": self.reduction,
            "bayer": self.mosaic,
            "mask": self.mask,
            f"sigma={'auto' if self.sigma is None else self.sigma}": True,
            f"strength={self.strength:g}": self.strength != 1,
            f"preset={self.preset}": True,
            "own prior": self.prior or self.adapt,
        }
        done = ", ".join(step for step, is_taken in steps.items() if is_taken)
        return f"Restored by Mixtura {__version__}: {done}"

    def _facing(self, bottom_up: bool) -> "Recipe":
        """The recipe with its mask and its PSF in a picture's order of rows."""
        recipe = self
        if self.mask and bottom_up:
            recipe = replace(recipe, mask=Mask(self.mask.missing[::-1]))
        if self.psf_bottom_up not in (None, bottom_up):
            if self.blur:
                recipe = replace(recipe, blur=Blur(upside_down(self.blur.psf, 0)))
            if self.deep_psf is not None:
                recipe = replace(recipe, deep_psf=upside_down(self.deep_psf, 1))
        return recipe

    def restored_pixels(
        self, path: Path, image: ImageFile, tell: Callable[[str], None], progress: Progress
    ) -> Iterator[_Result]:
        if self.jpeg:
            return iter([(0, image.pages[0], self._dejpeg(path, image.pages[0], tell, progress))])
        if self.psf_file and len(image.pages) > 1:
            raise ValueError(f"each of its {len(image.pages)} pages has a PSF: none can be saved")
        is_mosaic = image.pages[0].mosaic and not self.mosaic
        if is_mosaic and (self._sharpens() or self.stack not in (None, "frames")):
            raise ValueError("it is a colour mosaic: give its pattern with --bayer")
        found = stacking(path, image, "frames" if is_mosaic else self.stack)
        if self.adapt and found.kind == "video":
            found = stacking(path, image, "frames")
        if len(image.pages) > 1 and found.finding:
            tell(found.finding)
        elif len(image.pages) > 2 and self.stack is None and self.sigma is None:
            tell("taking its pages one by one: see --stack if they are a volume or a video")
        if is_mosaic:
            tell("restoring each colour of its Bayer mosaic apart: --bayer would demosaic it")
        if found.kind == "frames" or (len(image.pages) == 1 and self.deep_psf is None):
            return self._one_by_one(path, image.pages, tell, progress)
        if self.gpu:
            raise not_on_gpu(f"a {found.kind}", "--stack frames")
        return self._stacks(found, image, tell, progress)

    def _one_by_one(
        self, path: Path, pages: Sequence[Page], tell: Callable[[str], None], progress: Progress
    ) -> Iterator[_Result]:
        if len(pages) == 1:
            yield 0, pages[0], self.restored_page(path, pages[0], "", tell, progress)
            return

        def restored(item: tuple[int, Page]) -> tuple[_Result, list[str]]:
            index, page = item
            findings: list[str] = []
            pixels = self.restored_page(path, page, f"page {index + 1}: ", findings.append, silent)
            return (index, page, pixels), findings

        # A file's pages may differ in size, and only a run of like ones goes side by side.
        for at_once, run in groupby(enumerate(pages), lambda item: self.at_once(item[1])):
            for result, findings in ordered_map(restored, run, at_once=at_once):
                for finding in findings:
                    tell(finding)
                progress("restoring pages", result[0] + 1, len(pages))
                yield result

    def at_once(self, page: Page) -> int:
        """How many pages like this may be restored side by side. Only plain denoising is lean."""
        is_plain = not (self._sharpens() or self.mosaic or self.mask or self.adapt or self.gpu)
        return frames_at_once(page.pixels.shape) if is_plain else 1

    def restored_page(
        self, path: Path, page: Page, label: str, tell: Callable[[str], None], progress: Progress
    ) -> np.ndarray:
        if page.mosaic and not self.mosaic:
            return self._by_site(path, page, label, tell, progress)
        recipe = self
        if self.finds_blur:
            recipe = self._with_blur_of(page, progress)
            tell(label + (f"estimated {recipe.blur!r}" if recipe.blur else "found no blur"))
        noise = recipe.noise_of(page)
        if recipe.compression_dominates(page, noise):
            # A rare kind of JPEG can be decoded but not parsed, and is then only denoised.
            with suppress(ValueError):
                pixels = self._dejpeg(path, page, tell, progress)
                if self.reduction is None:
                    return pixels
                page, noise = replace(page, pixels=pixels), GaussianNoise(0.0)
                recipe = replace(recipe, sigma=0.0)
        if recipe.sigma is None:
            tell(label + recipe.finding(noise, page))
        return recipe.restored(page, noise, progress)

    def _by_site(
        self, path: Path, page: Page, label: str, tell: Callable[[str], None], progress: Progress
    ) -> np.ndarray:
        """A mosaic that stays one. The pixels at each site of its pattern make a grey picture."""
        rows, columns = np.minimum(page.mosaic or 1, page.pixels.shape).tolist()
        pixels = page.pixels.copy()
        for number, (row, column) in enumerate(np.ndindex(rows, columns), 1):
            site = np.s_[row::rows, column::columns]
            part = replace(page, pixels=page.pixels[site], mosaic=None, alpha=None, hidden=None)
            mask = self.mask and Mask(self.mask.missing_in(page.pixels.shape)[site])
            own = f"{label}site {number} of {rows * columns}: "
            result = replace(self, mask=mask).restored_page(path, part, own, tell, progress)
            pixels = pixels.astype(np.promote_types(pixels.dtype, result.dtype), copy=False)
            pixels[site] = result
        return pixels

    def _stacks(
        self,
        found: Stacking,
        image: ImageFile,
        tell: Callable[[str], None],
        progress: Progress,
    ) -> Iterator[_Result]:
        from mixtura.imaging.stacks.running import restored_pages

        pages = image.pages
        for number, group in enumerate(found.groups, 1):
            label = f"{found.kind} {number} of {len(found.groups)}: " * (len(found.groups) > 1)
            in_floats = self._needs_floats(pages[group[len(group) // 2]])
            reader = _Group(image, group, in_floats)
            own = LazyPages(len(group), reader.read)
            report = functools.partial(_labelled, progress, label)
            prior = open_prior(self._prior_for(own[0]))
            solver = Solver(prior, self.preset, report, strength=self.strength)
            task = denoise if self.deep_psf is None else deblur
            noise, frames = restored_pages(task, own, found.kind, self.deep_psf, self.sigma, solver)
            if self.sigma is None:
                middle = own[len(own) // 2]
                tell(label + self.finding(noise or self.noise_of(middle), middle))
            reader.held.clear()  # Those were only learned from.
            with serial_blas():
                for index, pixels in enumerate(frames):
                    yield group[index], reader.done(index), pixels

    def finding(self, noise: Noise, page: Page) -> str:
        """What the estimate of a page's noise means to its owner."""
        if words := described(noise, page.pixels):
            return f"found {words}"
        if self._sharpens() or self.mosaic or self.mask:
            return "found no noise"
        return (
            "found no noise, and changed next to nothing; if it looks grainy give --sigma, and if "
            "it looks blurred try --blur auto"
        )

    def _sharpens(self) -> bool:
        """Whether the result may reach well beyond the picture's own values."""
        return bool(self.blur or self.finds_blur or self.reduction or self.deep_psf is not None)

    def _needs_floats(self, page: Page) -> bool:
        """Whether to see a result unrounded first. Otherwise it takes much less memory."""
        if self.floats is not None or not levels.has_levels(page):
            return False
        return self._sharpens() or levels.is_faint(page)

    def _prior_for(self, page: Page) -> Prior | str | None:
        """The colour prior knows only red, green and blue."""
        return self.prior or ("grey" if page.colour in OPPONENT else None)

    def _with_blur_of(self, page: Page, progress: Progress) -> "Recipe":
        from mixtura.imaging.blind.estimation import estimate_blur

        observed = gaps.observed(page)
        if self.mask:
            observed = np.ma.masked_where(self.mask.missing_in(observed.shape), observed)
        psf = estimate_blur(observed, channel_axis=2, progress=progress)
        if self.psf_file:
            write_psf(self.psf_file, psf, page.bottom_up)
        if psf.size == 1:
            return replace(self, sigma=self.sigma or 0.0)
        return replace(self, blur=Blur(psf))

    def _operator(self) -> Operator:
        factors = [part for part in (self.mosaic, self.reduction, self.blur) if part is not None]
        return functools.reduce(ops.matmul, factors) if factors else Identity()

    def noise_of(self, page: Page) -> Noise:
        observed = gaps.observed(page)
        masks = [self.mask] if self.mask else []
        masks += [Mask(observed.mask)] if np.ma.is_masked(observed) else []
        missing = missing_values(observed.data, masks)
        apart = page.colour in OPPONENT
        careful = page.jpeg_steps is not None  # Its level decides between two methods.
        # As in `restore`: with more threads BLAS sums in another order, and the estimate moves.
        with serial_blas():
            return frame_noise(observed.data, missing, self._operator(), self.sigma, apart, careful)

    def compression_dominates(self, page: Page, noise: Noise) -> bool:
        """Whether a JPEG file with nothing said about it suffers more from that than from noise."""
        is_unexplained = self.sigma is None and not (self.mask or self.blur or self.mosaic)
        if not is_unexplained or page.jpeg_steps is None:
            return False
        from mixtura.imaging.solver.terms.jpeg import jpeg_level

        level = math.sqrt(np.mean(noise.underlying().white_variance(page.pixels[::8, ::8])))
        table = jpeg_level(page.jpeg_steps)
        # What is found includes the file's own error. Little else survives a coarse table.
        return level < max(table, 2 * table - 2)

    def _dejpeg(
        self, path: Path, page: Page, tell: Callable[[str], None], progress: Progress
    ) -> np.ndarray:
        dtype = page.pixels.dtype
        pixels = dejpeg(path, preset=self.preset, prior=self.prior, dtype=dtype, progress=progress)
        tell("removed JPEG artefacts")
        solver = Solver(self.prior, self.preset, silent, strength=self.strength)
        with serial_blas():
            return at_strength(page.pixels, None, pixels, solver)

    def restored(self, page: Page, noise: Noise, progress: Progress) -> np.ndarray:
        operator = self.mask @ self._operator() if self.mask else self._operator()
        prior, observed = self._prior_for(page), gaps.observed(page)
        observed = gaps.mirrored(observed) if operator.is_identity else observed
        dtype = np.promote_types(observed.dtype, np.float32) if self._needs_floats(page) else None
        options = self.preset, prior, 2, dtype, progress, self.adapt, self.strength, self.gpu
        pixels = restore_array(observed, None, operator, noise, *options)
        return self.blur.crop(pixels) if self.blur else pixels

    def with_pixels(self, page: Page, pixels: np.ndarray) -> Page:
        filled = self.mask.missing_in(page.pixels.shape) if self.mask else None
        pixels = gaps.with_gaps(page, pixels, filled)
        restored = replace(page, pixels=pixels, painted=self.mask is not None)
        if self.mosaic:
            restored = replace(restored, colour="rgb", palette=None, icc_profile=None, mosaic=None)
        if self.reduction:
            alpha = page.alpha
            if alpha is not None:
                alpha = cast(self.reduction.rough_inverse(alpha), alpha.dtype)
            restored = replace(
                restored, alpha=alpha, hidden=None, enlarged_by=self.reduction.factor
            )
        if page.premultiplied and restored.alpha is not None and pixels.dtype.kind == "u":
            # Colour may not rise above its alpha, or it would overflow where it is composited.
            ceiling = gaps.nearest(restored.alpha, pixels.shape)
            if pixels.shape == page.pixels.shape:
                ceiling = np.maximum(ceiling, page.pixels)
            restored = replace(restored, pixels=np.minimum(restored.pixels, ceiling))
        return restored
