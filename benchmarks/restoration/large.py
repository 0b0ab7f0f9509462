"""Time and peak memory on a large 8-bit colour picture, with its noise left to be found.

The peak is the whole process's, so a run does one task.
"""

import argparse
import resource
import sys
import time
from functools import partial

import numpy as np

import mixtura as mx
from benchmarks.common import each, print_table, unrestricted_blas
from benchmarks.restoration import damage

MEGAPIXELS = {"denoise": [1.5, 24], "deblur": [12], "highlights": [12]}


def rows(task, sizes):
    clean = damage.load(damage.files("bsds500/test")[0])
    restore, sigma = mx.denoise, 0.1
    if task == "highlights":  # Deblurring, with the brightest 3% of the scene beyond white.
        clean = clean / np.quantile(clean, 0.97)
    if task != "denoise":
        blur = mx.Blur(damage.levin_kernel(0))
        clean, restore, sigma = blur.apply(clean), partial(mx.deblur, psf=blur), 0.01
    noisy = damage.to_bytes(mx.GaussianNoise(sigma).sample(clean, 0))
    restore(noisy)  # Loads the kernels.
    for size in each(sizes):
        height = round((size * 1e6 / 1.5) ** 0.5)
        width = round(1.5 * height)
        growth = (0, height - noisy.shape[0]), (0, width - noisy.shape[1]), (0, 0)
        image = np.pad(noisy, growth, "symmetric")
        start = time.perf_counter()
        restore(image)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        yield f"{size:g}", f"{seconds:.1f}", f"{seconds / size:.2f}", f"{megabytes:,.0f}"


if __name__ == "__main__":
    unrestricted_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=MEGAPIXELS)
    parser.add_argument("--megapixels", nargs="+", type=float)
    options = parser.parse_args()
    header = f"`{options.task}`, megapixels", "Seconds", "Seconds a megapixel", "Peak MB"
    print_table(header, rows(options.task, options.megapixels or MEGAPIXELS[options.task]))
