"""An image as pixels plus the metadata that must survive a round trip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import DTypeLike

from mixtura.io.images.coding import Coding
from mixtura.io.images.lazy import LazyPages

if TYPE_CHECKING:
    from mixtura.io.images.tiff.details import Details
    from mixtura.io.images.video.reader import Clip

#: The largest page that is read. Pillow refuses a little more than this.
MAX_PIXELS = 170_000_000
#: The most values, over all pages and channels, that are read from one file.
MAX_VALUES = 2_000_000_000

#: "negative" is grey with white at zero, "tinted" is intensities that a palette shows in colour,
#: and "other" is any other set of channels.
Colour = Literal["grey", "negative", "tinted", "rgb", "cmyk", "lab", "ycbcr", "other"]
#: Lightness and two colour differences.
OPPONENT = ("lab", "ycbcr")

#: The palette that shows each value as itself.
GREYS = np.repeat(np.arange(256, dtype=np.uint8)[:, None], 3, axis=1)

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

    `pixels` is upright, (H, W) or (H, W, C), in the file's own type and without alpha. Indices
    into a palette are replaced by its greys or colours, and fewer than 8 bits are stretched to 8.
    """

    pixels: np.ndarray
    colour: Colour
    alpha: np.ndarray | None = None
    orientation: int = 1
    #: Whether the first row is the lowest, as in FITS, whose users know its arrays that way.
    bottom_up: bool = False
    bilevel: bool = False
    #: How many bits of the type are used, if not all.
    bits: int | None = None
    #: The value of white in a PGM or PPM file, if it is not the type's greatest.
    maxval: int | None = None
    #: The integer type, scale and zero in which a FITS file stores what are floats here.
    scaling: tuple[np.dtype, float, float] | None = None
    #: The height and width of the pattern, if the file says that this is a colour mosaic.
    mosaic: tuple[int, int] | None = None
    #: Whether `pixels` have been multiplied by `alpha`.
    premultiplied: bool = False
    #: uint8 (256, 3): how a grey or tinted page that came with a palette is shown.
    palette: np.ndarray | None = None
    #: The value that marks where nothing was measured, as NaN always does.
    nodata: float | None = None
    #: bool (H, W): what a TIFF's transparency mask hides.
    hidden: np.ndarray | None = None
    icc_profile: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    iptc: bytes | None = None
    #: Photoshop's image resources.
    photoshop: bytes | None = None
    comments: tuple[bytes, ...] = ()
    dpi: tuple[float, float] | None = None
    #: A frame's time on the screen, in milliseconds.
    duration: float = 100
    #: The quantisation table of a JPEG's first channel.
    jpeg_steps: np.ndarray | None = None
    #: The markers and bodies of a JPEG's private segments.
    jpeg_segments: tuple[tuple[int, bytes], ...] = ()
    png_chunks: tuple[tuple[bytes, bytes], ...] = ()
    tiff: "Details | None" = None
    #: Of a HEIC or AVIF file.
    coding: Coding | None = None
    #: The shape that the metadata is true of. A copy with new `pixels` keeps it.
    shape_read: tuple[int, ...] = ()
    #: The factor that was asked for. Each side is rounded, so see `zoom`.
    enlarged_by: float = 1.0
    #: Whether something has been painted out, which nothing in the file may show any more.
    painted: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape_read", self.shape_read or self.pixels.shape)

    @property
    def is_resized(self) -> bool:
        return self.pixels.shape[:2] != self.shape_read[:2]

    @property
    def has_gained_colour(self) -> bool:
        """Whether a mosaic, or indices into a palette, have become red, green and blue."""
        return self.pixels.ndim > len(self.shape_read)

    def stored_size(self) -> tuple[int, int]:
        """The width and height in the file."""
        height, width = to_stored(self.pixels, self.orientation).shape[:2]
        return width, height

    def zoom(self) -> tuple[float, float]:
        """How much the stored width and height have grown since the page was read."""
        down, across = (self.pixels.shape[axis] / self.shape_read[axis] for axis in (0, 1))
        return (down, across) if self.orientation in range(5, 9) else (across, down)

    def top(self) -> int | None:
        """The greatest value that the file can hold, if that is less than the type's."""
        return 2**self.bits - 1 if self.bits else self.maxval

    def unmeasured(self) -> np.ndarray:
        """Where `pixels` hold the no-data value, or are not finite."""
        found = np.broadcast_to(False, self.pixels.shape)
        if self.pixels.dtype.kind == "f":
            found = ~np.isfinite(self.pixels)
        return found if self.nodata is None else found | (self.pixels == self.nodata)

    def facing(self, bottom_up: bool) -> "Page":
        """The same picture, with its rows in that order."""
        if bottom_up == self.bottom_up:
            return self
        alpha = None if self.alpha is None else self.alpha[::-1]
        return replace(self, pixels=self.pixels[::-1], alpha=alpha, bottom_up=bottom_up)

    def plain(self) -> "Page":
        """The same picture as most formats hold it: straight alpha, and white at the type's top."""
        if self.pixels.dtype.kind != "u":
            return self
        pixels, alpha, dtype = self.pixels, self.alpha, self.pixels.dtype
        # Deeper values are measurements, and keep their units.
        if self.maxval and dtype == np.uint8:
            return replace(self, pixels=stretch(pixels, self.maxval, dtype), maxval=None)
        top = 2 ** (self.bits or 8 * dtype.itemsize) - 1
        if self.premultiplied and alpha is not None:
            cover = alpha if pixels.ndim == 2 else alpha[..., None]
            divided = np.where(cover, pixels * float(top) // np.maximum(cover, 1), 0)
            pixels = divided.clip(0, top).astype(dtype)
        if self.bits:
            pixels = stretch(pixels, top, dtype)
            alpha = None if alpha is None else stretch(alpha, top, dtype)
        page = replace(self, pixels=pixels, alpha=alpha, bits=None, premultiplied=False)
        return replace(page, pixels=~pixels, colour="grey") if self.colour == "negative" else page

    def in_floats(self) -> "Page":
        """The same values as floats, in the narrowest type that holds them all."""
        if self.colour in OPPONENT and self.pixels.dtype.kind != "f":
            raise ValueError("CIELab and YCbCr cannot be written as floats")
        dtype = np.promote_types(self.pixels.dtype, np.float32)
        return replace(
            self,
            pixels=self.pixels.astype(dtype, copy=False),
            alpha=None if self.alpha is None else self.alpha.astype(dtype),
            colour="grey" if self.colour == "tinted" else self.colour,
            bilevel=False,
            bits=None,
            maxval=None,
            scaling=None,
            palette=None,
        )

    def value_range(self) -> tuple[float, float]:
        """The values to show as black and white: the type's, unless it has no useful ones."""
        if self.pixels.dtype == np.uint8:
            return 0.0, 255.0
        finite = self.pixels[~self.unmeasured()]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        return low, high if high > low else low + 1.0

    def rgb(self, value_range: tuple[float, float] | None = None) -> np.ndarray:
        """A rendering for the eye, as uint8 of shape (H, W, 3). It ignores alpha and profile."""
        if self.bottom_up:
            return self.facing(bottom_up=False).rgb(value_range)
        if self.palette is not None:
            return self.palette[self.pixels]
        if (self.premultiplied or self.maxval) and self.pixels.dtype == np.uint8:
            return self.plain().rgb()
        shown = self.pixels.reshape(*self.pixels.shape[:2], -1)
        if shown.dtype != np.uint8:
            low, high = value_range or self.value_range()
            scaled = (shown.astype(np.float64) - low) * (255 / (high - low))
            shown = np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)
        if self.colour in ("negative", "cmyk"):
            shown = 255 - shown
        if self.colour == "cmyk":
            shown = (shown[..., :3] * shown[..., 3:4].astype(np.uint16) // 255).astype(np.uint8)
        coloured = shown.shape[2] > 2 and self.colour not in OPPONENT
        return np.ascontiguousarray(shown[..., :3] if coloured else shown[..., [0, 0, 0]])


@dataclass(frozen=True, eq=False)
class ImageFile:
    """The pages of a file, and its format as Pillow names it ("PNG", "JPEG", "TIFF", ...)."""

    pages: Sequence[Page]
    format: str
    #: What an animated PNG shows where animation is not understood, if that is not a frame.
    cover: Page | None = None
    #: A TIFF's thumbnails and masks, by their place among its pictures.
    attachments: Mapping[int, Page] = field(default_factory=dict)
    #: How often an animation plays. 0 is for ever, and None is a GIF's way to say once.
    loop: int | None = None
    #: A FITS file as it was read, for its headers and its other extensions.
    fits: bytes | None = None
    #: The names of its further images, which are not among the pages.
    extensions: tuple[str, ...] = ()
    #: Whether a FITS file that scaled its values into integers is to hold floats.
    floats: bool = False
    #: Names for what the file holds and no output will.
    left_out: tuple[str, ...] = ()
    #: The name of the file that it came from, by which the files of a set know each other.
    name: str | None = None
    #: What has been done to it, for a format that keeps a record.
    history: str | None = None
    #: The video whose frames the pages are.
    clip: "Clip | None" = None

    @property
    def pixels(self) -> np.ndarray:
        """The first page's pixels."""
        return self.pages[0].pixels

    def in_floats(self) -> "ImageFile":
        """The same file with pages that keep a result unrounded."""
        attachments = {
            place: page if page.tiff and page.tiff.is_mask else page.in_floats()
            for place, page in self.attachments.items()
        }
        pages: Sequence[Page] = LazyPages(len(self.pages), lambda i: self.pages[i].in_floats())
        pages = pages if isinstance(self.pages, LazyPages) else tuple(pages)
        return replace(self, pages=pages, attachments=attachments, floats=True)


def stretch(values: np.ndarray, top: int, dtype: DTypeLike) -> np.ndarray:
    """Values from 0 to `top`, on the whole range of an unsigned type."""
    return np.rint(values.clip(0, top) * ((256 ** np.dtype(dtype).itemsize - 1) / top)).astype(
        dtype
    )


def split_channels(
    stored: np.ndarray, has_alpha: bool, orientation: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The upright pixels and alpha of a decoded array whose last channel may be alpha."""
    upright = to_upright(stored.reshape(*stored.shape[:2], -1), orientation)
    pixels, alpha = (upright[..., :-1], upright[..., -1]) if has_alpha else (upright, None)
    return (pixels[..., 0] if pixels.shape[2] == 1 else pixels), alpha


def join_channels(page: Page) -> np.ndarray:
    """The array to encode: the inverse of `split_channels`."""
    joined = page.pixels if page.alpha is None else np.dstack([page.pixels, page.alpha])
    return np.ascontiguousarray(to_stored(joined, page.orientation))


def is_bilevel(page: Page) -> bool:
    """Whether a page came with one bit a pixel, and still needs no more."""
    return page.bilevel and page.alpha is None and bool(np.isin(page.pixels, (0, 255)).all())
