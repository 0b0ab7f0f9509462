"""An image as pixels plus the metadata that must survive a round trip."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

#: The largest page that is read. Pillow refuses a little more than this.
MAX_PIXELS = 170_000_000
#: The most values, over all pages and channels, that are read from one file.
MAX_VALUES = 2_000_000_000

#: "negative" is grey with white at zero, and "other" is any other set of channels.
Colour = Literal["grey", "negative", "rgb", "cmyk", "other"]

# For each EXIF orientation, the way from stored to upright: (transpose, row step, column step).
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def to_upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    """A view of `stored` as a viewer shows it, given its EXIF orientation."""
    transpose, rows, columns = _TURNS.get(orientation, (False, 1, 1))
    return (stored.swapaxes(0, 1) if transpose else stored)[::rows, ::columns]


def to_stored(upright: np.ndarray, orientation: int) -> np.ndarray:
    """The inverse of `to_upright`."""
    transpose, rows, columns = _TURNS.get(orientation, (False, 1, 1))
    flipped = upright[::rows, ::columns]
    return flipped.swapaxes(0, 1) if transpose else flipped


def check_size(height: int, width: int, values: int = 0) -> None:
    """Refuse a page, or a file of so many `values`, before it is decoded."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"it has {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,}")
    if values > MAX_VALUES:
        raise ValueError(f"it holds over {MAX_VALUES:,} values, which is the limit")
    if height * width == 0:
        raise ValueError("it has no pixels")


@dataclass(frozen=True, eq=False)
class Page:
    """One picture of a file.

    `pixels` is upright, (H, W) or (H, W, C), in the file's own type and without alpha. A palette
    is expanded, and fewer than 8 bits are stretched to 8. `details` holds what only the page's own
    format understands.
    """

    pixels: np.ndarray
    colour: Colour
    alpha: np.ndarray | None = None
    orientation: int = 1
    bilevel: bool = False
    icc_profile: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    def value_range(self) -> tuple[float, float]:
        """The values to show as black and white: the type's, unless it has no useful ones."""
        if self.pixels.dtype == np.uint8:
            return 0.0, 255.0
        finite = self.pixels[np.isfinite(self.pixels)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        return low, high if high > low else low + 1.0

    def rgb(self, value_range: tuple[float, float] | None = None) -> np.ndarray:
        """A rendering for the eye, as uint8 of shape (H, W, 3). It ignores alpha and profile."""
        shown = self.pixels.reshape(*self.pixels.shape[:2], -1)
        if shown.dtype != np.uint8:
            low, high = value_range or self.value_range()
            scaled = (shown.astype(np.float64) - low) * (255 / (high - low))
            shown = np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)
        if self.colour in ("negative", "cmyk"):
            shown = 255 - shown
        if self.colour == "cmyk":
            shown = (shown[..., :3] * shown[..., 3:4].astype(np.uint16) // 255).astype(np.uint8)
        return np.ascontiguousarray(shown[..., :3] if shown.shape[2] > 2 else shown[..., [0, 0, 0]])


@dataclass(frozen=True, eq=False)
class ImageFile:
    """The pages of a file, and its format as Pillow names it ("PNG", "JPEG", "TIFF", ...)."""

    pages: tuple[Page, ...]
    format: str

    @property
    def pixels(self) -> np.ndarray:
        """The first page's pixels."""
        return self.pages[0].pixels


def split_channels(
    stored: np.ndarray, has_alpha: bool, orientation: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The upright pixels and alpha of a decoded array whose last channel may be alpha."""
    upright = to_upright(stored.reshape(*stored.shape[:2], -1), orientation)
    pixels, alpha = (upright[..., :-1], upright[..., -1]) if has_alpha else (upright, None)
    return (pixels[..., 0] if pixels.shape[2] == 1 else pixels), alpha


def join_channels(page: Page, orientation: int) -> np.ndarray:
    """The array to encode: the inverse of `split_channels`."""
    joined = page.pixels if page.alpha is None else np.dstack([page.pixels, page.alpha])
    return np.ascontiguousarray(to_stored(joined, orientation))


def is_bilevel(page: Page) -> bool:
    """Whether a page came with one bit a pixel, and still needs no more."""
    return page.bilevel and page.alpha is None and bool(np.isin(page.pixels, (0, 255)).all())
