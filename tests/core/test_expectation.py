import tracemalloc
from unittest import mock

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import TYPES, random_mixture

from mixtura import Mixture
from mixtura.core.backend import cpu_backend, label_moments
from mixtura.core.cpu import e_step
from mixtura.core.em import steps
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows

seeds = st.integers(0, 2**32)
WAYS = {
    "direct": {"_LITTLE_WORK": 1e7},
    "by lane": {"_LITTLE_WORK": -1},
    "folded": {"_LITTLE_WORK": -1, "_CACHED_BYTES": 0},
}


@pytest.fixture(scope="module", autouse=True, params=WAYS)
def _each_way_of_summing(request):
    with mock.patch.multiple(e_step, **WAYS[request.param]):
        yield


def expect(mixture, X, weights=None, n_jobs=None):
    return steps.expect(mixture, Rows(X, weights, backend=cpu_backend(n_jobs)))


def assert_moments(expectation, expected, tolerance):
    """Errors are measured against each component's own spread."""
    counts, means, scatters, likelihood = expected
    found = expectation.statistics
    sd = np.sqrt(np.einsum("kii->ki", scatters) / counts[:, None])
    units = counts[:, None, None] * sd[:, :, None] * sd[:, None, :]
    if found.scatters.ndim == 2:
        scatters, units = np.einsum("kii->ki", scatters), np.einsum("kii->ki", units)
    np.testing.assert_allclose(found.counts, counts, tolerance)
    assert np.abs((found.means - means) / sd).max() < tolerance
    assert np.abs((found.scatters - scatters) / units).max() < tolerance
    assert abs(expectation.log_likelihood - likelihood) < tolerance * counts.sum()


@given(
    seeds,
    st.integers(1, 7),
    st.sampled_from([1, 2, 3, 4, 7, 15, 16, 17, 33]),
    st.sampled_from(TYPES),
    st.sampled_from([0.5, 3.0, 1e4]),
)
def test_moments_equal_the_oracle(seed, k, d, kind, spread):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, k, d, kind, spread)
    X = mixture.sample(rng.integers(300, 500), rng)[0].astype(np.float32)
    weights = rng.random(len(X)) if seed % 2 else None
    expected = oracle.moments(mixture, X, weights)
    assert_moments(expect(mixture, X.astype(np.float64), weights), expected, 1e-9)
    assert_moments(expect(mixture, X, weights), expected, 2e-4)


@pytest.mark.parametrize("kind", TYPES)
def test_tilting_is_a_change_of_the_weights(kind):
    rng = np.random.default_rng(0)
    mixture, factors = random_mixture(rng, 3, 4, kind), rng.uniform(0.1, 5, 3)
    X, masses = mixture.sample(300, rng)[0], mixture.weights * factors
    tilted = Mixture(masses / masses.sum(), mixture.means, mixture.covariances, kind)
    *moments, likelihood = oracle.moments(tilted, X)
    expected = *moments, likelihood + len(X) * np.log(masses.sum())
    found = mixture.family.e_step(mixture.log_weights + np.log(factors), Rows(X))
    assert_moments(found, expected, 1e-9)


# A row that overflows is always left to the planned step.
@pytest.mark.parametrize("unweighted", [50, 1e200])
def test_a_component_without_rows_and_a_row_without_weight_add_nothing(unweighted):
    mixture = Mixture([0.5, 0.5, 0], [[0, 0], [50, 0], [0, 0]], [np.eye(2)] * 3)
    X = np.random.default_rng(0).normal(size=(100, 2))
    found = expect(mixture, np.vstack([X, [unweighted, 0]]), np.r_[np.ones(100), 0]).statistics
    np.testing.assert_allclose(found.counts, [100, 0, 0])
    np.testing.assert_allclose(found.scatters[0], 100 * np.cov(X.T, ddof=0))
    assert np.isfinite(found.means).all()
    assert not found.scatters[1:].any()


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("first_gap", [0, 100])
def test_missing_cells_add_their_conditional_covariance(kind, first_gap):
    rng = np.random.default_rng(0)
    mixture = random_mixture(rng, 3, 4, kind)
    X, weights = mixture.sample(300, rng)[0], rng.random(300)
    X[first_gap:][rng.random((300 - first_gap, 4)) < 0.3] = np.nan
    assert_moments(expect(mixture, X, weights), oracle.moments(mixture, X, weights), 1e-9)


