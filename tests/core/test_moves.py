"""The sums and the cuts from which the search's moves are made."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from mixtura._kernels.em.neighbours import smallest_ball
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.rows.base import Rows
from mixtura.core.start.division import Division
from mixtura.core.start.sample import Sample, mixture_of


@given(st.integers(0, 2**32), st.integers(1, 80), st.integers(1, 6), st.integers(1, 5))
def test_the_smallest_ball_equals_brute_force(seed, n, d, count):
    X = np.random.default_rng(seed).integers(20, size=(n, d)).astype(float)  # With ties.
    count = min(count, n)
    radii = np.sort(cdist(X, X, "sqeuclidean"))[:, count - 1]
    assert smallest_ball(X.T.copy(), count, np.empty(n)) == (radii.argmin(), radii.min())


@given(st.integers(0, 2**32))
def test_a_groups_rows_and_likelihood_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    sample = Sample(Rows(rng.normal(size=(120, 2)), rng.uniform(1, 2, 120)), 4, rng)
    family = RoundedGaussian.of(Gaussian("full", 0.01), np.zeros(2))
    moments = sample.around(sample.clustered(np.ones(2)), diagonal=False)
    clusters = mixture_of(moments, family)
    gaussians = clusters.family.gaussians
    parts = zip(gaussians.means, gaussians.covariances, strict=True)
    joint = (
        clusters.weights * np.array([multivariate_normal(*p).pdf(sample.points) for p in parts]).T
    )
    densities = joint.sum(1)
    shares = joint / densities[:, None]
    shares[shares <= 0.02] = 0
    masses = sample.weights / sample.weights.sum()

    groups = [(0,), (3,), (0, 1), (1, 3)]
    sets, likelihoods = Division(sample, sample.points, family, moments, clusters).of(groups)
    for group, (rows, weights), found in zip(groups, sets, likelihoods, strict=True):
        own = shares[:, group].sum(1)
        within = (own * densities)[own > 0] / clusters.weights[list(group)].sum()
        np.testing.assert_array_equal(rows, np.flatnonzero(own))
        np.testing.assert_allclose(weights, (masses * own)[own > 0])
        np.testing.assert_allclose(found, weights @ np.log(within))
