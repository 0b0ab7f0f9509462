"""Choosing a file's columns, by name or by position."""

import warnings
from collections.abc import Callable, Collection, Iterable, Sequence

from mixtura.core.categories import with_categories
from mixtura.core.schema import Roles, describe, listed, require_numbers
from mixtura.io.tables.numbering import row_numbers
from mixtura.io.tables.reader import TableFile

EVERY = "*"
#: Picks from a file the positions of the features, and of the weights if any.
Chooser = Callable[[TableFile], tuple[list[int], int | None]]


def find_columns(file: TableFile, names: Iterable[str], *, by_position: bool = True) -> list[int]:
    """Columns' positions, each by its name, its name in any case, or its number from 1."""
    return file.schema.find(names, by_position=by_position)


def find_kept(file: TableFile, names: Sequence[str], outside: Collection[str] = ()) -> list[int]:
    """The positions of the columns to carry into an output, once each.

    `EVERY` is all but the empty ones that pad a spreadsheet's rows, and those of the folders
    `outside` the table.
    """
    if EVERY in names:
        return [
            i
            for i, column in enumerate(file.columns)
            if (column.role, column.type) != ("kept", "empty")
            and (i < file.width or column.name not in outside or column.name in names)
        ]
    return list(dict.fromkeys(find_columns(file, names)))


def choose_for(
    roles: Roles, exclude: Sequence[str], file: TableFile
) -> tuple[list[int], int | None]:
    """A Chooser of the features, labels and errors that `roles` asks for."""
    if roles.features and roles.features.named and file.named:
        return file.schema.assign(roles)[1:]
    width = len(roles.features.features) + len(roles.side) if roles.features else None
    worded = roles.features is not None and bool(roles.features.worded)
    categories = () if worded else roles.categories
    return choose_columns(None, exclude, roles.weight, False, file, width, categories)


def choose_columns(
    columns: Sequence[str] | None,
    exclude: Sequence[str],
    weights: str | None,
    skip_text: bool,
    file: TableFile,
    width: int | None = None,
    categories: Sequence[str] | None = None,
) -> tuple[list[int], int | None]:
    """A Chooser, given all but `file`. With `skip_text`, a text column is only a warning.

    Row numbers are left out, unless they are needed to make up the `width` of a model.
    `categories` is as in `Roles`.
    """
    weight = None if weights is None else find_columns(file, [weights])[0]
    unwanted = {weight, *find_columns(file, exclude)}
    if columns is not None:
        chosen = [i for i in find_columns(file, columns) if i not in unwanted]
    else:
        chosen = [i for i, c in enumerate(file.columns) if i not in unwanted and c.role != "kept"]
        worded = [] if categories is None else [i for i in chosen if file.columns[i].type == "text"]
        if worded and len(chosen) != width:
            cells = zip(worded, file.first_cells(worded), strict=False)
            counts = {i: file.words(column).counts() for i, column in cells}
            found = with_categories(file.schema, counts, categories or ()).columns
            chosen = [i for i in chosen if found[i].role != "kept"]
        others = [file.columns[i] for i in chosen if file.columns[i].holds and i not in worded]
        if others and len(others) == len(chosen):
            raise ValueError(f"it has no numeric column: {describe(others)}")
        if not skip_text:
            require_numbers(others)
        elif others:
            warnings.warn(f"skipped columns that are not numeric: {describe(others)}", stacklevel=1)
        chosen = [i for i in chosen if not file.columns[i].holds or i in worded]
        if len(chosen) != width and (numbers := row_numbers(file, chosen)):
            names = listed(repr(file.columns[i].name) for i in numbers)
            warnings.warn(f"skipped columns that only number the rows: {names}", stacklevel=1)
            chosen = [i for i in chosen if i not in numbers]
    if not chosen:
        raise ValueError("no column is left to use")
    if len(set(chosen)) < len(chosen):
        raise ValueError("a column is chosen twice")
    return chosen, weight
