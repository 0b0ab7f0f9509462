from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import TYPES, blobs, is_right, random_mixture

from mixtura import Mixture
from mixtura.core.backend import cpu_backend
from mixtura.core.em.loop import accelerated_em, run_em
from mixtura.core.em.online import online_em
from mixtura.core.em.steps import expect
from mixtura.core.em.truncated import TruncatedStep
from mixtura.core.families.gaussian import Gaussian, ZeroMeanGaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.base import Rows
from mixtura.core.start.sample import initial_mixture


def floored(start, floor):
    return FiniteMixture(start.weights, replace(start.family, floor=floor), start.n_features)


@given(st.integers(0, 2**32), st.sampled_from(TYPES), st.sampled_from([0.0, 0.2]))
def test_the_likelihood_never_falls(seed, kind, missing):
    rng = np.random.default_rng(seed)
    X, weights = random_mixture(rng, 3, 3).sample(400, rng)[0], rng.random(400)
    X[rng.random(X.shape) < missing] = np.nan
    start = initial_mixture(X, 3, weights, rng=rng, family=Gaussian(kind), method="random")
    fit = run_em(partial(expect, rows=Rows(X, weights)), start, max_iter=8, tol=0)
    assert np.diff(fit.lower_bounds).min() > -1e-10


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_starved_component_is_put_back_to_work(kind):
    X, labels = blobs()
    covariances = [np.eye(2) if kind == "full" else np.ones(2)] * 3
    start = Mixture([1 / 3] * 3, [[4, 0], [0, 8], [500, 500]], covariances)
    fit = run_em(partial(expect, rows=Rows(X)), floored(start, 1e-6))
    assert (fit.recovered, fit.converged) == (1, True)
    assert is_right(fit.mixture.predict(X), labels)


@pytest.mark.parametrize(("row", "recovered"), [([0.5, 8.5], 1), ([900.0, 900.0], 0)])
def test_a_spike_is_reseeded_unless_it_holds_an_outlier(row, recovered):
    X = np.vstack([blobs()[0], row])
    start = Mixture([1 / 3] * 3, [[4, 0], [0, 8], row], [9, 1, 1e-10])
    fit = run_em(partial(expect, rows=Rows(X)), floored(start, 1e-9), row_share=1 / len(X))
    assert fit.recovered == recovered
    assert (fit.mixture.weights.min() > 0.3) == recovered


@pytest.mark.parametrize("missing", [False, True])
def test_only_a_fixed_point_ends_em_after_one_step(missing):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)) @ [[1, 1], [0, 1]]
    start = Mixture([1.0], [X.mean(0)], [np.cov(X.T, bias=True)])
    X[:80, 0] = np.nan if missing else X[:80, 0]  # The one weight cannot move, but the rest does.
    fit = accelerated_em(partial(expect, rows=Rows(X)), start)
    assert fit.converged
    assert (fit.n_iter == 1) != missing


@dataclass(frozen=True, eq=False)
class Reckless(Gaussian):
    """Its every leap lands on two nearly equal components, from which EM is slow to recover."""

    def leap(self, path, reach):
        poor = Mixture([0.5, 0.5], [[0.99], [1.01]], [[[4.0]], [[4.0]]])
        return path[-1][0].counts, self.at(poor.family.gaussians), reach


def test_a_leap_that_lowers_the_likelihood_is_not_taken():
    X = np.random.default_rng(0).normal([0, 2.5], size=(500, 2)).reshape(-1, 1)
    start = Mixture([0.5, 0.5], [[-1.0], [2.0]], [[[1.0]], [[1.0]]])
    e_step = partial(expect, rows=Rows(X))
    leaping = FiniteMixture(start.weights, start.family.turned_into(Reckless), 1)
    found = accelerated_em(e_step, leaping, max_iter=5, tol=1e-12)
    assert found.lower_bounds == run_em(e_step, start, max_iter=9, tol=0).lower_bounds[::2]


def test_online_em_finds_zero_mean_components():
    rng = np.random.default_rng(0)
    truth = Mixture([0.3, 0.7], np.zeros((2, 2)), [[[9, 2], [2, 1]], [[0.1, 0], [0, 4]]])
    batches = [truth.sample(1000, rng)[0].astype(np.float32) for _ in range(60)]
    start = initial_mixture(batches[0], 2, rng=rng, family=ZeroMeanGaussian(floor=1e-6))
    *_, (mixture, likelihood) = online_em(batches, start)
    assert not mixture.family.gaussians.means.any()
    order = np.argsort(mixture.weights)
    np.testing.assert_allclose(
        mixture.family.gaussians.covariances[order], truth.covariances, 0.1, 0.05
    )
    assert likelihood == pytest.approx(truth.log_density(batches[-1]).mean(), abs=0.02)


def test_online_em_revives_a_starved_component():
    X, labels = blobs()
    start = Mixture([0.5, 0.499, 0.001], [[4, 0], [0, 8], [500, 500]], [np.eye(2)] * 3)
    *_, (mixture, _) = online_em([X] * 40, floored(start, 1e-6))
    assert is_right(mixture.predict(X), labels)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_truncated_em_keeps_up_with_exact_em(kind):
    rng = np.random.default_rng(0)
    X = random_mixture(rng, 150, 3, spread=8).sample(15_000, rng)[0].astype(np.float32)
    weights = rng.integers(4, size=len(X)).astype(float)
    X[::50, 1] = np.nan
    start = initial_mixture(X, 150, weights, rng=rng, family=Gaussian(kind, 1e-3))
    exact, truncated, threaded = (
        run_em(step, floored(start, 1e-3), max_iter=8, tol=0)
        for step in (
            partial(expect, rows=Rows(X, weights)),
            TruncatedStep(Rows(X, weights, backend=cpu_backend(1)), np.random.default_rng(1)),
            TruncatedStep(Rows(X, weights, backend=cpu_backend(2)), np.random.default_rng(1)),
        )
    )
    assert truncated.lower_bounds[0] <= exact.lower_bounds[0] + 1e-6
    assert truncated.lower_bounds != exact.lower_bounds
    assert truncated.lower_bound == pytest.approx(exact.lower_bound, abs=2e-3)
    assert truncated.expectation.weight == pytest.approx(weights.sum())
    assert threaded.lower_bounds == truncated.lower_bounds


def test_truncated_em_finds_a_reseeded_component_at_once():
    rng = np.random.default_rng(0)
    truth = random_mixture(rng, 300, 2, "spherical", spread=40)
    X, means = truth.sample(9000, rng)[0].astype(np.float32), truth.means.copy()
    X[:2000], means[0] = rng.normal(means[1], 1, (2000, 2)), 1e4
    start = Mixture(truth.weights, means, truth.covariances)
    fit = run_em(TruncatedStep(Rows(X), rng), floored(start, 1e-3), max_iter=2, tol=0)
    assert fit.recovered >= 1
    assert fit.mixture.weights[0] > 0.05


def test_truncated_em_starts_from_the_best_component_when_means_tell_nothing():
    rng = np.random.default_rng(0)
    mixture = Mixture(np.full(200, 1 / 200), np.zeros((200, 6)), 1.2 ** np.arange(200.0))
    X = mixture.sample(3000, rng)[0]
    found, exact = TruncatedStep(Rows(X), rng)(mixture), expect(mixture, Rows(X))
    assert found.mean_log_likelihood == pytest.approx(exact.mean_log_likelihood, abs=0.01)
