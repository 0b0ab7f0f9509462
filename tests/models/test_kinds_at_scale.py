"""Every kind of mixture takes weights, threads, files, coresets and Dask, and is saved whole."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import blobs, is_right
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import mixtura as mx

X, LABELS = blobs()
KNOWN = np.where(np.arange(1500) % 100 == 0, LABELS, -1)
ERRORS = np.random.default_rng(0).uniform(0, 0.3, X.shape)
FRAME = pd.DataFrame(X, columns=["a", "b"])
MODELS = {
    "bayesian": mx.BayesianGaussianMixture(3),
    "student": mx.StudentMixture(3),
    "background": mx.GaussianMixture(3, background=True),
    "factor": mx.GaussianMixture(3, covariance_type="factor", n_factors=1),
    "family": mx.GaussianMixture(3, covariance_type="VEV"),
    "frozen": mx.GaussianMixture(3, means_init=X[::500], frozen={"means": np.array([0])}),
    "labels": mx.GaussianMixture(3, semi_supervised=True),
    "errors": mx.GaussianMixture(3),
}
each_kind = pytest.mark.parametrize("name", MODELS)


def fitted(name, data=X, weights=None, y=KNOWN, errors=ERRORS, **options):
    model = clone(MODELS[name]).set_params(random_state=0, **options)
    with warnings.catch_warnings(action="error", category=UserWarning):
        return model.fit(data, y, weights, errors=errors if name == "errors" else None)


def exact(name):
    """What a model that was fitted with errors must be told of rows that have none."""
    return {"errors": 0} if name == "errors" else {}


@each_kind
def test_integer_weights_are_repeated_rows(name):
    counts = np.random.default_rng(0).integers(4, size=1500)
    rows, y, errors = (np.repeat(each, counts, 0) for each in (X, KNOWN, ERRORS))
    weighted, repeated = fitted(name, X, counts), fitted(name, rows, None, y, errors)
    assert_allclose(*(m.score_samples(X, **exact(name)) for m in (weighted, repeated)), atol=1e-6)


@each_kind
def test_threads_change_nothing(name):
    many = [np.tile(each.T, 20).T for each in (X, KNOWN, ERRORS)]
    one, two = (fitted(name, many[0], None, *many[1:], n_jobs=n, tol=0.1) for n in (1, 2))
    assert_array_equal(one.means_, two.means_)


@each_kind
def test_a_coreset_of_a_file_and_its_passes_give_the_whole_fit(name, tmp_path):
    sides = {"labels": {"y": KNOWN}, "errors": {"eb": ERRORS[:, 1], "ea": ERRORS[:, 0]}}
    frame = pd.DataFrame({"a": X[:, 0], **sides.get(name, {}), "b": X[:, 1]})
    frame.to_parquet(tmp_path / "t.parquet")
    whole = fitted(name, frame, None, "y", ["ea", "eb"])
    assert_allclose(whole.means_, fitted(name).means_)
    options = {"coreset_size": 400, "refine_passes": 30}
    model = fitted(name, tmp_path / "t.parquet", None, "y", ["ea", "eb"], **options)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert model.score(frame) == pytest.approx(whole.score(frame), abs=0.01)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        yield client


@each_kind
def test_dask(name, client):
    import dask.array as da

    rows, y, errors = (da.from_array(each, 700) for each in (X, KNOWN, ERRORS))
    model = fitted(name, rows, None, y, errors, client=client, coreset_size=400, refine_passes=2)
    assert is_right(model.predict(rows, **exact(name)).compute() + 1, LABELS, 0.99)


def test_labels_and_errors_come_together_from_any_source(tmp_path, client):
    import dask.array as da
    import dask.dataframe as dd

    def means(data, y, errors, **options):
        model = mx.GaussianMixture(3, semi_supervised=True, random_state=0, **options)
        return model.fit(data, y, errors=errors).means_

    whole, named = means(X, KNOWN, ERRORS), ["a_var", "b_var"]
    frame = FRAME.assign(b_var=ERRORS[:, 1], y=KNOWN, a_var=ERRORS[:, 0])
    frame.to_parquet(tmp_path / "t.parquet")
    passes = {"coreset_size": 400, "refine_passes": 30, "tol": 1e-6}
    for found in (
        means(frame, "y", named),
        means(frame.drop(columns="y"), KNOWN, named),
        means(frame.drop(columns=named), "y", ERRORS),
        means(tmp_path / "t.parquet", "y", named, **passes),
        means(*(da.from_array(each, 700) for each in (X, KNOWN, ERRORS)), client=client, **passes),
        means(dd.from_pandas(frame.drop(columns="y"), 2), KNOWN, named),
    ):
        assert_allclose(found, whole, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("labels", "errors")])
def test_partial_fit_goes_on_from_fit(name):
    model = fitted(name, X[::2]).partial_fit(X[1::2])
    assert model.score(X) == pytest.approx(fitted(name).score(X), abs=0.02)


@each_kind
def test_files_and_pickles_keep_everything(name, tmp_path):
    model = fitted(name, FRAME)
    model.save(tmp_path / "m")
    for again in mx.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert type(again) is type(model)
        np.testing.assert_equal(again.get_params(), model.get_params())
        for attribute in (each for each in vars(model) if each.endswith("_")):
            assert_array_equal(getattr(again, attribute), getattr(model, attribute))
        assert_array_equal(*(m.predict_proba(FRAME, **exact(name)) for m in (again, model)))
        assert again.bic(FRAME, **exact(name)) == model.bic(FRAME, **exact(name))


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("BayesianGaussianMixture-v1", "bayesian"),
        ("StudentMixture-v1", "student"),
        ("GaussianMixture-v2", "background"),
        ("GaussianMixture-v2-factor", "factor"),
    ],
)
def test_saved_files_still_open(file, name, saved):
    model = mx.load(saved / f"{file}.mixtura")
    assert model.score(FRAME) == pytest.approx(fitted(name).score(X), abs=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["bayesian", "student", "background", "factor", "family"])
def test_scikit_learns_estimator_checks(name):
    check_estimator(clone(MODELS[name]).set_params(n_components=2, max_iter=20, tol=0.1))


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("kind", ["diag", "factor", "student", "outliers", "imputer"])
def test_a_wide_table_needs_no_square_matrix(kind):
    d = 1500
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((16, d)) < 0.01, np.nan, rng.normal(size=(16, d)))
    options = {"covariance_type": "diag", "max_iter": 2, "random_state": 0}

    def use(rows):
        if kind in ("diag", "factor"):
            model = mx.GaussianMixture(**options | {"covariance_type": kind})
            model.fit(rows).impute(rows)
            return model.fit(rows, errors=0.1).deconvolve(rows, errors=0.1).mean
        if kind == "imputer":
            return mx.MixtureImputer(1, **options).fit_transform(rows)
        model = mx.StudentMixture if kind == "student" else mx.MixtureOutlierDetector
        return model(1, **options).fit(rows).score_samples(rows)

    use(rows[:, :100])  # So that no import or compilation is measured.
    tracemalloc.start()
    result = use(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(result).all()
    assert peak < 8 * d * d / 2
