"""The kernels on processors other than this one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TWINS = [
    "tests/_kernels/test_simd.py",
    "tests/core/test_expectation.py::test_moments_equal_the_oracle",
    "tests/core/test_expectation.py::test_rows_with_gaps_equal_the_oracle",
    "tests/core/test_expectation.py::test_broad_tight_and_collinear_components_together_in_float32",
    "tests/core/test_seeding.py::test_kmeans_equals_scikit_learn",
    "tests/core/test_coreset.py::test_each_swap_is_the_one_that_brute_force_picks",
    "tests/core/test_deep_search.py::test_exact_search_finds_the_best_path",
    "tests/core/test_deep_search.py::test_density_is_the_sum_over_paths",
    "tests/models/test_kinds.py::test_a_step_with_known_errors_and_gaps",
    "tests/models/test_kinds.py::test_a_student_step",
    "tests/formats/test_pickles.py::test_a_deep_mixture_scores_as_it_did",
    "tests/imaging/test_denoiser.py::test_exact_gate_on_every_patch_is_classic_epll",
    "tests/imaging/test_denoiser.py::test_learned_gates_come_near_the_exact_one",
    "tests/imaging/test_prior.py::test_every_format_still_opens",
    "tests/imaging/test_covariance_model.py::test_the_filter_is_wieners",
    "tests/imaging/test_stacks.py::test_the_gate_finds_the_likeliest_component_even_a_rare_one",
]
# LLVM compiles vectors of any width for any processor, so only the choice of width is misled.
RUN = """
import sys
from unittest import mock
import pytest
from numba.core import codegen, registry

registry.cpu_target.target_context  # The compiler must learn the true features first.
wide = "+avx512f" in codegen.get_host_cpu_features()
with mock.patch.object(codegen, "get_host_cpu_features", return_value="" if wide else "+avx512f"):
    from mixtura._kernels.vectors.simd import VECTOR_BYTES
assert VECTOR_BYTES == (32 if wide or sys.argv[1] == "generic" else 64)
sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""
TARGETS = {"generic": {"NUMBA_CPU_NAME": "generic"}, "the other width": {}}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each spends its time compiling, on one core, so they run side by side."""
    started = {
        name: subprocess.Popen(
            [sys.executable, "-c", RUN, name, *TWINS],
            cwd=ROOT,
            env=os.environ | settings | {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for name, settings in TARGETS.items()
    }
    yield started
    for process in started.values():
        process.kill()
        process.wait()


@pytest.mark.parametrize("target", TARGETS)
def test_the_kernels_equal_their_twins_on(target, runs):
    report = runs[target].communicate()[0]
    assert runs[target].returncode == 0, report
