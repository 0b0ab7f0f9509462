"""PGM and PPM files in their own units. Pillow stretches any maximum to 255 or 65,535."""

import re
from typing import BinaryIO

import numpy as np

from mixtura.io.images.page import Page

_COMMENT = re.compile(rb"#([^\r\n]*)")
_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_HEADER = re.compile(rb"P([2356])%s(\d+)%s(\d+)%s(\d+)\s" % (_GAP, _GAP, _GAP))


def read_pnm(data: bytes) -> Page | None:
    """The picture of a PGM or PPM file. None for their relatives, of bits or of floats."""
    if not (header := _HEADER.match(data)):
        return None
    kind, width, height, maxval = map(int, header.groups())
    shape = (height, width, 3) if kind in (3, 6) else (height, width)
    count, dtype = int(np.prod(shape)), np.dtype("u2" if maxval > 255 else "u1")
    if kind < 5:
        values = np.array(_COMMENT.sub(b"", data[header.end() :]).split()[:count], dtype)
    else:
        stored = data[header.end() :][: count * dtype.itemsize]
        values = np.frombuffer(stored, dtype.newbyteorder(">"), len(stored) // dtype.itemsize)
    if values.size < count:
        raise ValueError("it is truncated")
    return Page(
        values.astype(dtype, copy=False).reshape(shape),
        "rgb" if len(shape) == 3 else "grey",
        maxval=None if maxval == np.iinfo(dtype).max else maxval,
        comments=tuple(_COMMENT.findall(header[0])),
    )


def write_pnm(file: BinaryIO, page: Page) -> None:
    """Write a page of 8 or 16 bits, in binary."""
    pixels = page.pixels
    maxval = page.maxval or np.iinfo(pixels.dtype).max
    file.write(b"P5\n" if pixels.ndim == 2 else b"P6\n")
    file.writelines(b"#%s\n" % line for comment in page.comments for line in comment.splitlines())
    file.write(b"%d %d\n%d\n" % (pixels.shape[1], pixels.shape[0], maxval))
    file.write(np.minimum(pixels, maxval).astype(pixels.dtype.newbyteorder(">")).tobytes())
