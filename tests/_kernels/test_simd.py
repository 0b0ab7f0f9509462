from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixtura._kernels.jit import kernel
from mixtura._kernels.vectors import shorts
from mixtura._kernels.vectors.elementary import exp, log, rough_exp
from mixtura._kernels.vectors.product import TILE, multiply, pack
from mixtura._kernels.vectors.simd import lanes, load, store


@kernel
def exp_and_log(x, y, exps, logs):
    for at in range(0, x.size, lanes(x)):
        store(exps, at, exp(load(x, at)))
        store(logs, at, log(load(y, at)))


@kernel
def rough_exps(x):
    for at in range(0, x.size, lanes(x)):
        store(x, at, rough_exp(load(x, at)))


@kernel
def product(a, rows, b, c):
    multiply(a, rows, a.shape[1], b, 0, c.shape[1], c)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_and_log_match_numpy(dtype):
    info = np.finfo(dtype)
    x = np.linspace(np.log(info.tiny) + 1, np.log(info.max) - 1, 4096).astype(dtype)
    x[:3] = -np.inf, 2 * x[0], np.nan
    y = np.geomspace(info.tiny, info.max / 2, 4096).astype(dtype)
    exps, logs = np.empty_like(x), np.empty_like(y)
    exp_and_log(x, y, exps, logs)
    np.testing.assert_allclose(exps, np.exp(x), rtol=8 * info.eps)
    np.testing.assert_allclose(logs, np.log(y), rtol=8 * info.eps)


def test_the_rough_exponential_keeps_to_its_error_and_its_limits():
    x = np.linspace(-35, 35, 65536, dtype=np.float32)
    x[:5] = -np.inf, np.inf, -1e30, 1e30, np.nan
    expected = np.exp(x.clip(-30, 30), dtype=np.float64)
    rough_exps(x)
    # The quartic errs by 2.6e-6, and without a fused multiply-add its argument by 1.7e-6 more.
    np.testing.assert_allclose(x, expected, rtol=5e-6)


@given(rows=st.integers(1, TILE), depth=st.integers(1, 70), panels=st.integers(1, 3))
def test_product_matches_numpy(rows, depth, panels):
    rng = np.random.default_rng(0)
    a, b = rng.random((TILE, depth), np.float32), rng.random((depth, 64 * panels), np.float32)
    c = np.empty((TILE, 64 * panels), np.float32)
    product(a, rows, pack(b), c)
    np.testing.assert_allclose(c[:rows], a[:rows] @ b, rtol=1e-5)


def rough_product(a, b):
    """By 16-bit integers, whether or not they are the quicker here."""
    with mock.patch.object(shorts, "ARE_QUICKER", True):
        packed = pack(b, rough=True)
    tile, c = np.zeros((TILE, len(b)), np.float32), np.empty((TILE, b.shape[1]), np.float32)
    tile[: len(a)] = a
    product(tile, len(a), packed, c)
    return c[: len(a)]


@given(rows=st.integers(1, TILE), runs=st.integers(1, 4), panels=st.integers(1, 3))
def test_a_rough_product_errs_by_a_small_part_of_each_row(rows, runs, panels):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(rows, 64 * runs)) * 10 ** rng.uniform(-12, 12, (rows, 1))
    b = rng.normal(size=(64 * runs, 64 * panels))
    found, exact = rough_product(a, b), a @ b
    errors = (found - exact).std(1) / exact.std(1)
    assert np.all((errors > 1e-5) & (errors < 5e-4))
    # A row's result depends neither on the others nor on its place, and its sign does not matter.
    np.testing.assert_array_equal(rough_product(-a[::-1][:5], b), -found[::-1][:5])


@pytest.mark.parametrize("depth", [64, 192, 1024])
def test_a_rough_product_cannot_overflow(depth):
    b = np.random.default_rng(0).choice([-1.0, 1.0], (depth, 64))
    a = np.vstack([b.T[:8], -b.T[:8]])
    np.testing.assert_allclose(rough_product(a, b), a @ b, atol=2e-3 * depth)
    np.testing.assert_allclose(rough_product(a, np.eye(depth, 64)), a[:, :64], rtol=1e-6)


def test_a_rough_product_keeps_zeros_and_shows_what_is_not_finite():
    a, b = np.zeros((4, 64)), np.ones((64, 64))
    a[1:, 5] = np.nan, np.inf, -np.inf
    found = rough_product(a, b)
    assert not found[0].any()
    assert not np.isfinite(found[1:]).any()
    assert not rough_product(np.ones((1, 64)), 0 * b).any()
    b[3, 3] = np.nan
    assert np.isnan(rough_product(np.ones((1, 64)), b)[0, 3])
