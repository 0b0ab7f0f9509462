"""A camera's raw file, developed by LibRaw as the camera would have balanced it."""

import io
from contextlib import suppress
from typing import BinaryIO

import rawpy
from PIL import ExifTags, Image, ImageCms

from mixtura.io.images.metadata import exif
from mixtura.io.images.page import ImageFile, Page, check_size

_SRGB_CURVE = (2.4, 12.92)
# What EXIF says of the mosaic or of the camera's JPEG, and is not true of the developed picture.
_UNTRUE = ("CFAPattern", "ColorSpace", "ExifImageWidth", "ExifImageHeight")


def read_raw(file: BinaryIO) -> ImageFile:
    """The picture of an open file: upright, in sRGB of 16 bits, and without its previews."""
    try:
        with rawpy.RawPy() as raw:
            raw.open_buffer(file)
            check_size(raw.sizes.raw_height, raw.sizes.raw_width)
            raw.unpack()
            # Brightening would clip highlights, and give each shot of a series its own exposure.
            pixels = raw.postprocess(
                use_camera_wb=True,
                no_auto_bright=True,
                adjust_maximum_thr=0,
                gamma=_SRGB_CURVE,
                output_bps=16,
            )
            block = _own_exif(file) or _preview_exif(raw)
    except rawpy.LibRawError as error:
        raise ValueError("it is damaged, or from a camera that LibRaw does not know") from error
    if pixels.shape[2] == 1:
        page = Page(pixels[..., 0], "grey", exif=block)
    else:
        profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
        page = Page(pixels, "rgb", icc_profile=profile, exif=block)
    return ImageFile((page,), "RAW", left_out=() if block else ("EXIF",))


def _own_exif(file: BinaryIO) -> bytes | None:
    """Most raw files begin as a TIFF does, which is also how EXIF begins."""
    file.seek(0)
    return _still_true(file.read())


def _preview_exif(raw: rawpy.RawPy) -> bytes | None:
    with suppress(rawpy.LibRawError, OSError):
        preview = raw.extract_thumb()
        if preview.format == rawpy.ThumbFormat.JPEG:
            image = Image.open(io.BytesIO(bytes(preview.data)), formats=["JPEG"])
            return _still_true(image.info.get("exif", b""))
    return None


def _still_true(block: bytes) -> bytes | None:
    try:
        found = exif.Exif.parse(block)
    except ValueError:
        return None
    wanted = {exif.EXIF, exif.GPS, *exif.DESCRIPTIVE}
    found.tags = {code: entry for code, entry in found.tags.items() if code in wanted}
    if isinstance(shot := found.tags.get(exif.EXIF), dict):
        for name in _UNTRUE:
            shot.pop(ExifTags.Base[name], None)
    return found.block() if found.tags else None
