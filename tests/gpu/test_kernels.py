"""The Triton kernels against the plain float64 twins."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import entr

from mixtura import Mixture
from mixtura.core.backend import backend_for, cpu_backend
from mixtura.core.columns import column_moments
from mixtura.core.held import hold

pytestmark = pytest.mark.usefixtures("gpu")

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-11}


def problem(n, d, k, kind="full", dtype=np.float32, spread=2.0, offset=0.0, seed=0):
    rng = np.random.default_rng(seed)
    plain = oracle.random_mixture(rng, k, d, kind, spread)
    mixture = Mixture(plain.weights, plain.means + offset, plain.covariances, kind)
    return mixture, mixture.sample(n, rng)[0].astype(dtype)


def on_gpu(method, mixture, X, last):
    held = hold(X, "cuda")
    call = getattr(backend_for(held, None), method)
    return call(mixture.family.gaussians, mixture.log_weights, held, last)


def check_e_step(mixture, X, weights=None, tolerance=None):
    """Every error is in units of the component's own spread."""
    tolerance = tolerance or TOLERANCE[X.dtype.type]
    moments, likelihood = on_gpu("e_step", mixture, X, weights)
    used = slice(None) if weights is None else weights > 0
    counts, means, scatters, exact = oracle.moments(
        mixture, X[used], None if weights is None else weights[used]
    )
    spreads = scatters / counts[:, None, None]
    deviations = np.sqrt(np.diagonal(mixture.full_covariances, axis1=1, axis2=2))
    units = deviations[:, :, None] * deviations[:, None]
    if moments.scatters.ndim == 2:
        spreads, units = np.diagonal(spreads, axis1=1, axis2=2), deviations**2
    assert np.abs(moments.counts / counts - 1).max() < tolerance
    assert np.abs((moments.means - means) / deviations).max() < tolerance
    assert np.abs((moments.spreads - spreads) / units).max() < tolerance
    assert abs(likelihood - exact) < tolerance * max(counts.sum(), abs(exact) / 10)


@pytest.mark.parametrize(("spread", "offset"), [(2.0, 0), (0.2, 0), (0.2, 1000)])
@pytest.mark.parametrize(("d", "k"), [(2, 5), (8, 2), (25, 3), (64, 2)])
def test_float32_keeps_five_digits_with_overlap_and_far_from_the_origin(d, k, spread, offset):
    check_e_step(*problem(200, d, k, spread=spread, offset=offset))


@pytest.mark.parametrize(
    ("n", "d", "k", "kind", "dtype"),
    [
        (2100, 1, 2, "full", np.float32),
        (1100, 1, 33, "diag", np.float64),
        (1100, 9, 2, "tied", np.float64),
        (70, 128, 2, "full", np.float32),
        (40, 130, 2, "full", np.float64),
        (90, 40, 3, "diag", np.float32),
        (90, 5, 3, "spherical", np.float32),
        (33, 12, 1, "full", np.float32),
    ],
)
def test_shapes_that_cross_the_kernels_blocks(n, d, k, kind, dtype):
    check_e_step(*problem(n, d, k, kind, dtype, spread=0.5))


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([1, 3, 9, 17]), st.sampled_from(oracle.TYPES), st.integers(0, 99))
def test_weights_gaps_and_wild_rows_without_weight(d, kind, seed):
    mixture, X = problem(100, d, 2, kind, spread=1.0, seed=seed)
    weights = np.random.default_rng(seed).uniform(1, 3, len(X)) * 1e60
    X[::9, 0] = np.nan
    X[1:3], weights[1:3] = [[np.inf], [3e38]], 0
    check_e_step(mixture, X, weights)


@pytest.mark.parametrize("d", [3, 12])
@pytest.mark.parametrize("unit", [1e-20, 1e-9, 1e9, 1e20])
def test_no_result_depends_on_the_units(d, unit):
    plain, X = problem(64, d, 2, spread=0.5)
    mixture = Mixture(plain.weights, plain.means * unit, plain.covariances * unit**2)
    check_e_step(mixture, X * np.float32(unit))


@pytest.mark.parametrize("d", [3, 12])
def test_nearly_collinear_columns_keep_their_narrow_width(d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, d))
    X[:, -1] = X[:, 0] + 1e-4 * X[:, -1]
    X = X.astype(np.float32)
    spread = np.cov(X.T, dtype=np.float64)
    mixture = Mixture([0.5, 0.5], [X[0] / 9, X[1] / 9], [spread, spread])
    counts, _, scatters, _ = oracle.moments(mixture, X)
    found = on_gpu("e_step", mixture, X, None)[0].spreads
    least = np.linalg.eigvalsh(scatters / counts[:, None, None])[:, 0]
    np.testing.assert_allclose(np.linalg.eigvalsh(found)[:, 0], least, rtol=1e-5)


