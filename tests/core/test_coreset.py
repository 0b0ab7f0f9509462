"""The Coreset value, and the sampling behind it."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import blobs, random_mixture

import mixtura as mx
from mixtura._kernels.em.balance import swap_rows
from mixtura._kernels.vectors.simd import LANES
from mixtura.core.coreset.sensitivity import Cells
from mixtura.core.coreset.sieve import sieve


def plain_chances(scores, size):
    """min(1, c * scores) with a sum of `size`, by bisection."""
    low, high = 0.0, 1 / scores.min()
    for _ in range(200):
        middle = (low + high) / 2
        low, high = (middle, high) if np.minimum(1, middle * scores).sum() < size else (low, middle)
    return np.minimum(1, high * scores)


@pytest.fixture
def cells():
    rng = np.random.default_rng(0)
    distances = rng.lognormal(0, 2, 60).astype(np.float32)
    return Cells(rng.integers(4, size=60), distances, rng.uniform(0.1, 1, 60), 4)


def test_sensitivities_are_the_papers_with_a_share_for_each_cell(cells):
    w, D, alpha = cells.weights, cells.distances.astype(float), 16 * (np.log2(4) + 2)
    same = cells.labels[:, None] == cells.labels
    expected = alpha * D + 2 * alpha * (same @ (w * D)) / (same @ w) + 2 * (w @ D) / (same @ w)
    mixed = 0.7 * expected / (w @ expected) + 0.3 / (4 * (same @ w))
    np.testing.assert_allclose(cells.sensitivities(), mixed, rtol=1e-6)


def test_rows_are_drawn_with_their_chances_and_weighted_by_the_inverse(cells):
    rng, priorities = np.random.default_rng(1), cells.sensitivities()
    chances = plain_chances(cells.weights * priorities, 25)
    assert 0 < (chances == 1).sum() < 25
    counts, runs = np.zeros(60), 2000
    for _ in range(runs):
        kept, weights = cells.draw(priorities, 25, rng)
        assert len(set(kept)) == 25
        np.testing.assert_allclose(weights, (cells.weights / chances)[kept])
        per_cell = np.bincount(cells.labels[kept], minlength=4)
        assert np.abs(per_cell - np.bincount(cells.labels, chances)).max() < 1
        counts[kept] += 1
    assert (np.abs(counts / runs - chances) <= 4 * np.sqrt(chances * (1 - chances) / runs)).all()


def awkward_table(kind, n, d, rng):
    X, weights = rng.normal(size=(n, d)), rng.uniform(0.5, 2, n)
    X = {"tied": X.round(), "constant": 0 * X + 7, "huge": 1e200 * X}.get(kind, X)
    if kind == "gaps":
        X[rng.random((n, d)) < 0.5] = np.nan
    if kind == "heavy":
        weights = np.exp(rng.normal(0, 30, n))
    return X, weights


any_table = given(
    st.integers(0, 2**32),
    st.integers(1, 400),
    st.integers(1, 5),
    st.integers(1, 60),
    st.integers(1, 12),
    st.sampled_from(["plain", "tied", "constant", "gaps", "heavy", "huge"]),
)


@any_table
def test_any_table_gives_its_own_rows_with_its_total_weight(seed, n, d, size, k, kind):
    X, weights = awkward_table(kind, n, d, np.random.default_rng(seed))
    small = mx.Coreset(X, weights).compress(size, n_components=k, random_state=seed)
    assert (len(small), small.n_rows) == (min(size, n), n)
    assert (np.diff(small.indices) > 0).all()
    np.testing.assert_array_equal(small.points, X[small.indices])
    assert (small.weights >= weights[small.indices]).all()
    assert small.weights.sum() == pytest.approx(weights.sum())


@any_table
def test_the_sieve_keeps_weighted_rows_of_any_table_and_their_total(seed, n, d, size, k, kind):
    rng = np.random.default_rng(seed)
    X, weights = awkward_table(kind, n, d, rng)
    weights[1::3] = 0
    kept, masses = sieve(X, weights, size, k, rng)
    assert (np.diff(kept) > 0).all()
    assert weights[kept].all()
    assert (masses >= weights[kept]).all()
    assert masses.sum() == pytest.approx(weights.sum())


@pytest.mark.parametrize("weighted", [False, True])
def test_the_sieve_draws_about_its_size_and_prices_any_mixture(weighted):
    rng = np.random.default_rng(0)
    X = rng.standard_t(5, (50_000, 3))
    X = X[np.argsort(X[:, 0])]
    weights = np.exp(X[:, 1] / 3) if weighted else None
    kept, masses = sieve(X, weights, 1000, 5, rng)
    assert 800 < len(kept) < 1250
    densities = np.array([random_mixture(rng, 3, 3).log_density(X) for _ in range(5)])
    exact = np.average(densities, axis=1, weights=weights)
    np.testing.assert_allclose(densities[:, kept] @ masses / masses.sum(), exact, rtol=0.04)


def test_the_sieve_keeps_rows_that_its_sample_never_saw():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=200_000), np.full(200_000, 1.7e9)]
    X[::2, 0] += 200
    # One lies between the clusters, at the table's mean, and one in a column that seems constant.
    X[5, 0], X[199_999, 1] = 100, 1.7e9 + 1
    assert {5, 199_999} <= set(sieve(X, None, 400, 2, rng)[0])


def test_it_prices_any_mixture_far_better_than_a_uniform_sample():
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (20_000, 3))
    densities = np.array([random_mixture(rng, 3, 3).log_density(X) for _ in range(20)])
    exact = densities.sum(1)
    worst = {"coreset": [], "uniform": []}
    for seed in range(5):
        coreset = mx.Coreset(X).compress(400, n_components=3, random_state=seed)
        estimates = {
            "coreset": densities[:, coreset.indices] @ coreset.weights,
            "uniform": densities[:, rng.choice(len(X), 400)].sum(1) * len(X) / 400,
        }
        for name, estimate in estimates.items():
            worst[name].append(np.abs(estimate / exact - 1).max())
    assert max(worst["coreset"]) < 0.04
    assert np.mean(worst["coreset"]) < np.mean(worst["uniform"]) / 5


def test_balancing_brings_the_moments_near_the_true_ones():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    coreset = mx.Coreset(X).compress(500, n_components=1, random_state=0)
    found = np.cov(coreset.points.T, aweights=coreset.weights, ddof=0)
    # Without balancing the error would be about 500 ** -0.5.
    assert np.abs(found - np.cov(X.T, ddof=0)).max() < 0.005


@given(st.integers(0, 100), st.sampled_from([1, 5, 16, 40]), st.integers(1, 3))
def test_each_swap_is_the_one_that_brute_force_picks(seed, d, count):
    rng, width, starts = np.random.default_rng(seed), d + -d % LANES, np.array([0, 3, 4, 9, 11])
    terms = np.zeros((count, 11, width), np.float32)
    terms[..., :d] = rng.normal(size=(count, 11, d))
    labels, halves = rng.integers(2, size=(count, 11)), rng.normal(size=(count, 2, width, width))

    def errors(chosen):
        sums = halves + halves.mT
        for p in range(count):
            for row in starts[:-1] + chosen:
                sums[p, labels[p, row]] += np.outer(terms[p, row], terms[p, row])
        return sums

    found, wanted = np.zeros((2, 4), np.intp)
    swap_rows(terms, labels, starts, found, np.float32(errors(found)))
    for place, size in enumerate(np.diff(starts)):
        trials = [np.where(np.arange(4) == place, rival, wanted) for rival in range(size)]
        wanted = min(trials, key=lambda trial: np.square(errors(trial)).sum())
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("seed", range(3))
def test_a_fit_on_it_loses_far_less_than_sampling_would(seed):
    rng = np.random.default_rng(seed)
    truth = random_mixture(rng, 3, 12)
    X = truth.sample(20_000, rng)[0] * 10.0 ** rng.uniform(-2, 2, 12)
    whole = mx.GaussianMixture(3, random_state=seed).fit(X)
    small = mx.GaussianMixture(3, coreset_size=600, refine_passes=0, random_state=seed).fit(X)
    assert whole.score(X) - small.score(X) < 0.4 * truth.n_parameters / (2 * 600)


def test_units_and_offsets_do_not_matter():
    X = blobs()[0]
    first, second = (
        mx.Coreset(rows).compress(100, n_components=3, random_state=0)
        for rows in (X, X * [2.0**20, 2.0**-20] + [1.7e9, 0])
    )
    np.testing.assert_array_equal(first.indices, second.indices)
    np.testing.assert_allclose(first.weights, second.weights, rtol=1e-3)


def test_a_wide_table():
    X = np.random.default_rng(0).normal(size=(600, 300))
    X[7] += 20
    assert 7 in mx.Coreset(X).compress(50, n_components=2, random_state=0).indices


def test_a_union_numbers_its_rows_on_and_matches_columns_by_name():
    first = mx.Coreset([[1, 2], [3, 4]], [1, 2], feature_names=["a", "b"])
    second = mx.Coreset([[6, 5]], [4], feature_names=["b", "a"], n_components=20)
    both = sum([first, second])
    assert both.points.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert (both.weights.tolist(), both.indices.tolist()) == ([1, 2, 4], [0, 1, 2])
    assert (both.n_rows, both.n_components, both.feature_names) == (3, 20, ("a", "b"))
    with pytest.raises(ValueError, match="2 columns, and the other 1"):
        first + mx.Coreset([[1]])
    with pytest.raises(ValueError, match="columns differ"):
        first + mx.Coreset([[1, 2]], feature_names=["a", "c"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2],), "shape"),
        (([["a"]],), "numbers"),
        (([[np.inf]],), "infinite"),
        (([[1]], [1, 2]), "weights must have the shape"),
        (([[1]], [0]), "positive"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        mx.Coreset(*arguments)


def test_saving_and_pickling_keep_everything(tmp_path):
    X = blobs()[0].astype(np.float32)
    coreset = mx.Coreset(X, feature_names=["x", "y"]).compress(50, n_components=3)
    coreset.save(tmp_path / "c.mixtura")
    for twin in (mx.load(tmp_path / "c.mixtura"), pickle.loads(pickle.dumps(coreset))):
        for name in ("points", "weights", "indices", "n_rows", "n_components", "feature_names"):
            np.testing.assert_array_equal(getattr(twin, name), getattr(coreset, name), strict=True)
        assert not twin.points.flags.writeable


def test_the_first_release_file_opens(saved):
    coreset = mx.load(saved / "Coreset-v1.mixtura")
    assert (len(coreset), coreset.n_rows, coreset.feature_names) == (20, 100, ("x", "y"))
    assert coreset.weights.sum() == pytest.approx(100)
    np.testing.assert_array_equal(coreset.points, np.arange(200.0).reshape(100, 2)[coreset.indices])
