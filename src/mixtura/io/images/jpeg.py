"""What a JPEG file really holds: quantised cosine coefficients, and their tables.

Decoded pixels will not do, since they have been rounded, clipped and interpolated.
"""

import functools
import io
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from mixtura._files import PathLike
from mixtura._kernels.jpeg import PREDICTORS, decode_scan
from mixtura.io.images.page import Page, check_size
from mixtura.io.images.reader import decoding, open_source, read_image

_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_OTHER_FRAMES = (0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF)
_HUFFMAN, _END, _SCAN, _QUANTISATION, _RESTARTS = 0xC4, 0xD9, 0xDA, 0xDB, 0xDD
_JFIF, _ADOBE = 0xE0, 0xEE
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_MOST_SCANS = 256

_DOWN, _ACROSS = np.divmod(np.arange(64), 8)
# The place of each coefficient, row by row, in the file's zigzag order.
_ZIGZAG = np.lexsort((np.where((_DOWN + _ACROSS) % 2, _DOWN, _ACROSS), _DOWN + _ACROSS)).argsort()


@dataclass(frozen=True, eq=False)
class Component:
    """One stored channel. A true coefficient is within half a step of ``levels * steps``."""

    #: int16 (block rows, block columns, 8, 8)
    levels: np.ndarray
    #: float32 (8, 8)
    steps: np.ndarray
    #: How many pixels, down and across, one sample is the mean of.
    reduction: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Jpeg:
    """The components of an image of `shape`, as stored. `is_ycc` tells YCbCr from RGB or CMY."""

    shape: tuple[int, int]
    components: tuple[Component, ...]
    is_ycc: bool

    def without_blank_chroma(self) -> "Jpeg":
        """The luma alone, if this is a grey picture that was saved in colour."""
        luma, *chroma = self.components
        is_grey = self.is_ycc and len(chroma) == 2 and not any(own.levels.any() for own in chroma)
        return Jpeg(self.shape, (luma,), False) if is_grey else self


def open_jpeg(source: PathLike | bytes) -> tuple[Jpeg, Page]:
    """The coefficients of a file, or of its bytes, and its usual decoding."""
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        kind = type(source).__name__
        raise ValueError(f"a JPEG's tables are in its file: give a path or bytes, not {kind}")
    page = read_image(source).pages[0]
    with open_source(source) as file, decoding(source):
        return read_jpeg(file.read()), page


def read_jpeg(data: bytes) -> Jpeg:
    """Parse a Huffman-coded 8-bit JPEG file, or raise a ValueError."""
    if not data.startswith(b"\xff\xd8"):
        raise ValueError("it is not a JPEG file")
    parser = _Parser()
    try:
        for marker, body, coded in _segments(data):
            parser.take(marker, body, coded)
        return parser.result()
    except (IndexError, KeyError, ZeroDivisionError, struct.error) as error:
        raise ValueError("its JPEG data are damaged") from error