@settings(max_examples=12)
@given(
    seeds,
    st.sampled_from([1, 3, 9, 17]),
    st.sampled_from([1, 2, 3, 4, 7, 12]),
    st.sampled_from(TYPES),
    st.sampled_from([0.5, 3.0, 1e4]),
)
def test_rows_with_gaps_equal_the_oracle(seed, k, d, kind, spread):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, k, d, kind, spread)
    X, weights = mixture.sample(n := rng.integers(500, 700), rng)[0], rng.random(n)
    patterns = rng.random((7, d)) < np.linspace(0, 1, 7)[:, None]
    X = np.where(rng.choice(patterns, n), np.nan, X).astype(np.float32)
    expected, (densities, shares) = (
        oracle.moments(mixture, X, weights),
        oracle.posterior(mixture, X),
    )
    completed = np.einsum("nk,nkd->nd", shares, oracle.conditionals(mixture, X)[1])
    for rows, tolerance in (X.astype(np.float64), 1e-9), (X, 2e-4):
        assert_moments(expect(mixture, rows, weights), expected, tolerance)
        np.testing.assert_allclose(mixture.log_density(rows), densities, tolerance, tolerance)
        np.testing.assert_allclose(mixture.responsibilities(rows), shares, atol=tolerance)
        np.testing.assert_allclose(mixture.impute(rows), completed, atol=tolerance * (1 + spread))


@pytest.mark.parametrize(("d", "share"), [(24, 0.5), (70, 0.9), (70, 0.05)])
def test_rows_whose_many_gaps_all_differ_and_so_fill_a_tile_early(d, share):
    rng = np.random.default_rng(d)
    mixture = random_mixture(rng, 9, d, "full", 0.1)
    X, weights = mixture.sample(150, rng)[0], rng.random(150)
    X[rng.random(X.shape) < share] = np.nan
    assert_moments(expect(mixture, X, weights), oracle.moments(mixture, X, weights), 1e-9)
    np.testing.assert_allclose(mixture.log_density(X), oracle.posterior(mixture, X)[0], 1e-9, 1e-9)


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
@pytest.mark.parametrize("gap", [1e-2, 1e-3, 1e-6])
def test_gaps_in_nearly_collinear_float32_columns(gap, unit):
    covariance = unit**2 * (np.ones((4, 4)) + gap * np.eye(4))
    mixture = Mixture([0.5, 0.5], [[0] * 4, [unit] * 4], [covariance, 2 * covariance])
    X = mixture.sample(400, 0)[0].astype(np.float32)
    X[np.random.default_rng(0).random(X.shape) < 0.5] = np.nan
    np.testing.assert_allclose(mixture.log_density(X), oracle.posterior(mixture, X)[0], atol=2e-3)


def test_broad_tight_and_collinear_components_together_in_float32():
    covariances = [np.eye(2), 1e-8 * np.eye(2), [[1, 1 - 1e-6], [1 - 1e-6, 1]]]
    mixture = Mixture([0.4, 0.3, 0.3], [[0, 0], [1, 1], [0, 1]], covariances)
    X = mixture.sample(3000, 0)[0].astype(np.float32)
    found, expected = expect(mixture, X), oracle.moments(mixture, X)
    assert_moments(found, expected, 1e-4)
    narrow = [
        np.linalg.eigvalsh(scatters[2])[0] for scatters in (found.statistics.scatters, expected[2])
    ]
    assert narrow[0] == pytest.approx(narrow[1], rel=1e-3)


@pytest.mark.parametrize("d", [3, 10])
def test_overlapping_components_along_a_diagonal_are_summed_on_principal_axes(d):
    rng = np.random.default_rng(0)
    round_one = random_mixture(rng, 5, d, spread=0.5)
    stretch = np.eye(d) + 100
    mixture = Mixture(
        round_one.weights, round_one.means @ stretch, stretch @ round_one.covariances @ stretch
    )
    X = mixture.sample(5000, rng)[0].astype(np.float32)
    frame = e_step.Step(mixture.family.gaussians, mixture.log_weights, X).frame
    assert frame.axes.shape == (d, d)
    assert frame.broad.all()
    found, expected = expect(mixture, X), oracle.moments(mixture, X)
    assert_moments(found, expected, 1e-4)
    np.testing.assert_allclose(
        *map(np.linalg.eigvalsh, (found.statistics.scatters, expected[2])), 1e-3
    )


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_weights_beyond_the_range_of_float32(unit):
    mixture = random_mixture(np.random.default_rng(0), 3, 2)
    X, weights = mixture.sample(200, 0)[0].astype(np.float32), unit * np.linspace(1, 2, 200)
    assert_moments(expect(mixture, X, weights), oracle.moments(mixture, X, weights), 1e-4)


