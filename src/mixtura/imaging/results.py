"""Gathering a file's restored pages, in its own type or as floats if that would lose them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mixtura.imaging.layout import cast
from mixtura.io.images import levels
from mixtura.io.images.lazy import LazyPages, Spool
from mixtura.io.images.page import ImageFile, Page
from mixtura.io.images.thumbnails import redrawn


class Results:
    """The new pages of `before`, which arrive in any order. A large stack's wait in `scratch`.

    `finish` makes a page of an old one and its new pixels. All pages get one type, so if the file
    `may_widen` to floats, each is kept in both forms until the last has been seen.
    """

    def __init__(
        self,
        before: ImageFile,
        scratch: Path | None,
        finish: Callable[[Page, np.ndarray], Page],
        may_widen: bool,
        holds_floats: bool,
    ) -> None:
        self._before, self._finish = before, finish
        self._may_widen, self._holds_floats = may_widen, holds_floats
        self._is_large = isinstance(before.pages, LazyPages)
        self._rounded: Spool | dict[int, Page] = Spool(scratch) if self._is_large else {}
        self._exact: Spool | dict[int, Page] = Spool(scratch) if self._is_large else {}
        self._has_exact: set[int] = set()
        self._losses: list[str] = []

    def add(self, index: int, page: Page, pixels: np.ndarray) -> None:
        """Take the new `pixels` of a `page`, in its own type or unrounded."""
        if self._may_widen and pixels.dtype.kind == "f" and levels.has_levels(page):
            self._losses += filter(None, [levels.loss(page, pixels)])
            if self._holds_floats:
                self._exact[index] = self._finish(page.in_floats(), pixels.copy())
                self._has_exact.add(index)
        if pixels.dtype != page.pixels.dtype:
            pixels = cast(pixels, page.pixels.dtype)
        self._rounded[index] = self._finish(page, pixels)

    @property
    def why_floats(self) -> str | None:
        """What the file's own type would lose, if anything."""
        # An animation is not refused for the one frame in which it fades to black.
        least = 1 if self._holds_floats else len(self._before.pages)
        return self._losses[0] if len(self._losses) >= least else None

    def image(self) -> ImageFile:
        """The restored file, or a ValueError if it needs floats that the output cannot hold."""
        before, read = self._before, self._rounded.__getitem__
        if self.why_floats:
            if not self._holds_floats:
                raise ValueError(
                    f"the result needs floats, since {self.why_floats}: "
                    "write a .tif, or pass --no-float"
                )
            before, read = before.in_floats(), self._in_floats
        pages: Sequence[Page] = LazyPages(len(before.pages), read)
        pages = pages if self._is_large else tuple(pages)
        attachments, dropped = redrawn(before, pages)
        left_out = before.left_out + dropped
        return replace(before, pages=pages, attachments=attachments, left_out=left_out)

    def _in_floats(self, index: int) -> Page:
        return self._exact[index] if index in self._has_exact else self._rounded[index].in_floats()
