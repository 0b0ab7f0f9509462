import pickle
import subprocess
import sys

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import TYPES, random_mixture

import mixtura
from mixtura import Mixture
from mixtura.formats.archive import Archive

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 9), st.integers(1, 13), st.sampled_from(TYPES), st.integers(1, 150))
def test_densities_equal_the_oracle(seed, k, d, kind, n):
    rng = np.random.default_rng(seed)
    mixture, X = random_mixture(rng, k, d, kind), 3 * rng.normal(size=(n, d))
    densities, shares = oracle.posterior(mixture, X)
    for dtype, tolerance in [(np.float64, 1e-11), (np.float32, 2e-4)]:
        found = mixture.log_density(X.astype(dtype))
        assert found.dtype == dtype
        np.testing.assert_allclose(found, densities, tolerance / 10, tolerance)
        found = mixture.responsibilities(X.astype(dtype))
        np.testing.assert_allclose(found, shares, atol=tolerance)
    np.testing.assert_array_equal(mixture.predict(X), shares.argmax(1))


@given(seeds, st.integers(1, 6), st.sampled_from(TYPES))
def test_missing_cells_are_integrated_out_and_imputed(seed, d, kind):
    rng = np.random.default_rng(seed)
    mixture, X = random_mixture(rng, 3, d, kind), rng.normal(size=(40, d))
    gaps = rng.random(X.shape) < 0.3
    masked, X = np.ma.array(X, mask=gaps), np.where(gaps, np.nan, X)
    densities, shares = oracle.posterior(mixture, X)
    np.testing.assert_allclose(mixture.log_density(masked), densities, atol=1e-10)
    np.testing.assert_allclose(mixture.responsibilities(X), shares, atol=1e-10)
    completed = mixture.impute(X)
    expected = np.einsum("nk,nkd->nd", shares, oracle.conditionals(mixture, X)[1])
    np.testing.assert_allclose(completed, expected, atol=1e-10)
    np.testing.assert_array_equal(completed[~gaps], X[~gaps])


@given(seeds, st.sampled_from(TYPES))
def test_marginal_times_conditional_is_the_joint(seed, kind):
    rng = np.random.default_rng(seed)
    mixture, x = random_mixture(rng, 3, 5, kind), rng.normal(size=(1, 5))
    marginal, conditional = mixture.marginal([3, 0]), mixture.condition([3, 0], x[0, [3, 0]])
    product = marginal.log_density(x[:, [3, 0]]) + conditional.log_density(x[:, [1, 2, 4]])
    np.testing.assert_allclose(product, mixture.log_density(x))
    assert marginal.covariance_type == conditional.covariance_type == kind


@pytest.mark.parametrize("kind", TYPES)
def test_samples_have_the_components_moments_in_random_order(kind):
    mixture = random_mixture(np.random.default_rng(0), 3, 2, kind)
    X, labels = mixture.sample(60_000, random_state=0)
    np.testing.assert_allclose(np.bincount(labels[:5000]) / 5000, mixture.weights, atol=0.03)
    for k in range(3):
        np.testing.assert_allclose(X[labels == k].mean(0), mixture.means[k], atol=0.05)
        np.testing.assert_allclose(np.cov(X[labels == k].T), mixture.full_covariances[k], atol=0.1)


@pytest.mark.parametrize("scale", [1e-35, 1e-20, 1e20, 1e35])
def test_float32_rows_at_the_ends_of_their_range(scale):
    mixture = Mixture([0.5, 0.5], [[0.0], [5 * scale]], [scale**2] * 2)
    X = np.float32([[0], [4 * scale]])
    np.testing.assert_allclose(mixture.log_density(X), oracle.posterior(mixture, X)[0], rtol=1e-5)


def test_a_row_whose_distance_overflows_float32_gets_its_component():
    mixture = Mixture([0.5, 0.5], [[0.0], [0.0]], [1.0, 4.0])
    assert mixture.predict(np.float32([[1e30], [0]])).tolist() == [1, 0]


