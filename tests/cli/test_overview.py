import re
import subprocess
import sys
from pathlib import Path

import mixtura as mx
import mixtura.cli


def test_the_overview_lists_every_command_and_each_has_help(cli):
    listed = re.findall(r"(?m)^  (\S+)", cli("--help").out)
    files = Path(mixtura.cli.__file__).parent.glob("[a-z]*.py")
    assert sorted(listed) == sorted(file.stem.replace("_", "-") for file in files)
    for name in listed:
        assert f"Usage: mixtura {name}" in cli(name, "--help").out


def test_the_version_and_a_wrong_command(cli):
    assert cli("--version").out.strip() == mx.__version__
    result = cli("fitt")
    assert (result.status, result.err.count("\n")) == (2, 1)


def test_the_overview_imports_nothing_slow():
    code = "import sys, mixtura.cli as c; c.main([]); print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "mixtura.cli" in loaded.split()
    assert not {"cyclopts", "rich", "numpy"} & set(loaded.split())


def test_every_listed_name_imports_without_pytorch():
    code = """
import importlib.util as util
find = util.find_spec
util.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
from mixtura import *
assert "GaussianMixture" in dir() and "AttentionClassifier" not in dir()
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
