"""`LatentClassMixture`, against a plain twin, and on every kind of source."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, poisson
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.utils.estimator_checks import check_estimator
from small_tables import mixed

import mixtura as mx
from mixtura.core.families.categorical import Categories

FRAME, CLASSES = mixed()
GAPPY = FRAME.mask(np.random.default_rng(0).random(FRAME.shape) < 0.1)


def latent(k=3, **options):
    return mx.LatentClassMixture(k, **{"columns": {"visits": "count"}, "random_state": 0} | options)


@pytest.fixture(scope="module")
def model():
    return latent().fit(FRAME)


def plain_scores(model, frame):
    """Each row's log-density with each component, a cell at a time."""
    scores = np.tile(np.log(model.weights_), (len(frame), 1))
    covariances = model.density_.family.numbers.expanded.full_covariances
    for own, row in zip(scores, frame.to_dict("records"), strict=True):
        numbers = np.array([row["income"], row["age"]], float)
        if (seen := ~np.isnan(numbers)).any():
            for k, (mean, matrix) in enumerate(
                zip(model.gaussian_means_, covariances, strict=True)
            ):
                own[k] += multivariate_normal(mean[seen], matrix[seen][:, seen]).logpdf(
                    numbers[seen]
                )
        for name, values in model.categories_.items():
            if row[name] in values:
                own += np.log(model.probabilities_[name][:, values.index(row[name])])
        if not np.isnan(row["visits"]):
            own += poisson(model.rates_[:, 0]).logpmf(row["visits"])
    return scores


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical", "VEV", "factor"])
def test_densities_are_the_plain_products_and_the_fit_is_a_fixed_point(kind):
    model = latent(covariance_type=kind, n_factors=1, tol=1e-6, max_iter=2000).fit(GAPPY)
    scores = plain_scores(model, GAPPY)
    densities = logsumexp(scores, 1)
    assert_allclose(model.score_samples(GAPPY), densities, atol=1e-9)
    assert model.lower_bound_ == pytest.approx(densities.mean(), abs=1e-5)
    shares = np.exp(scores - densities[:, None])
    assert_allclose(model.weights_, shares.mean(0), atol=1e-3)
    sums = shares.T @ pd.get_dummies(GAPPY["travel"]).to_numpy() + 1 / 4
    assert_allclose(model.probabilities_["travel"], sums / sums.sum(1)[:, None], atol=1e-3)
    seen = GAPPY["visits"].notna().to_numpy()
    rates = GAPPY["visits"][seen] @ shares[seen] / shares[seen].sum(0)
    assert_allclose(model.rates_[:, 0], rates, rtol=1e-3)
    assert (np.diff(model.lower_bounds_) > -1e-9).all()
    assert adjusted_rand_score(CLASSES, model.predict(FRAME)) > 0.95


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_with_only_numbers_it_is_the_gaussian_mixture(kind):
    options = {"covariance_type": kind, "tol": 1e-7, "random_state": 0}
    X = GAPPY[["income", "age"]]
    own, other = (cls(3, **options).fit(X) for cls in (mx.LatentClassMixture, mx.GaussianMixture))
    assert_allclose(own.score_samples(X), other.score_samples(X), atol=1e-3)


@given(
    st.lists(st.sets(st.integers(-6, 6), min_size=1), min_size=1, max_size=4), st.integers(0, 99)
)
def test_cells_are_found_among_their_categories(columns, seed):
    columns = [np.array(sorted(values)) / 2 for values in columns]
    cells = np.r_[np.arange(-7, 8) / 2, np.nan, 1e300, -1e300]
    X = np.random.default_rng(seed).choice(cells, (40, len(columns)))
    keys = [(j, value) for j, values in enumerate(columns) for value in values]
    places = {key: at for at, key in enumerate(keys)}
    expected = [[places.get(key, len(keys)) for key in enumerate(row)] for row in X]
    assert_array_equal(Categories(columns).places(X), expected)


