"""Writing image files. A format that would lose depth, alpha or pages is refused."""

import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from mixtura._files import PathLike, atomic_write
from mixtura.io.images import png
from mixtura.io.images.lazy import LazyPages
from mixtura.io.images.metadata import segments
from mixtura.io.images.metadata.update import up_to_date
from mixtura.io.images.page import ImageFile, Page, is_bilevel, join_channels
from mixtura.io.images.pnm import write_pnm
from mixtura.io.images.reader import (
    FORMATS,
    RAW_SUFFIXES,
    VIDEO_SUFFIXES,
    require_reader,
    suffix_of,
)

_HEIF = ("HEIC", "AVIF")
_WITH_METADATA = ("JPEG", "PNG", "WEBP", *_HEIF)
_WITH_IPTC = ("JPEG", "PNG", "TIFF")
_WITH_ALPHA = ("PNG", "WEBP", "GIF", *_HEIF)
_WITH_PALETTE = ("PNG", "BMP", "GIF")
_ANIMATED = ("PNG", "WEBP", "GIF")
_LONGEST_SIDE = {"JPEG": 65500, "WEBP": 16383, "GIF": 65535}
_CHANNELS = {"cmyk": "CMYK", "lab": "CIELab", "ycbcr": "YCbCr", "other": "this image's channels"}
_ALSO_HELD_BY = {"cmyk": "JPEG", "other": "FITS"}
_OPTIONS: dict[str, dict[str, object]] = {
    "JPEG": {"quality": 97, "subsampling": 0},
    "PNG": {"compress_level": 3},
    "WEBP": {"lossless": True, "exact": True},
}
_CLEAR, _XMP_HEADER = 255, 29


def format_of(path: PathLike) -> str:
    """The format that a name asks for."""
    suffix = suffix_of(path)
    if suffix in VIDEO_SUFFIXES:
        raise ValueError(f"{path} names a video, and this is a picture: write a .png or a .tif")
    if suffix in RAW_SUFFIXES:
        raise ValueError(f"{path} names a raw file, and those are only read: write a .tif")
    if suffix not in FORMATS:
        raise ValueError(f"cannot tell a format from the name {path}: end it in .png, .tif or .jpg")
    return FORMATS[suffix]


def holds_floats(path: PathLike) -> bool:
    """Whether the format that a name asks for does."""
    return format_of(path) in ("TIFF", "FITS")


def check_writable(path: PathLike, image: ImageFile) -> None:
    """Raise a ValueError if the format that `path` asks for cannot hold `image`."""
    kind = format_of(path)
    require_reader(kind)
    if loss := _loss(image, kind):
        better = ".tif" if _loss(image, "PNG") else ".png or a .tif"
        better = ".mp4, .mov, .mkv or .tif" if image.clip else better
        raise ValueError(f"{path} cannot hold {loss}: write a {better}")


def _loss(image: ImageFile, kind: str) -> str | None:
    """What of `image` a format cannot hold, if anything."""
    if kind == "TIFF" or kind == image.format == "FITS":
        return None
    pages = image.pages
    if image.clip:
        return "a video"
    if len(pages) > 1:
        alike = len({(page.pixels.shape, page.pixels.dtype) for page in pages}) == 1
        animation = kind in _ANIMATED and image.format in _ANIMATED
        if not (alike if kind == "FITS" else animation):
            return f"{len(pages)} pages"
    if any(page.tiff and page.tiff.is_mask for page in image.attachments.values()):
        return "a transparency mask"
    is_still = len(pages) == 1 and image.cover is None
    for page in pages:
        dtype, alpha = page.pixels.dtype, page.alpha
        # HEIC and AVIF hold 10 or 12 bits, which is enough only for what came from them.
        holds_more = kind in ("PNG", "PPM") or (kind in _HEIF and page.coding is not None)
        deep = dtype == np.uint16 and holds_more and is_still
        if not (dtype == np.uint8 or deep or kind == "FITS"):
            return f"{dtype} pixels" if is_still else f"{dtype} frames"
        if page.icc_profile and not _holds_metadata(page, kind) and kind == "AVIF":
            return "an ICC profile beside more than 8 bits"
        if page.colour in _CHANNELS and _ALSO_HELD_BY.get(page.colour) != kind:
            return _CHANNELS[page.colour]
        if alpha is not None and kind not in _WITH_ALPHA:
            return "transparency"
        # In what came from a GIF, only resampling can have graded it.
        if alpha is not None and kind == "GIF" != image.format and (alpha % 255).any():
            return "partial transparency"
        if max(page.pixels.shape[:2]) > _LONGEST_SIDE.get(kind, 2**31):
            return f"a side of over {_LONGEST_SIDE[kind]:,} pixels"
    if kind == "JPEG":
        first = up_to_date(pages[0], [])
        if max(len(first.exif or b""), _XMP_HEADER + len(first.xmp or b"")) > segments.MOST_BYTES:
            return "over 64 kB of EXIF or XMP"
    return None


