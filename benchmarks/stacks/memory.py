"""The command's peak memory on a 16-bit TIFF stack, with its noise left to be found."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.common import TRIAL, print_table
from benchmarks.stacks.data import filaments

SHAPES = [(160, 512, 512), (20, 2048, 2048)]
KINDS = "volume", "video"
SMALL = 2, 256, 256


def peak(shape, kind):
    scene = np.tile(filaments((16, 256, 256), 0), (1, shape[1] // 256, shape[2] // 256))
    rng = np.random.default_rng(0)
    frames = (rng.poisson(50 * scene[index % 16]).astype(np.uint16) for index in range(shape[0]))
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, name)) for name in ("in.tif", "out.tif")]
        tifffile.imwrite(files[0], frames, shape=shape, dtype=np.uint16, imagej=True)
        command = [sys.executable, "-m", "mixtura", "restore", *files, "--stack", kind]
        _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    assert status == 0
    return f"{usage.ru_maxrss / 1024:,.0f} MiB"


def row(shape):
    return "x".join(map(str, shape)), *(peak(shape, kind) for kind in KINDS)


if __name__ == "__main__":
    row(SMALL)  # So that the compiler is not measured.
    print_table(["Stack", "As a volume", "As a video"], map(row, [SMALL] if TRIAL else SHAPES))
