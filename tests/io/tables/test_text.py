"""Delimited text, as people save it."""

import bz2
import gzip
import lzma
import warnings

import numpy as np
import pandas as pd
import pytest
from small_tables import CLEAN, GERMAN, ROWS, read

SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "   x \t y\n 1.5  -2000.25\n-3.25 4 \n0.125   1234567.5\n",
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("4\n", "4\n\n  \n") + "\n\n",
    "padded": CLEAN.replace(",", " , "),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
    "quoted decimal commas": 'x,y\n"1,5","-2000,25"\n"-3,25",4\n"0,125","1234567,5"\n',
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter on rows only": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "sep line": "sep=;\n" + GERMAN,
    "comments": "# Made on 2024-01-01, at 12\n" + CLEAN.replace("4\n", "4\n#9,9\n# checked\n"),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "pandas' index": ",x,y\n0,1.5,-2000.25\n1,-3.25,4\n2,0.125,1234567.5\n",
    "R's row names": '"x" "y"\n"1" 1.5 -2000.25\n"2" -3.25 4\n"3" 0.125 1234567.5\n',
    "joined files": CLEAN.replace("4\n", "4\n\ufeffx,y\n"),
    "thousands": 'x,y\n1.5,"-2,000.25"\n-3.25,4\n0.125,"1,234,567.5"\n',
    "German thousands": "x;y\n1,5;-2.000,25\n-3,25;4\n0,125;1.234.567,5\n",
    "French thousands": "x;y\n1,5;-2\u202f000,25\n\u22123,25;4\n0,125;1\xa0234\xa0567,5\n",
    "accounts": 'x,y\n150%,"($2,000.25)"\n3.25-,$4\n12.5%,1.2345675E+06\n',
    "accounting": 'x,y\n" $1.50 "," $(2,000.25)"\n" $ (3.25)",$   4\n0.125,1234567.5\n',
    "padded quotes": 'x, y\n1.5, "-2,000.25"\n-3.25, "4"\n0.125, 1234567.5\n',
    "gzip": gzip.compress(GERMAN.encode("utf-8-sig")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}
