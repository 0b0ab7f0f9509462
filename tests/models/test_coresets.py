"""Coresets of arrays, chunks and files, and fits on them."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import blobs, is_right

import mixtura as mx
from mixtura.core.coreset import tree
from mixtura.io.tables import chunks
from mixtura.models.intake import reading

X, LABELS = blobs()


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    """A block is then 16 times the coreset's size, so that small tables grow deep trees."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree, "_BLOCK_CELLS", 1)
        yield


def assert_same(first, second):
    assert first.n_rows == second.n_rows
    for name in ("indices", "points", "weights"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def build(data, size=12, **options):
    return mx.build_coreset(data, size, n_components=3, random_state=0, **options)


def fit(data, **options):
    return mx.GaussianMixture(3, random_state=0, **options).fit(data)


def assert_same_fit(first, second, tolerance=1e-9):
    orders = [np.argsort(model.means_ @ [1, 2]) for model in (first, second)]
    for name in ("weights_", "means_", "covariances_"):
        found = getattr(first, name)[orders[0]], getattr(second, name)[orders[1]]
        np.testing.assert_allclose(*found, atol=tolerance)


@given(st.lists(st.integers(0, len(X)), max_size=12), st.booleans())
def test_batch_chunks_and_stream_agree_however_the_rows_are_cut(cuts, weighted):
    weights = np.arange(len(X)) % 4.0 if weighted else None
    parts = np.split(np.arange(len(X)), sorted(cuts))
    pairs = [(X[part], weights[part] if weighted else None) for part in parts]
    batch = build(X, sample_weight=weights, n_jobs=1)
    assert_same(batch, build(iter(pairs), n_jobs=3))
    stream = mx.CoresetStream(12, n_components=3, random_state=0)
    for pair in pairs:
        stream.update(*pair)
    assert_same(batch, stream.coreset())
    np.testing.assert_array_equal(batch.points, X[batch.indices])
    assert batch.weights.sum() == pytest.approx(weights.sum() if weighted else len(X))
    assert not weighted or weights[batch.indices].all()


def test_every_kind_of_input_gives_the_same_coreset(tmp_path):
    frame, expected = pd.DataFrame(X, columns=["x", "y"]), build(X)
    frame.to_csv(tmp_path / "t.csv.gz", index=False)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=100)
    np.save(tmp_path / "t.npy", X)

    def one_buffer():
        buffer = np.empty((100, 2))
        for start in range(0, len(X), 100):
            buffer[:] = X[start : start + 100]
            yield buffer

    named = [frame, pa.table(frame), [frame[:700], frame[700:][["y", "x"]]], tmp_path / "t.parquet"]
    named += [str(tmp_path / "*.gz"), tmp_path.glob("*.parquet")]
    bare = [
        X.tolist(),
        np.load(tmp_path / "t.npy", mmap_mode="r"),
        tmp_path / "t.npy",
        one_buffer(),
    ]
    for inputs, names in [(named, ("x", "y")), (bare, None)]:
        for data in inputs:
            coreset = build(data)
            assert_same(coreset, expected)
            assert coreset.feature_names == names
    assert_same(build(frame.assign(w=1.0), sample_weight="w"), expected)


def test_rows_are_numbered_across_files(tmp_path):
    for i, part in enumerate(np.split(X, [1, 1, 400, 1200])):
        np.save(tmp_path / f"{i}.npy", part)
    reports = []
    coreset = build(tmp_path, progress=lambda *report: reports.append(report))
    np.testing.assert_array_equal(coreset.points, X[coreset.indices])
    assert reports[-1] == ("Summarising rows", len(X), len(X))


def test_a_small_table_is_kept_whole_and_copied():
    rows = np.ma.masked_equal([[1.0, 2], [3, 4], [5, 6]], 4)
    coreset = build(rows, sample_weight=[2, 1, 0])
    np.testing.assert_array_equal(coreset.points, [[1, 2], [3, np.nan]])
    assert (coreset.weights.tolist(), coreset.n_rows) == ([2, 1], 3)
    assert not np.shares_memory(build(X, 2000).points, X)


