"""What sorted columns say of ties and spacings, against a loop over each column."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mixtura.core.columns import Probe, column_moments


def table(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    X[:, 1] = X[:, 1].round(1)
    X[:, 2] = X[:, 2] > 0
    X[:, 3] *= np.where(rng.random(n) < 0.5, 1e-9, 1)
    X[1:, 4][rng.random(n - 1) < 0.3] = np.nan
    return X[rng.integers(n, size=n)] if seed % 2 and n > 20 else X


@given(st.integers(0, 2**32), st.integers(2, 200))
def test_the_floor_follows_the_closest_values(seed, n):
    X = table(seed, n)
    means, variances = column_moments(X, None)
    floor = Probe(X, None).floor(means, variances)
    for j in np.flatnonzero(variances > 0):
        values = np.unique(X[~np.isnan(X[:, j]), j])
        window = min(8, len(values) - 1)
        spacing = min(values[i + window] - values[i] for i in range(len(values) - window)) / window
        expected = max(min(1e-6 * variances[j], spacing**2 / 12), (8 * 2.0**-52 * means[j]) ** 2)
        np.testing.assert_allclose(floor[j], expected)


@given(st.integers(0, 2**32), st.integers(2, 200))
def test_repeats_are_counted(seed, n):
    X = table(seed, n)
    probe = Probe(X, None)
    counts = [np.unique(column[~np.isnan(column)], return_counts=True)[1] for column in X.T]
    assert probe.recurring(3).tolist() == [each.max(initial=0) >= 3 for each in counts]
    assert len(probe.row_repeats) == len(np.unique(np.nan_to_num(X, nan=9.0), axis=0))


def test_only_rounded_columns_have_steps():
    for seed in (0, 1):  # Without repeated rows, and with them.
        steps = Probe(table(seed, 500), None).rounding_steps
        np.testing.assert_allclose(steps, [0, 0.1, 1, 0, 0])
