"""The command as a whole process, from a copy that has just been built and installed."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import data_folder, median_times, print_table, unrestricted_blas
from benchmarks.denoising.data import clean_images, noisy

RESTORE = "-m", "mixtura", "restore", "in.png", "out.png", "--overwrite"
SELECT = "-m", "mixtura", "fit", "350.csv", "-o", "out.mixtura"
FIT = "-m", "mixtura", "fit", "in.csv", "-k", "2", "-o", "out.mixtura"


def measure(folder):
    site = folder / "site"
    environment = os.environ | {"PYTHONPATH": str(site)}
    environment.pop("NUMBA_CACHE_DIR", None)

    def run(*arguments):
        start = time.perf_counter()
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start

    image = noisy(0, clean_images("bsd68", 68)[0], 25 / 255)
    Image.fromarray(np.uint8(np.round(image.clip(0, 1) * 255))).save(folder / "in.png")
    table = pd.read_parquet(data_folder() / "tables" / "faithful.parquet")
    table.to_csv(folder / "in.csv", index=False)
    rng = np.random.default_rng(0)
    blobs = rng.normal(size=(350, 4)) + 3 * rng.normal(size=(3, 4))[rng.integers(3, size=350)]
    pd.DataFrame(blobs, columns=list("abcd")).to_csv(folder / "350.csv", index=False)
    source = Path(__file__).resolve().parents[1]
    yield (
        "Building and installing",
        run("-m", "pip", "install", "--no-deps", "--target", site, source),
    )
    yield "The first `restore`", run(*RESTORE)
    yield "The first `fit -k 2`", run(*FIT)
    warm = {
        "`restore`": RESTORE,
        "`fit -k 2`": FIT,
        "`fit` with no `-k`, on 350 x 4": SELECT,
        "`--help`": ("-m", "mixtura", "--help"),
    }
    yield from median_times({name: partial(run, *words) for name, words in warm.items()}, 5).items()
    shutil.rmtree(site / "mixtura" / "_kernels" / "compiled")
    yield "The first `restore` from a wheel with no compiled kernels", run(*RESTORE)


if __name__ == "__main__":
    unrestricted_blas()
    with tempfile.TemporaryDirectory() as folder:
        rows = ((name, f"{seconds:.2f}") for name, seconds in measure(Path(folder)))
        print_table(["Step", "Seconds"], rows)
