"""EXIF as directories of tags with their bytes untouched, as a block or inside a TIFF file.

Pillow's own `Exif` guesses each tag's type again on writing, and moves the maker's note.
"""

import io
import re
import struct
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle
from typing import BinaryIO, NamedTuple, TypeAlias

PREFIX = b"Exif\0\0"
EXIF, GPS, _INTEROPERABILITY, _MAKER_NOTE = 34665, 34853, 40965, 37500
#: The first directory's tags that tell of the picture and not of its storage: its name, camera,
#: software, date, author, rating, copyright and Windows' captions.
DESCRIPTIVE = {269, 270, 271, 272, 285, 305, 306, 315, 316, 18246, 18249, 33432}
DESCRIPTIVE |= set(range(40091, 40096))

_LONG, _RATIONAL, _LONG8 = 4, 5, 16
# The bytes in one value of each type. Those that point to other directories are left out.
_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 129: 1}
_SUBDIRECTORIES = {0: (EXIF, GPS), EXIF: (_INTEROPERABILITY,)}
# Strips, tiles, sub-pictures, a JPEG stream, XMP and Photoshop's resources: each may be a preview.
_PREVIEWS = {273, 279, 324, 325, 330, 513, 514, 700, 34377}
# A JPEG stream. Some makers put another byte in place of the first.
_JPEG = re.compile(rb"\xd8\xff[\xc4\xdb\xe0-\xef\xfe].*?(\xff\xd9|\Z)", re.DOTALL)
_WIDTHS, _HEIGHTS = (256, 40962), (257, 40963)
_PER_UNIT_ACROSS, _PER_UNIT_DOWN = (282, 41486), (283, 41487)
_SUBJECT = (37396, 41492)
# What a wrong offset or count leads to.
_FAULTS = (OSError, OverflowError, ValueError, struct.error)
_MOST_BYTES, _MOST_PADDING = 1 << 24, 1 << 15


class Entry(NamedTuple):
    """A tag's type, number of values and bytes, and where those lay."""

    datatype: int
    length: int
    value: bytes
    offset: int = 0


Directory: TypeAlias = dict[int, "Entry | Directory"]


@dataclass
class Exif:
    """The first directory and those below it, in the byte `order` "<" or ">"."""

    order: str
    tags: Directory

    @classmethod
    def parse(cls, block: bytes) -> "Exif":
        """The tags of the main picture, without any preview. A damaged block is a ValueError."""
        data = block.removeprefix(PREFIX)
        order = {b"II": "<", b"MM": ">"}.get(data[:2])
        if order is None or len(data) < 8:
            raise ValueError("its EXIF is damaged")
        (first,) = struct.unpack_from(f"{order}I", data, 4)
        return cls.read(io.BytesIO(data), first, order)

    @classmethod
    def read(
        cls,
        file: BinaryIO,
        offset: int,
        order: str,
        is_big: bool = False,
        only: Container[int] | None = None,
    ) -> "Exif":
        """The directory at `offset` of a TIFF or BigTIFF `file`, or `only` some of its tags."""
        try:
            return cls(order, _Reader(file, order, is_big).directory(offset, 0, only))
        except _FAULTS as error:
            raise ValueError("its EXIF is damaged") from error

    def block(self) -> bytes:
        """As JPEG, PNG and WebP hold it."""
        writer = Writer(self, 8)
        writer.directory(self.tags)
        header = {"<": b"II", ">": b"MM"}[self.order]
        return PREFIX + header + struct.pack(f"{self.order}HI", 42, writer.first) + writer.data


def up_to_date(block: bytes, size: tuple[int, int], zoom: tuple[float, float]) -> bytes:
    """`block` without previews, for a picture of `size` that has grown by `zoom`, across first."""
    exif = Exif.parse(block)
    if zoom == (1, 1) and not _has_preview(block.removeprefix(PREFIX), exif.order):
        return block
    for tags in (exif.tags, exif.tags.get(EXIF)):
        if isinstance(tags, dict) and zoom != (1, 1):
            _rescale(tags, exif.order, size, zoom)
    return exif.block()


def _has_preview(data: bytes, order: str) -> bool:
    """Whether a second directory follows the first, or a picture lies anywhere else."""
    (first,) = struct.unpack_from(f"{order}I", data, 4)
    end = first + 2 + 12 * struct.unpack_from(f"{order}H", data, first)[0]
    codes = {struct.unpack_from(f"{order}H", data, at)[0] for at in range(first + 2, end, 12)}
    return bool(any(data[end : end + 4]) or codes & _PREVIEWS or _JPEG.search(data))


def _rescale(tags: Directory, order: str, size: tuple[int, int], zoom: tuple[float, float]) -> None:
    for code, entry in list(tags.items()):
        if isinstance(entry, dict):
            continue
        if code in _WIDTHS + _HEIGHTS:
            tags[code] = Entry(_LONG, 1, struct.pack(f"{order}I", size[code in _HEIGHTS]))
        elif code in _PER_UNIT_ACROSS + _PER_UNIT_DOWN + _SUBJECT:
            try:
                value = _multiplied(entry, order, zoom[::-1] if code in _PER_UNIT_DOWN else zoom)
                tags[code] = entry._replace(value=value)
            except (struct.error, ZeroDivisionError):
                del tags[code]


