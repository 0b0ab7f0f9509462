"""Every target of docs/gpu.md, on this machine's GPU. It needs no data, and takes a few minutes.

`--tiny` shrinks everything, to try the script itself under TRITON_INTERPRET=1.
"""

import argparse
import os
import time
import warnings

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn takes tensors only with this.

import numpy as np
import sklearn
import torch
from sklearn.datasets import load_sample_image
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

import mixtura as mx
from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.mixtures.data import blobs, from_start

#: (rows, columns, components), and the target for an iteration on an H200, in milliseconds.
SHAPES = {
    (10_000_000, 2, 150): 7,
    (4_000_000, 8, 32): 2.9,
    (1_000_000, 25, 50): 2,
    (1_000_000, 64, 64): 5,
    (1_000_000, 128, 1024): 250,
}
# The float64 reference runs on the CPU, so it gets fewer rows.
CHECKED_ROWS = 200_000
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def shapes(tiny):
    return [((60, 2, 2), 0), ((100, 10, 2), 0)] if tiny else SHAPES.items()


def accuracy(tiny):
    """The largest error in a weight, a mean or a covariance after two iterations."""

    def error(shape, spread, offset, dtype=np.float32):
        X, means = (each + offset for each in blobs(*shape, dtype, spread))
        ours = from_start(mx.GaussianMixture, means, 2, device="cuda").fit(X)
        exact = from_start(mx.GaussianMixture, means.astype(float), 2).fit(X.astype(float))
        names = "weights_", "means_", "covariances_"
        return f"{max(np.abs(getattr(ours, n) - getattr(exact, n)).max() for n in names):.1e}"

    def row(n, d, k):
        n = min(n, CHECKED_ROWS)
        shape = n, d, min(k, n // (4 * d))  # Each component keeps rows enough for its matrix.
        cases = (1.5, 0), (0.2, 0), (1.5, 1000), (0.2, 0, np.float64)
        return [shape, *(error(shape, *case) for case in cases), "1e-5"]

    header = ["n, d, K", "Separated", "Overlapping", "Plus 1,000", "In float64", "Target"]
    print_table(header, (row(*shape) for shape, _ in shapes(tiny)))


def iteration(tiny):
    """(time of 11 iterations - time of 1) / 10, on float32 rows that lie on the GPU."""

    def milliseconds(shape, spread):
        X, means = blobs(*shape, spread=spread)
        rows = torch.tensor(X, device=DEVICE)
        models = {i: from_start(mx.GaussianMixture, means, i, device="cuda") for i in (1, 11)}
        fits = {i: lambda model=model: model.fit(rows) for i, model in models.items()}
        times = median_times(fits, repeats=1 if tiny or shape[2] > 1000 else 5)
        return f"{100 * (times[11] - times[1]):.2f} ms"

    def row(shape, target):
        overlapping = "" if shape[2] > 1000 else milliseconds(shape, 0.2)
        return [shape, milliseconds(shape, 1.5), f"{target} ms", overlapping]

    header = ["n, d, K", "Separated", "Target (H200; H100 1.2x)", "Overlapping"]
    print_table(header, (row(*each) for each in shapes(tiny)))


def fit(tiny):
    """A default fit from a float64 array. On a GPU, scikit-learn has only its random starts."""
    n, d, k = (300, 10, 2) if tiny else (10_000_000, 32, 64)
    X, held_out = np.split(blobs(n + n // 100, d, k, np.float64)[0], [n])

    def ours(rows):
        return mx.GaussianMixture(k, random_state=0, device="cuda").fit(rows).score(held_out)

    def theirs(rows):
        with sklearn.config_context(array_api_dispatch=True):
            model = ScikitLearnMixture(k, init_params="random_from_data", random_state=0)
            model.fit(torch.as_tensor(rows, device=DEVICE))
            return model.score(torch.as_tensor(held_out, device=DEVICE))

    def timed(run):
        run(X[: max(n // 100, 100)])
        start = time.perf_counter()
        likelihood = run(X)
        return time.perf_counter() - start, likelihood

    (fast, better), (slow, worse) = timed(ours), timed(theirs)
    cells = [f"{fast:.2f} s", f"{slow:.2f} s", f"{slow / fast:.1f}x", "10x"]
    print_table(
        ["n, d, K", "Mixtura", "scikit-learn", "Ratio", "Target", "Likelihood", "scikit-learn's"],
        [[(n, d, k), *cells, f"{better:.4f}", f"{worse:.4f}"]],
    )


def denoise(tiny):
    """A photograph, mirrored out to 24 megapixels, with noise of sigma 25, in 8 bits."""
    height, width = (96, 96) if tiny else (4000, 6000)
    photograph = load_sample_image("china.jpg")
    clean = np.pad(photograph, [(0, height), (0, width), (0, 0)], "symmetric")[:height, :width]
    draws = np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    noisy = np.rint(clean + 25 * draws).clip(0, 255).astype(np.uint8)

    def psnr(picture):
        errors = np.subtract(picture, clean, dtype=np.float32)
        return 10 * np.log10(255**2 / np.mean(errors**2, dtype=float))

    def row(sigma):
        seconds = median_times({"": lambda: mx.denoise(noisy, sigma, device="cuda")})[""]
        on_gpu, on_cpu = (psnr(mx.denoise(noisy, sigma, device=each)) for each in ("cuda", "cpu"))
        return [sigma, f"{seconds:.2f} s", "1 s", f"{on_gpu:.3f} dB", f"{on_cpu:.3f} dB", "0.01 dB"]

    header = ["Sigma", "Time", "Target", "PSNR", "On the CPU", "Target gap"]
    print_table(header, map(row, (25, None)))


PARTS = {part.__name__: part for part in (accuracy, iteration, fit, denoise)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU: the times mean nothing")
    for name in options.parts:
        print(f"\n{PARTS[name].__doc__}\n")
        PARTS[name](options.tiny)


if __name__ == "__main__":
    main()
