"""``mixtura impute``."""

import gzip
import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from oracle import blobs
from pyarrow import parquet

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


@pytest.mark.parametrize("text", ["1,\n0.5,2\n", "x1\tx2\t\t\n1\t\t\t\n0.5\t2\t\t\n"])
def test_an_output_of_another_layout_has_a_header_and_no_padding(cli, tmp_path, text):
    mx.Mixture([1], [[0, 7]], [1]).save("model")
    (tmp_path / "t.csv").write_text(text)
    assert cli("impute", "model", "t.csv").out == "x1,x2\n1,7\n0.5,2\n"


def test_an_input_is_not_replaced(cli):
    MODEL.save("model")
    result = cli("impute", "model", "t.parquet", "-o", "t.parquet")
    assert (result.status, "is an input" in result.err) == (1, True)


def fills_with_7(*names):
    mx.Mixture([1], [[7.5] * len(names)], [1], feature_names=names).save("model")


@pytest.mark.parametrize(
    "text",
    [
        "id,zip,x\n1234567890123456789,00501,1.50\n1234567890123456790,00999,GAP\n",
        '\ufeff;id;zip;x;note\n0;1;2;1.000,50;+49 30\n1;3;4;GAP;"a;b"\n',
        'id,zip,x,note,note\n1e3,+2,$5,NA,=A1\n3,4,GAP,"say ""hi""",@ada\n',
    ],
)
@pytest.mark.parametrize("gap", ["", "NA", "-999"])
def test_only_the_gaps_of_text_change(cli, tmp_path, text, gap):
    fills_with_7("id", "zip", "x")
    (folder := tmp_path / "lr=0.1").mkdir()
    (folder / "t.csv").write_text(text.replace("GAP", gap))
    assert cli("impute", "model", "lr=0.1/t.csv", "--missing", -999, "-o", "o.csv").status == 0
    assert (tmp_path / "o.csv").read_text() == text.replace("GAP", "7,5" if ";" in text else "7.5")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_line_ends_titles_and_totals_stay_as_they_are(cli, tmp_path, end, name):
    fills_with_7("x", "y")
    lines = [
        *("Sales by shop", "", "shop,x,y,,", '"Mill\r\nLane, ""old""",GAP,20,,', "# shut in May"),
        *(
            ' "Quay", 30 ,GAP,,',
            ",GAP,GAP,,",
            '"Hill\nTop",50,60,,',
            "Total,80,80,,",
            "Source: tills",
        ),
    ]
    text = end.join(lines).encode()
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(text.replace(b"GAP", b"")))
    assert cli("impute", "model", name, "-o", "o.csv").status == 0
    assert (tmp_path / "o.csv").read_bytes() == text.replace(b"GAP", b"7.5")


def test_codes_in_text_stay_text_in_parquet(cli, tmp_path):
    fills_with_7("id", "zip", "x")
    (tmp_path / "t.csv").write_text("id,zip,x\n1234567890123456789,00501,1\n2,00999,\n")
    cli("impute", "model", "t.csv", "-o", "o.parquet")
    expected = {"id": ["1234567890123456789", "2"], "zip": ["00501", "00999"], "x": [1, 7.5]}
    assert pd.read_parquet("o.parquet").to_dict("list") == expected
    assert "floats would change" in cli("impute", "model", "t.csv", "-o", "o.npy").err


def typed(gap):
    """A frame with gaps, or with what should fill them."""
    return pd.DataFrame(
        {
            "whole": np.array([1, 2, 3], np.int8),
            "big": pd.array([2**60 + 1, 8 if gap else None, 3], "Int64"),
            "count": np.array([1, gap, 3]) if gap else pd.array([1, None, 3], "Int64"),
            "single": np.array([0.1, gap, 3], np.float32),
            "money": pd.array(
                [Decimal("0.10"), gap and Decimal(gap), 3], pd.ArrowDtype(pa.decimal128(5, 2))
            ),
            "kind": pd.Categorical(["a", None, "b"]),
        },
        pd.RangeIndex(100, 103, name="id"),
    )


def test_only_the_gaps_of_parquet_and_of_a_frame_change(cli):
    fills_with_7(*(names := ["whole", "big", "count", "single", "money"]))
    typed(None).to_parquet("t.parquet")
    assert cli("impute", "model", "t.parquet", "-o", "o.parquet").status == 0
    typed(7.5).to_parquet("expected.parquet")
    pd.testing.assert_frame_equal(
        *map(pd.read_parquet, ["o.parquet", "expected.parquet"]), check_exact=True
    )
    assert parquet.read_schema("o.parquet") == parquet.read_schema("expected.parquet")
    lines = cli("impute", "model", "t.parquet").out.splitlines()
    assert lines[1:3] == [f"1,{2**60 + 1},1,0.1,0.10,a,100", "2,7.5,7.5,7.5,7.5,,101"]
    model = mx.GaussianMixture(covariance_type="diag").fit(
        pd.DataFrame([[7.0] * 5, [8] * 5], columns=names)
    )
    pd.testing.assert_frame_equal(model.impute(typed(None)), typed(7.5), check_exact=True)
    assert model.impute(pa.table(typed(None))) == pa.table(typed(7.5))


def test_the_folders_within_a_table_are_its_columns(cli):
    fills_with_7("x", "y")
    GAPPY.assign(year=np.arange(len(GAPPY)) % 2).to_parquet("run=1/t", partition_cols=["year"])
    for paths in ["run=1/t"], ["run=1/t/*/*"], list(Path("run=1/t").glob("*/*")):
        assert cli("impute", "model", *paths).out.startswith("x,y,year\n")


def test_a_column_of_a_later_file_is_not_lost(cli):
    fills_with_7("x", "y")
    GAPPY.to_csv("first.csv", index=False)
    assert "'id', 'note', which would be lost" in cli("impute", "model", "first.csv", "t.csv").err
