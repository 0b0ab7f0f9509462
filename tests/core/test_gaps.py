"""Scores and moments of rows with gaps, against a plain twin that takes one row at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixtura.core.gaussians import Gaussians
from mixtura.core.rows.base import Rows
from mixtura.core.rows.gaps import Observed


def plain(mean, covariance, x):
    """A row's log-peak, half its squared distance, and its true value's mean and covariance."""
    seen = ~np.isnan(x)
    own = covariance[np.ix_(seen, seen)]
    gain = covariance[:, seen] @ np.linalg.inv(own)
    offset = (x - mean)[seen]
    log_peak = -np.linalg.slogdet(2 * np.pi * own)[1] / 2
    half_distance = offset @ np.linalg.solve(own, offset) / 2
    return log_peak, half_distance, mean + gain @ offset, covariance - gain @ covariance[seen]


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(("k", "d", "share"), [(1, 2, 0.5), (3, 7, 0.1), (11, 24, 0.5), (2, 3, 1)])
def test_observed_cells_give_the_plain_twin_s_scores_and_moments(kind, k, d, share):
    rng = np.random.default_rng(d)
    roots = rng.normal(size=(k, d, 2 * d))
    matrices = roots @ roots.mT
    given = {"full": matrices, "tied": matrices[0], "diag": np.einsum("kii->ki", matrices)}
    gaussians = Gaussians.checked(rng.normal(size=(k, d)), given[kind], kind)
    X = 3 * rng.normal(size=(70, d))
    X[rng.random(X.shape) < share] = np.nan
    shares, scales = rng.exponential(size=(2, len(X), k))

    observed = Observed(gaussians, Rows(X))
    moments = observed.moments(shares, scales)

    for j in range(k):
        each = (plain(gaussians.means[j], gaussians.full_covariances[j], x) for x in X)
        log_peaks, half_distances, means, spreads = map(np.array, zip(*each, strict=True))
        assert_allclose(observed.log_peaks[j], log_peaks, atol=1e-9)
        assert_allclose(observed.half_distances[j], half_distances, atol=1e-9)
        masses = shares[:, j] * scales[:, j]
        offsets = means - masses @ means / masses.sum()
        scatter = offsets.T * masses @ offsets + np.tensordot(shares[:, j], spreads, 1)
        assert_allclose(moments.counts[j], masses.sum())
        assert_allclose(moments.means[j], masses @ means / masses.sum(), atol=1e-9)
        wanted = np.diag(scatter) if kind == "diag" else scatter
        assert_allclose(moments.scatters[j], wanted, atol=1e-8)
