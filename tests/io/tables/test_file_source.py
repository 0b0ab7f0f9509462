"""Finding files, and choosing and matching their columns."""

import gzip
import io
import os
import sys
import threading
from datetime import date
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from small_tables import CLEAN, GERMAN, ROWS, read

from mixtura import GaussianMixture, open_table
from mixtura.core import schema


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_library_names_text_and_date_columns(tmp_path, suffix):
    frame = pd.DataFrame({"who": ["a", "b"], "x": [1.5, 2], "day": [date(2024, 1, 2)] * 2})
    path = tmp_path / f"table.{suffix}"
    getattr(frame, f"to_{suffix}")(path)
    with pytest.raises(ValueError, match=r"not numeric.*'who'.*'day'"):
        GaussianMixture().fit(path)
    assert read(path, exclude=["who", "DAY"])[0] == ("x",)
    with pytest.raises(ValueError, match="'who'"):
        GaussianMixture().fit(open_table(path, columns=["who"]))


def test_many_files_are_ordered_and_matched_by_name(write, tmp_path):
    write("X ;more;y\n5;text;6\n", "part10.csv")
    write("y,x\n4,3\n", "part2.csv")
    write("x,y\n", "part3.csv")
    write("", "_SUCCESS")
    pd.DataFrame({"x": [1], "y": [2]}).to_parquet(tmp_path / "part1.parquet")
    for paths in (tmp_path, tmp_path / "part*"):
        np.testing.assert_array_equal(read(paths)[1], [[1, 2], [3, 4], [5, 6]])
    write("x,z\n1,2\n", "part4.csv")
    with pytest.raises(ValueError, match=r"part4\.csv: it has no column 'y'"):
        open_table(tmp_path)
    with pytest.raises(FileNotFoundError, match="other"):
        open_table(tmp_path / "other*")


def test_a_name_that_looks_like_a_pattern(write):
    np.testing.assert_array_equal(read(write(CLEAN, "data [2].csv"))[1], ROWS)


def test_a_weight_column(write):
    table = open_table(write("x,w,y\n1,2,3\n4,0,6\n"), weights="w")
    [(rows, weights)] = table
    assert (table.names, rows.tolist(), weights.tolist()) == (("x", "y"), [[1, 3], [4, 6]], [2, 0])
    for cell, fault in [("-1", "negative"), ("", "NaN")]:
        with pytest.raises(ValueError, match=rf"table\.csv: the weight of row 2 is {fault}"):
            read(write(f"x,w\n1,1\n2,{cell}\n"), weights="w")


def test_standard_input_is_read_once(monkeypatch):
    data = io.BufferedReader(io.BytesIO(gzip.compress(GERMAN.encode())))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(data))
    table = open_table("-")
    assert not table.rereadable
    np.testing.assert_array_equal(table.collect()[0], ROWS)
    assert not data.closed
    with pytest.raises(ValueError, match="read already"):
        table.collect()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    np.testing.assert_array_equal(read(pipe)[1], ROWS)


def test_matching_columns_takes_linear_time(write, monkeypatch):
    names = [f"c{j}" for j in range(2000)]
    row = "\n" + ",".join(map(str, range(len(names))))
    paths = [write(",".join(names) + row), write(",".join(names[::-1]).upper() + row, "other.csv")]
    monkeypatch.setattr(schema, "tidy_name", tidy := mock.Mock(wraps=schema.tidy_name))
    rows = read(paths)[1]
    np.testing.assert_array_equal(rows, [range(len(names)), range(len(names))[::-1]])
    assert tidy.call_count < 20 * len(names)
