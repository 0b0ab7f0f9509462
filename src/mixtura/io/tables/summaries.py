"""Rows of totals and averages, which are known by their arithmetic and by their labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from mixtura.io.tables.cells import Block

_SUMS = "(?:sub-?)?totals?|totale|totaal|sum|summe|suma|somme|gesamt|average|avg|mean"
#: A short phrase that starts or ends with one of those words.
_PHRASE = re.compile(rf"^ *(?:{_SUMS})\b.{{0,30}}$|^.{{0,30}}\b(?:{_SUMS}):? *$", re.IGNORECASE)
_LABEL = re.compile(
    rf"(?:(?:grand|overall|column|sub) )?(?:{_SUMS}|mittelwert|durchschnitt|moyenne|promedio|median"
    r"|minimum|maximum|variance|std?\.? ?(?:dev\.?)?|standard (?:deviation|error))"
    r"(?: ?\(.*\))? ?:?",
    re.IGNORECASE,
)
#: These also name people and places, so they count only after a summary or by their arithmetic.
_DOUBTFUL_LABEL = re.compile(r"(?:min|max|count|n|sd|sem?|var|range|all|\d\d%)[.:]?", re.IGNORECASE)
#: How many of a table's last rows may summarise it.
_TAIL = 12
#: With fewer rows above, an unlabelled one may be their sum by chance.
_FEW_ROWS = 5
_FEW_UNITS = 20
#: After this many phrases that were no subtotals, the next to add up would do so by chance.
_MOST_MISSES = 5


@dataclass(frozen=True)
class _Tally:
    """Each column's count, sum and extremes."""

    n_rows: int = 0
    count: Any = 0
    sum: Any = 0.0
    low: Any = np.nan
    high: Any = np.nan

    @classmethod
    def of(cls, rows: np.ndarray) -> "_Tally":
        seen = np.isfinite(rows)
        rows = rows if seen.all() else np.where(seen, rows, np.nan)
        low, high = (each.reduce(rows, initial=np.nan) for each in (np.fmin, np.fmax))
        return cls(len(rows), seen.sum(0), rows.sum(0, where=seen), low, high)

    def __add__(self, other: "_Tally") -> "_Tally":
        sums = self.n_rows + other.n_rows, self.count + other.count, self.sum + other.sum
        return _Tally(*sums, np.fmin(self.low, other.low), np.fmax(self.high, other.high))

    def explains(self, row: np.ndarray, apart: bool) -> bool:
        """Whether each number in `row` is its column's sum or mean, and not by chance.

        Less will do if its label sets the row `apart`. Otherwise means alone never do, since a row
        of data may have been filled in with them.
        """
        seen = np.isfinite(row)
        if self.n_rows < (2 if apart else _FEW_ROWS) or not seen.any():
            return False
        unit = _last_digits(row)
        # Cells that are shown rounded were added before the rounding.
        slack = np.where(unit < 1, unit * (1 + np.sqrt(self.count)), 1) / 2 + 1e-9 * np.abs(row)
        sums = np.abs(row - self.sum) <= slack
        means = np.abs(row - self.sum / np.maximum(self.count, 1)) <= np.minimum(
            unit, 0.5
        ) + 1e-9 * np.abs(row)
        if not (sums | means)[seen].all():
            return False
        largest = np.fmax(np.abs(self.low), np.abs(self.high))
        # A few small counts add up to another all too easily.
        least = largest if apart else np.fmax(1.5 * largest, _FEW_UNITS * unit)
        if (sums & (np.abs(row) > least)).any():
            return True
        chances = np.fmin(1, 2 * np.where(means, unit, slack) / (self.high - self.low))
        return bool(chances[seen].prod() < 1e-3 if apart else chances[seen & ~means].prod() < 1e-6)

    def is_extreme(self, row: np.ndarray) -> bool:
        """Whether `row` holds the least, the greatest or the count of each of several columns."""
        seen, unit = np.isfinite(row), _last_digits(row)
        extremes = self.low, self.high, self.count
        alike = any((np.abs(row - each) < unit)[seen].all() for each in extremes)
        return alike and seen.sum() > 1 and self.n_rows >= _FEW_ROWS


def _last_digits(row: np.ndarray) -> np.ndarray:
    """The worth of each number's last decimal."""
    decimals = [len(np.format_float_positional(value).partition(".")[2]) for value in row]
    return 0.1 ** np.array(decimals)


