"""A text table's own lines, with some cells replaced and every other character as it was."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

#: The first line of a row, from 1, and the new text of some of its cells, by their positions.
Edit = tuple[int, Mapping[int, str]]

_LINES_A_PART = 10_000


def patched(lines: Iterator[str], delimiter: str, edits: Iterator[Edit]) -> Iterator[str]:
    """The `lines`, which keep their ends, in parts. The `edits` are in the order of the lines."""
    rows = _rows(lines, delimiter, edits)
    while part := "".join(islice(rows, _LINES_A_PART)):
        yield part


def _rows(lines: Iterator[str], delimiter: str, edits: Iterator[Edit]) -> Iterator[str]:
    plain = rf"[^{re.escape(delimiter)}\r\n]*"
    cell = re.compile(rf'(?P<quoted> *"(?:[^"]++|"")*+(?P<closed>")?)?{plain}')
    done = 0
    for line, cells in edits:
        yield from islice(lines, line - 1 - done)
        done, text = line, next(lines)
        while (row := _edited(text, cell, delimiter, cells)) is None:
            done, text = done + 1, text + next(lines)
        yield row
    yield from lines


def _edited(text: str, cell: re.Pattern[str], delimiter: str, new: Mapping[int, str]) -> str | None:
    """A row with its `new` cells, or None if a cell in quotes goes on in the next line."""
    cells, at = [], 0
    while True:
        found = cell.match(text, at)
        assert found is not None
        if found["quoted"] and not found["closed"]:
            return None
        cells.append(found[0])
        at = found.end() + 1
        if text[found.end() : at] != delimiter:
            break
    cells += [""] * (max(new) + 1 - len(cells))
    return delimiter.join(new.get(i, own) for i, own in enumerate(cells)) + text[found.end() :]
