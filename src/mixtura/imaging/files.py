"""Restoring an image file by a `Recipe`: its pages one by one, or as volumes or a video."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from mixtura._parallel import ordered_map, serial_blas
from mixtura._progress import Progress, silent
from mixtura.core.held import not_on_gpu
from mixtura.imaging.pages import (
    finding,
    noise_of,
    restored_page,
    restored_pixels,
    with_pixels,
    without_compression,
)
from mixtura.imaging.priors.step import open_prior
from mixtura.imaging.recipe import Recipe
from mixtura.imaging.results import Results
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.stacks.files import Stacking, stacking
from mixtura.imaging.tasks import deblur, denoise
from mixtura.io.images.lazy import LazyPages
from mixtura.io.images.page import ImageFile, Page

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


def restored_file(
    recipe: Recipe, path: Path, image: ImageFile, tell: Callable[[str], None], progress: Progress
) -> ImageFile:
    """Restore `image`, which was read from `path`, and `tell` what was found in it."""
    recipe = recipe.facing(image.pages[0].bottom_up)
    may_widen = recipe.floats is None
    as_page = functools.partial(with_pixels, recipe)
    results = Results(image, recipe.scratch, as_page, may_widen, recipe.holds_floats)
    for index, page, pixels in _results(recipe, path, image, tell, progress):
        results.add(index, page, pixels)
    if results.why_floats:
        tell(f"writing the result as floats, since {results.why_floats}")
    if image.extensions:
        names = ", ".join(image.extensions)
        tell(
            f"enlarged the extensions {names} by repeating their values"
            if recipe.reduction
            else f"left the extensions {names} as they are"
        )
    if cover := image.cover:
        plain = replace(recipe, floats=False)
        cover = as_page(cover, restored_pixels(plain, cover, noise_of(plain, cover), progress))
    return replace(results.image(), cover=cover, history=recipe.history())


def restored_video(
    recipe: Recipe, path: Path, video: ImageFile, tell: Callable[[str], None], progress: Progress
) -> Iterator[Page]:
    """The restored pages of a video, in order and in its own type, each once it is done."""
    recipe = replace(recipe.facing(bottom_up=False), floats=False)
    for _, page, pixels in _results(recipe, path, video, tell, progress):
        yield with_pixels(recipe, page, pixels)


def _results(
    recipe: Recipe, path: Path, image: ImageFile, tell: Callable[[str], None], progress: Progress
) -> Iterator[_Result]:
    if recipe.jpeg:
        page = image.pages[0]
        return iter([(0, page, without_compression(recipe, path, page, tell, progress))])
    if recipe.psf_file and len(image.pages) > 1:
        raise ValueError(f"each of its {len(image.pages)} pages has a PSF: none can be saved")
    is_mosaic = image.pages[0].mosaic and not recipe.mosaic
    if is_mosaic and (recipe.sharpens() or recipe.stack not in (None, "frames")):
        raise ValueError("it is a colour mosaic: give its pattern with --bayer")
    found = stacking(path, image, "frames" if is_mosaic else recipe.stack)
    if recipe.adapt and found.kind == "video":
        found = stacking(path, image, "frames")
    if len(image.pages) > 1 and found.finding:
        tell(found.finding)
    elif len(image.pages) > 2 and recipe.stack is None and recipe.sigma is None:
        tell("taking its pages one by one: see --stack if they are a volume or a video")
    if is_mosaic:
        tell("restoring each colour of its Bayer mosaic apart: --bayer would demosaic it")
    if found.kind == "frames" or (len(image.pages) == 1 and recipe.deep_psf is None):
        return _one_by_one(recipe, path, image.pages, tell, progress)
    if recipe.gpu:
        raise not_on_gpu(f"a {found.kind}", "--stack frames")
    return _stacks(recipe, found, image, tell, progress)


def _one_by_one(
    recipe: Recipe,
    path: Path,
    pages: Sequence[Page],
    tell: Callable[[str], None],
    progress: Progress,
) -> Iterator[_Result]:
    if len(pages) == 1:
        yield 0, pages[0], restored_page(recipe, path, pages[0], "", tell, progress)
        return

    def restored(item: tuple[int, Page]) -> tuple[_Result, list[str]]:
        index, page = item
        findings: list[str] = []
        pixels = restored_page(recipe, path, page, f"page {index + 1}: ", findings.append, silent)
        return (index, page, pixels), findings

    # A file's pages may differ in size, and only a run of like ones goes side by side.
    for at_once, run in groupby(enumerate(pages), lambda item: recipe.at_once(item[1])):
        for result, findings in ordered_map(restored, run, at_once=at_once):
            for words in findings:
                tell(words)
            progress("restoring pages", result[0] + 1, len(pages))
            yield result


def _stacks(
    recipe: Recipe,
    found: Stacking,
    image: ImageFile,
    tell: Callable[[str], None],
    progress: Progress,
) -> Iterator[_Result]:
    from mixtura.imaging.stacks.running import restored_pages

    pages = image.pages
    for number, group in enumerate(found.groups, 1):
        label = f"{found.kind} {number} of {len(found.groups)}: " * (len(found.groups) > 1)
        in_floats = recipe.needs_floats(pages[group[len(group) // 2]])
        reader = _Group(image, group, in_floats)
        own = LazyPages(len(group), reader.read)
        report = functools.partial(_labelled, progress, label)
        prior = open_prior(recipe.prior_for(own[0]))
        solver = Solver(prior, recipe.preset, report, strength=recipe.strength)
        task = denoise if recipe.deep_psf is None else deblur
        noise, frames = restored_pages(task, own, found.kind, recipe.deep_psf, recipe.sigma, solver)
        if recipe.sigma is None:
            middle = own[len(own) // 2]
            tell(label + finding(recipe, noise or noise_of(recipe, middle), middle))
        reader.held.clear()  # Those were only learned from.
        with serial_blas():
            for index, pixels in enumerate(frames):
                yield group[index], reader.done(index), pixels
