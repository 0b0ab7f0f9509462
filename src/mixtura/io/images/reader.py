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

from mixtura._extras import require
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
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    ".avif": "AVIF",
}
_RAW = "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srw x3f"
#: These are only read.
RAW_SUFFIXES = tuple(f".{suffix}" for suffix in _RAW.split())
#: Only `open_image` reads these.
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv")
_KINDS = FORMATS | dict.fromkeys(RAW_SUFFIXES, "raw") | dict.fromkeys(VIDEO_SUFFIXES, "video")
# The module that each optional kind needs, and the extra that installs it.
_EXTRAS = {
    "FITS": ("astropy", "fits"),
    "HEIC": ("pillow_heif", "heif"),
    "AVIF": ("pillow_heif", "heif"),
    "raw": ("rawpy", "raw"),
    "video": ("av", "video"),
}
# Kinds of picture that are not read, and that a user would miss.
_UNREAD = {
    **dict.fromkeys((".jp2", ".j2k"), "JPEG 2000"),
    **{f".{suffix}": suffix.upper() for suffix in ("avi", "mts", "ser", "webm")},
    **dict.fromkeys((".nii", ".nii.gz"), "NIfTI"),
    **{f".{suffix}": suffix.upper() for suffix in ("czi", "lif", "mrc", "nd2", "nrrd", "xisf")},
    ".dcm": "DICOM",
    ".exr": "OpenEXR",
    ".jxl": "JPEG XL",
    ".psd": "Photoshop",
}

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FITS_SIGNATURE, _GZIP_SIGNATURE = b"SIMPLE  =", b"\x1f\x8b"
_OTHER_SIGNATURES = re.compile(rb"\x89PNG|\xff\xd8|GIF8|BM|P[1-6f]\s|RIFF....WEBP", re.DOTALL)
_HEIF_SIGNATURE = re.compile(rb"....ftyp(hei[cxms]|mif1|avif)", re.DOTALL)
_SEQUENCE_SIGNATURE = re.compile(rb"....ftyp(hev[cxms]|msf1|avis)", re.DOTALL)
_VIDEO_SIGNATURE = re.compile(rb"....(ftyp|moov|mdat|wide|free|skip)|\x1aE\xdf\xa3", re.DOTALL)
_SIGNATURE_BYTES = 12
_ONLY_RESTORED = "only mixtura restore reads a video"
_MOST_UNZIPPED_BYTES = 2 << 30


def require_reader(kind: str) -> None:
    """Raise an ImportError that names the extra to install, if this kind of file needs one."""
    if kind in _EXTRAS:
        module, extra = _EXTRAS[kind]
        require(module, extra=extra, purpose=f"{'An' if kind == 'AVIF' else 'A'} {kind} file")


def suffix_of(path: PathLike) -> str:
    """A name's suffix in lower case, which has two parts in ``a.fits.gz``."""
    both = "".join(Path(path).suffixes[-2:]).lower()
    return both if both in FORMATS or both in _UNREAD else Path(path).suffix.lower()


def find_images(paths: PathLike | Iterable[PathLike], videos: bool = False) -> list[Path]:
    """The image files that `paths` name, in order and each once.

    A file is taken whatever its name. A folder gives the images in and below it, and a glob those
    that match, sorted by name and without hidden files. A path that gives none is an error, and
    pictures that cannot be read get a warning, as do videos unless they are wanted.
    """
    found: dict[Path, None] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            files = _images_among(_files_below(path), f"the folder {path} holds no images", videos)
        elif path.exists() or not glob.has_magic(str(path)):
            path.stat()
            files = [path]
        else:
            matches = map(Path, glob.glob(str(path), recursive=True))
            files = _images_among(matches, f"no image matches {path}", videos)
        found.update(dict.fromkeys(files))
    return list(found)


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names)


