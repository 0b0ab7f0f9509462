from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize
from scipy.stats import multivariate_normal

from mixtura.imaging.priors.karklin_lewicki_model import FINE, ROUGH, CovarianceModel


def problem(d, seed=0, n=3, units=4):
    rng = np.random.default_rng(seed)
    features = np.r_[np.eye(d), rng.normal(size=(d, d))]
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    weights = np.r_[[np.arange(2 * d) < d], 0.4 * rng.normal(size=(units - 1, 2 * d))]
    return CovarianceModel(features, weights), rng.normal(size=(n, d)), rng.normal(size=(n, units))


def covariance(model, code):
    return linalg.expm(model.features.T * (code @ model.weights) @ model.features)


def energy(model, x, code):
    density = multivariate_normal(cov=covariance(model, code)).logpdf(x)
    return -density - len(x) / 2 * np.log(2 * np.pi)


@given(st.sampled_from([2, 7, 20, 63]), st.integers(0, 100))
def test_the_energy_is_the_gaussians(d, seed):
    model, X, codes = problem(d, seed)
    expected = [energy(model, x, code) for x, code in zip(X, codes, strict=True)]
    np.testing.assert_allclose(model.energy(X, codes).values, expected, rtol=1e-6)


def test_gradients_match_finite_differences():
    model, X, codes = problem(20, n=1)
    found, rng = model.energy(X, codes), np.random.default_rng(1)

    step = 1e-6 * rng.normal(size=4)
    change = energy(model, X[0], codes[0] + step) - energy(model, X[0], codes[0] - step)
    assert found.slopes()[0] @ model.weights.T @ step == pytest.approx(change / 2, rel=1e-3)

    turn = 1e-6 * rng.normal(size=model.features.shape)
    turn -= np.vecdot(turn, model.features)[:, None] * model.features
    up, down = (replace(model, features=model.features + sign * turn) for sign in (1, -1))
    change = energy(up, X[0], codes[0]) - energy(down, X[0], codes[0])
    slopes = found.feature_slopes(codes @ model.weights)
    assert np.vdot(slopes, turn) == pytest.approx(change / 2, rel=1e-3)


@pytest.mark.parametrize("scale", [0.01, 1, 30])
def test_inference_reaches_the_posteriors_peak(scale):
    model, X, _ = problem(12, n=2)
    X *= scale * np.exp(np.linspace(-1.5, 1.5, 12))
    for x, code in zip(X, model.infer(X), strict=True):

        def cost(halves, x=x):
            return energy(model, x, halves[:4] - halves[4:]) + halves.sum()

        start = np.maximum(np.r_[code, -code], 0)
        best = optimize.minimize(cost, start + 0.2, bounds=[(0, None)] * 8).fun
        assert cost(start) == pytest.approx(best, abs=0.05)


@given(st.sampled_from([2, 20, 63]), st.integers(0, 100), st.sampled_from([1e-4, 1, 1e4]))
def test_the_filter_is_wieners(d, seed, level):
    model, _, codes = problem(d, seed, n=8)
    rng = np.random.default_rng(seed)
    deviations = level * np.exp(rng.uniform(-2, 1, (8, d)))
    covariances = np.array([covariance(model, code) for code in codes])
    totals = covariances + deviations[:, None] ** 2 * np.eye(d)
    X = (np.linalg.cholesky(totals) @ rng.normal(size=(8, d, 1)))[..., 0]
    wanted = (covariances @ np.linalg.solve(totals, X[..., None]))[..., 0]
    for accuracy, bound in ((FINE, 0.15), (FINE._replace(error=1e-4), 0.02), (ROUGH, 0.25)):
        values = np.float32(np.c_[X / deviations, np.ones((8, 64 - d))])
        for i in range(8):
            model.wiener(values[i : i + 1], codes[[i]], np.ones(1), 1 / deviations[i], accuracy)
        np.testing.assert_allclose(values[:, d:], 1)
        errors = values[:, :d] - wanted / deviations
        assert np.sqrt(np.square(errors).mean(axis=1)).max() < bound


def test_a_row_is_filtered_alike_alone_and_among_others():
    model, _, codes = problem(63, n=205)
    rng = np.random.default_rng(1)
    noisy, sigmas = rng.normal(size=(205, 64)).astype(np.float32), rng.uniform(0.1, 3, 205)
    together, alone = noisy.copy(), noisy.copy()
    model.wiener(together, codes, sigmas, np.ones(63))
    for i in range(205):
        model.wiener(alone[i : i + 1], codes[[i]], np.ones(1), np.full(63, 1 / sigmas[i]))
    assert np.abs(together - noisy).mean() > 0.2
    np.testing.assert_allclose(together, alone, atol=0.02)
