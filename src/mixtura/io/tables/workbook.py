"""Excel workbooks. A sheet is read as its CSV, so titles and totals follow the same rules."""

import functools
import io
import json
import os
import subprocess
import sys
import warnings
import zipfile
from dataclasses import replace

from mixtura._extras import require
from mixtura.io.tables import sheet_to_csv
from mixtura.io.tables.grid import TextOptions
from mixtura.io.tables.reader import Style
from mixtura.io.tables.text import TextFile

ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MOST_UNPACKED_BYTES = 2 << 30
# A fit opens each file several times, and converting it is most of the work.
_SHEETS_KEPT = 4


def open_sheet(path: str, name: str, options: TextOptions) -> TextFile:
    """The sheet that `options` name, or else the first that is visible and holds a table."""
    if _unpacked_bytes(path) > _MOST_UNPACKED_BYTES:
        raise ValueError("it unpacks to over 2 GiB, which is the limit: save the sheet as CSV")
    require("fastexcel", extra="excel", purpose=f"The workbook {name}")
    status = os.stat(path)
    version = status.st_mtime_ns, status.st_size
    text = io.BytesIO(_converted(path, options.sheet or "", options.decimal or "", version))
    found = json.loads(text.readline())
    if "error" in found:
        raise ValueError(found["error"])
    if others := ", ".join(map(repr, found["others"])):
        note = f"read sheet {found['sheet']!r}; set the sheet option for {others}"
        warnings.warn(f"{name}: {note}", stacklevel=1)
    as_csv = replace(options, delimiter=",", decimal=found["decimal"], encoding="utf-8")
    file = TextFile(io.BufferedReader(text), name, as_csv)
    # There are no lines of text to copy, and a cell may still look like a formula.
    file.style = Style(decimal=file.style.decimal, headings=file.style.headings)
    return file


def _unpacked_bytes(path: str) -> int:
    with open(path, "rb") as file:
        if file.read(len(ZIP)) != ZIP:
            return 0
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile as error:
        raise ValueError("it is a workbook or an archive that is damaged or cut short") from error
    if not any(own.filename.startswith(("xl/", "content.xml")) for own in members):
        raise ValueError("it is an archive or a model, and not a table")
    return sum(member.file_size for member in members)


@functools.lru_cache(_SHEETS_KEPT)
def _converted(path: str, sheet: str, decimal: str, version: object) -> bytes:
    """The output of `sheet_to_csv`. The file's `version` keeps a stale one from being used.

    It runs in a process of its own, because fastexcel aborts if it cannot hold every cell between a
    sheet's corners, as after a stray entry in the last row and column.
    """
    command = [sys.executable, "-P", sheet_to_csv.__file__, path, sheet, decimal]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise ValueError(
            "it is damaged, or a sheet spans too many cells for the memory: "
            "delete any stray cells far from the table, or save it as CSV"
        )
    return done.stdout
