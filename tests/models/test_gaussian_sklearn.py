"""GaussianMixture in scikit-learn's place."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed
from oracle import TYPES, blobs, is_right, start_of
from sklearn import config_context, datasets, mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mixtura import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FITTED = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


@parametrize_with_checks(
    [GaussianMixture(), GaussianMixture(3), GaussianMixture(2, covariance_type="diag")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_every_parameter_method_and_attribute_is_there():
    X = blobs()[0]
    ours, theirs = GaussianMixture().fit(X), mixture.GaussianMixture().fit(X)
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))
    differing = {k for k, value in theirs.get_params().items() if ours.get_params()[k] != value}
    assert differing == {"reg_covar"}
    assert next(iter(inspect.signature(GaussianMixture).parameters)) == "n_components"


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_diabetes])
def test_same_start_gives_the_same_fit(load, kind):
    X = StandardScaler().fit_transform(load().data)
    settings = {"reg_covar": 1e-3, "max_iter": 10, "tol": 0, **start_of(X, 3, kind)}
    ours, theirs = GaussianMixture(**settings).fit(X), mixture.GaussianMixture(**settings).fit(X)
    history = ["lower_bounds_"] if hasattr(theirs, "lower_bounds_") else []  # Not in 1.6.
    for name in [*FITTED, *history, "lower_bound_", "n_iter_", "converged_"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-8, 1e-9)
    for name in ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]:
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), 1e-8, 1e-9)


def test_stops_at_the_same_iteration():
    X = datasets.load_iris().data
    settings = {"reg_covar": 1e-6, **start_of(X, 3, "full")}
    ours, theirs = GaussianMixture(**settings).fit(X), mixture.GaussianMixture(**settings).fit(X)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_initialisation(method):
    X, labels = blobs()
    model = GaussianMixture(3, init_params=method, n_init=4, tol=1e-7, max_iter=999, random_state=0)
    assert is_right(model.fit_predict(X), labels)


@pytest.mark.parametrize("method", ["k-means++", "random_from_data"])
def test_no_iterations_leave_the_chosen_rows_as_means(method):
    X = blobs()[0]
    model = GaussianMixture(3, init_params=method, max_iter=0, random_state=0).fit(X)
    assert all((mean == X).all(1).any() for mean in model.means_)
    assert (model.n_iter_, model.lower_bounds_) == (0, [])


def test_means_alone_fix_the_order_of_the_components():
    X, labels = blobs()
    model = GaussianMixture(3, means_init=[[0, 7], [7, 0], [1, 1]], random_state=0)
    assert (model.fit_predict(X) == 2 - labels).mean() > 0.999


def test_warm_start_goes_on():
    X = datasets.load_iris().data
    model = GaussianMixture(4, max_iter=2, tol=0, warm_start=True, random_state=0)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.fit(X).fit(X)
    straight = GaussianMixture(4, max_iter=4, tol=0, random_state=0).fit(X)
    np.testing.assert_allclose(model.means_, straight.means_)
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(n_components=2).fit(X)


def test_pipeline_and_grid_search():
    X = blobs()[0][np.random.default_rng(0).permutation(1500)]
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2, 3]}, cv=3).fit(X)
    assert search.best_params_ == {"gaussianmixture__n_components": 3}


def test_joblib_workers_give_the_same_fit():
    X, model = blobs()[0], GaussianMixture(3, random_state=0)
    here = clone(model).fit(X)
    for backend in ("threading", "loky"):
        for fitted in Parallel(2, backend=backend)(delayed(clone(model).fit)(X) for _ in range(2)):
            np.testing.assert_array_equal(fitted.covariances_, here.covariances_)


def test_a_client_is_shared_by_clones_and_left_out_of_pickles():
    model = GaussianMixture(client=(line for line in "neither copied nor pickled"))
    assert clone(model).client is model.client
    assert pickle.loads(pickle.dumps(model)).client is None


def test_frames_keep_their_column_names():
    frame = pd.DataFrame(blobs()[0], columns=["a", "b"])
    model = GaussianMixture(3, random_state=0).fit(frame)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_array_equal(model.predict(frame[["b", "a"]]), model.predict(frame))


def test_a_few_rows_are_scored_and_checked_as_many_are():
    model, X = GaussianMixture(3, random_state=0), np.random.default_rng(0).normal(size=(200, 2))
    for rows in X, X + 1:
        scores = model.fit(rows).score_samples(rows)
        np.testing.assert_array_equal(model.score_samples(rows[:3]), scores[:3])
    for bad, cause in (X[:0], "0 sample"), (X[:2, :1], "features"), (X[:2] * np.inf, "infinity"):
        with pytest.raises(ValueError, match=cause):
            model.score_samples(bad)


def test_attributes_can_be_set_by_hand():
    model = GaussianMixture(2, covariance_type="spherical")
    with pytest.raises(NotFittedError):
        model.predict([[0.0]])
    model.weights_, model.means_, model.covariances_ = [0.5, 0.5], [[0], [9]], [1, 1]
    assert model.predict([[8.0]]) == [1]

    X = blobs()[0]
    before = model.fit_predict(X)
    for name in FITTED:
        setattr(model, name, getattr(model, name)[::-1])
    np.testing.assert_array_equal(model.predict(X), 1 - before)


def test_verbose_prints_as_scikit_learn_does(capsys):
    X = datasets.load_iris().data
    settings = {"reg_covar": 1e-6, "verbose": 1, "verbose_interval": 2, **start_of(X, 3, "full")}
    mixture.GaussianMixture(**settings).fit(X)
    theirs = capsys.readouterr().out
    GaussianMixture(**settings).fit(X)
    assert capsys.readouterr().out == theirs
    GaussianMixture(3).fit(X)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 2.5),
        ("n_components", 9999),
        ("covariance_type", "round"),
        ("tol", -1),
        ("reg_covar", -1e-6),
        ("reg_covar", "tiny"),
        ("reg_covar", None),
        ("reg_covar", [1, 2, 3]),
        ("max_iter", -1),
        ("n_init", 0),
        ("init_params", "best"),
        ("weights_init", [0.5]),
        ("means_init", [[0, 0, 0]]),
        ("means_init", [[0, np.nan]]),
        ("precisions_init", [[[1, 2], [2, 1]]]),
        ("precisions_init", [[[1, 0.5], [0, 1]]]),
        ("algorithm", "fast"),
        ("coreset_size", 0),
        ("n_jobs", 0),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        GaussianMixture(**{name: value}).fit(blobs()[0])


def test_no_iterations_leave_the_given_means_even_far_from_every_row():
    means = [[0.0, 0.0], [500.0, 500.0]]
    model = GaussianMixture(2, means_init=means, max_iter=0).fit(blobs()[0])
    np.testing.assert_array_equal(model.means_, means)


def test_a_lone_row_needs_no_floor():
    X = np.r_[blobs()[0], [[1e3, 1e3]]]
    start = start_of(X, 2, "spherical") | {"precisions_init": [1.0, 1.0]}
    assert GaussianMixture(**start, reg_covar=0).fit(X).weights_[1] == pytest.approx(1 / 1501)


@pytest.mark.parametrize("kind", TYPES)
def test_the_private_methods_that_others_call(kind):
    X = datasets.load_iris().data
    settings = {"reg_covar": 1e-3, **start_of(X, 3, kind)}
    ours, theirs = GaussianMixture(**settings).fit(X), mixture.GaussianMixture(**settings).fit(X)
    assert ours._n_parameters() == theirs._n_parameters()
    np.testing.assert_allclose(ours._estimate_log_prob(X), theirs._estimate_log_prob(X), 1e-7)


def test_a_pipeline_routes_errors_to_fit_predict():
    X = datasets.make_blobs(200, centers=2, random_state=0)[0]
    errors = np.full(X.shape, 0.3)
    direct = GaussianMixture(2, random_state=0)
    labels = direct.fit_predict(X, errors=errors)
    with config_context(enable_metadata_routing=True):
        routed = clone(direct).set_fit_request(errors=True)
        np.testing.assert_array_equal(make_pipeline(routed).fit_predict(X, errors=errors), labels)
    np.testing.assert_array_equal(routed.covariances_, direct.covariances_)
