"""Seeded tables, written by pandas in many styles."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mixtura as mx


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("round_trip") / "input"


@settings(max_examples=100)
@given(
    st.integers(0, 2**32),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", "."), (" ", ".")]),
    st.sampled_from(["%.6f", "%.17g", "%.8e"]),
    st.booleans(),
)
def test_what_pandas_writes_is_read_back(scratch, seed, marks, style, header):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=rng.integers((3, 2), (40, 6))) * 10.0 ** rng.integers(-2, 8)
    rows[2:][rng.random(rows[2:].shape) < 0.1] = np.nan
    frame = pd.DataFrame(rows).add_prefix("c")
    options = {"sep": marks[0], "decimal": marks[1], "float_format": style, "na_rep": "NA"}
    frame.to_csv(scratch, index=False, header=header, **options)
    table = mx.open_table(scratch)
    assert table.names == (tuple(frame) if header else None)
    np.testing.assert_allclose(table.collect()[0], rows, rtol=1e-7, atol=1e-6)
