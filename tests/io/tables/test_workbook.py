"""A sheet gives what the same table gives as CSV."""

import csv
import datetime
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xlsxwriter

from mixtura import open_table

# Excel keeps 16 digits.
VALUES = np.random.default_rng(0).normal(size=(30, 3)) * [1e-12, 1, 1e20]
VALUES = np.vectorize(lambda value: float(f"{value:.15g}"))(VALUES)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, corner=(0, 0), **sheets):
    options = {"default_date_format": "yyyy-mm-dd", "strings_to_formulas": False}
    with xlsxwriter.Workbook(name, options) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows, corner[0]):
                sheet.write_row(number, corner[1], row)
                for column, cell in enumerate(row, corner[1]):
                    if str(cell).startswith("#"):
                        sheet.write_formula(number, column, "=1/0", None, cell)


def test_a_report_gives_its_table_with_every_digit():
    rows = [["Report"], [], ["name", "a", "b", "c"]]
    rows += [[f"s{i}", *row] for i, row in enumerate(VALUES)] + [["Total", *VALUES.sum(0)]]
    save("a.data", corner=(2, 1), Empty=[], Notes=[["Made by"], ["me"]], Data=rows)
    with pytest.warns(UserWarning, match="a.data") as caught:
        found = open_table("a.data", exclude=["name"]).collect()[0]
    np.testing.assert_array_equal(found, VALUES)
    notes = " ".join(str(each.message) for each in caught)
    assert all(part in notes for part in ("read sheet 'Data'", "'Notes'", "line 3,", "line 36,"))


def test_the_commands_take_a_sheet_and_copy_its_other_cells(cli):
    day = datetime.date(2024, 1, 31)
    rows = [["zip", "day", "note", "x", "y"]]
    rows += [["00501", day, "=A1", x, x**2] for x in VALUES[:, 1].round(3).tolist()]
    rows[3][3], rows[5][4] = None, "#N/A"
    save("a.xlsx", Other=[["q"], [1]], Sales=rows)
    with open("a.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    fit = "-k", 1, "--columns", "x,y", "-o", "m.mixtura"
    assert cli("fit", "a.xlsx", "--sheet", "sales", *fit).out == cli("fit", "a.csv", *fit).out != ""
    lines = cli("impute", "m.mixtura", "a.xlsx", "--sheet", "sales").out.splitlines()
    assert len(lines) == len(rows)
    assert all(line.startswith("00501,2024-01-31,'=A1,") for line in lines[1:])
    assert np.isfinite(np.loadtxt(lines[1:], delimiter=",", usecols=(3, 4))).all()
    assert "no sheet '3', only 'Other', 'Sales'" in cli("fit", "a.xlsx", "--sheet", 3, *fit).err


def test_gaps_in_one_column_are_rows_and_a_changed_file_is_read_again():
    for last in (3.5, 4.25):
        save("a.xlsx", corner=(3, 0), A=[[1], [None], [last]])
        found = open_table("a.xlsx", sheet="1").collect()[0]
        np.testing.assert_array_equal(found[:, 0], [1, np.nan, last])


def test_numbers_as_text_stand_beside_true_ones():
    save("a.xlsx", A=[["x", "y", "z"], ["1,71", "6.341", 1.234], ["1,5", "5.878,7", 2.0]])
    assert open_table("a.xlsx").collect()[0].tolist() == [[1.71, 6341, 1.234], [1.5, 5878.7, 2]]


def test_a_formula_s_error_is_not_taken_for_a_gap():
    save("a.xlsx", A=[["x", "y"], [1, 2], [3, "#DIV/0!"], [5, 7]])
    with pytest.raises(ValueError, match="line 3, column 'y': '#DIV/0!' is not a number"):
        open_table("a.xlsx").collect()


def test_what_cannot_be_read_is_refused(monkeypatch):
    with xlsxwriter.Workbook("far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    data = Path("far.xlsx").read_bytes()
    for content in (data[: len(data) // 2], b"\xd0\xcf\x11\xe0" + bytes(600)):
        Path("bad.xlsx").write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            open_table("bad.xlsx")
    if Path("/proc").is_dir():  # Linux refuses the half terabyte at once.
        with pytest.raises(ValueError, match="too many cells"):
            open_table("far.xlsx")
    monkeypatch.setattr("mixtura._extras.installed", lambda module: False)
    with pytest.raises(ImportError, match=r"pip install 'mixtura\[excel\]'"):
        open_table("far.xlsx")
    monkeypatch.setattr("mixtura.io.tables.workbook._MOST_UNPACKED_BYTES", 100)
    with pytest.raises(ValueError, match="the limit"):
        open_table("far.xlsx")


def test_a_sheet_that_cannot_be_read_is_named_and_spoils_no_other():
    save("whole.xlsx", Good=[["x", "y"], [1.5, 2], [3, 5]], Bad=[["z"], [41]])
    # R's openxlsx has written such padded numbers.
    with zipfile.ZipFile("whole.xlsx") as whole, zipfile.ZipFile("a.xlsx", "w") as padded:
        for name in whole.namelist():
            padded.writestr(name, whole.read(name).replace(b"><v>41<", b' t="n"><v> 41<'))
    with pytest.warns(UserWarning, match="read sheet 'Good'; set the sheet option for 'Bad'"):
        assert open_table("a.xlsx").collect()[0].tolist() == [[1.5, 2], [3, 5]]
    with pytest.raises(ValueError, match="sheet 'Bad' is damaged"):
        open_table("a.xlsx", sheet="Bad").collect()
