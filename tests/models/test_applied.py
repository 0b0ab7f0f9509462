"""What the classifier, the outlier detector and the imputer do alike."""

import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import blobs
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixtura as mx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KINDS = {
    "MixtureClassifier": "predict_proba",
    "MixtureImputer": "transform",
    "MixtureOutlierDetector": "decision_function",
}


@parametrize_with_checks([getattr(mx, kind)((1, 2)) for kind in KINDS])
def test_estimator_checks(estimator, check):
    check(estimator)


X, Y = (part[::3] for part in blobs()[:2])
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(kind=np.array(["p", "q", "r"])[Y])
FRAME["w"] = np.random.default_rng(0).integers(1, 4, len(X)).astype(float)
NEW = pd.DataFrame([[0.5, np.nan], [np.nan, 7.0], [3.0, 3.0], [np.nan] * 2], columns=["a", "b"])


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    model = getattr(mx, request.param)(range(1, 4), random_state=0)
    return model.fit(FRAME[["a", "b"]], FRAME["kind"], sample_weight=FRAME["w"])


def results(model, data=NEW):
    return getattr(model, KINDS[type(model).__name__])(data)


@pytest.mark.parametrize("form", ["frame", "polars", "csv", "parquet", "table", "chunks", "dask"])
def test_every_kind_of_data_gives_the_same_model(fitted, tmp_path, form):
    supervised = isinstance(fitted, mx.MixtureClassifier)
    frame, y, weights = FRAME if supervised else FRAME.drop(columns="kind"), "kind", "w"
    frame.to_csv(tmp_path / "csv", index=False)
    frame.to_parquet(tmp_path / "parquet")
    if form == "table":
        data, weights = mx.open_table(tmp_path / "csv", columns=["a", "b"], weights="w"), None
    elif form == "chunks":
        data, y = [FRAME[["a", "b", "w"]][at : at + 99] for at in range(0, len(X), 99)], FRAME[y]
    elif form == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    elif form == "polars":
        data = pytest.importorskip("polars").read_parquet(tmp_path / "parquet")
    else:
        data = frame if form == "frame" else tmp_path / form
    model = clone(fitted).fit(data, y, sample_weight=weights)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_allclose(results(model), results(fitted), 1e-6, 1e-9)


def test_results_on_dask_are_lazy(fitted):
    found = results(fitted, pytest.importorskip("dask.dataframe").from_pandas(NEW[["b", "a"]], 2))
    assert found.npartitions == 2
    sent = pickle.loads(pytest.importorskip("cloudpickle").dumps(found))
    np.testing.assert_allclose(sent.compute(), results(fitted))


def test_a_coreset_gives_nearly_the_same_model(fitted):
    model = clone(fitted).set_params(coreset_size=120).fit(X, Y)
    expected = results(clone(fitted).fit(X, Y), X[:50])
    np.testing.assert_allclose(results(model, X[:50]), expected, atol=0.1)


def test_it_is_saved_and_described(fitted, tmp_path, cli):
    fitted.save(tmp_path / "model")
    loaded = mx.load(tmp_path / "model")
    np.testing.assert_array_equal(results(loaded), results(fitted))
    assert loaded.get_params() == fitted.get_params() | {"n_components": (1, 2, 3)}
    described = cli("info", tmp_path / "model").out
    assert described.startswith(f"kind: {type(fitted).__name__}\n")
    assert "columns: a, b" in described


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("MixtureClassifier", [[0.4941, 0.0, 0.5059], [0.0, 0.0, 1.0]]),
        ("MixtureImputer", [[0.5, 4.1467], [-0.0398, 7.0]]),
        ("MixtureOutlierDetector", [2.3726, 1.2777]),
    ],
)
def test_the_first_format_still_opens(saved, kind, expected):
    model = mx.load(saved / f"{kind}-v1.mixtura")
    np.testing.assert_allclose(results(model, NEW[:2]), expected, atol=1e-3)


def test_a_failed_refit_keeps_the_earlier_fit(fitted):
    model = pickle.loads(pickle.dumps(fitted))
    with pytest.raises(ValueError, match="every value is missing"):
        model.fit(np.c_[X, np.full(len(X), np.nan)], Y)
    with pytest.raises(ValueError, match="n_components must be an integer"):
        model.set_params(n_components=[2, 2.5]).fit(X, Y)
    np.testing.assert_array_equal(results(model), results(fitted))


def test_a_stream_is_refused_only_if_it_must_be_read_again_and_is_too_large(monkeypatch):
    assert mx.MixtureClassifier(1).fit(iter([X]), Y).score(X, Y) > 0.95
    monkeypatch.setattr("mixtura.io.tables.chunks._COLLECT_BYTES", 100)
    assert mx.MixtureImputer(3).fit(iter([X])).mixture_.n_components == 3
    for use in (
        mx.MixtureImputer().fit_transform,
        mx.MixtureOutlierDetector().fit,
        mx.MixtureClassifier().fit,
    ):
        with pytest.raises(ValueError, match="an iterator or a pipe"):
            use(iter([X]), Y)


def test_they_work_in_a_pipeline_and_a_search():
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    outer, folds = Y != 1, StratifiedKFold(2, shuffle=True, random_state=0)
    steps = mx.MixtureImputer(3, random_state=0), mx.MixtureClassifier(random_state=0)
    grid = {"mixtureclassifier__smoothing": [1, 1e-3]}
    search = GridSearchCV(make_pipeline(*steps), grid, scoring="neg_log_loss", cv=folds).fit(
        gappy, outer
    )
    assert search.best_params_["mixtureclassifier__smoothing"] == 1e-3
    assert np.mean(search.predict(X) == outer) > 0.98

    rows, normal = np.r_[X, 40 + X[:20] / 100], np.arange(len(X) + 20) < len(X)
    detector = make_pipeline(StandardScaler(), mx.MixtureOutlierDetector(4, random_state=0))
    grid = {"mixtureoutlierdetector__min_support": [0, 0.1]}
    search = GridSearchCV(detector, grid, scoring="roc_auc", cv=folds).fit(rows, normal)
    assert (search.best_index_, search.best_score_) == (1, 1)