def test_a_component_of_weight_zero_takes_nothing():
    mixture = Mixture([0, 1], [[0.0], [3.0]], [1.0, 1.0])
    assert mixture.responsibilities([[0.0]]).tolist() == [[0, 1]]


def test_any_layout_of_rows():
    mixture = random_mixture(np.random.default_rng(0), 2, 3)
    X = np.arange(60).reshape(20, 3)
    expected = mixture.log_density(X.astype(float))
    for same in (X, X.tolist(), np.asfortranarray(X), X.astype(">f8"), X.astype(np.float16)):
        np.testing.assert_array_equal(mixture.log_density(same), expected)
    assert mixture.responsibilities(X[:0]).shape == (0, 2)


def test_it_is_a_value():
    means = np.zeros((1, 2))
    mixture = Mixture([1], means, [1.0])
    means += 1
    for each in (mixture, pickle.loads(pickle.dumps(mixture))):
        assert not each.means.any()
        with pytest.raises(ValueError, match="read-only"):
            each.means[0] = 1
    with pytest.raises(AttributeError):
        mixture.means = means


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1], [0.0], [1]), "means must have the shape"),
        (([0.5, 0.5], [[0.0]], [1]), "weights must have the shape"),
        (([2, -1], [[0], [1]], [1, 1]), "negative"),
        (([0.5], [[0]], [1]), "sum to 1"),
        (([1], [[np.nan]], [1]), "means must be finite"),
        (([1], [["a"]], [1]), "real numbers"),
        (([1], [[0, 0]], [1, 1, 1]), "covariances must have the shape"),
        (([1], [[0, 0]], [[[1, 0.5], [0, 1]]]), "symmetric"),
        (([1], [[0, 0]], [[[1, 2], [2, 1]]]), "positive definite"),
        (([1], [[0, 0]], [0]), "positive definite"),
        (([0.5, 0.5], np.eye(2), np.eye(2)), "need a covariance_type"),
    ],
)
def test_bad_parameters(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Mixture(*arguments)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.log_density([[1, 2, 3]]), r"shape \(n, 2\)"),
        (lambda m: m.log_density([["a", "b"]]), "numbers"),
        (lambda m: m.predict([[np.inf, 0]]), "infinity"),
        (lambda m: m.predict([[1e200, 0]]), "too far"),
        (lambda m: m.marginal([2]), "not all among"),
        (lambda m: m.marginal([1, -1]), "twice"),
        (lambda m: m.marginal([]), "one or more"),
        (lambda m: m.condition([0, 1], [0, 0]), "leaves none"),
        (lambda m: m.condition([0], [0, 0]), "values must have the shape"),
        (lambda m: m.sample(-1), "non-negative"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(Mixture([1], [[0, 0]], [1]))


@pytest.mark.parametrize("kind", TYPES)
def test_saving_keeps_every_bit(kind, tmp_path):
    mixture = random_mixture(np.random.default_rng(0), 2, 2, kind)
    mixture.save(tmp_path / "m")
    again = mixtura.load(tmp_path / "m")
    assert again.covariance_type == kind
    np.testing.assert_equal(again.arrays(), mixture.arrays())


def test_a_file_with_mismatched_arrays_is_refused(tmp_path):
    arrays = Mixture([1], [[0, 0]], [1]).arrays() | {"means": np.zeros((3, 2))}
    Archive("Mixture", 1, {"covariance_type": "spherical"}, arrays).write(tmp_path / "m")
    with pytest.raises(ValueError, match="damaged"):
        mixtura.load(tmp_path / "m")


def test_the_first_format_still_opens_and_needs_no_compiler(saved):
    path = saved / "Mixture-v1.mixtura"
    expected = Mixture([0.25, 0.75], [[0, 0], [3, 1]], [np.eye(2), [[2, 0.5], [0.5, 1]]])
    X = np.array([[1.0, 2.0]])
    np.testing.assert_allclose(mixtura.load(path).log_density(X), oracle.posterior(expected, X)[0])
    code = f"import mixtura, sys; mixtura.load({str(path)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "scipy", "sklearn"} & set(modules)
