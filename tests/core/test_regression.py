"""`Mixture.regress` against `condition`, row by row."""

import tracemalloc

import numpy as np
import pytest
from oracle import TYPES

from mixtura import Mixture

GIVEN = [3, 0, -1]


def mixture_of(kind, offset=0.0, k=4, d=5):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(k, d, d))
    full, variances = factors @ factors.mT + np.eye(d), rng.uniform(0.5, 2, (k, d))
    shapes = {"full": full, "tied": full[0], "diag": variances, "spherical": variances[:, 0]}
    return Mixture(rng.dirichlet([2] * k), rng.normal(offset, 2, (k, d)), shapes[kind], kind)


def moments(mixture, row):
    seen = ~np.isnan(row)
    given = np.array(GIVEN)[seen].tolist()
    columns = mixture.marginal([*given, 1, 2])
    own = columns.condition(range(len(given)), row[seen]) if given else columns
    mean = own.weights @ own.means
    spread = own.means - mean
    return mean, np.tensordot(
        own.weights, own.full_covariances, 1
    ) + spread.T * own.weights @ spread


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("kind", TYPES)
def test_it_agrees_with_condition(monkeypatch, kind, offset):
    monkeypatch.setattr("mixtura.core.regression._BLOCK_CELLS", 70)
    mixture = mixture_of(kind, offset)
    X = mixture.sample(40, 0)[0][:, GIVEN]
    X[np.random.default_rng(0).random(X.shape) < 0.25] = np.nan
    X[0], X[1] = np.nan, offset + 300
    means, covariances = map(np.array, zip(*(moments(mixture, row) for row in X), strict=True))
    found = mixture.regress(X, given=GIVEN)
    X[:] = 0  # The results do not follow the caller's array.
    assert found.columns.tolist() == [1, 2]
    np.testing.assert_allclose(found.mean, means, 0, 1e-7)
    np.testing.assert_allclose(found.covariance, covariances, 0, 1e-6)
    np.testing.assert_allclose(found.variance, np.einsum("nii->ni", covariances), 0, 1e-6)


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_draws_have_the_moments(kind):
    found = mixture_of(kind).regress([[0, 1, 2], [np.nan, -3, 1]], GIVEN)
    draws = found.sample(40_000, random_state=0)
    for own, mean, covariance in zip(draws, found.mean, found.covariance, strict=True):
        white = np.linalg.solve(np.linalg.cholesky(covariance), (own - mean).T)
        np.testing.assert_allclose(white.mean(1), 0, atol=0.025)
        np.testing.assert_allclose(np.cov(white), np.eye(2), atol=0.05)
    np.testing.assert_array_equal(found.sample(random_state=1), found.sample(1, 1)[:, 0])


def test_draws_keep_both_modes():
    mixture = Mixture([0.25, 0, 0.75], [[0, -9], [0, 0], [0, 9]], [1, 1, 1])
    draws = mixture.regress(np.zeros((4000, 1), int), [0]).sample(random_state=0)
    assert np.abs(draws).min() > 4
    assert (draws > 0).mean() == pytest.approx(0.75, abs=0.03)


def test_memory_does_not_grow_with_rows_times_components():
    mixture, X = mixture_of("full", k=100), np.zeros((50_000, 3))
    mixture.regress(X[:1], GIVEN).sample()
    tracemalloc.start()
    assert mixture.regress(X, GIVEN).covariance.shape == (len(X), 2, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 100 * 8


def test_no_rows():
    found = mixture_of("full").regress(np.empty((0, 3)), GIVEN)
    assert (found.mean.shape, found.sample(3).shape) == ((0, 2), (0, 3, 2))


@pytest.mark.parametrize(
    ("X", "given", "message"),
    [
        ([[0] * 5], range(5), "leaves none"),
        ([[0] * 5], [0, 1], r"shape \(n, 2\)"),
        ([[0, np.inf]], [0, 1], r"X\[0, 1\] is infinite"),
        ([[0, 0]], [0, 0], "twice"),
    ],
)
def test_mistakes_are_named(X, given, message):
    with pytest.raises(ValueError, match=message):
        mixture_of("full").regress(X, given)