@given(seeds, st.lists(st.integers(0, 200), max_size=5), st.sampled_from(TYPES))
def test_any_division_of_the_rows_adds_up(seed, cuts, kind):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, 3, 2, kind)
    X = mixture.sample(200, rng)[0]
    first, *others = (expect(mixture, rows) for rows in np.split(X, sorted(cuts)))
    assert_moments(sum(others, first), oracle.moments(mixture, X), 1e-9)


def test_threads_change_no_bit_and_memory_is_not_n_by_k():
    mixture = random_mixture(np.random.default_rng(0), 100, 2)
    X = mixture.sample(200_000, 0)[0].astype(np.float32)
    alone = expect(mixture, X, n_jobs=1)
    tracemalloc.start()
    shared = expect(mixture, X, n_jobs=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_equal(vars(shared.statistics), vars(alone.statistics))
    assert shared.log_likelihood == alone.log_likelihood
    assert peak < len(X) * 100 * 4 / 10


def test_label_moments_far_from_the_origin():
    rng = np.random.default_rng(0)
    X, labels, weights = 1e9 + rng.normal(size=(200, 3)), rng.integers(2, size=200), rng.random(200)
    moments = label_moments(cpu_backend(), X, labels, 3, weights)
    assert moments.counts[2] == 0
    for k in range(2):
        expected = np.cov((X - 1e9)[labels == k].T, aweights=weights[labels == k], ddof=0)
        np.testing.assert_allclose(moments.scatters[k] / moments.counts[k], expected, 1e-9)
    with pytest.raises(ValueError, match="label"):
        label_moments(cpu_backend(), X, labels, 1)


@pytest.mark.parametrize("kind", TYPES)
def test_the_m_step_undoes_of(kind):
    mixture = random_mixture(np.random.default_rng(0), 3, 4, kind)
    again = Gaussian(kind, floor=0.5).estimate(
        7 * Moments.of(mixture.weights, mixture.family.gaussians)
    )
    np.testing.assert_allclose(Gaussian().mixing_weights(7 * mixture.weights), mixture.weights)
    np.testing.assert_allclose(again.full_covariances, mixture.full_covariances + 0.5 * np.eye(4))


def test_the_m_step_repairs_a_singular_scatter_but_not_an_empty_one():
    line = Moments(np.ones(1), np.zeros((1, 2)), np.ones((1, 2, 2)))
    np.testing.assert_allclose(Gaussian().estimate(line).covariances, 1, rtol=1e-9)
    noise = Moments(np.ones(1), np.zeros((1, 2)), np.array([[[-1e-9, 1e-8], [1e-8, 1e-9]]]))
    assert np.linalg.eigvalsh(Gaussian(floor=1e-15).estimate(noise).covariances).min() > 0
    with pytest.raises(ValueError, match="reg_covar"):
        Gaussian().estimate(Moments(np.ones(1), np.zeros((1, 2)), np.zeros((1, 2, 2))))


@given(seeds, st.integers(1, 4), st.sampled_from([1, 2, 5, 17]), st.sampled_from(["full", "diag"]))
def test_a_paired_step_is_a_step_for_each_pair(seed, pairs, d, kind):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, 2 * pairs, d, kind, 0.5)
    gaussians, log_weights = mixture.family.gaussians, np.log(mixture.weights)
    ends = rng.integers(40, 100, pairs).cumsum()
    X, weights = mixture.sample(ends[-1], rng)[0], rng.random(ends[-1])
    found, likelihoods = cpu_backend().paired_e_step(gaussians, log_weights, X, weights, ends)
    for g, rows in enumerate(np.split(np.arange(len(X)), ends[:-1])):
        own = [2 * g, 2 * g + 1]
        total = mixture.weights[own].sum()
        pair = Mixture(
            mixture.weights[own] / total, mixture.means[own], mixture.covariances[own], kind
        )
        counts, _, _, likelihood = oracle.moments(pair, X[rows], weights[rows])
        # The grouped step drops shares of under 1e-4.
        np.testing.assert_allclose(found.counts[own], counts, atol=1e-2)
        assert likelihoods[g] == pytest.approx(likelihood + np.log(total) * counts.sum(), abs=1e-2)
