"""The imputer."""

import numpy as np
import pandas as pd
import pytest

from mixtura import MixtureImputer


@pytest.mark.parametrize("seed", range(3))
def test_it_follows_a_curve_that_no_line_can(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, 1500)
    whole = np.c_[x, np.abs(x) + rng.normal(0, 0.1, len(x))]
    gaps = rng.random(whole.shape) < [0, 0.3]
    found = MixtureImputer(random_state=seed).fit_transform(np.where(gaps, np.nan, whole))
    np.testing.assert_array_equal(found[~gaps], whole[~gaps])
    assert np.sqrt(np.mean((found - whole)[gaps] ** 2)) < 0.12


def test_a_frame_comes_back_without_its_column_of_weights():
    frame = pd.DataFrame({"a": [1, 2, 4, np.nan], "w": [1, 1, 2, 1]}, index=list("pqrs"))
    model = MixtureImputer(1, covariance_type="diag").set_output(transform="pandas")
    expected = frame[["a"]].fillna(2.75)
    pd.testing.assert_frame_equal(model.fit_transform(frame, sample_weight="w"), expected)
