"""The signs by which the search decides to go on, and the axes along which it sees a wide table."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from mixtura import GaussianMixture
from mixtura.core.gaussians import Gaussians
from mixtura.core.start import evidence, moves, search, subspace


@given(st.integers(0, 2**32), st.integers(25, 400))
def test_the_scores_are_scipys(seed, n):
    x = np.random.default_rng(seed).gamma(9, size=n)
    skewness, kurtosis = evidence.shapes((x - x.mean())[:, None], np.full(n, 1 / n))
    assert evidence._skewness_score(skewness[0], n) == pytest.approx(stats.skewtest(x).statistic)
    assert evidence._kurtosis_score(kurtosis[0], n) == pytest.approx(
        stats.kurtosistest(x).statistic
    )


def looks_gaussian(X):
    one = Gaussians.checked(X.mean(0)[None], np.atleast_2d(np.cov(X.T))[None], "full")
    return evidence.look_gaussian(one, X, [(np.arange(len(X)), np.ones(len(X)))], X.std(0))


def test_gaussian_rows_seldom_raise_an_alarm():
    rng = np.random.default_rng(0)
    tables = (rng.normal(size=(200, 8)) @ rng.normal(size=(8, 8)) for _ in range(300))
    assert np.mean([looks_gaussian(X) for X in tables]) > 0.96


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("hidden_by", ["many columns", "a long axis"])
def test_two_clusters_do_not_look_gaussian(seed, hidden_by):
    rng = np.random.default_rng(seed)
    d = 100 if hidden_by == "many columns" else 2
    X = rng.normal(size=(600, d))
    X[:300, 0] += 6
    X[:, 1] *= 1 if hidden_by == "many columns" else 100
    assert not looks_gaussian(X @ stats.special_ortho_group.rvs(d, random_state=seed))


def test_float32_rows_look_gaussian_far_from_the_origin_and_beside_a_constant_column():
    X = np.random.default_rng(0).normal(size=(20_000, 3)) * [1, 1, 0] + [0, 3e4, 3.7]
    one = Gaussians.checked(X.mean(0)[None], np.ones((1, 3)), "diag")
    sets = [(np.arange(len(X)), np.ones(len(X)))]
    assert evidence.look_gaussian(one, np.float32(X), sets, np.ones(3))


@given(st.integers(0, 1000), st.integers(1, 6))
def test_kinship_is_the_worst_clusters_best_jaccard_index(seed, k):
    one, other = np.random.default_rng(seed).integers(k, size=(2, 12))
    wanted = min(
        max(np.sum((one == i) & (other == j)) / np.sum((one == i) | (other == j)) for j in other)
        for i in one
    )
    assert search._kinship(one, other, k) == pytest.approx(wanted)


def test_starts_that_differ_in_a_rare_cluster_alone_are_no_kin():
    one = np.repeat([0, 1, 2], [1000, 1000, 10])
    renumbered = np.repeat([2, 0, 1], [980, 1020, 10])
    without_it = np.repeat([0, 2, 1], [990, 10, 1010])
    assert search._kinship(one, renumbered, 3) > search._KIN > search._kinship(one, without_it, 3)


def blobs(n, d, k, spread, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k
    return rng.normal(size=(n, d)) + spread * rng.normal(size=(k, d))[labels], labels


@pytest.mark.filterwarnings("ignore:.*too few")
@pytest.mark.parametrize(
    ("shape", "kind"),
    [((3000, 10, 5, 3), "full"), ((900, 120, 4, 1), "full"), ((1500, 200, 8, 0.6), "diag")],
)
def test_an_easy_table_is_not_searched(shape, kind):
    X, labels = blobs(*shape)
    with mock.patch.object(moves.Moves, "changes", side_effect=AssertionError):
        found = GaussianMixture(shape[2], covariance_type=kind, random_state=0).fit_predict(X)
    assert adjusted_rand_score(labels, found) > 0.99


def test_the_leading_axes_keep_the_distances_between_clusters():
    X, labels = blobs(2000, 150, 5, 0.8)
    offsets = X - X.mean(0)
    few = subspace.projected(offsets, np.ones(len(X)), 9, np.random.default_rng(0))
    whole, kept = (
        [np.linalg.norm(Y[labels == k].mean(0)) for k in range(5)] for Y in (offsets, few)
    )
    np.testing.assert_allclose(kept, whole, rtol=0.01)


@pytest.mark.filterwarnings("ignore:.*too few")
@pytest.mark.parametrize("code", [999_999, 999_999_999])
def test_a_very_far_cluster_hides_no_other_in_a_wide_table(code):
    X, labels = blobs(3000, 300, 5, 0.3)
    X[:30] += code
    found = GaussianMixture(6, random_state=0).fit_predict(X)
    assert adjusted_rand_score(labels[30:], found[30:]) > 0.95


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_one_telling_column_among_many_in_any_units(kind):
    rng = np.random.default_rng(0)
    labels = np.arange(1500) % 3
    X = rng.normal(size=(1500, 120))
    X[:, 7] += 8 * labels
    X *= np.exp(2 * rng.normal(size=120))
    found = GaussianMixture(3, covariance_type=kind, random_state=0).fit_predict(X)
    assert adjusted_rand_score(labels, found) > 0.99


def test_clusters_of_a_wide_table_behind_a_factor_that_all_columns_share():
    X, labels = blobs(2000, 100, 4, 0.7)
    mixing = np.random.default_rng(1).normal(size=(100, 100))
    mixing[0] *= 30
    found = GaussianMixture(4, random_state=0).fit_predict(X @ mixing)
    assert adjusted_rand_score(labels, found) > 0.95


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_large_search_keeps_its_digits_far_from_the_origin(offset):
    X, labels = blobs(16_000, 16, 10, 1.5)
    found = GaussianMixture(10, random_state=0).fit_predict(X + offset)
    assert adjusted_rand_score(labels, found) > 0.99


@pytest.mark.parametrize("seed", range(8))
def test_few_rows_in_parallel_clusters_are_not_left_in_slices(seed):
    """As in Campbell and Mahon's crabs, whose size hides their kind in every measurement."""
    rng = np.random.default_rng(seed)
    labels = np.arange(120) % 3
    shapes = 4 * np.eye(5)[labels] + 0.5 * rng.normal(size=(120, 5))
    X = shapes + 30 * rng.normal(size=(120, 1))
    assert adjusted_rand_score(labels, GaussianMixture(3, random_state=0).fit_predict(X)) > 0.95