def _segments(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each marker, its body, and the coded data that follow it."""
    found = _MARKER.search(data)
    while found and (marker := data[found.start() + 1]) != _END:
        end = found.end() + max(2, struct.unpack_from(">H", data, found.end())[0])
        body, found = data[found.end() + 2 : end], _MARKER.search(data, end)
        yield marker, body, data[end : found.start() if found else None]


def _lookup(counts: bytes, symbols: bytes) -> np.ndarray:
    """A Huffman table as ``length << 8 | symbol`` for each 16 bits that may come next."""
    lengths = np.repeat(np.arange(1, 17), list(counts))
    if len(symbols) != len(lengths) or np.sum(1 << (16 - lengths)) > 1 << 16:
        raise ValueError("a Huffman table is damaged")
    entries = np.repeat(lengths << 8 | np.frombuffer(symbols, np.uint8), 1 << (16 - lengths))
    return np.pad(entries, (0, (1 << 16) - len(entries)), constant_values=16 << 8)


def _huffman_tables(body: bytes) -> Iterator[tuple[int, np.ndarray]]:
    """The tables of a segment, each with its place: 0 to 3 for DC, and 4 to 7 for AC."""
    while body:
        end = 17 + sum(body[1:17])
        yield 4 * (body[0] >> 4) + (body[0] & 3), _lookup(body[1:17], body[17:end])
        body = body[end:]


@functools.cache
def _standard_tables() -> np.ndarray:
    """The Huffman tables of annex K, which Motion-JPEG frames leave out and libjpeg writes."""
    Image.new("RGB", (1, 1)).save(sample := io.BytesIO(), "JPEG", optimize=False)
    bodies = (body for marker, body, _ in _segments(sample.getvalue()) if marker == _HUFFMAN)
    tables = np.zeros((8, 1 << 16), np.uint16)
    for place, table in _huffman_tables(b"".join(bodies)):
        tables[place] = table
    return tables


@dataclass
class _Plane:
    """A component while it is being decoded. `grid` numbers its blocks."""

    down: int
    across: int
    table: int
    grid: np.ndarray
    steps: np.ndarray | None = None


class _Parser:
    def __init__(self) -> None:
        self.steps: dict[int, np.ndarray] = {}
        self.tables = _standard_tables().copy()
        self.planes: dict[int, _Plane] = {}
        self.interval = self.scans = 0
        self.is_jfif = False
        self.transform: int | None = None

    def take(self, marker: int, body: bytes, coded: bytes) -> None:
        if marker in _OTHER_FRAMES:
            raise ValueError("arithmetic, lossless and hierarchical JPEG are not supported")
        if marker in (*_SEQUENTIAL, _PROGRESSIVE):
            self._frame(body, marker == _PROGRESSIVE)
        elif marker == _SCAN:
            self._scan(body, coded)
        elif marker == _HUFFMAN:
            for place, table in _huffman_tables(body):
                self.tables[place] = table
        elif marker == _RESTARTS:
            (self.interval,) = struct.unpack(">H", body)
        elif marker == _JFIF and body.startswith(b"JFIF"):
            self.is_jfif = True
        elif marker == _ADOBE and body.startswith(b"Adobe"):
            self.transform = body[11]
        while marker == _QUANTISATION and body:
            steps = np.frombuffer(body, ">u2" if body[0] >> 4 else "u1", 64, 1)
            self.steps[body[0] & 15] = np.maximum(steps[_ZIGZAG], 1).reshape(8, 8).astype("f4")
            body = body[1 + steps.nbytes :]

    def _frame(self, body: bytes, progressive: bool) -> None:
        bits, height, width, count = struct.unpack_from(">BHHB", body)
        check_size(height, width)
        fields = [struct.unpack_from("BBB", body, 6 + 3 * index) for index in range(count)]
        factors = np.array([(both & 15, both >> 4) for _, both, _ in fields])
        if bits != 8 or self.planes or count not in (1, 3, 4):
            raise ValueError("only 8-bit JPEG with 1, 3 or 4 channels is supported")
        if not 1 <= factors.min() <= factors.max() <= 4 or np.any(factors.max(axis=0) % factors):
            raise ValueError("its chroma subsampling is not supported")
        if count == 1:
            factors[:] = 1
        self.shape, self.progressive, self.most = (height, width), progressive, factors.max(axis=0)
        self.units = -(-np.array(self.shape) // (8 * self.most))
        total = 0
        for (name, _, table), own in zip(fields, factors, strict=True):
            rows, columns = self.units * own
            grid = np.arange(total, total + rows * columns, dtype=np.int32).reshape(rows, columns)
            self.planes[name] = _Plane(int(own[0]), int(own[1]), table, grid)
            total += grid.size
        if len(self.planes) != count:
            raise ValueError("two of its channels have the same name")
        self.blocks = np.zeros((total, 64), np.int16)

    def _covering(self, plane: _Plane) -> np.ndarray:
        """The blocks of a plane that hold some of the image."""
        rows, columns = -(-np.multiply(self.shape, (plane.down, plane.across)) // (8 * self.most))
        return plane.grid[:rows, :columns]

    def _scan(self, body: bytes, coded: bytes) -> None:
        self.scans += 1
        count, orders, slots = body[0], [], []
        first, last, bits = struct.unpack_from("BBB", body, 1 + 2 * count)
        band = (first, last, bits >> 4, bits & 15)
        if not (1 <= count <= 4 and self.planes and self.scans <= _MOST_SCANS):
            raise ValueError("its scans are damaged")
        if not self.progressive:
            band = (0, 63, 0, 0)
        elif not first <= last < 64 or (first == 0 and last > 0):
            raise ValueError("its scans are damaged")
        for index in range(count):
            plane, tables = self.planes[body[1 + 2 * index]], body[2 + 2 * index]
            if plane.steps is None:
                plane.steps = self.steps[plane.table]
            units = plane.grid.reshape(self.units[0], plane.down, self.units[1], plane.across)
            interleaved = units.swapaxes(1, 2).reshape(-1, plane.down * plane.across)
            orders.append(interleaved if count > 1 else self._covering(plane).reshape(-1, 1))
            slots += [(index, tables >> 4 & 3, 4 + (tables & 3))] * orders[-1].shape[1]
        used = {slot[1] for slot in slots if band[0] == band[2] == 0}
        used |= {slot[2] for slot in slots if band[1] > 0}
        if not all(self.tables[table, 0] for table in used):
            raise ValueError("one of its Huffman tables is missing")
        order = np.ascontiguousarray(np.hstack(orders))
        pieces = [piece.replace(b"\xff\0", b"\xff") for piece in _RESTART.split(coded)]
        interval = self.interval or len(order)
        if len(pieces) * interval < len(order):
            raise ValueError("it is truncated")
        starts = np.cumsum([0, *map(len, pieces)])
        data = np.frombuffer(b"".join([*pieces, bytes(3)]), np.uint8)
        state = np.zeros(PREDICTORS + count, np.int64)
        arguments = (order, np.array(slots), self.tables, band, state, self.blocks)
        decode_scan(data, starts, interval, *arguments)
        if state[0] > 8 * starts[-1]:
            raise ValueError("it is truncated")

    def result(self) -> Jpeg:
        components = []
        for plane in self.planes.values():
            if plane.steps is None:
                raise ValueError("it is truncated")
            grid = self._covering(plane)
            levels = self.blocks[grid][..., _ZIGZAG].reshape(*grid.shape, 8, 8)
            reduction = int(self.most[0] // plane.down), int(self.most[1] // plane.across)
            components.append(Component(levels, plane.steps, reduction))
        if not components:
            raise ValueError("it holds no image")
        if len(components) == 3:  # These are libjpeg's rules.
            named_rgb = bytes(self.planes) == b"RGB"
            is_ycc = self.is_jfif or (
                not named_rgb if self.transform is None else self.transform > 0
            )
        else:
            is_ycc = len(components) == 4 and bool(self.transform)
        return Jpeg(self.shape, tuple(components), is_ycc)
