"""HEIC and AVIF, which share a container. pillow-heif reads that, and codes HEIC's pixels.

Pillow cuts an AVIF to 8 bits, so imagecodecs decodes those, and encodes what Pillow cannot.
"""

import re
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from mixtura._parallel import thread_count
from mixtura.io.images.coding import Coding
from mixtura.io.images.metadata.exif import PREFIX
from mixtura.io.images.metadata.xmp import without_pointers
from mixtura.io.images.page import (
    ImageFile,
    Page,
    check_size,
    join_channels,
    split_channels,
    stretch,
    to_stored,
)

_PROPERTIES = (
    "ambient_viewing_environment",
    "content_light_level",
    "mastering_display_colour_volume",
    "nominal_diffuse_white_luminance",
    "pixel_aspect_ratio",
)
# As with JPEG, the loss should be well under the noise that was removed. At such a quality, slower
# searches only save a few bytes.
_HEIC_QUALITY, _X265_PRESET = 90, "veryfast"
_AVIF_QUALITY, _AV1_SPEED = 97, 8
# Phones write tiles of this side, and some viewers decode nothing much larger.
_TILE = 512
_BT601_MATRIX = 6
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def read_heif(file: BinaryIO) -> ImageFile:
    """The main picture of an open file. One of 10 or 12 bits is stretched to 16."""
    data = file.read()
    container = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    main = container[container.primary_index]
    info, kind = main.info, "AVIF" if b"avif" in _brands(data) else "HEIC"
    check_size(main.size[1], main.size[0])
    if kind == "AVIF":
        # Pillow's EXIF has the container's rotation, which is the one that counts.
        exif = Image.open(file, formats=["AVIF"]).info.get("exif")
        stored = imagecodecs.avif_decode(data, 0, numthreads=thread_count())
    else:
        exif = info["exif"]
        stored = to_stored(np.asarray(main), _orientation(exif))  # It is decoded upright.
    coding = _coding(info)
    if coding.bits > 8:
        stored = stretch(stored, 2**coding.bits - 1, np.uint16)
    pixels, alpha = split_channels(stored, main.has_alpha, _orientation(exif))
    xmp, pointed_to = without_pointers(info.get("xmp"))
    page = Page(
        pixels,
        "grey" if pixels.ndim == 2 else "rgb",
        alpha,
        _orientation(exif),
        premultiplied=kind == "HEIC" and main.premultiplied_alpha,
        icc_profile=info.get("icc_profile"),
        exif=exif and PREFIX + exif.removeprefix(PREFIX),
        xmp=xmp,
        png_chunks=() if coding.is_srgb else (coding.png_chunk(),),
        coding=coding,
    )
    beside = {
        "further pictures": len(container) > 1,
        "depth map": info["depth_images"],
        "HDR gain map or mattes": info["aux"],
        "private data": info["metadata"],
    }
    left_out = pointed_to + tuple(name for name, found in beside.items() if found)
    return ImageFile((page,), kind, left_out=left_out)


def _brands(data: bytes) -> list[bytes]:
    """The formats that a file says it conforms to."""
    return re.findall(b"....", data[8 : min(int.from_bytes(data[:4]), 256)], re.DOTALL)


def _orientation(exif: bytes | None) -> int:
    tags = Image.Exif()
    try:
        tags.load(exif or b"")
    except SyntaxError:  # The writer reports damaged EXIF.
        return 1
    stated = tags.get(ExifTags.Base.Orientation, 1)
    return int(stated) if stated in range(1, 9) else 1


def _coding(info: dict[str, Any]) -> Coding:
    colours = info.get("nclx_profile", {})
    return Coding(
        info["bit_depth"],
        info.get("chroma") or Coding.chroma,
        colours.get("color_primaries", Coding.primaries),
        colours.get("transfer_characteristics", Coding.transfer),
        {name: info[name] for name in _PROPERTIES if name in info},
    )


def write_heic(file: BinaryIO, page: Page) -> None:
    """Write a page, and no thumbnail. The container takes its rotation from the EXIF."""
    coding, stored = page.coding or Coding(), join_channels(page)
    mode = _MODES[np.atleast_3d(stored).shape[2]]
    if coding.bits > 8:
        # The encoder drops the low bits.
        mode, stored = f"{mode};16", _levels(stored, coding.bits) << (16 - coding.bits)
    metadata = {name: getattr(page, name) or None for name in ("icc_profile", "exif", "xmp")}
    pillow_heif.encode(
        mode,
        page.stored_size(),
        stored.tobytes(),
        file,
        quality=_HEIC_QUALITY,
        enc_params={"preset": _X265_PRESET},
        tile_size=_TILE,
        bit_depth=coding.bits,
        chroma=coding.chroma,
        color_primaries=coding.primaries,
        transfer_characteristics=coding.transfer,
        matrix_coefficients=_BT601_MATRIX,
        full_range_flag=1,
        **metadata,
        **coding.properties,
    )


def write_avif(file: BinaryIO, page: Page) -> None:
    """Write a page. If its coding `is_bare_in_avif`, the file has no ICC profile, EXIF or XMP."""
    coding, stored = page.coding or Coding(), join_channels(page)
    if not coding.is_bare_in_avif:
        metadata = {name: getattr(page, name) for name in ("icc_profile", "exif", "xmp")}
        subsampling = "4:0:0" if page.pixels.ndim == 2 else ":".join(str(coding.chroma))
        options = {"quality": _AVIF_QUALITY, "speed": _AV1_SPEED, "subsampling": subsampling}
        Image.fromarray(stored).save(file, "AVIF", **options, **metadata)
        return
    data = imagecodecs.avif_encode(
        _levels(stored, coding.bits) if coding.bits > 8 else stored,
        _AVIF_QUALITY,
        speed=_AV1_SPEED,
        bitspersample=coding.bits,
        pixelformat=f"yuv{coding.chroma}",
        primaries=coding.primaries,
        transfer=coding.transfer,
        matrix=_BT601_MATRIX,
        numthreads=thread_count(),
    )
    file.write(data)


def _levels(stored: np.ndarray, bits: int) -> np.ndarray:
    """Values of 16 bits, rounded to fewer."""
    return np.rint(stored * np.float32((2**bits - 1) / 65535)).astype(np.uint16)
