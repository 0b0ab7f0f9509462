"""Finding and reading image files, with their full depth and their metadata."""

import glob
import gzip
import io
import logging
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError

from mixtura._files import PathLike
from mixtura.io.images.page import MAX_PIXELS, ImageFile
from mixtura.io.images.pillow import read_with_pillow

#: The format of each suffix that is read and written.
FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".pbm", ".pgm", ".ppm", ".pnm"), "PPM"),
    **dict.fromkeys((".fits", ".fit", ".fts", ".fits.fz", ".fits.gz"), "FITS"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".webp": "WEBP",
}
_RAW = "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srw x3f"
# Kinds of picture that are not read, and that a user would miss.
_UNREAD = {
    **{f".{suffix}": "raw" for suffix in _RAW.split()},
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    **dict.fromkeys((".jp2", ".j2k"), "JPEG 2000"),
    **dict.fromkeys((".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mts", ".ser"), "video"),
    **dict.fromkeys((".nii", ".nii.gz"), "NIfTI"),
    **{f".{suffix}": suffix.upper() for suffix in ("czi", "lif", "mrc", "nd2", "nrrd", "xisf")},
    ".avif": "AVIF",
    ".dcm": "DICOM",
    ".exr": "OpenEXR",
    ".jxl": "JPEG XL",
    ".psd": "Photoshop",
}

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FITS_SIGNATURE, _GZIP_SIGNATURE = b"SIMPLE  =", b"\x1f\x8b"
_OTHER_SIGNATURES = re.compile(rb"\x89PNG|\xff\xd8|GIF8|BM|P[1-6f]\s|RIFF....WEBP", re.DOTALL)
_MOST_UNZIPPED_BYTES = 2 << 30


def suffix_of(path: PathLike) -> str:
    """A name's suffix in lower case, which has two parts in ``a.fits.gz``."""
    both = "".join(Path(path).suffixes[-2:]).lower()
    return both if both in FORMATS or both in _UNREAD else Path(path).suffix.lower()


def find_images(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """The image files that `paths` name, in order and each once.

    A file is taken whatever its name. A folder gives the images in and below it, and a glob those
    that match, sorted by name and without hidden files. A path that gives none is an error, and
    raw, HEIC and other pictures that are not read get a warning.
    """
    found: dict[Path, None] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            files = _images_among(_files_below(path), f"the folder {path} holds no images")
        elif path.exists() or not glob.has_magic(str(path)):
            path.stat()
            files = [path]
        else:
            matches = map(Path, glob.glob(str(path), recursive=True))
            files = _images_among(matches, f"no image matches {path}")
        found.update(dict.fromkeys(files))
    return list(found)


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names)


def _images_among(paths: Iterable[Path], complaint: str) -> list[Path]:
    files = sorted(path for path in paths if not path.name.startswith(".") and not path.is_dir())
    images = [path for path in files if suffix_of(path) in FORMATS]
    if unread := [path for path in files if suffix_of(path) in _UNREAD]:
        kinds = " and ".join(dict.fromkeys(_UNREAD[suffix_of(path)] for path in unread))
        names = ", ".join(map(str, unread[:3])) + f" and {len(unread) - 3} more" * (len(unread) > 3)
        skipped = f"skipped {names}: {_not_read(kinds)}"
        if not images:
            raise ValueError(f"{complaint}; {skipped}")
        warnings.warn(skipped, stacklevel=1)
    if not images:
        raise ValueError(complaint)
    return images


def _not_read(kinds: str) -> str:
    return f"{kinds} files are not read, so convert them to TIFF or PNG first"


def read_image(source: PathLike | bytes) -> ImageFile:
    """Read every page of an image file, or of its bytes. The content decides the format.

    Raises
    ------
    ValueError
        If the file is not an image, is damaged, or is too large.
    """
    with open_source(source) as file, decoding(source):
        start = file.read(12)
        file.seek(0)
        if start.startswith(_TIFF_SIGNATURES):
            from mixtura.io.images.tiff.reader import read_tiff

            return read_tiff(file)
        if _OTHER_SIGNATURES.match(start):
            return read_with_pillow(file)
        if data := _fits_bytes(file, start):
            from mixtura.io.images.fits import read_fits

            return read_fits(data)
        # A file that does not even begin like a picture is of another kind, and not damaged.
        if kind := _UNREAD.get(suffix_of(_name(source))):
            raise ValueError(_not_read(kind))
        if start.startswith(_GZIP_SIGNATURE):
            raise ValueError("only FITS is read from a gzip file, so unpack it first")
        kinds = "PNG, JPEG, TIFF, WebP, BMP, GIF, PNM or FITS"
        raise ValueError(f"it is not a {kinds} image" if start else "it is empty")


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile]:
    """`read_image`, except that a large TIFF stack is read a page at a time, and has no limit.

    Its pages can be read only within the block. Windows cannot replace a file that is open.
    """
    with ExitStack() as opened:
        image = None
        if path.is_file():
            file = opened.enter_context(open(path, "rb"))
            if file.read(4).startswith(_TIFF_SIGNATURES):
                from mixtura.io.images.tiff.reader import open_large_stack

                file.seek(0)
                with decoding(path):
                    image = open_large_stack(file, lambda: decoding(path))
        yield replace(image or read_image(path), name=path.name)


def _fits_bytes(file: BinaryIO, start: bytes) -> bytes | None:
    """All of a FITS file, unzipped if need be. None for any other file."""
    if not start.startswith(_GZIP_SIGNATURE):
        return file.read() if start.startswith(_FITS_SIGNATURE) else None
    with gzip.open(file) as stream, io.BytesIO() as data:
        if not stream.peek(len(_FITS_SIGNATURE)).startswith(_FITS_SIGNATURE):
            return None
        while data.write(stream.read(1 << 24)):
            if data.tell() > _MOST_UNZIPPED_BYTES:
                raise ValueError("it unpacks to over 2 GiB, so unpack it first")
        return data.getvalue()


def open_source(source: PathLike | bytes) -> BinaryIO:
    """A seekable binary file over a path or over bytes."""
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    file = open(os.fspath(source), "rb")  # noqa: SIM115
    if file.seekable():
        return file
    with file:
        return io.BytesIO(file.read())


def _name(source: PathLike | bytes) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"


@contextmanager
def decoding(source: PathLike | bytes) -> Iterator[None]:
    """Turn whatever a decoder raises into one ValueError that names the file."""
    name = _name(source)
    # Without a handler, the decoders' log records would be printed on top of that error.
    silencer = logging.NullHandler()
    loggers = [logging.getLogger(library) for library in ("tifffile", "imagecodecs")]
    for logger in loggers:
        logger.addHandler(silencer)
    try:
        yield
    except UnidentifiedImageError as error:
        raise ValueError(f"cannot read {name}: it is damaged") from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"cannot read {name}: it is over {MAX_PIXELS:,} pixels") from error
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Decoders fail on damaged files in every possible way.
        raise ValueError(f"cannot read {name}: {str(error) or 'it is damaged'}") from error
    finally:
        for logger in loggers:
            logger.removeHandler(silencer)
