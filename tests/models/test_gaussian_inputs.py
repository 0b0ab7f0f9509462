"""The kinds of table that users bring."""

import numpy as np
import pandas as pd
import pytest
from oracle import TYPES, blobs, is_right, start_of
from sklearn.exceptions import ConvergenceWarning

from mixtura import GaussianMixture

pytestmark = pytest.mark.filterwarnings("error")
X, LABELS = blobs()


def fitted(data, k=3, sample_weight=None, **parameters):
    model = GaussianMixture(k, **{"random_state": 0, **parameters})
    return model.fit(data, sample_weight=sample_weight)


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("moved", [X.astype(np.float32) + 1000, X + 1.7e9], ids=["32", "64"])
def test_an_offset_changes_nothing(moved, kind):
    plain, model = fitted(X, covariance_type=kind), fitted(moved, covariance_type=kind)
    np.testing.assert_array_equal(model.predict(moved), plain.predict(X))
    np.testing.assert_allclose(model.covariances_, plain.covariances_, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("units", [1e-6, 1e25, 1e-25, np.array([1e6, 1e-6])])
def test_units_change_nothing(units, kind, dtype):
    scaled = (X * units).astype(dtype)
    plain, model = fitted(X, covariance_type=kind), fitted(scaled, covariance_type=kind)
    np.testing.assert_array_equal(model.predict(scaled), plain.predict(X))
    np.testing.assert_allclose(model.means_ / units, plain.means_, atol=1e-5)


HARD = {
    "blobs": (X, LABELS),
    "parallel": (noise(1000, 2) * [100, 1] + [0, 8] * LABELS[:1000, None], LABELS[:1000]),
    "one far away": (noise(1500, 2) + np.array([[0, 0], [8, 0], [1e4, 0]])[LABELS], LABELS),
    "columns of noise": (np.c_[X, noise(1500, 8)], LABELS),
}


@pytest.mark.parametrize("case", HARD)
def test_twenty_seeds_give_twenty_right_fits(case):
    data, labels = HARD[case]
    for seed in range(20):
        assert is_right(fitted(data, labels.max() + 1, random_state=seed).predict(data), labels)


def test_small_clusters_beside_large_ones():
    labels = np.repeat(np.arange(7), [2000, 2000, 2000, 60, 60, 60, 60])
    centres = np.array([[0, 0], [10, 0], [5, 9], [100, 0], [100, 12], [112, 0], [112, 12]])
    data = centres[labels] + noise(len(labels), 2)
    for seed in range(5):
        assert is_right(fitted(data, 7, random_state=seed).predict(data), labels)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tight_clusters_far_from_the_origin_and_each_other(dtype, kind):
    centres, widths = np.array([[0, 0], [1e3, -1e3], [5e4, 2e4]]), np.array([1e-4, 1e-2, 30])
    data = (centres[LABELS] + widths[LABELS, None] * noise(1500, 2)).astype(dtype)
    model = fitted(data, covariance_type=kind)
    for k in range(3):
        rows = data[model.predict(data) == k]
        assert len(rows) == 500
        variance = np.trace(model.mixture_.full_covariances[k])
        assert variance == pytest.approx(rows.var(0, dtype=float).sum(), rel=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.c_[X, np.full(1500, 0.1)], "constant in column 2"),
        (np.c_[X, noise(1500), X[:, 0] - 2 * X[:, 1]], "columns 0, 1, 3 are collinear"),
        (np.r_[X, np.tile(X[7], (1500, 1))], "50% of the rows are identical"),
        (np.repeat(X[:2], 50, axis=0), r"fewer distinct rows \(2\) than components \(3\)"),
        (np.zeros((9, 2)), r"fewer distinct rows \(1\)"),
        (noise(60, 40), "60 rows are too few"),
        (np.r_[X, [[1e6, 0]]], "lone rows"),
    ],
    ids=["constant", "collinear", "identical", "two rows", "zeros", "wide", "outlier"],
)
def test_degenerate_data_gives_a_finite_model_and_names_the_cause(data, cause, dtype):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        model = fitted(data.astype(dtype))
    assert pd.Series([str(each.message) for each in caught]).str.contains(cause).any()
    assert np.isfinite(model.score_samples(data.astype(dtype))).all()
    assert np.isfinite(model.precisions_).all()
    assert model.converged_


@pytest.mark.parametrize("kind", TYPES)
def test_a_constant_column_does_not_disturb_the_others(kind):
    data = np.c_[X, np.full(1500, 1.7e9)]
    with pytest.warns(UserWarning, match="constant"):
        assert is_right(fitted(data, covariance_type=kind).predict(data), LABELS)


