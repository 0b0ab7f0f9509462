import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import mixtura as mx
from mixtura.core.em import two_level
from mixtura.core.em.steps import expect
from mixtura.core.rows.base import Rows
from mixtura.models.flat import fitting

N = 140_000


def overlapping(n, seed=0):
    rng = np.random.default_rng(seed)
    centres = np.array([[0, 0, 0], [2.5, 0, 1], [0, 3, 0]])
    return rng.normal(size=(n, 3)) + centres[rng.choice(3, n, p=(0.5, 0.3, 0.2))]


def joint(mixture, X):
    each = zip(mixture.weights, mixture.means, mixture.full_covariances, strict=True)
    return np.array([np.log(w) + multivariate_normal(m, c).logpdf(X) for w, m, c in each]).T


@given(st.integers(0, 1000), st.sampled_from(["full", "tied", "diag", "spherical"]))
def test_corrected_sums_are_those_of_rows_with_signed_shares(seed, kind):
    X = overlapping(400, seed)
    options = {"covariance_type": kind, "tol": 0, "random_state": 0}
    with pytest.warns(Warning, match="converge"):
        old, new = (mx.GaussianMixture(3, max_iter=n, **options).fit(X) for n in (2, 3))
    part = Rows(X[:200], np.full(200, 2.0))
    first, second = old.density_, new.density_
    sums = expect(second, part), expect(first, part), expect(first, Rows(X))
    found = second.family.corrected(second.log_weights, *sums)

    before, now = joint(old.mixture_, X), joint(new.mixture_, X)
    weights = np.r_[part.weights, np.zeros(200)][:, None]
    extra = (1 - weights) * np.exp(before - logsumexp(before, 1, keepdims=True))
    shares = extra + weights * np.exp(now - logsumexp(now, 1, keepdims=True))
    np.testing.assert_allclose(found.counts, shares.sum(0))
    means = shares.T @ X / shares.sum(0)[:, None]
    np.testing.assert_allclose(found.statistics.means, means, atol=1e-9)
    variances = shares.T @ X**2 / shares.sum(0)[:, None] - means**2
    np.testing.assert_allclose(found.statistics.variances, variances)
    likelihood = weights[:, 0] @ logsumexp(now, 1) + np.sum(extra * now)
    assert found.log_likelihood == pytest.approx(likelihood)


def counted_fit(monkeypatch, model, X, **arguments):
    """The fitted model, and the passes over the rows that all its E-steps amount to."""
    read = []

    def counting(mixture, rows):
        read.append(len(rows))
        return expect(mixture, rows)

    monkeypatch.setattr(fitting, "expect", counting)
    monkeypatch.setattr(two_level, "expect", counting)
    return model.fit(X, **arguments), sum(read) / len(X)


@pytest.mark.parametrize("case", ["full", "tied", "diag", "gaps", "weights", "sorted", "float32"])
def test_a_large_table_reaches_the_same_optimum_in_fewer_passes(monkeypatch, case):
    rng, X, arguments = np.random.default_rng(1), overlapping(N), {}
    if case == "gaps":
        X[rng.random(X.shape) < 0.05] = np.nan
    if case == "weights":
        arguments["sample_weight"] = rng.integers(0, 20, N)
    X = {"sorted": X[np.argsort(X[:, 0])], "float32": X.astype("f")}.get(case, X)
    kind = case if case in ("tied", "diag") else "full"

    def fit():
        model = mx.GaussianMixture(3, covariance_type=kind, random_state=0)
        return counted_fit(monkeypatch, model, X, **arguments)

    ours, passes = fit()
    monkeypatch.setattr(fitting, "part_of", lambda *_: None)
    plain, plain_passes = fit()
    assert ours.converged_
    assert passes < plain_passes
    assert ours.lower_bound_ > plain.lower_bound_ - 1e-5
    assert ours.lower_bound_ == pytest.approx(ours.score(X, **arguments), abs=1e-5)
    assert np.diff(ours.lower_bounds_).min() > -1e-6
    np.testing.assert_allclose(ours.means_, plain.means_, atol=0.02)


def test_a_variational_fit_reaches_the_same_bound(monkeypatch):
    X = overlapping(N)
    ours = mx.BayesianGaussianMixture(n_components=3, random_state=0).fit(X)
    monkeypatch.setattr(fitting, "part_of", lambda *_: None)
    plain = mx.BayesianGaussianMixture(n_components=3, random_state=0).fit(X)
    assert ours.lower_bound_ == pytest.approx(plain.lower_bound_, abs=1e-5 * N)


def test_a_cluster_that_the_part_misses_is_kept():
    X = overlapping(N)
    X[:12] += 60
    model = mx.GaussianMixture(4, random_state=0).fit(X)
    assert model.converged_
    assert np.sort(model.weights_) * N == pytest.approx([12, 0.2 * N, 0.3 * N, 0.5 * N], rel=0.03)


def test_a_part_that_misleads_costs_no_likelihood(monkeypatch):
    X = overlapping(N)
    right = mx.GaussianMixture(3, random_state=0).fit(X)
    lopsided = Rows(X[X[:, 0] > 1.5][:9000], np.full(9000, N / 900))
    monkeypatch.setattr(fitting, "part_of", lambda *_: lopsided)
    misled = mx.GaussianMixture(3, random_state=0).fit(X)
    assert misled.converged_
    assert misled.score(X) == pytest.approx(right.score(X), abs=2e-5)


def test_max_iter_bounds_the_iterations_of_both_levels():
    X = np.random.default_rng(0).standard_t(4, size=(N, 2))
    with pytest.warns(Warning, match="converge"):
        model = mx.GaussianMixture(8, tol=1e-9, max_iter=20, random_state=0).fit(X)
    assert model.n_iter_ == 20