def test_a_far_cluster_of_weight_one_over_root_n_is_kept():
    rows = np.random.default_rng(0).normal(size=(2500, 2))
    rows[1000:1050] += 100
    for seed in range(30):
        coreset = mx.build_coreset(rows, 20, n_components=2, random_state=seed)
        assert coreset.weights[coreset.points[:, 0] > 50].sum() == pytest.approx(50, rel=0.2)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, {"size": 0}, "size must be an integer"),
        (X, {"n_jobs": 0}, "n_jobs"),
        (X, {"client": "localhost"}, "client must be"),
        (X[:0], {}, "no rows"),
        (X[:, 0], {}, "2-D"),
        (iter([]), {}, "no chunks"),
        (np.r_[X, [[0, np.inf]]], {}, "row 1501, column 2 is infinite"),
        ([X, X[:, :1]], {}, "chunk 2: it has 1 columns"),
        (pd.DataFrame({"x": [1], "day": [pd.Timestamp(0)]}), {}, "'day'"),
        (X, {"sample_weight": [1]}, "1500 rows, but the weights have shape"),
        (X, {"sample_weight": -(X[:, 0] ** 2)}, "row 1 is negative"),
        (X, {"sample_weight": np.nan * X[:, 0]}, "is NaN"),
        (X, {"sample_weight": 0 * X[:, 0]}, "all zero"),
        ([X], {"sample_weight": X[:, 0]}, "each chunk as a pair"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(ValueError, match=message):
        build(data, **options)


def test_a_long_stream_takes_little_memory():
    rng, peaks = np.random.default_rng(0), []
    build(X)
    for count in (8, 64):
        tracemalloc.start()
        build((rng.normal(size=(3200, 8)) for _ in range(count)), 200, n_jobs=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_a_saved_stream_goes_on_as_if_it_had_not_stopped(tmp_path):
    stream = mx.CoresetStream(12, n_components=3, random_state=0)
    for part in np.split(X, [0, 100, 192, 900]):
        stream.save(tmp_path / "s.mixtura")
        stream = mx.load(tmp_path / "s.mixtura").update(part)
        with pytest.raises(ValueError, match="3 columns"):
            stream.update(np.ones((500, 3)))
    assert stream.n_rows == len(X)
    assert_same(stream.coreset(), build(X))
    assert stream.summary()["rows held"] < 400


def test_the_first_release_stream_opens(saved):
    stream, rows = mx.load(saved / "CoresetStream-v1.mixtura"), np.arange(1000.0).reshape(500, 2)
    assert stream.n_rows == 250
    coreset = stream.update(rows[250:]).coreset()
    assert (len(coreset), coreset.feature_names) == (5, ("x", "y"))
    assert coreset.weights.sum() == pytest.approx(500)
    np.testing.assert_array_equal(coreset.points, rows[coreset.indices])


@pytest.mark.parametrize("size", [None, 60])
def test_sorted_rows_in_15_chunks_keep_all_three_clusters(size):
    parts = np.split(X, 15)
    assert is_right(fit(iter(parts), coreset_size=size).predict(X), LABELS)
    model = mx.GaussianMixture(3, coreset_size=size, random_state=0)
    for part in parts:
        model.partial_fit(part)
    assert is_right(model.predict(X), LABELS)
    np.testing.assert_allclose(model.weights_, 1 / 3, atol=0.05)


@pytest.mark.filterwarnings("ignore")
def test_chunks_of_1_0_999_and_500_rows_give_the_fit_of_the_whole():
    parts, whole = np.split(X, [1, 1, 1000]), fit(X)
    assert_same_fit(fit(parts), whole)
    assert_same_fit(fit(iter(parts)), whole)
    model = mx.GaussianMixture(3, random_state=0)
    for part in parts:
        model.partial_fit(part)
    assert_same_fit(model, whole, 1e-3)


def test_one_exact_pass_removes_the_sampling_error():
    rough, refined = (fit(X, coreset_size=60, refine_passes=passes) for passes in (0, 1))
    assert np.abs(np.sort(rough.means_, None) - np.sort(fit(X).means_, None)).max() > 1e-3
    assert_same_fit(refined, fit(X), 1e-3)


def test_a_coreset_is_data_to_fit_on():
    model = fit(build(pd.DataFrame(X, columns=["x", "y"]), 100))
    assert list(model.feature_names_in_) == ["x", "y"]
    assert is_right(model.mixture_.predict(X), LABELS)


def test_data_beyond_the_memory_limit(monkeypatch):
    monkeypatch.setattr(chunks, "_COLLECT_BYTES", 5000)
    monkeypatch.setattr(reading, "default_size", lambda k, d: 80)
    parts = np.split(X, 15)
    assert_same_fit(fit(parts, tol=1e-9), fit(X, tol=1e-9), 1e-4)
    with pytest.warns(UserWarning, match="1,500 rows can be read only once.*coreset of 80"):
        assert is_right(fit(iter(parts)).predict(X), LABELS)


def test_chunks_that_run_dry_on_a_second_pass_are_noticed():
    class Once:
        parts = iter(np.split(X, 3))

        def __iter__(self):
            return self.parts

    with pytest.raises(ValueError, match="1500 rows on one pass and 0 on the next"):
        fit(Once(), coreset_size=60)
