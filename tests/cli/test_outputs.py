"""No command replaces a picture unasked, or works for a file that it cannot write."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mixtura as mx

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 48), np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.png", "b.png"):
        Image.fromarray(PIXELS).save(name)


@pytest.mark.parametrize(
    "command",
    [
        "restore a.png b.png --sigma 5",
        "restore a.png new.png --sigma 5 --sheet b.png",
        "restore a.png new.png --blur auto --save-psf b.png",
        "demo b.png",
        "plot b.mixtura",
    ],
)
def test_an_existing_picture_needs_overwrite(cli, command):
    if command.startswith("plot"):
        pytest.importorskip("matplotlib")
        mx.GaussianMixture(1).fit(PIXELS[:, :2]).save("b.mixtura")
    before = Path("b.png").read_bytes()
    result = cli(*command.split())
    assert (result.status, "b.png exists" in result.err) == (1, True)
    assert (Path("b.png").read_bytes(), Path("new.png").exists()) == (before, False)
    assert cli(*command.split(), "--overwrite").status == 0
    assert Path("b.png").read_bytes() != before


def test_a_batch_that_is_run_again_makes_only_what_is_missing(cli):
    Path("done").mkdir()
    Path("done/a.png").write_text("an earlier result")
    result = cli("restore", "a.png", "b.png", "done", "--sigma", 0)
    assert (result.status, "restored 1 of 2" in result.err) == (1, True)
    assert Path("done/a.png").read_text() == "an earlier result"


def test_a_placeholder_may_be_filled_and_the_sheet_may_join_the_results(cli):
    Path("empty.png").touch()
    assert cli("restore", "a.png", "empty.png", "--sigma", 0).status == 0
    assert cli("restore", "*.png", "done", "--sigma", 0, "--sheet", "done/sheet.png").status == 0


@pytest.mark.parametrize("outputs", ["locked/a.png", "locked", "out.png --sheet locked/a.png"])
def test_an_unwritable_output_is_refused_before_the_work(cli, monkeypatch, outputs):
    # Permissions do not bind the superuser, so the folder's refusal is staged.
    def guarded(path, *arguments, real=os.open, **options):
        if Path(path).parent.name == "locked":
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), os.fspath(path))
        return real(path, *arguments, **options)

    Path("locked").mkdir()
    monkeypatch.setattr(os, "open", guarded)
    monkeypatch.setattr(
        "mixtura.cli._batch.restored_file", lambda *_: pytest.fail("the work began")
    )
    result = cli("restore", "a.png", *outputs.split())
    assert result.status == 1
    assert result.err.endswith("locked/a.png: Read-only file system\n")
