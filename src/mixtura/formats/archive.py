"""Model files: an uncompressed zip of ``header.json`` and ``.npy`` arrays, with no pickle."""

import errno
import io
import json
import math
import os
import tokenize
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib import format as npy

from mixtura._files import PathLike, atomic_write
from mixtura._version import __version__

_HEADER = "header.json"
_MAX_HEADER_BYTES = 64 << 20
_DAMAGE = (
    ArithmeticError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
)


@dataclass(frozen=True)
class Archive:
    """What a model file holds. `version` is the format version of that `kind` of model."""

    kind: str
    version: int
    meta: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    #: The release that wrote the file that was read. `write` always names this one.
    written_by: str = __version__

    def write(self, path: PathLike) -> None:
        """Write atomically. Equal contents give equal bytes."""
        header = {
            "format": "mixtura",
            "kind": self.kind,
            "version": self.version,
            "written_by": __version__,
            "meta": self.meta,
        }
        text = json.dumps(header, indent=1, default=_plain)
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as bundle:
            bundle.writestr(zipfile.ZipInfo(_HEADER), text)
            for name, array in self.arrays.items():
                with bundle.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    npy.write_array(member, np.asarray(array), allow_pickle=False)

    def part(self, meta: Mapping[str, Any], prefix: str) -> "Archive":
        """A model within this one, which has this `meta` and the arrays under `prefix`."""
        return replace(self, meta=meta, arrays=under(self.arrays, prefix))

    def as_read(self) -> "Archive":
        """As `read` would give it after `write`, with only JSON's types in `meta`."""
        return replace(self, meta=json.loads(json.dumps(self.meta, default=_plain)))

    @classmethod
    def read(cls, path: PathLike) -> "Archive":
        """Read a file, in memory that its size on disk bounds. The arrays are read-only."""
        with open(path, "rb") as file:
            try:
                with zipfile.ZipFile(file) as bundle:
                    return _unpack(bundle, os.fstat(file.fileno()).st_size)
            except MemoryError as error:
                raise MemoryError(f"{os.fspath(path)} is too large to load") from error
            except _DAMAGE as error:
                if isinstance(error, OSError) and error.errno in (errno.ENOMEM, errno.EIO):
                    raise OSError(error.errno, error.strerror, os.fspath(path)) from error
                raise ValueError(
                    f"{os.fspath(path)} is not a Mixtura model, or is damaged ({error})"
                ) from error


def prefixed(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays of a part of a model, under the names that they have in its file."""
    return {prefix + name: array for name, array in arrays.items()}


def under(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The inverse of `prefixed`, which leaves out the other parts' arrays."""
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} cannot be saved in a model file")


def _unpack(bundle: zipfile.ZipFile, file_size: int) -> Archive:
    members = bundle.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has compressed members")
    if sum(max(member.file_size, member.compress_size) for member in members) > file_size:
        raise ValueError("it claims more data than it holds")
    if bundle.getinfo(_HEADER).file_size > _MAX_HEADER_BYTES:
        raise ValueError("its header is too large")
    header = json.loads(bundle.read(_HEADER))
    fields = {"kind": str, "version": int, "meta": dict}
    if header["format"] != "mixtura" or not all(
        isinstance(header[name], expected) for name, expected in fields.items()
    ):
        raise ValueError("its header is malformed")
    arrays = {
        member.filename.removesuffix(".npy"): _array(bundle.read(member))
        for member in members
        if member.filename != _HEADER
    }
    written_by = str(header.get("written_by", "unknown"))
    return Archive(header["kind"], header["version"], header["meta"], arrays, written_by)


def _array(data: bytes) -> np.ndarray:
    # numpy.load would allocate whatever shape the header claims before reading any of it.
    stream = io.BytesIO(data)
    major, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    if dtype.kind not in "biufU":
        raise ValueError(f"it has an array of type {dtype}")
    if math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise ValueError("an array's size differs from its shape")
    flat = np.frombuffer(data, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if fortran_order else "C")
