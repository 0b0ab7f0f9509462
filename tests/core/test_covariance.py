"""The algebra of stacks of covariances, which threads share when the matrices are large."""

from unittest import mock

import numpy as np
import pytest
from scipy import linalg

from mixtura import GaussianMixture, _parallel, select_mixture
from mixtura.core import covariance


def random_stack(k, d):
    factors = np.random.default_rng(0).normal(size=(k, d, 2 * d))
    return factors @ factors.mT / (2 * d)


def test_large_inverses_are_right_on_any_number_of_threads():
    stack = random_stack(5, 210)
    found = []
    for n_jobs in (1, 3):
        with _parallel.own_threads(n_jobs):
            found.append(covariance.inverses(covariance.inverse_roots(covariance.roots(stack))))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], np.linalg.inv(stack), atol=1e-10)


def test_one_singular_matrix_among_large_ones_is_refused():
    stack = random_stack(5, 210)
    stack[3, 7, 7] = -1
    with pytest.raises(ValueError, match="positive definite"):
        covariance.roots(stack)


@pytest.mark.parametrize(("k", "d"), [(2, 5), (6, 70)])
@pytest.mark.parametrize("unbounded", [0, 2])
def test_widening_raises_only_the_variances_that_are_under_the_bound(k, d, unbounded):
    stack = random_stack(k, d)
    least = np.r_[np.zeros(unbounded), np.linspace(0.5, 1, d - unbounded)]
    for before, after in zip(stack, covariance.at_least(stack, least), strict=True):
        # These are the bound's shares of the variances, along the axes that both have in common.
        shares = linalg.eigvalsh(np.diag(least), before)
        assert shares.max() > 1
        wanted = np.minimum(shares, 1)
        np.testing.assert_allclose(linalg.eigvalsh(np.diag(least), after), wanted, atol=1e-10)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "fit",
    [
        lambda X: GaussianMixture(2, n_jobs=1, random_state=0).fit(X),
        lambda X: GaussianMixture(2, n_jobs=1, random_state=0).partial_fit(X),
        lambda X: select_mixture(X, [2], ["full"], n_jobs=1, random_state=0),
    ],
)
def test_a_wide_fit_on_one_thread_uses_no_other(fit):
    X = np.random.default_rng(0).normal(size=(1300, 210))
    with mock.patch.object(_parallel, "_submit", side_effect=AssertionError):
        fit(X)
