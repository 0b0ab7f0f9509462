"""Columns of words, which travel as numbers: each cell's place among its column's `levels`.

Levels are only ever appended, so rows that were read earlier keep their meaning.
"""

import re
import unicodedata
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mixtura.core.schema import Column, Schema, listed

if TYPE_CHECKING:
    import pyarrow as pa

#: The number of a word that is not among the levels. A model takes it as missing.
UNSEEN = -1.0
MOST_LEVELS = 10_000

# Up to this many words are categories even in a short table, unless no word recurs.
_FEW_WORDS = 10
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{2,4})([ T].*)?|\d\d?:\d\d.*")


@dataclass(frozen=True)
class Words:
    """A column's cells, as their `places` among the `distinct` ones, which end with None."""

    distinct: list[str | None]
    places: np.ndarray

    @classmethod
    def of(cls, cells: "pa.Array | pa.ChunkedArray", missing: Collection[str] = ()) -> "Words":
        """Without stray blanks. Nulls, blank cells and those in `missing` are None."""
        import pyarrow as pa

        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        if pa.types.is_null(cells.type) or str(cells.type) == "string_view":
            cells = cells.cast(pa.string())
        coded = cells.dictionary_encode()
        spelt = coded.dictionary.cast(pa.string()).to_pylist()
        found = [" ".join(unicodedata.normalize("NFC", word or "").split()) for word in spelt]
        distinct = [word if word and word not in missing else None for word in found]
        return cls([*distinct, None], coded.indices.cast(pa.int32()).fill_null(-1).to_numpy())

    def counts(self) -> dict[str, int]:
        """How often each word occurs, if it does."""
        found: dict[str, int] = {}
        counts = np.bincount(self.places + 1)[1:].tolist()  # A missing cell may be at -1.
        for word, count in zip(self.distinct, counts, strict=False):
            if word is not None and count:
                found[word] = found.get(word, 0) + count
        return found

    def coded(self, levels: tuple[str, ...]) -> np.ndarray:
        """Each cell's number, or NaN if it is missing."""
        numbers: dict[str | None, float] = {word: code for code, word in enumerate(levels)}
        numbers[None] = np.nan
        return np.array([numbers.get(word, UNSEEN) for word in self.distinct])[self.places]


def is_category(counts: Mapping[str, int]) -> bool:
    """Whether words that occur so often are categories, and not identifiers, notes or dates."""
    size, total = len(counts), sum(counts.values())
    unique = size > 2 and (size == total or size > max(total / 2, _FEW_WORDS))
    return not (unique or size > MOST_LEVELS or _are_dates(counts))


def _are_dates(words: Collection[str]) -> bool:
    return bool(words) and all(map(_DATE.fullmatch, words))


def with_categories(
    schema: Schema, counts: Mapping[int, Mapping[str, int]], wanted: Collection[str]
) -> Schema:
    """With the text columns whose words have these `counts` as categories, or else left out."""
    columns = list(schema.columns)
    left_out = []
    for j, own in counts.items():
        if is_category(own) or columns[j].name in wanted:
            columns[j] = grown(replace(columns[j], type="text", levels=()), own)
        else:
            name = repr(columns[j].name) if schema.named else j
            # Without a name, its position is what finds it in later tables.
            columns[j] = replace(columns[j], name=columns[j].name or str(j), role="kept")
            left_out.append(f"{name} ({'dates' if _are_dates(own) else 'identifiers or notes'})")
    if left_out:
        warnings.warn(f"skipped columns that are not numeric: {listed(left_out)}", stacklevel=1)
    return Schema(tuple(columns), schema.named)


def grown(column: Column, words: Collection[str]) -> Column:
    """The column with any new words among its levels."""
    known = column.levels or ()
    new = sorted(set(words).difference(known))
    if len(known) + len(new) > MOST_LEVELS:
        raise ValueError(
            f"column {column.name!r} has more than {MOST_LEVELS:,} categories: leave it out"
        )
    return replace(column, levels=(*known, *new))


def recoded(rows: np.ndarray, own: Schema, wanted: Schema) -> np.ndarray:
    """Rows of the `own` cells, with their words numbered as in the `wanted` ones."""
    result = rows
    for j, (old, new) in enumerate(zip(own.cells.columns, wanted.cells.columns, strict=False)):
        if old.levels == new.levels:
            continue
        if old.levels is None or new.levels is None:
            raise ValueError(
                f"column {new.name!r} holds words in one table, and numbers in another"
            )
        result = rows.copy() if result is rows else result
        places = np.nan_to_num(rows[:, j], nan=-1).astype(np.intp)
        result[:, j] = Words([*old.levels, None], places).coded(new.levels)
    return result


def words_for(codes: np.ndarray, column: Column) -> np.ndarray:
    """The words that these numbers stand for, as objects, with None for any other."""
    words = np.array([*(column.levels or ()), None], object)
    return words[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def decoded(rows: np.ndarray, schema: Schema) -> np.ndarray:
    """Rows of the features as users know them: objects, if any column holds words."""
    if not schema.worded:
        return rows
    cells = rows.astype(object)
    for j, column in enumerate(schema.features.columns):
        if column.levels is not None:
            cells[:, j] = words_for(rows[:, j], column)
        elif column.type == "boolean" and np.isin(rows[:, j], (0, 1)).all():
            cells[:, j] = rows[:, j] == 1
    return cells


def values_of(numbers: Sequence[float], column: Column) -> list[Any]:
    """The categories that these numbers of a column stand for."""
    if column.levels is not None:
        return [column.levels[int(number)] for number in numbers]
    if column.type == "boolean":
        return list(map(bool, numbers))
    return [int(number) if number.is_integer() else number for number in numbers]
