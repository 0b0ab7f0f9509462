"""Every model matches every kind of table by name, and is saved with its schema and no rows."""

import pickle
import threading
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import blobs

import mixtura as mx
from mixtura.formats.archive import Archive

X, LABELS = blobs()
X = X * [1, 3]
FRAME = pd.DataFrame(X, columns=["a", "b"])
#: The same columns in another order, among others.
WIDER = FRAME.assign(note="text", other=1.0)[["note", "b", "other", "a"]]


def astropy_table(frame):
    return pytest.importorskip("astropy.table").Table.from_pandas(frame)


KINDS = {
    "pandas": lambda frame: frame,
    "Arrow-backed pandas": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow table": pa.table,
    "Arrow batch": pa.record_batch,
    "records": lambda frame: frame.to_records(index=False),
    "astropy": astropy_table,
}
MODELS = {
    "GaussianMixture": lambda: mx.GaussianMixture(3, random_state=0),
    "BayesianGaussianMixture": lambda: mx.BayesianGaussianMixture(3, random_state=0),
    "StudentMixture": lambda: mx.StudentMixture(3, random_state=0),
    "MixtureClassifier": lambda: mx.MixtureClassifier(1),
    "MixtureImputer": lambda: mx.MixtureImputer(3, random_state=0),
    "MixtureOutlierDetector": lambda: mx.MixtureOutlierDetector(3, random_state=0),
    "DeepGaussianMixture": lambda: mx.DeepGaussianMixture((2, 2), tol=0.1, random_state=0),
}


def results(model, data):
    methods = ("score_samples", "predict_proba", "transform")
    return next(getattr(model, name) for name in methods if hasattr(model, name))(data)


@pytest.fixture(scope="module")
def model():
    return mx.GaussianMixture(3, random_state=0).fit(FRAME)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_every_frame_is_matched_by_name(model, kind):
    wider, plain = KINDS[kind](WIDER), mx.Mixture(model.weights_, model.means_, model.covariances_)
    expected = plain.log_density(X)
    np.testing.assert_allclose(model.score_samples(wider), expected)
    np.testing.assert_allclose(model.mixture_.log_density(wider), expected)
    np.testing.assert_allclose(model.score_samples(iter([wider])), expected)
    for method in model.predict, model.mixture_.predict:
        with pytest.raises(ValueError, match=r"lacks the columns \['a'\]"):
            method(KINDS[kind](WIDER[["b", "other"]]))


@pytest.mark.parametrize("kind", KINDS)
def test_every_frame_gives_weights_and_labels_by_name(kind):
    frame = KINDS[kind](FRAME.assign(w=1 + LABELS, y=LABELS)[["w", "a", "y", "b"]])
    model = mx.MixtureClassifier(1).fit(frame, "y", "w")
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert model.priors_ == pytest.approx([1 / 6, 2 / 6, 3 / 6])
    assert model.score(frame, "y", "w") > 0.99
    model = mx.GaussianMixture(3, semi_supervised=True, random_state=0)
    assert np.mean(model.fit_predict(frame, "y", "w") == LABELS) > 0.99


@pytest.mark.parametrize("name", MODELS)
def test_every_model_keeps_its_schema(name, tmp_path):
    model = MODELS[name]().fit(FRAME.assign(w=1), LABELS, "w")
    model.save(tmp_path / "model")
    WIDER.to_csv(tmp_path / "wider.csv", index=False)
    for again in mx.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        columns = [(c.name, c.type, c.role) for c in again.schema.columns if c.name]
        assert columns == [
            ("a", "real", "feature"),
            ("b", "real", "feature"),
            ("w", "integer", "weight"),
        ]
        for data in WIDER, tmp_path / "wider.csv":
            np.testing.assert_allclose(results(again, data), results(model, FRAME), atol=1e-9)
        for mixture in getattr(again, "mixtures_", [getattr(again, "mixture_", None)]):
            assert mixture is None or mixture.feature_names == ("a", "b")


@pytest.mark.parametrize("name", [*MODELS, "Mixture", "Coreset", "CoresetStream"])
def test_the_third_format_still_opens(name, saved):
    opened = mx.load(saved / f"{name}-v3.mixtura")
    assert opened.summary()["columns"] in ("a, b", ["a", "b"])


def test_a_damaged_schema_is_refused(model, tmp_path):
    model.save(tmp_path / "model")
    archive = Archive.read(tmp_path / "model")
    archive.meta["schema"]["columns"].pop()
    archive.write(tmp_path / "model")
    with pytest.raises(ValueError, match="damaged: its schema"):
        mx.load(tmp_path / "model")


def test_a_mixture_keeps_its_names(model, tmp_path):
    mixture = model.mixture_
    mixture.save(tmp_path / "mixture")
    for again in mx.load(tmp_path / "mixture"), pickle.loads(pickle.dumps(mixture)):
        np.testing.assert_array_equal(again.predict(WIDER), mixture.predict(X))
    np.testing.assert_array_equal(mixture.marginal(["b"]).means, mixture.means[:, 1:])
    given = mixture.condition(["b"], WIDER.iloc[0])
    assert given.feature_names == ("a",)
    np.testing.assert_array_equal(given.weights, mixture.condition([1], X[0, 1:]).weights)
    found = mixture.regress(WIDER, ["b"]).mean
    np.testing.assert_array_equal(found, mixture.regress(X[:, 1:], [1]).mean)
    np.testing.assert_array_equal(mixture.impute(WIDER), X[:, ::-1])


