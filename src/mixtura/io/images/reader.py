"""Finding and reading image files, with their full depth and their metadata."""

import glob
import io
import logging
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mixtura._files import PathLike
from mixtura.io.images import png as image_png
from mixtura.io.images.page import MAX_PIXELS, Colour, ImageFile, Page, check_size, split_channels

#: The format of each suffix that is read and written.
FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".pbm", ".pgm", ".ppm", ".pnm"), "PPM"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".webp": "WEBP",
}

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Pillow reads many more, some of them by running other programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP")
_COLOURS: dict[int, Colour] = {2: "grey", 3: "rgb"}


def find_images(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """The image files that `paths` name, in order and each once.

    A file is taken whatever its name. A folder gives the images in and below it, and a glob those
    that match, sorted by name and without hidden files. A path that gives none is an error.
    """
    found: dict[Path, None] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            files = _images_below(path)
            if not files:
                raise ValueError(f"the folder {path} holds no images")
        elif path.exists() or not glob.has_magic(str(path)):
            path.stat()
            files = [path]
        else:
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))
            files = [match for match in matches if _is_image(match)]
            if not files:
                raise ValueError(f"no image matches {path}")
        found.update(dict.fromkeys(files))
    return list(found)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in FORMATS and not path.name.startswith(".") and not path.is_dir()


def _images_below(folder: Path) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files.extend(filter(_is_image, (Path(parent, name) for name in names)))
    return sorted(files)


def read_image(source: PathLike | bytes) -> ImageFile:
    """Read every page of an image file, or of its bytes. The content decides the format.

    Raises
    ------
    ValueError
        If the file is not an image, is damaged, or is too large.
    """
    with open_source(source) as file, decoding(source):
        is_tiff = file.read(4) in _TIFF_SIGNATURES
        file.seek(0)
        if is_tiff:
            from mixtura.io.images.tiff import read_tiff

            return ImageFile(tuple(read_tiff(file)), "TIFF")
        return _read_with_pillow(file)


def open_source(source: PathLike | bytes) -> BinaryIO:
    """A seekable binary file over a path or over bytes."""
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    file = open(os.fspath(source), "rb")  # noqa: SIM115
    if file.seekable():
        return file
    with file:
        return io.BytesIO(file.read())


@contextmanager
def decoding(source: PathLike | bytes) -> Iterator[None]:
    """Turn whatever a decoder raises into one ValueError that names the file."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    # Without a handler, the decoders' log records would be printed on top of that error.
    silencer = logging.NullHandler()
    loggers = [logging.getLogger(library) for library in ("tifffile", "imagecodecs")]
    for logger in loggers:
        logger.addHandler(silencer)
    try:
        yield
    except UnidentifiedImageError as error:
        kinds = "PNG, JPEG, TIFF, WebP, BMP, GIF or PNM"
        raise ValueError(f"cannot read {name}: it is damaged, or not a {kinds} image") from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"cannot read {name}: it is over {MAX_PIXELS:,} pixels") from error
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Decoders fail on damaged files in every possible way.
        raise ValueError(f"cannot read {name}: {error or 'it is damaged'}") from error
    finally:
        for logger in loggers:
            logger.removeHandler(silencer)


def _read_with_pillow(file: BinaryIO) -> ImageFile:
    image = Image.open(file, formats=_PILLOW_FORMATS)
    # The further pictures in a camera's JPEG are previews and depth maps, not pages.
    kind = "JPEG" if image.format == "MPO" else str(image.format)
    count = 1 if kind == "JPEG" else getattr(image, "n_frames", 1)
    check_size(image.height, image.width, count * image.height * image.width * 3)
    data = b""
    if kind in ("PNG", "PPM"):
        position = file.tell()
        file.seek(0)
        data = file.read()
        file.seek(position)
    pages = []
    for index in range(count):
        image.seek(index)
        stored = _deep_pixels(image, data) if count == 1 else None
        pages.append(_page(image, _pixels(image) if stored is None else stored, data))
    return ImageFile(tuple(pages), kind)


def _deep_pixels(image: Any, data: bytes) -> np.ndarray | None:
    """The pixels of a file that Pillow would not decode faithfully."""
    if image.format == "PNG" and image_png.needs_libpng(data, image):
        return image_png.decode_png(data)
    if image.format == "PPM" and image.mode == "RGB":
        decoder, _, offset, arguments = image.tile[0]
        if decoder == "ppm" and isinstance(arguments, tuple) and arguments[-1] > 255:
            values = np.frombuffer(data, ">u2", image.height * image.width * 3, offset)
            stretched = np.rint(values * np.float32(65535 / arguments[-1])).clip(0, 65535)
            return stretched.astype(np.uint16).reshape(image.height, image.width, 3)
    return None


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode in ("P", "PA"):
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    pixels = np.asarray(image)
    return pixels.astype(np.uint16) if image.mode.startswith("I") else pixels


def _page(image: Image.Image, stored: np.ndarray, data: bytes) -> Page:
    stated = image.getexif().get(ExifTags.Base.Orientation, 1)
    orientation = int(stated) if stated in range(1, 9) else 1
    cmyk = image.mode == "CMYK"
    has_alpha = not cmyk and stored.ndim == 3 and stored.shape[2] in (2, 4)
    pixels, alpha = split_channels(stored, has_alpha, orientation)
    info = image.info
    details: dict[str, Any] = {key: info[key] for key in ("duration", "loop") if key in info}
    if image.format == "PNG":
        details["chunks"] = image_png.kept_chunks(data)
    if tables := getattr(image, "quantization", None):
        details["steps"] = np.reshape(tables[min(tables)], (8, 8))
    across, down = map(float, info.get("dpi", (0, 0)))
    xmp = info.get("xmp")
    return Page(
        pixels,
        "cmyk" if cmyk else _COLOURS[pixels.ndim],
        alpha,
        orientation,
        bilevel=image.mode == "1",
        icc_profile=info.get("icc_profile"),
        exif=info.get("exif"),
        xmp=xmp.encode() if isinstance(xmp, str) else xmp,
        dpi=(across, down) if 0 < across < math.inf and 0 < down < math.inf else None,
        details=details,
    )
