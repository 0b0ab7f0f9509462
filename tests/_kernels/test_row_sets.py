"""The kernels on sets of rows, against dense tables of the same weights."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import xlogy

from mixtura._kernels.em.row_sets import add_overlaps, unite, weight_moved

SEEDS = st.integers(0, 2**32 - 1)


def drawn(seed, count=5, n=30):
    """A table (count, n) in which some sets are empty, and the same as sets."""
    rng = np.random.default_rng(seed)
    table = rng.random((count, n)) * (rng.random((count, n)) < rng.uniform(-0.3, 1, (count, 1)))
    owners, rows = table.nonzero()
    return rng, table, (rows.copy(), table[owners, rows], owners.searchsorted(range(count + 1)))


@given(SEEDS)
def test_overlaps_are_a_product(seed):
    rng, table, sets = drawn(seed)
    shares, found = rng.random((30, 5)), np.zeros((5, 5))
    add_overlaps(0, 5, sets, shares, found)
    np.testing.assert_allclose(found, table @ shares)


@given(SEEDS)
def test_a_union_has_the_sum_of_the_weights(seed):
    rng, table, sets = drawn(seed)
    groups = np.array([[0, -1], [4, -1], [0, 1], [2, 4], [3, 1]])
    rows, weights, bounds = united = np.empty(300, np.intp), np.empty(300), np.empty(6, np.intp)
    offsets, totals = rng.normal(size=30), np.empty(5)
    unite(sets, groups, offsets, united, totals)
    sums = np.vstack([table, np.zeros(30)])[groups].sum(1)
    for own, start, stop in zip(sums, bounds, bounds[1:], strict=False):
        assert np.array_equal(rows[start:stop], np.flatnonzero(own))
        np.testing.assert_allclose(weights[start:stop], own[own > 0])
    np.testing.assert_allclose(totals, xlogy(sums, sums).sum(1) + sums @ offsets, atol=1e-12)


@given(SEEDS)
def test_the_weight_moved_is_the_distance_between_the_tables(seed):
    one, other = drawn(seed, 2)[1]
    sets = [part for own in (one, other) for part in (np.flatnonzero(own), own[own > 0])]
    np.testing.assert_allclose(weight_moved(*sets), np.abs(one - other).sum())
