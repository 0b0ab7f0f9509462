"""Checking a command's output file before the work begins."""

import errno
import os
from collections.abc import Sequence
from pathlib import Path

from mixtura.cli._console import UsageError


def check_model_name(output: Path) -> None:
    """Refuse to save a model under a name that promises a table."""
    from mixtura.io.tables.writer import suggests_a_table

    if suggests_a_table(output):
        raise UsageError(f"-o {output} names a table, but this saves a model: end it in .mixtura")


def check_output(output: Path | None, inputs: Sequence[str | Path]) -> None:
    """Refuse an output that cannot be written or would replace an input."""
    if output is None:
        return
    if output.is_dir() or not output.parent.is_dir():
        code = errno.EISDIR if output.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(output))
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(output))
    if output.is_file() and any(os.path.isfile(path) and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is an input: choose another name for the output")
