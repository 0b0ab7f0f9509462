"""The command as a whole process: its help, a first restoration, and a later one."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import median_times, print_table
from denoising_data import clean_images, noisy
from PIL import Image


def main():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        command = Path(sys.executable).with_name("mixtura")

        def run(*arguments):
            subprocess.run(
                [command, *arguments], cwd=folder, env=environment, check=True, capture_output=True
            )

        image = noisy(0, clean_images("bsd68", 68)[0], 25 / 255)
        Image.fromarray(np.uint8(np.round(image.clip(0, 1) * 255))).save(Path(folder) / "in.png")
        restore, start = partial(run, "restore", "in.png", "out.png"), time.perf_counter()
        restore()
        seconds = {"restore, compiling": time.perf_counter() - start}
        seconds |= median_times({"restore": restore, "--help": partial(run, "--help")}, 5)
    print_table(["Command", "Seconds"], ((name, f"{t:.2f}") for name, t in seconds.items()))


if __name__ == "__main__":
    main()