@pytest.mark.parametrize("d", [2, 12])
@pytest.mark.parametrize("distance", [1e3, 1e7, 1e25])
def test_a_far_row_counts_once(d, distance):
    mixture, X = problem(40, d, 3)
    X[5] = distance
    moments, likelihood = on_gpu("e_step", mixture, X, None)
    assert moments.weight == pytest.approx(len(X), rel=1e-6)
    assert likelihood == pytest.approx(oracle.posterior(mixture, X)[0].sum(), rel=1e-5)


def test_a_weight_that_underflows_leaves_no_nan():
    plain, X = problem(40, 2, 1)
    mixture = Mixture(np.full(3, 1 / 3), plain.means.repeat(3, 0), plain.covariances.repeat(3, 0))
    weights = np.ones(len(X))
    X[0], weights[0] = 100, 1.5e-45
    check_e_step(mixture, X, weights)


@pytest.mark.parametrize(("d", "kind"), [(3, "full"), (20, "full"), (20, "diag")])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_predictions(d, kind, dtype):
    mixture, X = problem(60, d, 3, kind, dtype, spread=0.6, offset=1000)
    X[7, 1] = np.nan
    densities, shares = oracle.posterior(mixture, X)
    wanted = {
        "log_density": densities,
        "responsibilities": shares,
        "uncertainty": 1 - shares.max(1),
    }
    wanted["entropy"] = entr(shares).sum(1)
    for what, values in wanted.items():
        found = on_gpu("infer", mixture, X, what)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, values, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])
    assert (on_gpu("infer", mixture, X, "labels") == shares.argmax(1)).all()


@pytest.mark.parametrize("d", [2, 12])
def test_a_component_without_weight_gets_no_rows(d):
    plain, X = problem(40, d, 3)
    mixture = Mixture([0.0, 0.5, 0.5], plain.means, plain.covariances)
    moments, likelihood = on_gpu("e_step", mixture, X, None)
    exact = cpu_backend().e_step(mixture.family.gaussians, mixture.log_weights, X, None)
    np.testing.assert_allclose(moments.counts, exact[0].counts, rtol=1e-5)
    assert np.isfinite(moments.scatters).all()
    assert likelihood == pytest.approx(exact[1], rel=1e-6)


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(9, 70), st.floats(0, 4), st.floats(-1, 4), st.integers(0, 99))
def test_the_screens_bounds_hold_however_narrow_and_far_the_components(d, narrow, far, seed):
    import torch

    from mixtura.core.gpu.device import download, open_gpu, upload, working_on
    from mixtura.core.gpu.layout import Layout
    from mixtura.core.gpu.screen import Screen

    rng = np.random.default_rng(seed)
    plain = oracle.random_mixture(rng, 3, d, spread=10**far)
    widths = 10 ** rng.uniform(-narrow, 0, (3, d))
    mixture = Mixture(
        plain.weights, plain.means, plain.covariances * widths[:, None] * widths[..., None]
    )
    X = mixture.sample(50, rng)[0].astype(np.float32)
    gaussians = mixture.family.gaussians
    with working_on(device := open_gpu("cuda")):
        layout = Layout(gaussians, mixture.log_weights + gaussians.log_peaks, torch.float32, device)
        upper, lower = map(download, Screen(layout).bounds(upload(X, device).to(layout.dtype)))
    whitened = np.linalg.solve(gaussians.roots, (X - gaussians.means[:, None]).mT)
    scores = download(layout.constants)[:, None] - (whitened**2).sum(1) / 2
    assert (upper >= scores - 1e-4).all()
    assert (lower <= scores.max(0) + 1e-4).all()


def test_the_screen_leaves_about_one_pair_a_row_of_separate_clusters(monkeypatch):
    from mixtura.core.gpu.wide import WideStep

    sizes, listed = [], WideStep.listed

    def watched(*arguments):
        lists = listed(*arguments)
        sizes.append(int(lists[1].sum()))
        return lists

    monkeypatch.setattr(WideStep, "listed", watched)
    on_gpu("e_step", *problem(100, 64, 6, spread=1.5, offset=1000), None)
    assert sizes == [100, 100]


def test_column_moments_with_gaps_weights_and_a_constant():
    X = problem(50, 4, 2, offset=1e6, dtype=np.float64)[1]
    X[:20, 1], X[:, 2], X[:, 3], X[0] = np.nan, 0.1, np.nan, 1e300
    weights = np.arange(50.0)
    found = column_moments(hold(X, "cuda"), weights)
    np.testing.assert_allclose(found, column_moments(X, weights), rtol=1e-9)


def test_the_kernels_compile_for_a_real_gpu_and_fit_on_it():
    options = "--gpus", "90", "--dtypes", "float32", "--shapes", "3,5", "20,3"
    command = [sys.executable, "-m", "benchmarks.gpu.compile", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| screen |" in done.stdout
