"""The seam between the algorithms and the kernels."""

import gc
import re
import weakref
from pathlib import Path

import numpy as np
import pytest
from oracle import blobs, random_mixture

import mixtura as mx

SOURCE = Path(mx.__file__).parent


def test_only_the_backend_lays_out_gaussians_for_the_kernels():
    behind = re.compile(r"core\.cpu\b|_kernels\.em\.(accumulate|direct|e_step|missing|noisy)")
    files = [*(SOURCE / "core").rglob("*.py"), *(SOURCE / "models").rglob("*.py")]
    users = {
        path.name for path in files if path.parent.name != "cpu" and behind.search(path.read_text())
    }
    assert users == {"backend.py"}


@pytest.mark.parametrize("rows", [1, 500])
def test_a_deleted_mixture_is_freed_at_once(rows):
    rng = np.random.default_rng(0)
    mixtures = [random_mixture(rng, 3, 2), mx.StudentMixture(2).fit(blobs()[0]).density_]
    X = rng.normal(size=(rows, 2))
    gc.collect()
    gc.disable()
    try:
        while mixtures:
            mixture = mixtures.pop()
            mixture.log_density(X)
            mixture.impute(np.where([True, False], X, np.nan))
            covariances = weakref.ref(mixture.family.gaussians.covariances)
            del mixture
            assert covariances() is None
    finally:
        gc.enable()
