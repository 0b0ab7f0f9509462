"""Checking a command's output file before the work begins."""

import os
from collections.abc import Sequence
from pathlib import Path

from mixtura._files import check_replaceable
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
    check_replaceable(output)
    if output.is_file() and any(os.path.isfile(path) and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is an input: choose another name for the output")


def check_picture_output(output: Path, overwrite: bool) -> None:
    """Refuse a picture that cannot be written, or would replace one unasked.

    Unlike a model's name, a picture's is easily one that a shell's glob or a default has supplied.
    """
    if not overwrite and output.is_file() and output.stat().st_size:
        raise ValueError(f"{output} exists: write elsewhere, or pass --overwrite")
    if not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: there is no folder {output.parent}")
    check_replaceable(output)