def _multiplied(entry: Entry, order: str, factors: tuple[float, float]) -> bytes:
    """The bytes of a fraction, or of some short integers, times each of the `factors` in turn."""
    if entry.datatype == _RATIONAL:
        exact = Fraction(*struct.unpack(f"{order}2I", entry.value)) * Fraction(factors[0])
        return struct.pack(f"{order}2I", *exact.limit_denominator(1000).as_integer_ratio())
    layout = f"{order}{entry.length}H"
    pairs = zip(struct.unpack(layout, entry.value), cycle(factors))
    return struct.pack(layout, *(round(value * factor) for value, factor in pairs))


def _layouts(order: str, is_big: bool) -> tuple[struct.Struct, struct.Struct, struct.Struct]:
    """Of a directory's count, of an entry, and of an offset."""
    count, entry, offset = ("Q", "HHQ8s", "Q") if is_big else ("H", "HHI4s", "I")
    return struct.Struct(order + count), struct.Struct(order + entry), struct.Struct(order + offset)


class _Reader:
    def __init__(self, file: BinaryIO, order: str, is_big: bool) -> None:
        self._file, self._budget = file, _MOST_BYTES
        self._count, self._entry, self._offset = _layouts(order, is_big)
        self._long = struct.Struct(f"{order}I")

    def _bytes(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        data = self._file.read(min(length, self._budget))
        self._budget -= len(data)
        return data

    def directory(self, offset: int, parent: int, only: Container[int] | None = None) -> Directory:
        (count,) = self._count.unpack(self._bytes(offset, self._count.size))
        table = self._bytes(offset + self._count.size, count * self._entry.size)
        if len(table) < count * self._entry.size:
            raise struct.error("the directory is cut short")
        tags: Directory = {}
        for code, datatype, length, value in self._entry.iter_unpack(table):
            if only is not None and code not in only:
                continue
            (at,) = self._offset.unpack(value)
            if code in _SUBDIRECTORIES.get(parent, ()):
                at = at if datatype >= _LONG8 else self._long.unpack_from(value)[0]
                # A directory that an earlier program has cut off is no reason to lose the rest.
                with suppress(*_FAULTS):
                    tags[code] = self.directory(at, code)
            elif datatype in _SIZES and (parent or code not in _PREVIEWS):
                size = length * _SIZES[datatype]
                value, at = (value[:size], 0) if size <= len(value) else (self._bytes(at, size), at)
                if len(value) == size:
                    blank = _JPEG.sub(lambda found: bytes(len(found[0])), value)
                    tags[code] = Entry(datatype, length, blank, at)
        return tags


class Writer:
    """Lays out directories of `exif` as the `data` that a file will hold from `start` on.

    A maker's note often points into itself from the start of the file, so it keeps its place.
    """

    def __init__(self, exif: Exif, start: int, is_big: bool = False) -> None:
        self.data = bytearray()
        #: The offset of the first directory that was added.
        self.first = 0
        self._start = self._free = start
        self._count, self._entry, self._offset = _layouts(exif.order, is_big)
        self._pointer_type = _LONG8 if is_big else _LONG
        below = exif.tags.get(EXIF)
        note = below.get(_MAKER_NOTE) if isinstance(below, dict) else None
        self._pinned = range(0)
        if isinstance(note, Entry) and start <= note.offset < start + _MOST_PADDING:
            self._pinned = range(note.offset, note.offset + len(note.value))
            self._put(note.offset, note.value)

    def directory(self, tags: Directory) -> int:
        """Add a directory with all that it points to, and return its offset."""
        offset = self._room(self._count.size + len(tags) * self._entry.size + self._offset.size)
        self.first = self.first or offset
        table = self._count.pack(len(tags))
        for code, entry in sorted(tags.items()):
            if isinstance(entry, dict):
                entry = Entry(self._pointer_type, 1, self._offset.pack(self.directory(entry)))
            value = entry.value
            if len(value) > self._offset.size:
                is_pinned = code == _MAKER_NOTE and entry.offset in self._pinned
                at = entry.offset if is_pinned else self._room(len(value))
                self._put(at, value)
                value = self._offset.pack(at)
            table += self._entry.pack(code, entry.datatype, entry.length, value)
        self._put(offset, table + self._offset.pack(0))
        return offset

    def _room(self, size: int) -> int:
        """The next even offset with `size` free bytes."""
        at = self._free + self._free % 2
        if at < self._pinned.stop and at + size > self._pinned.start:
            at = self._pinned.stop + self._pinned.stop % 2
        self._free = at + size
        return at

    def _put(self, offset: int, value: bytes) -> None:
        at = offset - self._start
        self.data += bytes(max(0, at - len(self.data)))
        self.data[at : at + len(value)] = value