def _images_among(paths: Iterable[Path], complaint: str, videos: bool) -> list[Path]:
    files = sorted(path for path in paths if not path.name.startswith(".") and not path.is_dir())
    obstacles = {suffix: _obstacle(suffix, videos) for suffix in set(map(suffix_of, files))}
    unread = [path for path in files if obstacles[suffix_of(path)]]
    images = [
        path for path in files if suffix_of(path) in _KINDS and not obstacles[suffix_of(path)]
    ]
    if unread:
        reasons = "; ".join(dict.fromkeys(obstacles[suffix_of(path)] for path in unread))
        names = ", ".join(map(str, unread[:3])) + f" and {len(unread) - 3} more" * (len(unread) > 3)
        skipped = f"skipped {names}: {reasons}"
        if not images:
            raise ValueError(f"{complaint}; {skipped}")
        warnings.warn(skipped, stacklevel=1)
    if not images:
        raise ValueError(complaint)
    return images


def _obstacle(suffix: str, videos: bool) -> str:
    """Why pictures with this suffix cannot be read. Empty if they can, or if they are none."""
    if suffix in _UNREAD:
        return f"{_UNREAD[suffix]} files are not read, so convert them first"
    if suffix in VIDEO_SUFFIXES and not videos:
        return _ONLY_RESTORED
    try:
        require_reader(_KINDS.get(suffix, ""))
    except ImportError as error:
        return str(error)
    return ""


def read_image(source: PathLike | bytes) -> ImageFile:
    """Read every page of an image file, or of its bytes. The content decides the format.

    Only a camera's raw file is known by its suffix, since most of those begin as a TIFF does.

    Raises
    ------
    ValueError
        If the file is not an image, is damaged, or is too large.
    """
    with open_source(source) as file, decoding(source):
        start, suffix = file.read(_SIGNATURE_BYTES), suffix_of(_name(source))
        file.seek(0)
        if _OTHER_SIGNATURES.match(start):
            return read_with_pillow(file)
        if _HEIF_SIGNATURE.match(start):
            require_reader("AVIF" if start.endswith(b"avif") else "HEIC")
            from mixtura.io.images.heif import read_heif

            return read_heif(file)
        if start and suffix in RAW_SUFFIXES:
            require_reader("raw")
            from mixtura.io.images.raw import read_raw

            return read_raw(file)
        if start.startswith(_TIFF_SIGNATURES):
            from mixtura.io.images.tiff.reader import read_tiff

            return read_tiff(file)
        if data := _fits_bytes(file, start):
            require_reader("FITS")
            from mixtura.io.images.fits import read_fits

            return read_fits(data)
        # A file that does not even begin like a picture is of another kind, and not damaged.
        if suffix in _UNREAD:
            raise ValueError(_obstacle(suffix, videos=False))
        if _SEQUENCE_SIGNATURE.match(start):
            raise ValueError("an animated AVIF or HEIC is not supported")
        if _VIDEO_SIGNATURE.match(start):
            raise ValueError(_ONLY_RESTORED)
        if start.startswith(_GZIP_SIGNATURE):
            raise ValueError("only FITS is read from a gzip file, so unpack it first")
        kinds = "PNG, JPEG, TIFF, WebP, HEIC, AVIF, BMP, GIF, PNM or FITS"
        raise ValueError(f"it is not a {kinds} image" if start else "it is empty")


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile]:
    """`read_image`, except that a video or a large TIFF stack is read a page at a time.

    Its pages can be read only within the block. Windows cannot replace a file that is open.
    """
    with ExitStack() as opened:
        image = None
        if path.is_file() and suffix_of(path) not in RAW_SUFFIXES:
            file = opened.enter_context(open(path, "rb"))
            start = file.read(_SIGNATURE_BYTES)
            if _is_video(start) and suffix_of(path) not in _UNREAD:
                file.close()
                require_reader("video")
                from mixtura.io.images.video.reader import open_video

                image = opened.enter_context(open_video(path, lambda: decoding(path)))
            elif start.startswith(_TIFF_SIGNATURES):
                from mixtura.io.images.tiff.reader import open_large_stack

                file.seek(0)
                with decoding(path):
                    image = open_large_stack(file, lambda: decoding(path))
        yield replace(image or read_image(path), name=path.name)


def _is_video(start: bytes) -> bool:
    others = _OTHER_SIGNATURES, _HEIF_SIGNATURE, _SEQUENCE_SIGNATURE
    return bool(_VIDEO_SIGNATURE.match(start)) and not any(other.match(start) for other in others)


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
        raise ValueError(f"cannot read {name}: {str(error).strip() or 'it is damaged'}") from error
    finally:
        for logger in loggers:
            logger.removeHandler(silencer)
