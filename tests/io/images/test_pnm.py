"""PGM and PPM files keep their units."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

same = np.testing.assert_array_equal


@pytest.mark.parametrize("maxval", [15, 100, 255, 1000, 4095, 65535])
@pytest.mark.parametrize("kind", [2, 3, 5, 6])
def test_values_maximum_and_comments_are_copied(cli, tmp_path, monkeypatch, kind, maxval):
    monkeypatch.chdir(tmp_path)
    shape, dtype = (5, 7, 3) if kind % 3 == 0 else (5, 7), ">u2" if maxval > 255 else "u1"
    values = np.random.default_rng(0).integers(0, maxval + 1, shape).astype(dtype)
    header = b"P%d\n# 20 ms\n7 5\n%d\n"
    body = values.tobytes() if kind > 3 else " ".join(map(str, values.ravel())).encode()
    Path("in.pnm").write_bytes(header % (kind, maxval) + body)
    for name in ("out.pnm", "out.tif", "out.png"):
        assert cli("restore", "in.pnm", name, "--sigma", 0).err == ""
    assert Path("out.pnm").read_bytes() == header % (len(shape) + 3, maxval) + values.tobytes()
    same(tifffile.imread("out.tif"), values)
    if maxval <= 255:  # These few levels are for the eye, so white stays white.
        assert abs(np.asarray(Image.open("out.png"), int) - Image.open("in.pnm")).max() <= 1
    elif len(shape) == 2:
        same(Image.open("out.png"), values)
