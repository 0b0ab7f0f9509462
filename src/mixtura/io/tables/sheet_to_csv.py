"""A script that prints a workbook's sheet as CSV: ``sheet_to_csv.py WORKBOOK SHEET DECIMAL``.

An empty argument leaves a matter to be worked out. The first line printed is JSON: the `sheet` that
was read, the `others` that hold anything, and any `decimal` mark; or else an `error`.
"""

import csv
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastexcel import DType, ExcelReader, ExcelSheet

MAX_CELLS = 50_000_000
_SAMPLE_ROWS = 1000
_TRUTHS = ("true", "false")
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d) 00:00:00$")
# A number that was stored as text, and whose comma cannot be between thousands.
_DECIMAL_COMMA = re.compile(r"-?[0-9.]+,([0-9]{1,2}|[0-9]{4,})")
# How Excel shows the errors that fastexcel names.
_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?", "Num": "#NUM!", "Ref": "#REF!"}

_Cell = str | float | None


def _load(book: "ExcelReader", name: str, kind: "DType", rows: int | None = None) -> "ExcelSheet":
    from fastexcel import FastExcelError

    try:
        return book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)
    except FastExcelError as error:
        remedy = "save it again from a spreadsheet program, or as CSV"
        raise LookupError(f"sheet {name!r} is damaged or oddly written: {remedy}") from error


def _chosen(book: "ExcelReader", wanted: str) -> tuple[str, list[str]]:
    """The sheet to read, and the others that a user may have meant."""
    names = book.sheet_names
    if wanted:
        places = {str(place): name for place, name in enumerate(names, 1)}
        if found := (places | {name.casefold(): name for name in names}).get(wanted.casefold()):
            return found, []
        raise LookupError(f"it has no sheet {wanted!r}, only {', '.join(map(repr, names))}")
    is_notes = {}
    for name in names:
        try:
            sheet = _load(book, name, "float", _SAMPLE_ROWS)
        except LookupError:
            # It may hold the table, so it is not passed over. It is an error only if it is chosen.
            is_notes[name] = False
        else:
            if sheet.width and sheet.visible == "visible":
                is_notes[name] = _is_notes(sheet)
    if not is_notes:
        raise LookupError("its visible sheets are empty")
    first = min(is_notes, key=is_notes.__getitem__)
    return first, [name for name in is_notes if name != first]


def _is_notes(sheet: "ExcelSheet") -> bool:
    """Whether it is one column without a number, as a cover sheet is."""
    return sheet.width == 1 and not len(sheet.to_arrow().column(0).drop_null())


def _columns(book: "ExcelReader", name: str) -> list[list[_Cell]]:
    """fastexcel gives a column one type, and no single type tells all that its cells hold."""
    sheet = _load(book, name, "string")
    if sheet.height * sheet.width > MAX_CELLS:
        raise LookupError(f"sheet {name!r} spans over {MAX_CELLS:,} cells, which is the limit")
    text, errors = sheet.to_arrow_with_errors()
    floats, truths = (_load(book, name, kind).to_arrow() for kind in ("float", "boolean"))
    columns = [
        list(map(_cell, *(column.to_pylist() for column in views)))
        for views in zip(text.columns, floats.columns, truths.columns, strict=True)
    ]
    for error in errors.errors if errors else ():
        if kind := re.search(r"Error\((\w+)\)", error.detail):
            row, column = error.offset_position
            columns[column][row] = _ERRORS.get(kind[1], "#VALUE!")
    return columns


def _cell(text: str | None, number: float | None, truth: bool | None) -> _Cell:
    """As text, a number has only nine decimals. As a float, the text 00501 is 501, and no truth."""
    if truth is None or text in _TRUTHS:
        return text and _MIDNIGHT.sub("", text)
    return number


def _decimal_mark(columns: list[list[_Cell]]) -> str | None:
    """The mark of the numbers that were stored as text, which the others must then have too."""
    cells = [cell for column in columns for cell in column]
    if any(isinstance(cell, str) and _DECIMAL_COMMA.fullmatch(cell) for cell in cells):
        return ","
    return "." if any(isinstance(cell, float) and cell % 1 for cell in cells) else None


def _spelled(cell: _Cell, decimal: str) -> str | None:
    return repr(cell).removesuffix(".0").replace(".", decimal) if isinstance(cell, float) else cell


def main(path: str, wanted: str, decimal: str | None) -> None:
    import fastexcel

    try:
        # Given a path, fastexcel would go by its suffix.
        book = fastexcel.read_excel(Path(path).read_bytes())
        name, others = _chosen(book, wanted)
        columns = _columns(book, name)
    except LookupError as error:
        print(json.dumps({"error": str(error)}))
        return
    except fastexcel.FastExcelError:
        print(json.dumps({"error": "it is a damaged workbook, or needs a password"}))
        return
    decimal = decimal or _decimal_mark(columns)
    print(json.dumps({"sheet": name, "others": others, "decimal": decimal}))
    writer, has_begun = csv.writer(sys.stdout), False
    for cells in zip(*columns, strict=True):
        row = [_spelled(cell, decimal or ".") for cell in cells]
        # The margin above a table is not rows of missing values. Its lines keep the numbering.
        has_begun = has_begun or any(row)
        writer.writerow(row if has_begun else ())


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
    main(*sys.argv[1:])
