"""Table files as a Source, with their columns matched from one file to the next."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from mixtura._files import PathLike
from mixtura.core.categories import Words, grown
from mixtura.core.schema import Roles, Schema, listed
from mixtura.io.tables.choice import (
    EVERY,
    Chooser,
    choose_columns,
    choose_for,
    find_columns,
    find_kept,
)
from mixtura.io.tables.chunks import Chunk, Shard, Source, Weights, checked
from mixtura.io.tables.formats import (
    blamed_on,
    find_tables,
    is_stream,
    open_file,
    root_of,
    shown_name,
)
from mixtura.io.tables.grid import TextOptions
from mixtura.io.tables.numbers import MISSING, parse_number
from mixtura.io.tables.partitions import partitions_of
from mixtura.io.tables.reader import LINES, Style, TableFile

#: A chunk, and its rows' cells in the kept columns.
KeptChunk = tuple[Chunk, list[pa.Array]]


def open_table(
    paths: PathLike | Iterable[PathLike],
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    weights: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    missing: Sequence[str] = (),
    sheet: str | None = None,
) -> "Table":
    """Describe table files, for ``fit`` or `build_coreset` to read a chunk at a time.

    A bare path does as well, unless some columns must be left out or a text file is ambiguous.

    Parameters
    ----------
    paths : path or list of paths
        Files, folders or glob patterns; ``"-"`` is standard input. The files are delimited text
        (plain, gzip, bzip2 or xz), Parquet, ``.npy`` or Excel workbooks. Their columns are matched
        by name.
    columns, exclude : list of str, optional
        The columns to use, in order, and those to leave out. A column can also be given by its
        position, as a string that counts from ``"1"``. By default all are used.
    weights : str, optional
        The column that holds the rows' weights.
    delimiter, decimal, header, encoding : optional
        How text is written: a character, ``"tab"`` or ``"space"``; ``"."`` or ``","``; whether
        the first row has the names; and a codec's name. By default they are worked out.
    missing : list of str, optional
        Cells that stand for a missing value, beside ``NA``, an empty cell and the like.
    sheet : str, optional
        A workbook's sheet, by name or by position from ``"1"``. By default it is the first that is
        visible and holds a table.

    Returns
    -------
    iterable
        Its items are arrays of shape (rows, columns), or ``(rows, weights)`` pairs with `weights`.
        In those, a word is its place among its column's categories, in their order of arrival.

    Examples
    --------
    >>> import pathlib, tempfile, mixtura as mx
    >>> path = pathlib.Path(tempfile.mkdtemp(), "heights.csv")
    >>> _ = path.write_text("name;height\\nAda;1,65\\nBob;1,8\\n")
    >>> [chunk.tolist() for chunk in mx.open_table(path, exclude=["name"])]
    [[[1.65], [1.8]]]
    """
    if not isinstance(sheet, str | None):
        raise ValueError(f'a sheet is given as a string, such as "Sales" or "1", not as {sheet!r}')
    gaps = MISSING | set(_strings(missing))
    options = TextOptions(delimiter, decimal, header, encoding, gaps, sheet)
    names = None if columns is None else _strings(columns)
    choose = partial(choose_columns, names, _strings(exclude), weights, False, categories=())
    return Table(paths, options, choose, roles=Roles(categories=()))


def open_paths(
    paths: PathLike | Iterable[PathLike],
    weights: Weights,
    roles: Roles,
    exclude: Sequence[str] = (),
) -> "Table":
    """Bare paths as a table with the columns that `roles` asks for."""
    if not isinstance(weights, str | None):
        raise ValueError("with files, sample_weight must be the name of a column")
    choose = partial(choose_for, replace(roles, weight=weights), exclude)
    return Table(paths, TextOptions(), choose, roles=roles)


def _strings(values: Iterable[str]) -> list[str]:
    values = [values] if isinstance(values, str) else list(values)
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"columns and missing values are given as strings, not as {values!r}")
    return values


@dataclass
class _Selection:
    """The columns chosen from the first file. The weights, if any, come last.

    While it `learns`, the schema gains each new word that is read.
    """

    schema: Schema
    missing: frozenset[str]
    labels: list[str]
    positions: list[int]
    weighted: bool
    named: bool
    width: int
    kept: list[str]
    learns: bool

    def locate(self, file: TableFile) -> list[int]:
        if self.named and file.named:
            return find_columns(file, self.labels, by_position=False)
        if file.width != self.width:
            raise ValueError(f"it has {file.width} columns, and the first has {self.width}")
        return self.positions

    def locate_kept(self, file: TableFile) -> list[int]:
        return find_columns(file, self.kept, by_position=not self.named)

    def read(
        self, file: TableFile, name: str, span: range | None, more: Sequence[int] = ()
    ) -> Iterator[KeptChunk]:
        """`more` are the positions of further columns to keep."""
        markers = [parse_number(cell, ".") for cell in self.missing - MISSING]
        sentinels = [marker for marker in markers if marker is not None]
        with blamed_on(name):
            before, labels = file.rows_before(span), Schema.of(self.labels, len(self.labels))
            positions, worded = self.locate(file), self.schema.worded
            numeric = [i for j, i in enumerate(positions) if j not in worded]
            carried = [*(positions[j] for j in worded), *self.locate_kept(file), *more]
            for rows, cells in file.read(numeric, span, carried):
                kept = cells[len(worded) :]
                if sentinels:
                    like = np.array(sentinels, rows.dtype if rows.dtype.kind == "f" else None)
                    rows = np.where(np.isin(rows, like), np.nan, rows)
                if worded:
                    rows = self._with_words(rows, list(map(file.words, cells[: len(worded)])))
                if self.weighted and np.isnan(rows[:, -1]).any():
                    rows[np.isnan(rows).all(1), -1] = 0  # An empty row counts for nothing.
                values, weights = (rows[:, :-1], rows[:, -1]) if self.weighted else (rows, None)
                yield checked(values, weights, labels, before), kept
                before += len(rows)

    def _with_words(self, numbers: np.ndarray, columns: list[Words]) -> np.ndarray:
        worded = self.schema.worded
        rows = np.empty((len(numbers), len(self.labels)))
        rows[:, np.setdiff1d(range(len(self.labels)), worded)] = numbers
        for j, words in zip(worded, columns, strict=True):
            if self.learns:
                self.schema = self.schema.changed(
                    {j: grown(self.schema.columns[j], words.counts())}
                )
            rows[:, j] = words.coded(self.schema.columns[j].levels or ())
        return rows

    def read_path(
        self, path: str, name: str, options: TextOptions, span: range | None
    ) -> Iterator[KeptChunk]:
        with open_file(path, name, options) as file:
            yield from self.read(file, name, span)


class Table(Source):
    """Files with the same columns. All are opened at once, so that a bad one is named early.

    `chunks_with_kept` gives the columns that `keep` names as they are. `kept` has their names,
    and `styles` says how each file is written. `roles` say which of the chosen columns are words.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        options: TextOptions,
        choose: Chooser,
        keep: Sequence[str] = (),
        roles: Roles = Roles(),  # noqa: B008  It is frozen.
    ) -> None:
        self._roles = roles
        paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        self.paths, self._options, self._choose = find_tables(paths), options, choose
        self._keep, self._outside = keep, partitions_of(root_of(paths))
        self.styles: list[Style] = []
        self.rereadable = not any(map(is_stream, self.paths))
        self._streams = ExitStack()
        self._readers: list[Callable[[], Iterable[KeptChunk]]] = []
        self._kept_types: list[list[pa.DataType]] = []
        self._selection: _Selection | None = None
        self._waiting: list[str] = []
        self.n_rows = 0
        select = partial(
            _select, options, choose, roles, partial(find_kept, names=keep, outside=self._outside)
        )
        with ExitStack() as undo:
            undo.push(self._streams)
            for number, path in enumerate(self.paths, 1):
                self._add(path, replace(options, padded=number == len(self.paths)), select)
            undo.pop_all()
        if self._selection is None:
            raise ValueError(f"{listed(map(shown_name, self.paths))}: there are no rows of data")
        self.labels: tuple[str, ...] = tuple(self._selection.labels[: self.n_features])
        self.kept: list[str] = self._selection.kept

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        """Its columns, with the words that have been read so far."""
        assert self._selection is not None
        return self._selection.schema

    def _add(
        self, path: str, options: TextOptions, select: Callable[[TableFile], _Selection]
    ) -> None:
        name = shown_name(path)
        with ExitStack() as stack:
            holder = self._streams if is_stream(path) else stack
            file = holder.enter_context(open_file(path, name, options))
            if file.empty and self._selection is None:
                if len(self.paths) > 1:
                    warnings.warn(f"{name} has no rows of data", stacklevel=1)
                return
            if file.valueless and not (self._selection or options.padded or is_stream(path)):
                self._waiting.append(path)  # For a later file to show the numeric columns.
                return
            with blamed_on(name):
                selection = self._selection = self._selection or select(file)
            waiting, self._waiting = self._waiting, []
            for earlier in waiting:
                self._add(earlier, replace(options, padded=False), select)
            with blamed_on(name):
                selection.locate(file)
                self._kept_types.append(list(map(file.cell_type, selection.locate_kept(file))))
                if EVERY in self._keep:
                    self._require_all_kept(file, selection)
                self.styles.append(file.style)
                spans = file.spans()
            unknown = self.n_rows is None or file.n_rows is None
            self.n_rows = None if unknown else (self.n_rows or 0) + (file.n_rows or 0)
        if is_stream(path):
            self._readers.append(partial(selection.read, file, name, None))
        else:
            whole = os.path.abspath(path)  # A worker has its own working folder.
            read = partial(selection.read_path, whole, name, options)
            self._readers += [partial(read, span) for span in spans]

    def _require_all_kept(self, file: TableFile, selection: _Selection) -> None:
        every = find_kept(file, self._keep, self._outside)
        if others := set(every) - set(selection.locate_kept(file)):
            names = listed(repr(file.columns[i].name) for i in sorted(others))
            raise ValueError(f"the first file lacks its columns {names}, which would be lost")

    def keeping(self, name: str) -> "Table":
        """These files again, with the column `name` kept, and not among the features."""
        if not self.rereadable:
            raise ValueError(f"a pipe can be read only once, so it cannot give the column {name!r}")

        def choose(file: TableFile) -> tuple[list[int], int | None]:
            (features, weight), [taken] = self._choose(file), find_columns(file, [name])
            return [i for i in features if i != taken], weight

        return Table(self.paths, self._options, choose, [name], self._roles)

    def shards(self) -> list[Shard] | None:
        assert self._selection is not None
        if self.client and self.rereadable and self._selection.learns:
            deque(self.chunks(), 0)  # Every worker must number the words alike.
            self._selection.learns = False
        shards = [Shard(i, partial(_chunks, read)) for i, read in enumerate(self._readers)]
        return shards if self.rereadable else None

    def _read(self) -> Iterator[Chunk]:
        return _chunks(self.chunks_with_kept)

    @property
    def kept_types(self) -> list[pa.DataType]:
        """The type of each kept column."""
        return [_common_type(set(found)) for found in zip(*self._kept_types, strict=True)]

    def chunks_with_kept(self) -> Iterator[KeptChunk]:
        """Every chunk, with its kept columns, each of one type in all the files."""
        types = self.kept_types
        with closing(self._streams):
            for read in self._readers:
                for chunk, kept in read():
                    yield chunk, list(map(_cast, self.kept, kept, types))

    def chunks_with_lines(self) -> Iterator[KeptChunk]:
        """`chunks_with_kept` of one text file, with each row's first line as a last column."""
        assert self._selection is not None
        [path] = self.paths
        with open_file(path, path, self._options) as file:
            yield from self._selection.read(file, path, None, [LINES])

    def __iter__(self) -> Iterator[np.ndarray | Chunk]:
        return (chunk[0] if chunk[1] is None else chunk for chunk in self.chunks())


