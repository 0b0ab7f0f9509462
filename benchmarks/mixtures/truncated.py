"""Truncated against exact EM: whole fits of 4,096 components on a million 4x4 patches.

The likelihood at each iteration goes to standard error.
"""

import argparse
import sys
import warnings
from functools import partial

import numpy as np
from PIL import Image

from benchmarks.common import TRIAL, data_folder, median_times, print_table, unrestricted_blas
from mixtura import GaussianMixture


def patches(images, n, rng):
    """Random patches on [0, 1], with uniform noise in place of the rounding."""
    windows = np.lib.stride_tricks.sliding_window_view(images, (4, 4), axis=(1, 2))
    chosen = windows[tuple(rng.integers(size, size=n) for size in windows.shape[:3])]
    return (chosen.reshape(n, 16) + rng.random((n, 16), np.float32)) / 256


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000 if TRIAL else 1_000_000)
    parser.add_argument("--components", type=int, default=300 if TRIAL else 4096)
    parser.add_argument("--iterations", type=int, default=15, help="the most in a fit")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    files = sorted((data_folder() / "train400").glob("*.png"))
    images, rng = np.array([Image.open(file) for file in files]), np.random.default_rng(0)
    train, test = patches(images, options.rows, rng), patches(images, 50_000, rng)

    models = {}
    for algorithm in ("truncated", "exact"):
        settings = {"algorithm": algorithm, "random_state": 0}
        GaussianMixture(300, max_iter=2, **settings).fit(train[:10_000])
        models[algorithm] = GaussianMixture(
            options.components, max_iter=options.iterations, **settings
        )
    fits = {algorithm: partial(model.fit, train) for algorithm, model in models.items()}
    seconds = median_times(fits, options.repeats, warm_up=False)
    print_table(
        ["Algorithm", "Iterations", "Whole fit", "Nats on other patches"],
        (
            [name, model.n_iter_, f"{seconds[name]:.1f} s", f"{model.score(test):.3f}"]
            for name, model in models.items()
        ),
    )
    for name, model in models.items():
        print(name, np.round(model.lower_bounds_, 3).tolist(), file=sys.stderr)


if __name__ == "__main__":
    main()