def test_kinds_come_from_the_types_and_identifiers_are_left_out():
    rng = np.random.default_rng(0)
    frame = FRAME.assign(
        name=[f"person {i}" for i in range(600)],
        code=pd.Categorical(rng.integers(5, size=600)),
        dose=rng.choice([2.5, 10], 600),
        spent=np.where(rng.random(600) < 0.4, 0, rng.normal(50, 9, 600)),
    )
    with pytest.warns(UserWarning, match="'name' .identifiers"):
        model = latent().fit(frame)
    categorical = dict.fromkeys(["travel", "owner", "code", "dose"], "categorical")
    others = {"income": "gaussian", "age": "gaussian", "visits": "count", "spent": "inflated"}
    assert model.columns_ == categorical | others
    assert (model.categories_["owner"], model.categories_["dose"]) == ([False, True], [2.5, 10])
    drawn = pd.DataFrame(model.sample(4000)[0], columns=model.feature_names_in_)
    assert (drawn["spent"] == 0).mean() == pytest.approx(0.4, abs=0.05)
    for name in categorical:
        assert set(drawn[name]) == set(frame[name])
    whole = drawn[["age", "visits"]].to_numpy(float)
    assert (whole % 1 == 0).all()
    assert whole.min() >= 0
    assert model.score(drawn) == pytest.approx(model.score(frame), abs=0.2)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"travel": "gaussian"}, "'travel' holds words"),
        ({"income": "count"}, "'income' cannot be a count"),
        ({"height": "count"}, "no column 'height'"),
        ({9: "count"}, "position 9"),
        ({"age": "ordinal"}, "columns must be"),
    ],
)
def test_wrong_kinds_are_named(columns, cause):
    with pytest.raises(ValueError, match=cause):
        latent(columns=columns).fit(FRAME)


def test_an_unseen_category_counts_as_missing_and_is_not_replaced(model):
    unseen, absent = FRAME[:9].assign(travel="boat"), FRAME[:9].assign(travel=None)
    assert_array_equal(model.score_samples(unseen), model.score_samples(absent))
    assert (model.impute(unseen)["travel"] == "boat").all()


def test_integer_weights_are_repeated_rows():
    counts = np.random.default_rng(0).integers(4, size=600)
    weighted = latent(tol=1e-7).fit(FRAME, sample_weight=counts)
    repeated = latent(tol=1e-7).fit(FRAME.loc[FRAME.index.repeat(counts)])
    assert_allclose(weighted.score_samples(FRAME), repeated.score_samples(FRAME), atol=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype({"travel": "category", "owner": "boolean"}),
        lambda frame: frame.astype({"travel": object}),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"travel": pl.Categorical}),
        pa.Table.from_pandas,
    ],
)
def test_imputed_cells_are_values_of_their_columns(model, convert):
    given = convert(GAPPY)
    found = model.impute(given)
    assert type(found) is type(given)
    found, given = (f if isinstance(f, pd.DataFrame) else f.to_pandas() for f in (found, given))
    assert found["travel"].dtype == given["travel"].dtype
    assert not found.isna().any().any()
    assert (found.astype(object) == FRAME)[GAPPY.notna()].all().all()
    assert (found["travel"].astype(str) == FRAME["travel"])[GAPPY["travel"].isna()].mean() > 0.7
    assert set(found["owner"]) == {False, True}
    assert (found["visits"] % 1 == 0).all()


def sources(folder):
    """The same rows, sorted so that later chunks bring new words."""
    import dask.dataframe as dd

    frame = FRAME.sort_values("travel", ascending=False)
    parts = [frame[start : start + 100] for start in range(0, 600, 100)]
    for i, part in enumerate(parts):
        part.to_csv(folder / f"{i}.csv", index=False)
    frame.astype({"travel": "category"}).to_parquet(folder / "t.parquet")
    stream = mx.CoresetStream(600)
    return {
        "polars": pl.from_pandas(frame).lazy(),
        "chunks": parts,
        "iterator": iter(parts),
        "files": str(folder / "*.csv"),
        "opened": mx.open_table(folder / "*.csv"),
        "parquet": folder / "t.parquet",
        "dask": dd.from_pandas(frame, 3, sort=False),
        "dask categories": dd.from_pandas(frame.astype({"travel": "category"}), 3, sort=False),
        "coresets": sum(mx.build_coreset(part, 100) for part in parts),
        "stream": [stream.update(part) for part in parts][-1].coreset(),
    }


