"""How often the blocks of a lazy Dask collection are loaded."""

import numpy as np
import pandas as pd
import pytest

import mixtura as mx
from mixtura.io.tables.sources import as_source

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

BLOCKS = np.random.default_rng(0).normal(5, 3, (10, 60, 2))
X = BLOCKS.reshape(-1, 2)


def load(number, log):
    with open(log, "a") as file:
        file.write(".")
    return BLOCKS[number]


def load_frame(number, log):
    return pd.DataFrame(load(number, log), columns=["a", "b"])


def standardised(kind, log):
    if kind == "array":
        parts = (dask.delayed(load)(number, log) for number in range(len(BLOCKS)))
        x = da.concatenate([da.from_delayed(part, BLOCKS.shape[1:], float) for part in parts])
    else:
        meta = pd.DataFrame(X[:0], columns=["a", "b"])
        x = dd.from_map(load_frame, range(len(BLOCKS)), args=[log], meta=meta)
    return (x - x.mean(axis=0)) / x.std(axis=0, ddof=0)


@pytest.fixture(scope="module", params=["threads", "cluster"])
def client(request):
    if request.param == "threads":
        yield None
        return
    options = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
    with distributed.Client(processes=False, protocol="tcp://", n_workers=1, **options) as cluster:
        yield cluster


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_pass_loads_each_block_once(tmp_path, client, kind):
    log = tmp_path / "loads"
    source = as_source(standardised(kind, str(log)), client=client)
    counts = []
    for _ in range(2):
        log.write_text("")
        assert source.total(lambda rows, _: (rows**2).sum(0)) == pytest.approx([len(X)] * 2)
        counts.append(len(log.read_text()))
    # The first pass also finds the mean. The second shows that the blocks were not held.
    assert counts[0] <= 2 * len(BLOCKS)
    assert counts[1] == len(BLOCKS)


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_coreset_loads_each_block_twice(tmp_path, client, kind):
    log = tmp_path / "loads"
    data = standardised(kind, str(log))
    coreset = mx.build_coreset(data, 60, n_components=2, random_state=0, client=client)
    assert len(log.read_text()) <= 2 * len(BLOCKS)
    np.testing.assert_allclose(coreset.points, ((X - X.mean(0)) / X.std(0))[coreset.indices])


def test_a_shuffled_frame_can_be_read_again(client):
    frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]), npartitions=4).sort_values("a")
    source = as_source(frame, client=client)
    for _ in range(2):
        np.testing.assert_array_equal(source.collect()[0], X[X[:, 0].argsort()])
    # Files suit one machine, where they spare the memory, and not a cluster.
    by_files = any("partd" in str(key) for key in source._shards[0].__dask_graph__())
    assert by_files == (client is None)


@pytest.fixture(scope="module", params=["flat", "deep"])
def model(request):
    kind = mx.GaussianMixture(3) if request.param == "flat" else mx.DeepGaussianMixture((2, 2))
    return kind.set_params(random_state=0, tol=0.1).fit(pd.DataFrame(X, columns=["a", "b"]))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score_samples"])
def test_results_keep_the_chunks(model, client, method):
    rows = X.astype(np.float32)
    data = da.from_array(rows, ((100, 0, 499, 1), 1))
    found, expected = getattr(model, method)(data), getattr(model, method)([rows])
    assert found.chunks[0] == data.chunks[0]
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found.compute(scheduler=client), expected, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_results_are_lazy_and_outlive_a_refit(tmp_path, kind):
    (log := tmp_path / "loads").touch()
    rows = (X - X.mean(0)) / X.std(0)
    model = mx.GaussianMixture(3, random_state=0).fit(rows)
    found, expected = model.score_samples(standardised(kind, str(log))), model.score_samples(rows)
    assert (found.npartitions, log.read_text()) == (len(BLOCKS), "")
    model.fit(X)
    np.testing.assert_allclose(np.asarray(found), expected)
    assert len(log.read_text()) <= 2 * len(BLOCKS)