def test_a_recovered_component_is_reported():
    start = start_of(X, 3, "full") | {"means_init": [[4, 0], [0, 8], [1e4, 1e4]]}
    with pytest.warns(ConvergenceWarning, match="1 of the components collapsed"):
        model = GaussianMixture(**start).fit(X)
    assert model.n_recovered_ == 1
    assert is_right(model.predict(X), LABELS)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("fixed", [True, False])
def test_integer_weights_are_repeated_rows(kind, fixed):
    counts = np.random.default_rng(0).integers(4, size=1500)
    repeated, padded, weights = np.repeat(X, counts, 0), np.r_[X, [[1e200, 0]]], np.r_[counts, 0]
    start = start_of(X, 3, kind) if fixed else {"n_components": 4, "covariance_type": kind}
    plain = GaussianMixture(**start, random_state=0).fit(repeated)
    model = GaussianMixture(**start, random_state=0).fit(padded, sample_weight=weights)
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(model, name), getattr(plain, name), atol=1e-9)
    for name in ("score", "bic", "aic"):
        found = getattr(model, name)(padded, sample_weight=weights)
        assert found == pytest.approx(getattr(plain, name)(repeated), rel=1e-10)


def test_weights_may_be_a_column_of_a_frame():
    frame = pd.DataFrame({"a": X[:, 0], "w": 1 + LABELS, "b": X[:, 1]})
    model = fitted(frame, sample_weight="w")
    assert model.feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_allclose(model.weights_, fitted(X, sample_weight=1 + LABELS).weights_)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (np.ones(3), "wrong length"),
        (np.r_[np.ones(1499), -1], "negative in row 1499"),
        (np.r_[np.nan, np.ones(1499)], "NaN in row 0"),
        (np.full(1500, np.inf), "infinite"),
        (np.zeros(1500), "all zero"),
    ],
)
def test_bad_weights_say_which(weights, cause):
    with pytest.raises(ValueError, match=cause):
        fitted(X, sample_weight=weights)
    with pytest.raises(ValueError, match=cause):
        fitted(X).score(X, sample_weight=weights)


@pytest.mark.parametrize("kind", TYPES)
def test_missing_cells_are_fitted_and_imputed(kind):
    gaps = np.random.default_rng(0).random(X.shape) < 0.1
    holed = np.where(gaps, np.nan, X)
    model, whole = fitted(holed, covariance_type=kind), ~gaps.any(1)
    assert is_right(model.predict(holed)[whole], LABELS[whole])
    np.testing.assert_allclose(model.mixture_.full_covariances, [np.eye(2)] * 3, atol=0.2)
    masked = np.ma.array(X, mask=gaps)
    np.testing.assert_array_equal(fitted(masked, covariance_type=kind).means_, model.means_)
    completed = model.impute(masked)
    np.testing.assert_array_equal(completed[~gaps], X[~gaps])
    assert np.isfinite(completed).all()
    assert np.isnan(holed[gaps]).all()


def test_values_missing_at_random_leave_no_bias():
    data = noise(20_000, 2) @ [[1, 0.8], [0, 0.6]]
    data[data[:, 0] > 0.3, 1] = np.nan
    model = fitted(data, 1, tol=1e-7)
    np.testing.assert_allclose(model.means_, 0, atol=0.03)
    np.testing.assert_allclose(model.covariances_[0], [[1, 0.8], [0.8, 1]], atol=0.04)


def test_a_frame_with_nullable_columns_is_imputed_as_a_frame():
    frame = pd.DataFrame({"a": X[:, 0], "b": (9 * X[:, 1]).astype(int)}, index=np.arange(1500) + 5)
    frame = frame.convert_dtypes()
    frame.loc[7, "a"] = pd.NA
    completed = fitted(frame).impute(frame)
    assert abs(completed.loc[7, "a"]) < 8
    pd.testing.assert_frame_equal(completed.drop(7), frame.drop(7), check_dtype=False)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("text", "'odd'"),
        (pd.Timestamp("2020-01-01"), "'odd'"),
        (np.nan, "missing in column 'odd'"),
        (np.inf, "infinity"),
        (1e200, "column 'odd' exceed"),
    ],
)
def test_an_unusable_column_is_named_and_the_model_is_kept(column, cause):
    model = fitted(X)
    with pytest.raises(ValueError, match=cause):
        model.fit(pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "odd": column}))
    assert is_right(model.predict(X), LABELS)


def test_samples_come_in_random_order():
    rows, labels = fitted(X).sample(600)
    assert 0.5 < (np.diff(labels) != 0).mean() < 0.8
    assert is_right(fitted(X).predict(rows), labels)


def test_a_read_only_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    np.testing.assert_array_equal(fitted(mapped).means_, fitted(X).means_)