def test_every_source_gives_the_frames_fit_and_scores(model, tmp_path):
    for name, source in sources(tmp_path).items():
        assert latent().fit(source).score(FRAME) == pytest.approx(model.score(FRAME), abs=1e-4), (
            name
        )
    for name, source in sources(tmp_path).items():
        assert model.score(source) == pytest.approx(model.score(FRAME)), name
    lazy = sources(tmp_path)["dask"]
    assert_array_equal(model.predict(lazy).compute().sort_index(), model.predict(FRAME))


@pytest.mark.parametrize("name", ["files", "dask", "chunks"])
@pytest.mark.parametrize("clustered", [False, True])
def test_a_coreset_and_its_passes(model, tmp_path, name, clustered):
    options = {"coreset_size": 200, "refine_passes": 9}
    if clustered:
        distributed = pytest.importorskip("distributed")
        with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
            found = latent(client=client, **options).fit(sources(tmp_path)[name])
    else:
        found = latent(**options).fit(sources(tmp_path)[name])
    assert found.score(FRAME) == pytest.approx(model.score(FRAME), abs=0.01)


def test_partial_fit_learns_new_words(model, tmp_path):
    streamed = latent()
    for part in sources(tmp_path)["chunks"]:
        streamed.partial_fit(part)
    assert streamed.score(FRAME) == pytest.approx(model.score(FRAME), abs=0.01)
    resumed = latent().fit(FRAME[FRAME["travel"] != "tram"])
    resumed.partial_fit(FRAME[FRAME["travel"] == "tram"])
    assert resumed.score(FRAME) == pytest.approx(model.score(FRAME), abs=0.03)


def test_a_warm_start_goes_on():
    model = latent(warm_start=True).fit(FRAME)
    labels = model.predict(FRAME)
    assert model.fit(FRAME[::-1]).n_iter_ < 3
    assert_array_equal(model.predict(FRAME), labels)


def test_threads_change_nothing():
    frame = mixed(50_000)[0]
    assert_array_equal(*(latent(n_jobs=n).fit(frame).category_shares_ for n in (1, 2)))


