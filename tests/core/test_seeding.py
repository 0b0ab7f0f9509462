import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import blobs, is_right
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from mixtura.core.cpu.kmeans import merged, nearest
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.rows.base import Rows
from mixtura.core.start.kmeans import PackedRows
from mixtura.core.start.sample import Sample, _distinct, mixture_of


@given(st.integers(0, 2**32), st.integers(0, 200), st.integers(1, 9), st.integers(1, 8))
def test_nearest_equals_brute_force(seed, n, d, k):
    rng = np.random.default_rng(seed)
    X, centres, scale = rng.normal(size=(n, d)), rng.normal(size=(k, d)), 0.5 + rng.random(d)
    table = cdist(X / scale, centres / scale, "sqeuclidean")
    labels, distances = nearest(X, centres, scale=scale)
    np.testing.assert_array_equal(labels, table.argmin(1))
    np.testing.assert_allclose(distances, table.min(1))


def test_nearest_over_many_blocks_far_from_the_origin():
    X = (1e4 + np.random.default_rng(0).normal(size=(70_001, 2))).astype(np.float32)
    table = cdist(X, X[:5], "sqeuclidean")
    np.testing.assert_allclose(nearest(X, X[:5])[1], table.min(1), rtol=1e-5)


@given(st.integers(0, 2**32), st.integers(2, 80), st.integers(1, 5))
def test_merging_equals_wards_linkage(seed, count, d):
    rng = np.random.default_rng(seed)
    centres, repeats = rng.normal(size=(count, d)), rng.integers(1, 4, count)
    merges = int(rng.integers(count))
    found = merged(centres, repeats, merges)
    rows = np.repeat(centres, repeats, axis=0)
    labels = cut_tree(ward(rows), count - merges).ravel()
    expected = [rows[labels == label].mean(0) for label in np.unique(labels)]
    np.testing.assert_allclose(np.sort(found, 0), np.sort(expected, 0), atol=1e-12)


def test_plusplus_draws_by_weighted_squared_distance():
    X, weights = np.array([[0.0], [1], [2], [50]]), np.array([1e9, 2, 1, 0])
    rng = np.random.default_rng(0)
    draws = np.array([PackedRows(X, weights).plusplus(2, rng, trials=1) for _ in range(1500)])
    assert not draws[:, 0].any()
    shares = np.bincount(draws[:, 1], minlength=4) / 1500
    np.testing.assert_allclose(shares, [0, 1 / 3, 2 / 3, 0], atol=0.04)


def test_plusplus_repeats_a_row_only_when_it_must():
    X = np.repeat([[0.0], [1], [2]], 50, axis=0)
    chosen = PackedRows(X).plusplus(5, np.random.default_rng(0))
    assert sorted(X[chosen[:3], 0]) == [0, 1, 2]


def test_kmeans_equals_scikit_learn():
    X = blobs()[0]
    weights = np.random.default_rng(0).random(len(X))
    centres, labels, cost = PackedRows(X, weights).lloyd(X[::300], max_iter=300, tol=0)
    theirs = KMeans(5, init=X[::300], tol=0).fit(X, sample_weight=weights)
    np.testing.assert_allclose(centres, theirs.cluster_centers_)
    np.testing.assert_array_equal(labels, theirs.labels_)
    assert cost == pytest.approx(theirs.inertia_)


def test_a_sample_keeps_the_weight_and_a_tiny_far_cluster():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300_000, 2))
    X[:5] += 300
    sample = Sample(Rows(X), 2, rng)
    assert len(sample.points) < 10_000
    assert sample.weights.sum() == pytest.approx(len(X), rel=0.05)
    assert sample.weights[sample.points[:, 0] > 200].sum() == 5


@pytest.mark.parametrize(
    "centres",
    [
        # A far cluster hides the gap between the near ones, unless the wide gaps are closed.
        [[0, 0], [8, 0], [1e4, 0]],
        # Closing the gaps still leaves the noise too large, and only the clusters' widths do not.
        np.outer([0, 6, 12], np.eye(6)[0]),
    ],
)
def test_the_quick_start_needs_its_rescaled_runs(centres):
    labels = np.arange(1200) % len(centres)
    X = np.array(centres)[labels] + np.random.default_rng(0).normal(size=(1200, len(centres[0])))
    rngs = [np.random.default_rng(seed) for seed in range(5)]
    samples = [Sample(Rows(X), len(centres), rng) for rng in rngs]
    assert all(is_right(each.start(Gaussian()).predict(X), labels, 0.97) for each in samples)
    plain = [
        mixture_of(each.around(each.clustered(1 / each.scale), False), Gaussian())
        for each in samples
    ]
    assert not any(is_right(each.predict(X), labels, 0.97) for each in plain)


def test_a_cluster_of_few_rows_starts_with_a_width():
    X = np.r_[np.random.default_rng(0).normal(size=(200, 3)), [[50.0, 0, 0], [51, 0, 0]]]
    start = Sample(Rows(X), 2, np.random.default_rng(0)).start(Gaussian(floor=1e-9))
    assert np.linalg.eigvalsh(start.family.gaussians.covariances).min() > 0.1


@pytest.mark.parametrize("d", [1, 2, 9])
def test_rows_are_sorted_as_numpy_sorts_them(d):
    values = [-1e300, -2.5, -1e-310, -0.0, 0.0, 1e-310, 1.0, 1 + 2e-16, 256.0, 1e300]
    points = np.random.default_rng(d).choice(values, (500, d))
    for rows in (points, np.random.default_rng(d).normal(size=(50, d))):
        order, firsts = _distinct(rows)
        np.testing.assert_array_equal(order, np.lexsort(rows.T))
        assert len(firsts) == len(np.unique(rows + 0.0, axis=0))
