"""``mixtura impute``."""

import io

import numpy as np
import pandas as pd
import pytest
from oracle import blobs

import mixtura as mx

WHOLE = pd.DataFrame(blobs()[0][::10], columns=["x", "y"])
MODEL = mx.Mixture([0.4, 0.6], [[0, 0], [6, 3]], [[[1, 0.5], [0.5, 1]]] * 2)
GAPPY = WHOLE.mask(np.random.default_rng(0).random(WHOLE.shape) < 0.2)
TABLE = GAPPY.assign(id=[f"{i:03d}" for i in range(len(GAPPY))], note=None)[
    ["y", "id", "x", "note"]
]
TABLE.loc[3, "note"] = "a, b"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    TABLE.to_parquet("t.parquet")


@pytest.mark.parametrize("kind", [mx.GaussianMixture, mx.MixtureImputer])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_the_table_comes_back_whole(cli, kind, name):
    (model := kind(3, random_state=0).fit(GAPPY)).save("model")
    expected = TABLE.copy()
    expected[["x", "y"]] = model.mixture_.impute(GAPPY)
    result = cli("impute", "model", name)
    assert result.err.endswith(f"filled {GAPPY.isna().sum().sum()} cells\n")
    assert cli("impute", "model", name, "-o", "o.parquet").status == 0
    for found in (
        pd.read_csv(io.StringIO(result.out), dtype={"id": str}),
        pd.read_parquet("o.parquet"),
    ):
        assert list(found) == list(TABLE)
        np.testing.assert_allclose(found[["x", "y"]], expected[["x", "y"]], 1e-12)
        assert found["id"].tolist() == TABLE["id"].tolist()
        assert found["note"].dropna().to_dict() == {3: "a, b"}


def test_columns_without_names_are_matched_by_position(cli):
    MODEL.save("model")
    np.save("t.npy", GAPPY)
    assert cli("impute", "model", "t.npy", "-o", "o.npy").status == 0
    np.testing.assert_allclose(np.load("o.npy"), MODEL.impute(GAPPY))
    found = pd.read_csv(io.StringIO(cli("impute", "model", "t.csv", "--columns", "x,y").out))
    np.testing.assert_allclose(found[["x", "y"]], MODEL.impute(GAPPY))


@pytest.mark.parametrize("text", ["1,\n0.5,2\n", "x1,x2,,\n1,,,\n0.5,2,,\n"])
def test_the_output_has_a_header_and_no_padding(cli, tmp_path, text):
    mx.Mixture([1], [[0, 7]], [1]).save("model")
    (tmp_path / "t.csv").write_text(text)
    assert cli("impute", "model", "t.csv").out == "x1,x2\n1,7\n0.5,2\n"


def test_an_input_is_not_replaced(cli):
    MODEL.save("model")
    result = cli("impute", "model", "t.parquet", "-o", "t.parquet")
    assert (result.status, "is an input" in result.err) == (1, True)
