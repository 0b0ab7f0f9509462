"""Frames of pandas, polars and Arrow, in and out."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import blobs

import mixtura as mx
from mixtura.core.schema import Roles
from mixtura.io.tables.frames import arrange, with_cells

BIG = [2**60 + 1, 2, 3]
TABLE = pa.table(
    {
        "whole": BIG,
        "count": [1, None, 3],
        "single": pa.array([0.25, np.nan, None], pa.float32()),
        "flag": [True, None, False],
    }
)
FILLED = {"whole": BIG, "count": [1, 0.5, 3], "single": [0.25, 0.5, 0.5], "flag": [1, 0.5, 0]}
KINDS = {
    "Arrow": lambda: TABLE,
    "polars": lambda: pl.from_arrow(TABLE),
    "lazy polars": lambda: pl.from_arrow(TABLE).lazy(),
    "pandas": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
}


def as_rows(data):
    return arrange(data, None, Roles())[1]


def halves(data):
    return np.nan_to_num(as_rows(data), nan=0.5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_completed_frame_has_its_own_type(kind):
    frame = KINDS[kind]()
    done = with_cells(frame, None, halves)
    assert type(done) is type(frame)
    table = pa.table(done.collect() if kind == "lazy polars" else done)
    assert table.to_pydict() == FILLED
    assert table.schema.types == [pa.int64(), pa.float64(), pa.float32(), pa.float64()]
    assert np.isnan(as_rows(frame)).sum() == 4


def test_a_pandas_frame_keeps_its_labels_and_an_array_stays_one():
    frame = pd.DataFrame([[1, np.nan], [np.nan, 2]], index=["a", "a"], columns=[7, 7])
    pd.testing.assert_frame_equal(with_cells(frame, None, halves), frame.fillna(0.5))
    assert with_cells(frame.to_numpy(), None, halves).tolist() == [[1, 0.5], [0.5, 2]]


@pytest.mark.filterwarnings("error")
def test_a_lazy_frame_is_read_as_its_result():
    frame = pl.DataFrame(blobs()[0], schema=["x", "y"]).with_columns(w=pl.lit(2))
    model = mx.GaussianMixture(3, random_state=0).fit(frame.lazy(), sample_weight="w")
    eager = mx.GaussianMixture(3, random_state=0).fit(frame, sample_weight="w")
    assert list(model.feature_names_in_) == ["x", "y"]
    np.testing.assert_allclose(model.means_, eager.means_)
    labels = eager.predict(frame.drop("w"))
    np.testing.assert_array_equal(model.predict(frame.lazy().select("y", "x")), labels)
    np.testing.assert_array_equal(model.predict([frame.lazy()] * 2), np.tile(labels, 2))
    assert mx.build_coreset(frame.lazy(), 50).feature_names == ("x", "y", "w")
    with pytest.raises(ValueError, match=r"'who' \(text\)"):
        mx.GaussianMixture().fit(frame.lazy().with_columns(who=pl.lit("Ada")))


def test_an_astropy_table_keeps_its_columns_and_units():
    table = pytest.importorskip("astropy.table")
    columns = {"who": ["a", "b"], "y": np.ma.array([1.0, 9], mask=[0, 1]), "x": [np.nan, 2]}
    model = mx.GaussianMixture(covariance_type="diag").fit(pd.DataFrame({"x": [3, 4], "y": [7, 8]}))
    for kind in table.Table, table.QTable:
        given = kind(columns, units={"x": "m"})
        done = model.impute(given)
        assert (type(done), done["x"].unit, np.isnan(given["x"][0])) == (kind, "m", True)
        assert done.as_array().tolist() == [("a", 1, 3.5), ("b", 7.5, 2)]