def test_a_frame_is_matched_by_name_and_takes_its_labels(model, tmp_path):
    frame = pd.DataFrame({"b": X[:, 1], "note": "text", "a": X[:, 0]})
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path)
    data = dd.read_parquet(tmp_path).query("index < 150 or index > 400")
    assert model.predict_proba(data).shape[1] == len(model.mixture_.weights)
    found = data.assign(label=model.predict(data)).compute()
    np.testing.assert_array_equal(found["label"], model.predict(found[["a", "b"]]))


def test_mistakes_are_raised_before_any_work(model):
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(dd.from_pandas(pd.DataFrame({"a": X[:, 0]})))
    with pytest.raises(ValueError, match="3"):
        model.predict(da.ones((5, 3)))
    with pytest.raises(ValueError, match="not fitted"):
        mx.GaussianMixture().predict(da.ones((5, 2)))


def shuffled(how):
    """Class 0 lies about 0 and weighs 1; class 1 lies about 10 and weighs 9."""
    z = np.arange(len(X)) // 7 % 2
    frame = pd.DataFrame({"a": X[:, 0] / 9 + 10 * z, "b": X[:, 1], "w": 1.0 + 8 * z, "z": z})
    frame = frame.assign(id=np.arange(len(X)), name=np.array(["no", "yes"])[z])
    data = dd.from_pandas(frame, npartitions=6)
    other = dd.from_pandas(frame[["id"]].assign(q=1), npartitions=4)
    return (data.merge(other, on="id") if how == "merge" else data.shuffle("id")), frame


@pytest.mark.parametrize("how", ["merge", "shuffle"])
def test_labels_and_weights_stay_with_their_rows(how):
    data, frame = shuffled(how)
    rows, means = data[["a", "b"]], frame.groupby("z")["a"].mean()
    for given in (data[["a", "b", "name", "w"]], "name", "w"), (rows, data["z"], data["w"]):
        model = mx.MixtureClassifier(1).fit(*given)
        np.testing.assert_allclose([each.means[0, 0] for each in model.mixtures_], means)
        np.testing.assert_allclose(model.priors_[1], frame["w"] @ frame["z"] / frame["w"].sum())
        assert model.score(*given) == 1
    model = mx.GaussianMixture(2, semi_supervised=True).fit(rows, data["z"], data["w"])
    np.testing.assert_allclose(model.means_[:, 0], means)
    found = data.assign(found=model.predict(data), p=model.predict_proba(data)[1])
    found = found[["z", "found", "p"]].compute()
    np.testing.assert_array_equal(found["found"], found["z"])
    np.testing.assert_allclose(found["p"], found["z"], atol=1e-6)


def test_values_that_cannot_follow_a_shuffle_are_refused():
    data, frame = shuffled("merge")
    rows = data[["a", "b"]]
    for given in (rows, frame["w"].to_numpy()), (rows.values, data["w"].values):
        with pytest.raises(ValueError, match="name their column"):
            mx.GaussianMixture().fit(given[0], sample_weight=given[1])


def test_predictions_join_parquet_with_unused_columns(model, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(**dict.fromkeys("cdefg", 1.0))
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    data = dd.read_parquet(tmp_path)
    found = data.assign(label=model.predict(data))
    for part in found.compute(), found[["c", "label"]].compute():
        np.testing.assert_array_equal(part["label"], model.predict(frame))


def test_errors_are_matched_by_name_and_numbers_read_in_any_type():
    frame = pd.DataFrame(X.round(), columns=["a", "b"])
    errors = pd.DataFrame({"b": 4.0, "a": np.full(len(X), 0.1)})
    expected = mx.GaussianMixture().fit(X.round(), errors=errors.to_numpy()[:, ::-1])
    data = dd.from_pandas(frame, npartitions=3).astype({"a": object, "b": "category"})
    for given in errors, dd.from_pandas(errors, npartitions=3):
        found = mx.GaussianMixture().fit(data, errors=given)
        np.testing.assert_allclose(found.covariances_, expected.covariances_)
    with pytest.raises(ValueError, match="name the errors after them"):
        found.standard_errors(data[["b", "a"]], errors=errors.to_numpy())
