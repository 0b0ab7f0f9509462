"""Truncated against exact EM: whole fits of 2,000 components on a million 4x4 patches."""

import argparse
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
    parser.add_argument("--algorithms", nargs="+", default=["truncated", "exact"])
    parser.add_argument("--tol", type=float, default=1e-3)
    parser.add_argument("--max-iter", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    files = sorted((data_folder() / "train400").glob("*.png"))
    images, rng = np.array([Image.open(file) for file in files]), np.random.default_rng(0)
    train, test = patches(images, options.rows, rng), patches(images, options.rows // 5, rng)

    def row(algorithm):
        model = GaussianMixture(
            100, algorithm=algorithm, tol=options.tol, max_iter=2, random_state=0
        )
        model.fit(train[:20_000]).set_params(
            n_components=options.components, max_iter=options.max_iter
        )
        start = time.perf_counter()
        model.fit(train)
        seconds = time.perf_counter() - start
        scores = (f"{model.score(rows):.3f}" for rows in (train, test))
        return algorithm, f"{seconds:.1f} s", model.n_iter_, *scores

    header = ["Algorithm", "Time", "Iterations", "Nats, fitted patches", "Nats, other patches"]
    print_table(header, map(row, options.algorithms))


if __name__ == "__main__":
    main()
