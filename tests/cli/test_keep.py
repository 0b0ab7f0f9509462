"""Joining results back to their rows with --keep."""

import csv
import io
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import blobs
from pyarrow import parquet

import mixtura as mx

X = blobs()[0][::25]
FRAME = pd.DataFrame(X, columns=["x", "y"])
IDS = ["007", "1e5", "NA", "a, b", 'say "hi"', "two\nlines", "é ", " é", "9007199254740993", "-1.5"]
IDS += [f"id{i}" for i in range(len(X) - len(IDS))]


@pytest.fixture(scope="module")
def fitted():
    return mx.GaussianMixture(3, random_state=0).fit(FRAME)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, fitted):
    monkeypatch.chdir(tmp_path)
    fitted.save("model")


def columns(text):
    header, *rows = csv.reader(io.StringIO(text))
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("ending", ["", "\n# the end\n"])
def test_text_stays_as_it_was_written(cli, tmp_path, fitted, monkeypatch, ending):
    monkeypatch.setattr("mixtura.io.tables.reader.CHUNK_CELLS", 7)
    frame = FRAME.assign(id=IDS)
    (tmp_path / "t.csv").write_text(frame.to_csv(index=False, quoting=csv.QUOTE_ALL) + ending)
    found = columns(cli("predict", "model", "t.csv", "--keep", "id,x").out)
    assert list(found) == ["id", "x", "component"]
    assert found["id"] == IDS
    assert list(map(float, found["x"])) == list(frame["x"])
    assert list(map(int, found["component"])) == list(fitted.predict(frame[["x", "y"]]))


def test_parquet_keeps_its_types_and_its_index(cli):
    extra = {"big": 2**60 + np.arange(len(X)), "day": date(2024, 1, 31), "kind": "a"}
    frame = FRAME.assign(id=IDS, **extra).astype({"kind": "category"})
    frame.set_index("id").to_parquet("t.parquet")
    cli("predict", "model", "t.parquet", "--keep", "id,big", "--keep", "day,kind", "-o", "o.pq")
    found = parquet.read_table("o.pq").drop_columns("component").to_pydict()
    assert found == frame[["id", *extra]].to_dict("list")


def test_a_kept_cell_cannot_become_a_formula(cli):
    cells = ["=1+1", "@A1", "+A1", "-A1", " =1", "\t=1", "a;=1", "-1.5", "+49", "-"]
    FRAME[: len(cells)].assign(id=cells).to_parquet("t.parquet")
    text = cli("predict", "model", "t.parquet", "--keep", "id").out
    assert columns(text)["id"] == ["'" + cell for cell in cells[:6]] + cells[6:]
    assert '\n"a;=1",' in text
    cli("predict", "model", "t.parquet", "--keep", "id", "-o", "o.parquet")
    assert list(pd.read_parquet("o.parquet")["id"]) == cells


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_partition_columns_join_labels_to_rows(cli, fitted, library):
    groups = (["a b/c", "10", "9", None] * len(X))[: len(X)]
    frame = FRAME.assign(id=range(len(X)), group=groups, year=2020 + np.arange(len(X)) % 3)
    if library == "pandas":
        frame.to_parquet("hive", partition_cols=["year", "group"])
    else:
        pl.from_pandas(frame).write_parquet("hive", partition_by=["year", "group"])
    cli("predict", "model", "hive", "--keep", "group,id,year", "-o", "o.parquet")
    found = parquet.read_table("o.parquet").sort_by("id").to_pydict()
    assert found["group"] == groups
    assert list(map(int, found["year"])) == list(frame["year"])
    assert found["component"] == list(fitted.predict(FRAME))
    rows = mx.open_table("hive", columns=["year", "id"]).collect()[0]
    np.testing.assert_array_equal(rows[:, 0], 2020 + rows[:, 1] % 3)


def test_a_partition_is_no_feature_unless_named(tmp_path):
    FRAME.assign(year=2024, site="a").to_parquet("hive", partition_cols=["year", "site"])
    assert mx.open_table("hive").names == ("x", "y")
    with pytest.raises(ValueError, match="column 'site' the text 'a'"):
        mx.open_table("hive", columns=["x", "site"]).collect()


def test_files_that_differ_in_a_kept_type_give_text(cli):
    FRAME[:2].assign(id=[1, 2]).to_parquet("a.parquet")
    FRAME[:2].assign(id=["03", "04"]).to_csv("b.csv", index=False)
    cli("predict", "model", "a.parquet", "b.csv", "--keep", "id", "-o", "o.parquet")
    assert list(pd.read_parquet("o.parquet")["id"]) == ["1", "2", "03", "04"]


def test_a_list_is_kept_only_in_parquet(cli):
    parquet.write_table(pa.table({"x": [1.0], "y": [2.0], "tags": [[1, 2]]}), "t.parquet")
    result = cli("predict", "model", "t.parquet", "--keep", "tags")
    assert (result.status, result.out) == (1, "")
    assert "'tags'" in result.err
    cli("predict", "model", "t.parquet", "--keep", "tags", "-o", "o.parquet")
    assert parquet.read_table("o.parquet")["tags"].to_pylist() == [[1, 2]]


@pytest.mark.parametrize("name", ["t.csv", "t.npy"])
def test_a_kept_column_is_no_feature_of_a_model_without_names(cli, fitted, name):
    fitted.mixture_.save("bare")
    rows = np.column_stack([np.arange(len(X)), X])
    np.save("t.npy", rows)
    np.savetxt("t.csv", rows, delimiter=",")
    found = columns(cli("predict", "bare", name, "--keep", 1).out)
    assert list(map(float, found["1"])) == list(range(len(X)))
    assert list(map(int, found["component"])) == list(fitted.predict(FRAME))


def test_the_results_keep_their_names_in_a_clash(cli):
    FRAME.assign(component="old").to_csv("t.csv", index=False)
    found = columns(cli("predict", "model", "t.csv", "--keep", "component").out)
    assert (set(found["component.1"]), set(found["component"])) == ({"old"}, {"0", "1", "2"})


def test_score_writes_each_row_and_the_same_totals(cli, fitted):
    FRAME.assign(id=IDS).to_parquet("t.parquet")
    totals = cli("score", "model", "t.parquet").out
    result = cli("score", "model", "t.parquet", "--keep", "id")
    found = columns(result.out)
    assert (found["id"], result.err) == (IDS, totals)
    np.testing.assert_allclose(np.float64(found["log_density"]), fitted.score_samples(FRAME))
    assert cli("score", "model", "t.parquet", "-o", "o.npy").out == totals
    np.testing.assert_allclose(np.load("o.npy")[:, 0], fitted.score_samples(FRAME))