class Summaries:
    """Follows a table's rows, to tell which of them only summarise others.

    `text` is the columns that may hold labels.
    """

    def __init__(self, text: Sequence[int]) -> None:
        self._text = text
        # All the data so far, that since the last subtotal, and all but the first row.
        self._whole = self._section = self._rest = _Tally()
        self._closed = False
        self._first: tuple[int, np.ndarray] | None = None
        #: Whether a label marks subtotals. If its first row was none, it is a category.
        self._labels: dict[str, bool] = {}
        self._misses = 0

    def find(self, block: Block, rows: np.ndarray, data: np.ndarray, last: bool) -> list[int]:
        """The summaries among the block's rows at the positions `data`.

        `rows` are the numbers of all its rows, and are not finite where there is none.
        """
        tail = data[-_TAIL:] if last else data[:0]
        body, found, done = data[: len(data) - len(tail)], [], 0
        with np.errstate(all="ignore"):
            for place, label in self._labelled(block, rows, body):
                if self._labels.get(label, self._misses < _MOST_MISSES):
                    self._add(block, rows, body[done:place])
                    row = rows[body[place]]
                    is_summary = self._labels.setdefault(label, self._explains(row, True))
                    found += [body[place]] * is_summary
                    self._misses += not is_summary
                    done, self._closed = place + is_summary, self._closed or is_summary
            self._add(block, rows, body[done:])
            found += self._in_tail(block, rows, tail)
            if last and self._first and self._rest.explains(self._first[1], False):
                raise ValueError(f"line {self._first[0]} is the total of the rows below: remove it")
        return found

    def _labelled(self, block: Block, rows: np.ndarray, data: np.ndarray) -> list[tuple[int, str]]:
        """The places in `data` whose text speaks of a total or a mean, and that text."""
        labels: dict[int, str] = {}
        # A label may also stand in a first column of numbers.
        for i in {*self._text, *([0] if np.isinf(rows).any() else [])}:
            cells = block.columns[i].take(pa.array(data))
            hits = compute.match_substring_regex(cells, _PHRASE.pattern, ignore_case=True)
            places = compute.indices_nonzero(hits)
            labels.update(zip(places.to_pylist(), cells.take(places).to_pylist(), strict=True))
        return sorted((place, label.strip()) for place, label in labels.items())

    def _in_tail(self, block: Block, rows: np.ndarray, tail: np.ndarray) -> list[int]:
        """The summaries among the last rows, where a label such as Median needs no arithmetic."""
        records = block.records(tail)
        labels = [next(filter(None, record.cells)) for record in records]
        foot = len(tail)
        while foot and self._names_statistic(block, records[foot - 1].cells, labels[foot - 1]):
            foot -= 1
        both_extremes = {"min", "max"} <= set(map(str.lower, labels[foot:]))
        found: list[int] = []
        for place, (at, record, label) in enumerate(zip(tail, records, labels, strict=True)):
            worded = filter(_PHRASE.search, record.cells if self._misses < _MOST_MISSES else ())
            phrase = next(worded, None)
            nameless = 0 in self._text and not record.cells[0]
            follows = bool(found) and found[-1] == tail[place - 1]
            is_summary = self._explains(rows[at], bool(phrase) or nameless or follows)
            if place >= foot:
                sure = follows or _LABEL.fullmatch(label)
                extreme = both_extremes and label.lower() in ("min", "max")
                is_summary = bool(is_summary or sure or extreme or self._whole.is_extreme(rows[at]))
            if self._labels.setdefault(phrase, is_summary) if phrase else is_summary:
                found.append(at)
                self._closed = True
            else:
                self._add(block, rows, tail[place : place + 1])
        return found

    def _names_statistic(self, block: Block, cells: list[str], label: str) -> bool:
        """Whether a row's first cell does, and is no category that other rows have too."""
        if not (_LABEL.fullmatch(label) or _DOUBTFUL_LABEL.fullmatch(label)):
            return False
        column = block.columns[min(cells.index(label), len(block.columns) - 1)]
        repeats = compute.sum(compute.equal(column, label), min_count=0).as_py()
        return self._labels.get(label, repeats <= 1)

    def _explains(self, row: np.ndarray, apart: bool) -> bool:
        return self._whole.explains(row, apart) or (apart and self._section.explains(row, apart))

    def _add(self, block: Block, rows: np.ndarray, data: np.ndarray) -> None:
        if not len(data):
            return
        first = _Tally()
        if self._first is None:
            self._first = int(block.lines[data[0]]), rows[data[0]].copy()
            first, data = _Tally.of(rows[data[:1]]), data[1:]
        unbroken = len(data) and data[-1] - data[0] == len(data) - 1
        rest = _Tally.of(rows[data[0] : data[-1] + 1] if unbroken else rows[data])
        self._whole, self._rest = self._whole + first + rest, self._rest + rest
        self._section = (_Tally() if self._closed else self._section) + first + rest
        self._closed = False