def test_files_and_pickles_keep_everything(model, tmp_path, saved):
    model.save(tmp_path / "m")
    for again in mx.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert (again.get_params(), again.categories_) == (model.get_params(), model.categories_)
        assert_array_equal(again.predict_proba(GAPPY), model.predict_proba(GAPPY))
    first = mx.load(saved / "LatentClassMixture-v3.mixtura")
    assert first.score(FRAME) == pytest.approx(model.score(FRAME), abs=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks():
    check_estimator(mx.LatentClassMixture(2, max_iter=20, tol=0.1))


@pytest.mark.parametrize("seed", range(3))
def test_selection_finds_the_classes_behind_yes_no_items(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(4, size=900)
    X = rng.random((900, 16)) < np.where(np.arange(16) % 4 == classes[:, None], 0.85, 0.1)
    found = mx.select_mixture(X, range(1, 7), ["diag", "full"], random_state=seed)
    best = found.best_estimator_
    assert (type(best), best.n_components, best.columns) == (mx.LatentClassMixture, 4, None)
    assert len(found.scores_["bic"]) == 6
    assert min(found.scores_["bic"]) == pytest.approx(best.bic(X))
    assert adjusted_rand_score(classes, best.predict(X)) > 0.9
    assert adjusted_rand_score(classes, mx.GaussianMixture(4, random_state=0).fit_predict(X)) > 0.85
    for options in {"columns": "gaussian"}, {"background": True}:
        assert type(mx.select_mixture(X, 2, **options).best_estimator_) is mx.GaussianMixture


def round_trip(model, folder):
    model.save(folder / "m")
    return mx.load(folder / "m")


def test_the_classifier_uses_a_category_that_only_one_class_has(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "y": np.arange(300) % 2})
    frame["word"] = np.where(frame["y"], "c", rng.choice(["a", "b"], 300))
    frame["flag"] = frame["y"] * (rng.random(300) < 0.5)
    frame.to_csv(tmp_path / "t.csv", index=False)
    for data in frame, tmp_path / "t.csv":
        model = round_trip(mx.MixtureClassifier(random_state=0).fit(data, "y"), tmp_path)
        assert model.score(data, "y") == 1
    assert model.predict_proba(frame[:1].assign(word="new", flag=1))[0, 1] > 0.95


def test_the_imputer_fills_in_words(tmp_path):
    model = round_trip(mx.MixtureImputer((1, 3), random_state=0).fit(GAPPY), tmp_path)
    found = model.set_output(transform="pandas").transform(GAPPY)
    assert not found.isna().any().any()
    assert (found["travel"] == FRAME["travel"])[GAPPY["travel"].isna()].mean() > 0.7


def test_the_detector_flags_categories_that_do_not_go_together(tmp_path):
    model = round_trip(mx.MixtureOutlierDetector((1, 3), random_state=0).fit(FRAME), tmp_path)
    usual = FRAME[(CLASSES == 1) & (FRAME["travel"] == "car") & FRAME["owner"]]
    odd = usual.assign(travel="on foot", owner=False)
    scores = model.score_samples(pd.concat([usual, odd]))
    assert roc_auc_score(np.arange(len(scores)) < len(usual), scores) > 0.97
    gaps = model.score_samples(FRAME.assign(travel=None)).mean() - model.score_samples(FRAME).mean()
    assert abs(gaps) < 0.15


def test_a_category_is_the_same_in_either_precision():
    X = np.random.default_rng(0).choice([0.1, 0.7], (99, 2))
    for fitted, scored in (X, np.float32(X)), (np.float32(X), X):
        assert mx.LatentClassMixture().fit(fitted).score(scored) == pytest.approx(-1.38, abs=0.02)


def test_an_array_of_objects_with_an_identifier():
    X = GAPPY.assign(name=[f"p{i}" for i in range(600)])[["name", *FRAME]].to_numpy()
    with pytest.warns(UserWarning, match="0 .identifiers"):
        model = mx.LatentClassMixture(3, random_state=0).fit(X)
    assert adjusted_rand_score(CLASSES, model.predict(X)) > 0.9
    completed = model.impute(X)
    assert not pd.isna(completed).any()
    assert_array_equal(completed[:, 0], X[:, 0])


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_the_means_and_covariances_are_those_of_every_column(kind):
    rng = np.random.default_rng(0)
    x, y = np.linalg.cholesky([[1, 0.8], [0.8, 1]]) @ rng.normal(size=(2, 2000)) + 9
    columns = {"fee": 10.0 * (x > 9), "x": x, "word": np.where(y > 9, "a", "b")}
    frame = pd.DataFrame(columns | {"spent": y * (rng.random(2000) < 0.6)})
    model = mx.LatentClassMixture(1, covariance_type=kind).fit(frame)
    assert list(model.columns_.values()) == ["categorical", "gaussian", "categorical", "inflated"]
    drawn = model.set_params(random_state=0).sample(100_000)[0][:, [0, 1, 3]].astype(float)
    np.testing.assert_allclose(model.means_[0, [0, 1, 3]], drawn.mean(0), atol=0.05)
    found = np.diag(model.covariances_[0]) if kind == "diag" else model.covariances_[0]
    np.testing.assert_allclose(found[np.ix_([0, 1, 3], [0, 1, 3])], np.cov(drawn.T), 0.02, 0.1)
    assert np.isnan([model.means_[0, 2], found[2, 2]]).all()
    with pytest.raises(ValueError, match="read-only"):
        model.means_[0, 0] = 1
