"""Truncated against exact EM: whole fits of 2,000 components on a million 4x4 patches.

The likelihood at each iteration goes to standard error.
"""

import argparse
import sys
import time
import warnings

import numpy as np
from common import data_folder, print_table
from PIL import Image

from mixtura import GaussianMixture


def patches(images, n, rng):
    """Random patches on [0, 1], with uniform noise in place of the rounding."""
    windows = np.lib.stride_tricks.sliding_window_view(images, (4, 4), axis=(1, 2))
    chosen = windows[tuple(rng.integers(size, size=n) for size in windows.shape[:3])]
    return (chosen.reshape(n, 16) + rng.random((n, 16), np.float32)) / 256


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--components", type=int, default=2000)
    for algorithm in ("truncated", "exact"):
        parser.add_argument(f"--{algorithm}", type=int, default=100, help="max_iter; 0 skips it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    files = sorted((data_folder() / "train400").glob("*.png"))
    images, rng = np.array([Image.open(file) for file in files]), np.random.default_rng(0)
    train, test = patches(images, options.rows, rng), patches(images, 50_000, rng)

    def row(algorithm, max_iter):
        settings = {"algorithm": algorithm, "random_state": 0}
        GaussianMixture(300, max_iter=2, **settings).fit(train[:10_000])
        model = GaussianMixture(options.components, max_iter=max_iter, **settings)
        clock = [time.perf_counter()]
        model.fit(train, progress=lambda *_: clock.append(time.perf_counter()))
        print(algorithm, np.round(model.lower_bounds_, 3).tolist(), file=sys.stderr)
        # The first two laps hold the seeding and the first iteration.
        laps = np.diff(clock)
        times = (f"{seconds:.2f} s" for seconds in (laps.sum(), np.median(laps[2:])))
        return algorithm, model.n_iter_, *times, f"{model.score(test):.3f}"

    runs = [("truncated", options.truncated), ("exact", options.exact)]
    header = ["Algorithm", "Iterations", "Whole fit", "One iteration", "Nats on other patches"]
    print_table(header, (row(*run) for run in runs if run[1]))


if __name__ == "__main__":
    main()
