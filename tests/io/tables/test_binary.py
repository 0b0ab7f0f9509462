"""Parquet and NumPy files."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from small_tables import ROWS, read

from mixtura import open_table
from mixtura.io.tables import binary


def test_parquet_types_nulls_and_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(binary, "SPAN_CELLS", 8)
    columns = {
        "big": [2**60 + 1, None, 3, 4, 5],
        "money": [Decimal("1.25")] * 5,
        "flag": [True, False, None, True, True],
        "coded": pa.array([7, 7, 8, 8, 7]).dictionary_encode(),
    }
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=1)
    table = open_table(tmp_path / "t.parquet")
    assert (table.n_rows, len(table.shards())) == (5, 3)
    expected = [[2.0**60, np.nan, 3, 4, 5], [1.25] * 5, [1, 0, np.nan, 1, 1], [7, 7, 8, 8, 7]]
    np.testing.assert_array_equal(table.collect()[0].T, expected)


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<i2"])
def test_numpy_files(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(binary, "SPAN_CELLS", 8)
    array = np.arange(30).reshape(10, 3).astype(dtype)
    records = np.rec.fromarrays(array.T, names="a,b,c")
    for saved, expected in [(np.asfortranarray(array), array), (array[:, 0], array[:, :1])]:
        np.save(tmp_path / "t.npy", saved)
        rows = read(tmp_path / "t.npy")[1]
        assert rows.dtype == (np.float32 if dtype == "<f4" else np.float64)
        np.testing.assert_array_equal(rows, expected)
    np.save(tmp_path / "t.npy", records)
    np.testing.assert_array_equal(read(tmp_path / "t.npy", columns=["c", "a"])[1], array[:, [2, 0]])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.array([{}, {}]), "holds objects"),
        (np.array([[1, 2], [3, np.inf]]), "row 2, column '2' is infinite"),
        (np.ones((2, 2), complex), "complex"),
    ],
)
def test_bad_numpy_files(tmp_path, array, message):
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(ValueError, match=rf"t\.npy.*{message}"):
        read(tmp_path / "t.npy")


@pytest.mark.parametrize("index", [["id"], ["id", "who"], ["who", None]])
def test_a_pandas_index_is_left_out_unless_asked_for(tmp_path, index):
    labels = pd.MultiIndex.from_arrays([[7, 9, 4], ["a", "b", "c"]][: len(index)], names=index)
    pd.DataFrame(ROWS, labels, ["x", "y"]).to_parquet(path := tmp_path / "t.parquet")
    names, rows = read(path)
    assert (names, rows.tolist()) == (("x", "y"), ROWS.tolist())
    assert read(path, columns=index[:1])[1][:, 0].tolist() == [7, 9, 4]


def test_a_column_named_as_a_range_index_is_a_feature(tmp_path):
    frame = pd.DataFrame(ROWS, pd.RangeIndex(3, name="x"), ["x", "y"])
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert read(path)[0] == ("x", "y")


@pytest.mark.parametrize(
    ("other", "expected"),
    [("int16", "float32"), ("bool", "float32"), ("int32", "float64"), ("float64", "float64")],
)
def test_a_short_column_does_not_widen_float32_ones(tmp_path, other, expected):
    columns = {"a": np.float32([0.1, 0.7, 0.2]), "b": np.array([1, 0, 1], other)}
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    rows = read(tmp_path / "t.parquet")[1]
    assert rows.dtype == expected == np.result_type("float32", other)
    np.testing.assert_array_equal(rows, np.column_stack(list(columns.values())))
