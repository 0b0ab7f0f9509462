"""A row with nothing in it is still a row, so that results line up with the input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from small_tables import read

from mixtura import open_table

NAN = np.nan


def gappy(width):
    rows = np.random.default_rng(0).normal(size=(40, width)).round(4)
    rows[[0, 1, 7, *range(20, 30), 38]] = NAN
    return rows


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("block", [1, 30, 10_000])
@pytest.mark.parametrize(
    "options",
    [{}, {"header": False}, {"index": True}, {"sep": "\t"}, {"sep": ";"}, {"quoting": 1}],
    ids=str,
)
@pytest.mark.parametrize("width", [1, 3])
def test_the_rows_that_pandas_wrote(write, monkeypatch, width, options, block):
    monkeypatch.setattr("mixtura.io.tables.text._SAMPLE_LINES", 12)
    monkeypatch.setattr("mixtura.io.tables.text._BLOCK", block)
    frame = pd.DataFrame(gappy(width)).add_prefix("c")
    path = write(frame.to_csv(**{"index": False} | options))
    np.testing.assert_array_equal(read(path)[1], frame)


def test_polars_gives_the_same_rows_in_csv_and_parquet(tmp_path):
    frame = pl.DataFrame(gappy(3), nan_to_null=True)
    frame.write_csv(tmp_path / "t.csv")
    frame.write_parquet(tmp_path / "t.parquet")
    for name in ("t.csv", "t.parquet"):
        np.testing.assert_array_equal(read(tmp_path / name)[1], gappy(3))


def test_a_blank_line_in_one_column_is_skipped_with_a_warning(write):
    with pytest.warns(UserWarning, match="blank lines, such as 3: write NA"):
        assert read(write("height in cm\n170\n\n181\n"))[1].tolist() == [[170], [181]]


def test_only_the_last_file_has_padding(write):
    texts = ["x,y\n,\nNA,\n", "x,y\n1,2\n,\n", "x,y\n,\n", "x,y\n3,4\n,\n"]
    with pytest.warns(UserWarning, match=r"3\.csv: skipped 1 empty row below"):
        rows = read([write(text, f"{i}.csv") for i, text in enumerate(texts)])[1]
    np.testing.assert_array_equal(rows[:, 0], [NAN, NAN, 1, NAN, NAN, 3])


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize("ending", [",\nTotal,6\n,\n", ",\nSource: a survey,\n,\n"])
def test_empty_rows_around_titles_and_notes_are_not_data(write, ending):
    for header in ("x,y\n", ""):
        path = write(f"Results,\n,\n{header}1,2\n,\n3,4\n{ending}")
        np.testing.assert_array_equal(read(path)[1], [[1, 2], [NAN, NAN], [3, 4]])


def test_a_row_with_only_an_identifier(write):
    rows = read(write("id,x,y\n#1,1,2\n#2,,\nc,,\n#4,3,4\n"), exclude=["id"])[1]
    np.testing.assert_array_equal(rows[:, 0], [1, NAN, NAN, 3])


def test_an_empty_row_has_no_weight(write):
    [(rows, weights)] = open_table(write("x,w\n1,2\n,\n3,4\n"), weights="w")
    np.testing.assert_array_equal([rows[:, 0], weights], [[1, NAN, 3], [2, 0, 4]])