@pytest.mark.parametrize("pattern", ["{}", "{}_var", "var({})"])
def test_errors_are_matched_to_their_features(pattern):
    errors = pd.DataFrame({pattern.format("b"): 4.0, pattern.format("a"): np.full(len(X), 0.1)})
    in_order = errors.to_numpy()[:, ::-1]
    expected = mx.GaussianMixture(3, random_state=0).fit(X, errors=in_order)
    model = mx.GaussianMixture(3, random_state=0).fit(FRAME, errors=errors)
    np.testing.assert_allclose(model.covariances_, expected.covariances_)
    truth = expected.deconvolve(X, in_order).mean
    np.testing.assert_allclose(model.deconvolve(WIDER, errors).mean, truth)
    if pattern != "{}":
        model.fit(FRAME.join(errors), errors=errors.columns)
        np.testing.assert_allclose(model.covariances_, expected.covariances_)
    with pytest.raises(ValueError, match="name the errors after them"):
        model.deconvolve(WIDER, in_order)


def test_a_later_fit_finds_the_columns_of_the_first():
    warm = mx.GaussianMixture(3, warm_start=True, random_state=0).fit(FRAME)
    streamed = mx.GaussianMixture(3, random_state=0).partial_fit(FRAME)
    before = warm.means_, streamed.means_
    np.testing.assert_allclose(warm.fit(WIDER).means_, before[0], atol=0.01)
    np.testing.assert_allclose(streamed.partial_fit(WIDER).means_, before[1], atol=0.01)
    both = mx.build_coreset(FRAME, 2000) + mx.build_coreset(FRAME[["b", "a"]], 2000)
    np.testing.assert_array_equal(both.points, np.r_[X, X])


def test_numbers_are_read_whatever_holds_them():
    values = [1, None, 4]
    frame = pd.DataFrame(
        {
            "object": pd.Series([1, None, Decimal(4)], dtype=object),
            "category": pd.Categorical(values),
            "ordered": pd.Categorical(values, ordered=True),
            "decimal": pd.array(values, pd.ArrowDtype(pa.decimal128(5, 2))),
            "nullable": pd.array(values, "Int8"),
            "sparse": pd.arrays.SparseArray([1, np.nan, 4]),
            "half": np.array([1, np.nan, 4], np.float16),
        }
    )
    table = pa.table(frame[["category", "decimal", "nullable", "half"]])
    for data in frame, frame["decimal"], table, pl.Series("x", values), pl.from_arrow(table)[:, 1:]:
        points = mx.build_coreset(data, 3).points
        np.testing.assert_array_equal(points.T, [[1, np.nan, 4]] * points.shape[1])
    for column in pd.Categorical(["1", "b", "c"]), [1, "b", None], pd.date_range("2024", periods=3):
        with pytest.raises(ValueError, match=r"not numeric.*'odd'"):
            mx.GaussianMixture().fit(frame.assign(odd=column))


def test_fit_predict_and_fit_transform_take_what_fit_takes():
    stages = []
    frame, options = FRAME.assign(w=2.0), {"progress": lambda stage, *_: stages.append(stage)}
    for name in "GaussianMixture", "MixtureOutlierDetector", "MixtureImputer":
        method = "transform" if name == "MixtureImputer" else "predict"
        expected = getattr(MODELS[name]().fit(frame, sample_weight="w"), method)(FRAME)
        for data in frame, pa.table(frame), iter([frame[:700], frame[700:]]):
            stages.clear()
            found = getattr(MODELS[name](), f"fit_{method}")(data, sample_weight="w", **options)
            np.testing.assert_array_equal(found, expected)
            assert stages
    model, errors = mx.GaussianMixture(3, random_state=0), np.full(X.shape, 0.1)
    found = model.fit_predict(X, errors=errors)
    np.testing.assert_array_equal(found, model.fit(X, errors=errors).predict(X, errors=errors))


def test_a_saved_model_holds_rows_only_if_asked(tmp_path):
    order = np.random.default_rng(0).permutation(len(X))
    first, rest = np.split(X[order], [900])
    model = mx.GaussianMixture(3, random_state=0).partial_fit(first)
    model.save(tmp_path / "bare")
    model.save(tmp_path / "full", keep_rows=True)
    assert not any(row.tobytes() in (tmp_path / "bare").read_bytes() for row in first[:50])
    means = model.partial_fit(rest).means_
    np.testing.assert_array_equal(mx.load(tmp_path / "full").partial_fit(rest).means_, means)
    np.testing.assert_allclose(mx.load(tmp_path / "bare").partial_fit(rest).means_, means, atol=0.1)


@pytest.mark.parametrize("name", ["GaussianMixture", "MixtureOutlierDetector", "MixtureImputer"])
def test_a_fit_never_swaps_the_warning_filters(name, monkeypatch):
    """They are shared by all threads, so two fits that overlapped would leave them changed."""
    MODELS[name]().fit(FRAME)  # Imports and compiling may.
    swaps = []
    monkeypatch.setattr(warnings.catch_warnings, "__enter__", lambda _: swaps.append(1))
    monkeypatch.setattr(warnings.catch_warnings, "__exit__", lambda *_: None)
    thread = threading.Thread(target=MODELS[name]().fit, args=[X])
    thread.start()
    thread.join()
    monkeypatch.undo()
    assert not swaps
