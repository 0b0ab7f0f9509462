"""A copy of table files in which only the missing cells of some columns have changed."""

import json
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, compress

import numpy as np
import pyarrow as pa
from pyarrow import compute

from mixtura._files import PathLike
from mixtura._progress import Progress
from mixtura.core.categories import words_for
from mixtura.core.frames import EXACT_INTEGERS
from mixtura.core.schema import distinct_names
from mixtura.io.tables.file_source import KeptChunk, Table
from mixtura.io.tables.formats import open_lines
from mixtura.io.tables.numbers import marks_in
from mixtura.io.tables.patching import Edit, patched
from mixtura.io.tables.writer import as_text, delimiter_of, format_of, write_table, write_text

#: Text that no float can stand for: a code with a zero in front, or an integer of 16 digits.
_CODE = r"^\s*[+-]?(0\d+|\d{16,})\s*$"


def write_filled(
    path: PathLike | None,
    table: Table,
    labels: Sequence[str],
    complete: Callable[[np.ndarray], np.ndarray],
    progress: Progress,
    fractions: bool = True,
) -> int:
    """Write a table that keeps every column, with the features' gaps as `complete` fills them.

    `labels` name the features of a table without a header. Without `fractions`, a Boolean column is
    filled with its own values. Return the number of gaps.
    """
    kind, style = format_of(path), table.styles[0]
    places = [table.kept.index(label) for label in table.labels[: len(labels)]]
    names = list(table.kept)
    for place, label in zip(places, table.names or labels, strict=False):
        names[place] = label
    names = distinct_names(names)
    written = places if kind == "numpy" else list(range(len(names)))
    alone = kind == "parquet" and len(table.styles) == 1
    if alone and style.implied in names:
        written.remove(names.index(style.implied))  # The metadata goes on standing for it.
    columns = table.schema.columns
    worded = {places[j] for j in table.schema.worded}
    if worded and kind == "numpy":
        raise ValueError("columns of words need a .csv, .tsv or .parquet output")
    mark = _decimal_mark(table) if kind == "text" else "."
    floats = set() if kind == "text" else set(places) - _kept_as_they_are(table, places, kind)
    floats -= worded
    if kind == "parquet" and not fractions:
        floats -= {place for place in places if table.kept_types[place] == pa.bool_()}
    count = done = 0

    def chunks(read: Iterator[KeptChunk]) -> Iterator[tuple[list[pa.Array], np.ndarray]]:
        nonlocal count, done
        for (rows, _), cells in read:
            gaps, values, cells = np.isnan(rows[:, : len(places)]), complete(rows), list(cells)
            for j, place in enumerate(places):
                name, own = names[place], cells[place]
                if place in worded:
                    cells[place] = _with_words(own, gaps[:, j], words_for(values[:, j], columns[j]))
                elif kind == "text":
                    cells[place] = _in_text(name, own, gaps[:, j], values[:, j], mark)
                elif place in floats and not pa.types.is_floating(own.type):
                    cells[place] = _as_floats(name, own, rows[:, j], values[:, j])
                else:
                    cells[place] = _in_own_type(own, gaps[:, j], values[:, j])
            yield cells, gaps
            count, done = count + int(gaps.sum()), done + len(rows)
            progress("Completing rows", done, table.n_rows)

    delimiter = delimiter_of(path, ";" if style.delimiter == ";" else ",")
    # The result is the same kind of file, and has no column that the file itself lacks.
    same = kind == "text" and style.delimiter == delimiter and set(names) <= set(style.headings)
    if same and table.rereadable and len(table.paths) == 1:
        # Padding is not kept, so a column's place among the kept ones may not be its own.
        positions = [list(style.headings).index(names[place]) for place in places]
        edits = _edits(chunks(table.chunks_with_lines()), places, positions, delimiter)
        with open_lines(table.paths[0], style.encoding) as lines:
            parts = patched(lines, delimiter, edits)
            write_text(path, chain(["\ufeff"] * (style.signed and path is not None), parts))
        return count

    from_text = all(each.delimiter for each in table.styles)
    headings = [
        style.headings.get(names[i], names[i]) if kind == "text" else names[i] for i in written
    ]
    write_table(
        path,
        headings,
        ([cells[place] for place in written] for cells, _ in chunks(table.chunks_with_kept())),
        delimiter=delimiter,
        signed=style.signed and path is not None,
        guarded=not from_text,
        metadata=_metadata(style.schema, [names[i] for i in floats]),
    )
    return count