def _chunks(read: Callable[[], Iterable[KeptChunk]]) -> Iterator[Chunk]:
    return (chunk for chunk, _ in read())


def _cast(name: str, cells: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return cells.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"the files differ in the type of column {name!r}: {error}") from error


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """The one type of a kept column, or else text, which loses nothing."""
    types = types - {pa.null()} or types
    if len(types) == 1:
        return types.pop()
    return pa.int64() if all(map(pa.types.is_signed_integer, types)) else pa.string()


def _select(
    options: TextOptions,
    choose: Chooser,
    roles: Roles,
    keep: Callable[[TableFile], list[int]],
    file: TableFile,
) -> _Selection:
    features, weight = choose(file)
    positions = features if weight is None else [*features, weight]
    labels = [file.columns[i].name for i in positions]
    kept = [file.columns[i].name for i in keep(file)]
    schema = file.schema if file.named else file.schema.nameless()
    if roles.features is not None:
        schema = schema.with_levels(features, roles.features)
    elif roles.categories is not None:
        # A column that is asked for as categories may mix numbers and words, as "2" and "3+" do.
        text = [
            i
            for i in features
            if schema.columns[i].type == "text"
            or (file.columns[i].name in roles.categories and np.isinf(file.head([i])).any())
        ]
        schema = schema.changed(
            {i: replace(schema.columns[i], type="text", levels=()) for i in text}
        )
    # Any other column that holds text here is refused when it is read, with its line and cell.
    others = [i for i in positions if schema.columns[i].holds]
    schema = schema.changed({i: replace(schema.columns[i], type="real") for i in others})
    schema = schema.assigned(features, weight).schema
    learns = roles.categories is not None and bool(schema.worded)
    shape = weight is not None, file.named, file.width
    return _Selection(schema, options.missing, labels, positions, *shape, kept, learns)
