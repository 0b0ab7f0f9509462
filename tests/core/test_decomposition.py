"""The constrained covariance families, against a general-purpose optimiser."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize

from mixtura.core.families.decomposition import NAMES, parse

K, D = 3, 3
FAMILIES = [name for name in NAMES if parse(name)[1]]


def cost(covariances, spreads, masses):
    traces = np.trace(np.linalg.solve(covariances, spreads), axis1=1, axis2=2)
    return masses @ (np.linalg.slogdet(covariances)[1] + traces)


def built(name, values):
    """Covariances of the family from free numbers, and how many it used."""
    parts, used = [], 0
    for letter, size in zip(name, (1, D - 1, D * (D - 1) // 2), strict=True):
        copies = {"I": 0, "E": 1, "V": K}[letter]
        own = values[used : used + copies * size].reshape(copies, size)
        parts.append(np.broadcast_to(own, (K, size)) if copies else np.zeros((K, size)))
        used += copies * size
    variances = np.exp(parts[0] + np.c_[parts[1], -parts[1].sum(1)])
    skew = np.zeros((K, D, D))
    skew[:, *np.triu_indices(D, 1)] = parts[2]
    axes = expm(skew - skew.mT)
    return axes * variances[:, None] @ axes.mT, used


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_fitted_as_well_as_by_brute_force(name):
    rng = np.random.default_rng(0)
    roots, masses = rng.normal(size=(K, D, 5)) * [[3], [1], [0.5]], rng.dirichlet([5] * K)
    spreads, (kind, family) = roots @ roots.mT, parse(name)
    size = built(name, np.zeros(99))[1]
    assert family.n_parameters(K, D) == size
    best = minimize(lambda values: cost(built(name, values)[0], spreads, masses), np.zeros(size))
    stack, found = spreads if kind == "full" else np.einsum("kii->ki", spreads), None
    for _ in range(10):
        found = family.fitted(stack.copy(), masses, found)
    found = found if kind == "full" else found[:, None] * np.eye(D)
    assert cost(found, spreads, masses) == pytest.approx(best.fun, abs=1e-5)
