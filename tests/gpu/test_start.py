"""The start's k-means on a GPU, against brute force and the CPU's."""

import numpy as np
import oracle
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import mixtura as mx
from mixtura.core.backend import backend_for
from mixtura.core.held import hold
from mixtura.core.start.kmeans import PackedRows
from mixtura.core.start.sample import METHODS


@pytest.fixture
def backend(gpu, monkeypatch):
    """One that finds any rows worth the device, and takes few of them at a time."""
    monkeypatch.setattr("mixtura.core.gpu.backend._FEW_CELLS", 0)
    monkeypatch.setattr("mixtura.core.gpu.kmeans._PAIRS", 300)
    return backend_for(hold(np.zeros((1, 1)), "cuda"), None)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 12), st.integers(1, 7), st.sampled_from([0, 1e6]), st.integers(0, 99))
def test_it_makes_the_cpus_choices(backend, d, k, offset, seed):
    rng = np.random.default_rng(seed)
    X = offset + rng.normal(size=(150, d)) + 3 * rng.normal(size=(k, d))[rng.integers(k, size=150)]
    weights = rng.integers(4, size=len(X)) * 1e30
    found, twin = PackedRows(X, weights, backend), PackedRows(X, weights)
    for method in (PackedRows.plusplus, PackedRows.cluster):
        ours, theirs = (method(each, k, np.random.default_rng(seed)) for each in (found, twin))
        np.testing.assert_array_equal(ours, theirs)
    centres, labels, cost = found.lloyd(X[:k], tol=0)
    squares = cdist(X, centres, "sqeuclidean")
    np.testing.assert_array_equal(labels, squares.argmin(1))
    assert cost == pytest.approx(weights @ squares.min(1))
    np.testing.assert_allclose(centres - offset, twin.lloyd(X[:k], tol=0)[0] - offset, atol=1e-7)


def test_more_centres_than_distinct_rows(backend):
    X = np.repeat(np.float32([[0, 1], [4, 1], [4, 3]]), 4, axis=0)
    packed = PackedRows(X, backend=backend)
    chosen = packed.plusplus(5, np.random.default_rng(0))
    assert sorted(chosen[:3] // 4) == [0, 1, 2]
    centres, labels, cost = packed.lloyd(X[chosen])
    np.testing.assert_allclose(centres[labels], X, atol=1e-6)
    assert cost < 1e-12


def test_seeding_waits_once_however_many_centres(backend, card):
    packed = PackedRows(oracle.blobs()[0], backend=backend)
    card.traffic.clear()
    packed.plusplus(20, np.random.default_rng(0))
    assert card.traffic["waits"] == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", METHODS)
def test_no_start_runs_the_hosts_k_means(backend, method, monkeypatch):
    X = oracle.blobs()[0][::10]
    options = {"init_params": method, "max_iter": 1, "random_state": 0}
    twin = mx.GaussianMixture(3, **options).fit(X)
    monkeypatch.setattr("mixtura.core.start.sample._THREADED_WORK", 0)
    for name in ("Points", "nearest"):
        monkeypatch.delattr(f"mixtura.core.cpu.kmeans.{name}")
    model = mx.GaussianMixture(3, device="cuda", **options).fit(X)
    np.testing.assert_allclose(model.means_, twin.means_)
