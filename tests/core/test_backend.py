"""The seam between the algorithms and the kernels."""

import gc
import re
import weakref
from pathlib import Path

import numpy as np
import pytest
from oracle import blobs, random_mixture

import mixtura as mx
from mixtura.core import backend
from mixtura.core.backend import Backend

SOURCE = Path(mx.__file__).parent


def test_only_the_backend_lays_out_gaussians_for_the_kernels():
    behind = re.compile(r"core\.cpu\b|_kernels\.em\.(accumulate|direct|e_step|missing|noisy)")
    files = [*(SOURCE / "core").rglob("*.py"), *(SOURCE / "models").rglob("*.py")]
    users = {
        path.name for path in files if path.parent.name != "cpu" and behind.search(path.read_text())
    }
    assert users == {"backend.py"}


@pytest.mark.filterwarnings("ignore")
def test_another_backend_needs_only_the_protocols_methods(monkeypatch):
    cpu, used = backend.cpu_backend(), set()
    promised = {name for name in vars(Backend) if not name.startswith("_")}

    class Another:
        def __init__(self, n_jobs):
            self.n_jobs = n_jobs

        def serial(self):
            return self

        def __getattr__(self, name):
            used.add(name)
            return getattr(cpu, name)

    monkeypatch.setattr(backend, "_cpu_class", lambda: Another)
    X = blobs()[0]
    mx.GaussianMixture(3, coreset_size=200, random_state=0).fit(X).deconvolve(X, X**2)
    mx.GaussianMixture(90, algorithm="truncated", max_iter=1, tol=np.inf, reg_covar=1).fit(X)
    mx.StudentMixture(3, random_state=0).fit(X).uncertainty(X)
    mx.StudentMixture(3, random_state=0).fit(np.vstack([X, [[np.nan, 0]]]))
    mx.GaussianMixture(3, random_state=0).fit(np.tile(X, (20, 1)))  # Enough rows to be sampled.
    mx.denoise(np.random.default_rng(0).random((64, 64)), 0.1, preset="fast", adapt=True)
    assert used == promised - {"n_jobs", "serial"}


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
