"""`Recipe`: what the command is asked to do to each file."""

import functools
import operator as ops
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mixtura._version import __version__
from mixtura.imaging.companions import upside_down
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Bayer, Downsample, Mask
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.tiling import frames_at_once
from mixtura.io.images import levels
from mixtura.io.images.page import OPPONENT, ImageFile, Page
from mixtura.io.images.reader import open_image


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

    def history(self) -> str:
        """A line for a result's metadata."""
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

    def facing(self, bottom_up: bool) -> "Recipe":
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

    def operator(self) -> Operator:
        """All that was done to the scene, but for the holes and the noise."""
        factors = [part for part in (self.mosaic, self.reduction, self.blur) if part is not None]
        return functools.reduce(ops.matmul, factors) if factors else Identity()

    def sharpens(self) -> bool:
        """Whether the result may reach well beyond the picture's own values."""
        return bool(self.blur or self.finds_blur or self.reduction or self.deep_psf is not None)

    def prior_for(self, page: Page) -> Prior | str | None:
        """The colour prior knows only red, green and blue."""
        return self.prior or ("grey" if page.colour in OPPONENT else None)

    def needs_floats(self, page: Page) -> bool:
        """Whether to see a result unrounded first. Otherwise it takes much less memory."""
        if self.floats is not None or not levels.has_levels(page):
            return False
        return self.sharpens() or levels.is_faint(page)

    def at_once(self, page: Page) -> int:
        """How many pages like this may be restored side by side. Only plain denoising is lean."""
        is_plain = not (self.sharpens() or self.mosaic or self.mask or self.adapt or self.gpu)
        return frames_at_once(page.pixels.shape) if is_plain else 1
