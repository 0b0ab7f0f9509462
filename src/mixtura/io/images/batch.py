"""Where each image of a batch is to be written."""

import glob
import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from mixtura.io.images.reader import FORMATS, RAW_SUFFIXES, VIDEO_SUFFIXES, find_images, suffix_of


def plan_outputs(
    inputs: Sequence[Path], output: Path, suffix: str | None = None
) -> tuple[dict[Path, Path], list[Exception]]:
    """The target of each source file, and the error of each input that gave none.

    One file goes to `output`, unless that is a folder. Otherwise each file keeps, inside `output`,
    its path below the folder or glob that found it, with `suffix` if one is given.
    That is for pictures, or for videos, as its kind is. A raw file becomes a TIFF by default.
    """
    single = len(inputs) == 1 and _root(inputs[0]) is None
    has_format = suffix_of(output) in (*FORMATS, *VIDEO_SUFFIXES)
    named_as_file = output.exists() or has_format or (single and not suffix)
    if named_as_file and not output.is_dir():
        source, *others = find_images(inputs, videos=True)
        if others:
            raise ValueError(f"there are {1 + len(others)} images, so {output} must be a folder")
        return {source: output}, []
    sources: dict[Path, Path] = {}
    errors: list[Exception] = []
    for path in inputs:
        try:
            found = find_images(path, videos=True)
        except (OSError, ValueError) as error:
            errors.append(error)
            continue
        root = _root(path) or path.parent
        # An output folder inside the input folder holds the results of an earlier run.
        nested = root.resolve() in output.resolve().parents and _root(path) is not None
        for source in found:
            if nested and output.resolve() in source.resolve().parents:
                continue
            target = _with_suffix(output / source.relative_to(root), suffix)
            if not os.path.samefile(other := sources.setdefault(target, source), source):
                raise ValueError(f"{other} and {source} would both be written to {target}")
    return {source: target for target, source in sources.items()}, errors


def _with_suffix(target: Path, suffix: str | None) -> Path:
    own = suffix_of(target)
    if not suffix or (suffix.lower() in VIDEO_SUFFIXES) != (own in VIDEO_SUFFIXES):
        suffix = ".tif" if own in RAW_SUFFIXES else None
    return target.with_name(target.name[: -len(own) or None] + suffix) if suffix else target


def _root(path: Path) -> Path | None:
    """The folder that a folder or a glob starts from. None for a plain file."""
    if path.is_dir():
        return path
    if path.exists() or not glob.has_magic(str(path)):
        return None
    return Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
