import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from mixtura.cli import main

# Triton reads this once, when it is imported, and PyTorch may import it.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def saved():
    """The folder of model files that earlier releases wrote."""
    return Path(__file__).parent / "saved"


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process; the result has `status`, `out` and `err`."""
    # Otherwise a slow machine adds lines of progress.
    monkeypatch.setattr("mixtura.cli._console._SECONDS_BETWEEN_LINES", float("inf"))

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        # Which test is the first to need a kernel depends on their order.
        err = re.sub(r"compiling kernels .*\n", "", err)
        return SimpleNamespace(status=status, out=out, err=err)

    return run