def _edits(
    chunks: Iterator[tuple[list[pa.Array], np.ndarray]],
    places: Sequence[int],
    positions: Sequence[int],
    delimiter: str,
) -> Iterator[Edit]:
    """The filled cells of chunks whose features are at `places`, and which end with their lines."""
    for cells, gaps in chunks:
        rows = np.flatnonzero(gaps.any(1))
        texts = [as_text("", cells[at].take(rows), delimiter, False).to_pylist() for at in places]
        lines = cells[-1].take(rows).to_pylist()
        for line, own, row in zip(
            lines, gaps[rows].tolist(), zip(*texts, strict=True), strict=True
        ):
            yield line, dict(compress(zip(positions, row, strict=True), own))


def _decimal_mark(table: Table) -> str:
    """The mark of the cells that are copied."""
    marks = {style.decimal for style in table.styles} - {None}
    if len(marks) > 1:
        raise ValueError("the files differ in their decimal mark: complete one at a time")
    return marks.pop() or "." if marks else ""


def _kept_as_they_are(table: Table, places: Sequence[int], kind: str) -> set[int]:
    """The features that need not become floats, or that would change if they did."""
    if kind == "numpy":
        return set()
    types = table.kept_types
    kept = {i for i in places if pa.types.is_floating(types[i]) or pa.types.is_decimal(types[i])}
    others = {i: j for j, i in enumerate(places) if i not in kept}
    if not (others and table.rereadable):
        return kept
    whole = {i for i in others if types[i] != pa.string()}
    for (rows, _), cells in table.chunks_with_kept():
        whole -= {i for i in whole if np.isnan(rows[:, others[i]]).any()}
        kept |= {i for i, j in others.items() if not _is_exact(cells[i], rows[:, j])}
    return kept | whole


def _is_exact(cells: pa.Array, values: np.ndarray) -> bool:
    """Whether `values` tell all that `cells` do."""
    if cells.type == pa.string():
        return not compute.any(compute.match_substring_regex(cells, _CODE)).as_py()
    return not (pa.types.is_integer(cells.type) and (np.abs(values) >= EXACT_INTEGERS).any())


def _as_floats(name: str, cells: pa.Array, before: np.ndarray, after: np.ndarray) -> pa.Array:
    if not _is_exact(cells, before):
        raise ValueError(f"column {name!r} holds codes that floats would change: write it as CSV")
    return pa.array(after, pa.float64())


def _in_own_type(cells: pa.Array, gaps: np.ndarray, values: np.ndarray) -> pa.Array:
    if not gaps.any():
        return cells
    kind, fills = cells.type, values[gaps]
    if pa.types.is_decimal(kind):
        new = pa.array([Decimal(f"{fill:.{kind.scale}f}") for fill in fills], kind)
    else:
        new = pa.array(fills.round() if pa.types.is_integer(kind) else fills).cast(kind, safe=False)
    return compute.replace_with_mask(cells, pa.array(gaps), new)


def _with_words(cells: pa.Array, gaps: np.ndarray, words: np.ndarray) -> pa.Array:
    new = pa.array(words[gaps], pa.string())
    filled = compute.replace_with_mask(cells.cast(pa.string()), pa.array(gaps), new)
    return filled if pa.types.is_null(cells.type) else filled.cast(cells.type)


def _in_text(
    name: str, cells: pa.Array, gaps: np.ndarray, values: np.ndarray, mark: str
) -> pa.Array:
    """`mark` is empty if the first rows had no decimal mark."""
    single = cells.type in (pa.float16(), pa.float32())
    cells = cells.cast(pa.string())
    if np.isin(values[gaps], (0, 1)).all() and (words := _truth_words(cells)):
        new = pa.array([words[int(value)] for value in values[gaps]], pa.string())
        return compute.replace_with_mask(cells, pa.array(gaps), new)
    if not mark and marks_in(cells, b","):
        raise ValueError(f"column {name!r} has a comma only late: set the decimal option")
    new = pa.array(values[gaps], pa.float64()).cast(pa.float32() if single else pa.float64())
    new = compute.replace_substring(new.cast(pa.string()), ".", mark or ".")
    return compute.replace_with_mask(cells, pa.array(gaps), new)


def _truth_words(cells: pa.Array) -> tuple[str, str] | None:
    """False and true as a column spells them, if it does."""
    for words in ("False", "True"), ("FALSE", "TRUE"), ("false", "true"):
        if compute.any(compute.is_in(cells, pa.array(words))).as_py():
            return words
    return None


def _metadata(schema: pa.Schema | None, floats: Sequence[str]) -> dict[bytes, bytes] | None:
    """A Parquet file's metadata, in which pandas must not find the old types of new floats."""
    metadata = dict(schema.metadata or {}) if schema is not None else {}
    try:
        described = json.loads(metadata[b"pandas"])
        for column in described["columns"]:
            if column["field_name"] in floats:
                column.update(pandas_type="float64", numpy_type="float64", metadata=None)
        metadata[b"pandas"] = json.dumps(described).encode()
    except (KeyError, TypeError, ValueError):
        pass
    return metadata or None