def _holds_metadata(page: Page, kind: str) -> bool:
    is_bare = kind == "AVIF" and page.coding is not None and page.coding.is_bare_in_avif
    return kind in _WITH_METADATA and not is_bare


def write_image(path: PathLike, image: ImageFile) -> None:
    """Write `image` whole or not at all, in the format that the name asks for.

    A warning names whatever else the source held that the new file does not.
    """
    check_writable(path, image)
    kind, left_out = format_of(path), list(image.left_out)
    image = _as_it_is_now(image, kind, left_out)
    with atomic_write(path) as file:
        if kind == "TIFF":
            from mixtura.io.images.tiff.writer import write_tiff

            left_out += write_tiff(file, image, Path(path).name)
        elif kind == "FITS":
            from mixtura.io.images.fits import write_fits

            left_out += write_fits(file, image, zipped=suffix_of(path).endswith(".gz"))
        else:
            _write_picture(file, image, kind)
    _warn_of(path, left_out + _not_carried(image, kind))


def write_frames(path: PathLike, video: ImageFile, pages: Iterator[Page]) -> None:
    """Write a `video` again, whole or not at all, encoding its new `pages` as they come."""
    from mixtura.io.images.video.writer import write_video

    assert video.clip is not None
    with atomic_write(path) as file:
        left_out = write_video(file, suffix_of(path), video.clip, pages)
        video.clip.close()  # The output may replace it.
    _warn_of(path, left_out)


def _warn_of(path: PathLike, left_out: list[str]) -> None:
    if left_out:
        names = " and ".join(dict.fromkeys(left_out))
        warnings.warn(f"{path} is written without the input's {names}", stacklevel=3)


def _as_it_is_now(image: ImageFile, kind: str, dropped: list[str]) -> ImageFile:
    """`image` with metadata that is true of its pixels, and rows in the order of the format."""

    def updated(page: Page) -> Page:
        page = up_to_date(page, dropped)
        return page if kind == image.format else page.facing(bottom_up=kind == "FITS")

    pages: Sequence[Page] = LazyPages(len(image.pages), lambda index: updated(image.pages[index]))
    return replace(
        image,
        pages=pages if isinstance(image.pages, LazyPages) else tuple(pages),
        cover=image.cover and updated(image.cover),
        attachments={place: updated(page) for place, page in image.attachments.items()},
    )


def _not_carried(image: ImageFile, kind: str) -> list[str]:
    """Names for what the source's format holds and this one does not."""
    first = image.cover or image.pages[0]
    is_bare = not _holds_metadata(first, kind) and kind != "TIFF"
    is_srgb = first.coding is None or first.coding.is_srgb
    lost = {
        "FITS header": image.format == "FITS" != kind,
        "further extensions": bool(image.extensions) and kind != "FITS",
        "default image": image.cover is not None and kind != "PNG",
        "GeoTIFF tags": first.tiff is not None and first.tiff.is_georeferenced and kind != "TIFF",
        "no-data value": kind not in ("TIFF", "FITS") and first.nodata is not None,
        "ICC profile": is_bare and bool(first.icc_profile),
        "colour space": not (is_srgb or first.icc_profile or kind in ("PNG", *_HEIF)),
        "EXIF": is_bare and bool(first.exif),
        "XMP": is_bare and bool(first.xmp),
        "IPTC": kind not in _WITH_IPTC and bool(first.iptc),
        "comments": kind not in (*_WITH_IPTC, "GIF", "PPM") and bool(first.comments),
        "PNG text": kind != "PNG" and png.has_other_text(first),
        "private JPEG segments": kind != "JPEG" and bool(first.jpeg_segments),
    }
    return [name for name, is_lost in lost.items() if is_lost]