WITH_A_NOTE = {
    "title": ("Results 2024\n" + CLEAN, "skipped line 1, above"),
    "padded title": ("Results;\n;\n" + GERMAN, "skipped line 1, above"),
    "details": ("Author:,Ada\nYear:,2024\n" + CLEAN, "skipped lines 1 to 2"),
    "units": (CLEAN.replace("y\n", "y\nmm,[kg]\n"), "line 2, taken as the columns' units"),
    "no units": (CLEAN.replace("y\n", "y\n-,-\n"), "line 2, taken as the columns' units"),
    "one unit": (CLEAN.replace("y\n", "y\n-,1/s\n"), "line 2, taken as the columns' units"),
    "long dashes": (GERMAN.replace("y\n", "y\n\u2014;\n"), "line 2, taken as the columns' units"),
    "a rule": (CLEAN.replace("y\n", "y\n---,---\n"), "line 2, taken as the columns' units"),
    "padding": (CLEAN + ",\n\n,\n", "skipped 2 empty rows below the table"),
    "groups": ("Values,Values\n" + CLEAN, "skipped line 1, above"),
    "totals": (CLEAN + "Total,1232571.25\n", "line 5, taken as a row of totals"),
    "footnote": (CLEAN + "\nSource: a survey\n", "notes below the table, from line 6"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", SAME_AS_CLEAN)
def test_text_as_people_save_it(write, case):
    names, rows = read(write(SAME_AS_CLEAN[case]))
    assert names == ("x", "y")
    np.testing.assert_array_equal(rows, ROWS)


@pytest.mark.parametrize("case", WITH_A_NOTE)
def test_lines_that_are_not_data_are_reported(write, case):
    text, note = WITH_A_NOTE[case]
    with pytest.warns(UserWarning, match=note):
        names, rows = read(write(text))
    assert names == ("x", "y")
    np.testing.assert_array_equal(rows, ROWS)


@pytest.mark.parametrize("text", [CLEAN, GERMAN, CLEAN.replace(",", " ")])
def test_no_header(write, text):
    path = write(text.split("\n", 1)[1])
    names, rows = read(path)
    assert names is None
    np.testing.assert_array_equal(rows, ROWS)
    np.testing.assert_array_equal(read(path, columns=["2"])[1], ROWS[:, 1:])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1,5\n2,25\n", [[1.5], [2.25]]),
        ("1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("1,234\n2,345\n", [[1, 234], [2, 345]]),
        ("height in cm\n170\n181\n\n", [[170], [181]]),
        ("1.234\t5.678\n", [[1.234, 5.678]]),
        ("NA,NA\n1,2\n", [[np.nan, np.nan], [1, 2]]),
        ("x,y\n1,NA\n,2\nn/a,?\n", [[1, np.nan], [np.nan, 2], [np.nan, np.nan]]),
        ("x,ok\n1,TRUE\n2,False\n", [[1, 1], [2, 0]]),
        ("x,y\n $-   ,$2\n- €,-\n", [[0, 2], [0, np.nan]]),
        ("PAR1,PAR2\n1,2\n", [[1, 2]]),
    ],
)
def test_small_tables(write, text, expected):
    np.testing.assert_array_equal(read(write(text))[1], expected)


@pytest.mark.parametrize("delimiter", "\t;,")
def test_blanks_in_text_are_not_delimiters(write, delimiter):
    text = "site,weight kg\nSite 100,1.5\nSite 200,2.5\n".replace(",", delimiter)
    assert read(write(text), exclude=["site"])[1].tolist() == [[1.5], [2.5]]


def test_numbers_as_names(write):
    path = write(pd.DataFrame(ROWS).to_csv(index=False))
    with pytest.warns(UserWarning, match="numbers on line 1 as column names"):
        np.testing.assert_array_equal(read(path)[1], ROWS)
    assert len(read(path, header=False)[1]) == 4
    assert read(write("400,450\n1,2\n"), header=True)[0] == ("400", "450")


@pytest.mark.parametrize(("delimiter", "late"), [(",", "0.5"), (";", "0,5"), (";", "0.5")])
def test_a_decimal_after_100_000_integers(write, monkeypatch, delimiter, late):
    monkeypatch.setattr("mixtura.io.tables.text._BLOCK", 1 << 16)
    lines = [f"x{delimiter}y", *(f"{i}{delimiter}7" for i in range(100_000)), f"{late}{delimiter}7"]
    rows = read(write("\n".join(lines)))[1]
    np.testing.assert_array_equal(rows[:, 0], [*range(100_000), 0.5])


def test_quotes_and_line_breaks_in_text_at_any_block_size(write, monkeypatch):
    monkeypatch.setattr("mixtura.io.tables.text._SAMPLE_LINES", 12)
    notes = ['"two\nlines, 3"', "plain", '"a ""b"""', "#4"] * 10
    path = write("note,x\n" + "".join(f"{note},{i}.5\n" for i, note in enumerate(notes)))
    for block in (1, 7, 50, 1000):
        monkeypatch.setattr("mixtura.io.tables.text._BLOCK", block)
        np.testing.assert_array_equal(read(path, columns=["x"])[1][:, 0], np.arange(40) + 0.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("x,y\n", "no rows of data"),
        ("a,b\nc,d\ne,f\ng,h\n", "no column is left"),
        (CLEAN + "1,about 2\n", "line 5, column 'y': 'about 2' is not a number"),
        (CLEAN.replace("1.5", "oops"), "line 2, column 'x': 'oops' is not a number"),
        (CLEAN + "#DIV/0!,2\n", "line 5, column 'x': '#DIV/0!'"),
        (CLEAN + "1,inf\n", "line 5, column 'y': 'inf' is not a finite number"),
        (CLEAN + "1,2,3\n", "line 5 has 3 cells, and the table has 2"),
        (CLEAN + "1", "line 5 has 1 cells"),
        (CLEAN + "oops\n1,2\n", "line 5 is not a row of the table"),
        (CLEAN + '1,"2\n3,4\n', "line 5 has an unclosed quote"),
        ('id,x\na,1\n"b,2\nc,3\n"d",4\n', "line 3 has an unclosed quote"),
        ('id,x\n"a\nb",1\n\nc,oops\nd,2\n', "line 5, column 'x': 'oops'"),
        (GERMAN + "1.5;2\n", "line 5, column 'x': '1.5' lacks the file's decimal mark"),
        ("x;y\n1.234;5.678\n", "'1.234' may hold a decimal mark or a thousands separator"),
        ('x,y\n"1,234",5\n', "'1,234' may hold"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged or cut short"),
        (b"PK\x03\x04" + bytes(30), "workbook"),
        (bytes(range(256)), "it is not text"),
        (b"PAR1\x15" + bytes(100), "damaged"),
        (b"\x93NUMPY\x01\x00\x04\x00{{{{", "damaged NumPy file"),
        ("1," * 30_000 + "1\n", "30,001 columns, and the limit is 20,000"),
        (gzip.compress(b"1" * 5_000_000, mtime=0), "a line of more than 1,048,576 characters"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_named_with_the_cause(write, content, message):
    with pytest.raises(ValueError, match=r"table\.csv") as caught:
        read(write(content), exclude=["id"] * (content[:2] == "id"))
    assert message in str(caught.value)


def test_options_settle_what_is_ambiguous(write):
    path = write("x;y\n1.234;-999\n2.500;gone\n3.000;7\n")
    rows = read(path, decimal=",", missing=["-999.0", "gone"])[1]
    np.testing.assert_array_equal(rows, [[1234, np.nan], [2500, np.nan], [3000, 7]])
    assert read(path, decimal=".", columns=["x"])[1][0, 0] == 1.234
    np.testing.assert_array_equal(read(write("a:b\n1:2\n"), delimiter=":")[1], [[1, 2]])


@pytest.mark.parametrize("before", [0, 5000])
def test_a_legacy_encoding_is_named(write, before):
    path = write(("x;y\n" + "1,5;2\n" * before + "1\xa0234,50 €;2\n").encode("cp1252"))
    with pytest.raises(ValueError, match=r"table\.csv.*not text in utf-8.*--encoding cp1252"):
        read(path)
    assert read(path, encoding="cp1252")[1][-1].tolist() == [1234.5, 2]


def test_dashes_are_missing_where_other_rows_use_them_so(write):
    with pytest.warns(UserWarning, match="dashes on line 2 as missing"):
        rows = read(write("x,y\n-,-\n1,-\n2,3\n"))[1]
    np.testing.assert_array_equal(rows, [[np.nan, np.nan], [1, np.nan], [2, 3]])


def test_a_category_called_total_is_kept(write):
    with warnings.catch_warnings(action="error"):
        rows = read(write("group,x\nTotal,1\nmen,2\nTotal,3\n"), columns=["x"])[1]
    assert rows[:, 0].tolist() == [1, 2, 3]
