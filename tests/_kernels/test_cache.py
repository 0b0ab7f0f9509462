"""When a kernel is compiled, and when it is read from the disk."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mixtura

OUTER = """
from mixtura._kernels import inner, jit
help = inner.help
@jit.kernel
def run(x):
    return x + help()
"""
INNER = "from mixtura._kernels import jit\n@jit.helper\ndef help():\n    return {}\n"
RUN = """
from mixtura._kernels.outer import run
print(run({}), len(run.stats.cache_hits))
"""


@pytest.fixture
def kernels(tmp_path):
    """A package of one kernel, which calls a helper in another file."""
    folder = tmp_path / "mixtura" / "_kernels"
    folder.mkdir(parents=True)
    for name in ("jit.py", "cache.py"):
        shutil.copy(Path(mixtura.__file__).parent / "_kernels" / name, folder)
    (folder.parent / "__init__.py").touch()
    (folder / "outer.py").write_text(OUTER)
    (folder / "inner.py").write_text(INNER.format(1))
    return folder


def outcome(kernels, argument=0, **settings):
    """The kernel's result, and how many of its forms were read."""
    command = [sys.executable, "-B", "-c", RUN.format(argument)]
    settings = os.environ | {"NUMBA_CACHE_DIR": ""} | settings
    return subprocess.check_output(command, cwd=kernels.parents[1], env=settings, text=True).strip()


def test_a_change_to_a_helper_in_another_file_compiles_the_kernel_again(kernels):
    assert [outcome(kernels), outcome(kernels)] == ["1 0", "1 1"]
    (kernels / "inner.py").write_text(INNER.format(2))
    assert outcome(kernels) == "2 0"


def test_the_wheels_kernels_serve_their_own_processor_where_nothing_can_be_written(kernels):
    outcome(kernels)
    (kernels / "__pycache__").rename(kernels / "compiled")
    # A file in a folder's place stops even the superuser.
    (kernels / "__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(kernels / "__pycache__"))
    os.utime(kernels / "outer.py", (0, 0))
    assert outcome(kernels, **nowhere) == "1 1"
    assert outcome(kernels, NUMBA_CPU_NAME="generic", **nowhere) == "1 0"


def test_an_entry_that_holds_another_signature_is_not_used(kernels):
    assert [outcome(kernels, 1), outcome(kernels, 0.5)] == ["2 0", "1.5 0"]
    first, second = sorted(kernels.glob("__pycache__/*.nbc"))
    shutil.copy(first, second)
    assert outcome(kernels, 0.5) == "1.5 0"


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
def test_a_damaged_file_is_compiled_again_and_mended(kernels, pattern):
    outcome(kernels)
    [file] = kernels.glob(f"__pycache__/{pattern}")
    whole = file.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], bytes(len(whole))):
        file.write_bytes(damaged)
        assert outcome(kernels) == "1 0"
    assert outcome(kernels) == "1 1"
