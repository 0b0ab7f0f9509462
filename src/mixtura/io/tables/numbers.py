"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

MISSING = frozenset([
    "", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null",
    "None", "\\N", "?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}",
])  # fmt: skip

_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_NO_NUMBER = re.compile("[a-df-zA-DF-Z]")  # Quicker than the grammar.
_LONGEST = 400  # The largest float64, written out in full, with room to spare.
_SHORT = 1000
_ENOUGH_VOTES = 1000
_SPELLINGS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
# A spreadsheet's accounting format puts the currency outside the brackets, and a dash for 0.
_PADDED_SIGN = re.compile(r"^([$€£¥]) ?(\()")
_ACCOUNTING_ZERO = re.compile(r"[$€£¥] ?[-\N{EN DASH}]|[-\N{EN DASH}] ?[$€£¥]")


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[+-]?)(?:[$€£¥] ?(?P<inner>-?))?(?=[{mark}]?\d)"
        rf"(?P<whole>[1-9]\d{{0,2}}(?P<group>[{group} '])\d{{3}}(?:(?P=group)\d{{3}})*|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<power>[eE][+-]?\d+)?"
        rf"(?: ?(?P<unit>[$€£¥%]))?(?P<after>-?)(?(open)\))",
        re.ASCII,
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def parse_number(cell: str, decimal: str) -> float | None:
    """The value of a stripped cell with this decimal mark, or None if it is not a number."""
    if "_" not in cell and (decimal == "." or "." not in cell):
        try:
            value = float(cell if decimal == "." else cell.replace(",", "."))
        except ValueError:
            pass
        else:
            return None if math.isnan(value) else value  # Only MISSING spells a missing cell.
    if len(cell) > _LONGEST or _NO_NUMBER.search(cell):
        return _WORDS.get(cell.lower())
    cell = unicodedata.normalize("NFKC", cell).translate(_SPELLINGS)
    cell = _PADDED_SIGN.sub(r"\2\1", " ".join(cell.split()))
    if _ACCOUNTING_ZERO.fullmatch(cell):
        return 0.0
    match = _GRAMMARS[decimal].fullmatch(cell)
    if match is None:
        return _WORDS.get(cell.lower())
    minuses = [match["open"], match["sign"] == "-", match["inner"], match["after"]]
    if sum(map(bool, minuses)) > 1:
        return None
    whole = match["whole"].replace(match["group"] or " ", "")
    value = float(f"{whole or 0}.{match['fraction'] or 0}{match['power'] or ''}")
    return (-value if any(minuses) else value) / (100 if match["unit"] == "%" else 1)


def is_number(cell: str) -> bool:
    """Whether a stripped cell is a number with either decimal mark."""
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def any_number(cell: str) -> float:
    """The value of a stripped cell with whichever decimal mark reads it, or NaN."""
    values = (parse_number(cell, mark) for mark in ".,")
    return next((value for value in values if value is not None), math.nan)


def marks_in(cells: pa.Array, marks: bytes = b".,") -> bool:
    """Whether any cell may hold one of these characters."""
    characters = bytes(cells.buffers()[2] or b"")
    return any(mark in characters for mark in marks)


def as_numbers(columns: Sequence[pa.Array], decimal: str, missing: frozenset[str]) -> np.ndarray:
    """Columns of text as rows: NaN for a missing cell, and infinity for one that is no number."""
    # Short columns are quicker all at once.
    whole = _cast(pa.concat_arrays(columns), decimal) if len(columns[0]) < _SHORT else None
    parts = [_column(cells, decimal, missing) for cells in columns] if whole is None else [whole]
    values = np.concatenate(parts)
    return values.reshape(len(columns), -1).T


def _column(cells: pa.Array, decimal: str, missing: frozenset[str]) -> np.ndarray:
    # A cast that fails is slow, and most gaps and all padding show in these characters.
    plain = _without_gaps(cells, missing) if marks_in(cells, b"Nn") else cells
    if not marks_in(cells, b" ") and (values := _cast(plain, decimal)) is not None:
        return values
    cells = compute.utf8_trim_whitespace(cells)
    cells = compute.if_else(compute.is_in(cells, pa.array(missing)), None, cells)
    if (values := _cast(cells, decimal)) is not None:
        return values
    coded = cells.dictionary_encode()
    found = (parse_number(cell, decimal) for cell in coded.dictionary.to_pylist())
    distinct = pa.array([math.inf if value is None else value for value in found], pa.float64())
    return distinct.take(coded.indices).to_numpy(zero_copy_only=False)


def _without_gaps(cells: pa.Array, missing: frozenset[str]) -> pa.Array:
    """With null for the missing cells. Only the few that do not end in a digit are looked up."""
    _, offsets, characters = cells.buffers()
    ends = np.frombuffer(offsets, np.int32)[cells.offset + 1 :][: len(cells)]
    last = np.frombuffer(characters, np.uint8)[ends - 1]
    doubtful = np.flatnonzero((last < ord("0")) | (last > ord("9")))
    is_gap = compute.is_in(cells.take(doubtful), pa.array(missing)).to_numpy(zero_copy_only=False)
    gaps = np.zeros(len(cells), bool)
    gaps[doubtful[is_gap]] = True
    return cells.take(pa.array(np.arange(len(cells)), mask=gaps))


def _with_points(cells: pa.Array) -> pa.Array:
    """With points for commas. No length changes, so all the cells are done at once."""
    valid, offsets, characters = cells.buffers()
    changed = pa.py_buffer(bytes(characters or b"").replace(b",", b"."))
    return pa.Array.from_buffers(
        cells.type, len(cells), [valid, offsets, changed], -1, cells.offset
    )


def _cast(cells: pa.Array, decimal: str) -> np.ndarray | None:
    """Arrow's reading, if every cell is null or a plain number."""
    if decimal == ",":
        if marks_in(cells, b"."):
            return None
        cells = _with_points(cells)
    try:
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return values if np.count_nonzero(np.isnan(values)) == cells.null_count else None


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The decimal mark that most of the cells need, or None if they are all whole numbers.

    Raises a ValueError if the only evidence is such as 1,234, which reads either way.
    """
    votes = {".": 0, ",": 0}
    doubtful = None
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in votes if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
                if votes[marks[0]] == _ENOUGH_VOTES:
                    break
            elif marks and (doubtful is None or "," in cell):
                doubtful = cell
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if doubtful is None:
        return None
    # Semicolons are the sign of a locale in which a point may separate thousands.
    if "." in doubtful and delimiter != ";":
        return "."
    raise ValueError(
        f"{doubtful!r} may hold a decimal mark or a thousands separator: "
        "set the decimal option to '.' or ','"
    )
