"""Proportional covariances, against the conditions that their optimum meets."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mixtura.core.families.decomposition import Decomposition


@given(st.integers(0, 2**32 - 1), st.integers(1, 7), st.booleans())
def test_the_likelihood_is_level_in_the_volumes_and_the_shape(seed, d, diagonal):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(4, d, 40)) * 10 ** rng.uniform(-3, 3, (d, 1))
    matrices = rows @ rows.mT * rng.uniform(0.1, 10, (4, 1, 1)) * (np.eye(d) if diagonal else 1)
    masses = rng.dirichlet(np.full(4, 3))
    stack = np.einsum("kii->ki", matrices).copy() if diagonal else matrices
    fitted = Decomposition("V", "E", "I" if diagonal else "E").fitted(stack, masses, None)
    roots = np.linalg.cholesky(fitted[:, None] * np.eye(d) if diagonal else fitted)
    whitened = np.linalg.solve(roots, np.linalg.solve(roots, matrices).mT)
    np.testing.assert_allclose(np.trace(whitened, axis1=1, axis2=2), d, rtol=1e-8)
    np.testing.assert_allclose(np.tensordot(masses, whitened, 1), np.eye(d), atol=1e-3)