def _write_picture(file: BinaryIO, image: ImageFile, kind: str) -> None:
    cover = [image.cover] if image.cover and kind == "PNG" else []
    pages = [_adapted(page, kind) for page in (*cover, *image.pages)]
    first, options = pages[0], dict(_OPTIONS.get(kind, {}))
    if len(pages) > 1:
        options["duration"] = [page.duration for page in image.pages]
        options["default_image"] = bool(cover)
        if image.loop is not None or kind != "GIF":
            options["loop"] = 1 if image.loop is None else image.loop
        if kind == "GIF" and any(page.alpha is not None for page in pages):
            options["disposal"] = 2  # Or the last frame would show through the next one.
    if kind == "PNG":
        if first.pixels.dtype == np.uint16:
            data = png.encode_png(join_channels(first))
        else:
            _save(buffer := io.BytesIO(), pages, kind, options)
            data = buffer.getvalue()
        png.write_with_metadata(file, data, first)
    elif kind in _HEIF:
        from mixtura.io.images.heif import write_avif, write_heic

        (write_heic if kind == "HEIC" else write_avif)(file, first)
    elif kind == "PPM" and not is_bilevel(first):
        write_pnm(file, first)
    else:
        names = ("icc_profile", "exif", "xmp", "dpi") if kind in _WITH_METADATA else ("dpi",)
        options |= {name: value for name in names if (value := getattr(first, name))}
        if kind == "JPEG":
            options["extra"] = segments.segments_of(first)
        elif kind == "GIF" and first.comments:
            options["comment"] = b"\n".join(first.comments)
        _save(file, pages, kind, options)


def _adapted(page: Page, kind: str) -> Page:
    """`page` in the terms of a format, with its orientation in EXIF or else in its pixels."""
    page = page if page.maxval and kind == "PPM" else page.plain()
    if kind not in _WITH_PALETTE or page.alpha is not None:
        # A palette's profile is for RGB, even if its colours are all grey.
        if page.palette is not None and (page.colour == "tinted" or page.icc_profile):
            page = replace(page, pixels=page.rgb(), colour="rgb")
        page = replace(page, palette=None)
    if not _holds_metadata(page, kind):
        return replace(page, orientation=1)
    if page.orientation != 1 and not page.exif:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = page.orientation
        return replace(page, exif=exif.tobytes())
    return page


def _save(file: BinaryIO, pages: list[Page], kind: str, options: dict[str, object]) -> None:
    first, *others = (_frame(page, kind) for page in pages)
    first.save(file, kind, save_all=bool(others), append_images=others, **options)


def _frame(page: Page, kind: str) -> Image.Image:
    if kind == "GIF" and page.alpha is not None:
        # Left to itself, Pillow drops the alpha of grey, and of all clear colours but one.
        clear = page.alpha < 128
        shown = page.rgb().copy()
        shown[clear] = shown[np.unravel_index(np.argmin(clear), clear.shape)]
        frame = Image.fromarray(shown).quantize(_CLEAR, Image.Quantize.MEDIANCUT)
        frame.putpalette(bytes(frame.getpalette() or ()).ljust(3 * 256, b"\0"))
        frame.paste(_CLEAR, mask=Image.fromarray(clear))
        frame.info["transparency"] = _CLEAR
        return frame
    stored = join_channels(page)
    if page.colour == "cmyk":
        return Image.frombytes("CMYK", stored.shape[1::-1], stored.tobytes())
    if kind in ("BMP", "PNG", "PPM") and is_bilevel(page):
        return Image.fromarray(stored > 0)
    frame = Image.fromarray(stored)
    if page.palette is not None:
        frame.putpalette(page.palette.tobytes())
    return frame
