"""Selection by BIC among all 14 families, beside R's mclust if `Rscript` is on the path."""

import math
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings

import numpy as np
from sklearn.datasets import load_iris, load_wine

import mixtura as mx
from benchmarks.common import ABSENT, each, print_table, shown, unrestricted_blas
from benchmarks.mixtures.data import table

REPEATS = 3
# R's start, and a first small fit that loads the package's code, are not timed.
MCLUST = """
suppressMessages(library(mclust)); a <- commandArgs(TRUE)
X <- read.table(a[1]); G <- eval(parse(text = a[2]))
warm <- Mclust(X[1:100, ], G = 2, verbose = FALSE)
seconds <- system.time(m <- Mclust(X, G = G, verbose = FALSE))[[3]]
cat(m$modelName, m$G, -m$bic, seconds)
"""
CASES = [
    ("iris", lambda: load_iris().data, range(1, 10)),
    ("wine", lambda: load_wine().data, range(1, 10)),
    ("`s1`", lambda: table("s1")[0].astype(float), range(13, 18)),
]


def ours(X, sizes):
    began = time.perf_counter()
    model = mx.select_mixture(X, sizes, "all", random_state=0).best_estimator_
    seconds = time.perf_counter() - began
    return seconds, f"{model.covariance_type}, {model.n_components}: {model.bic(X):.1f}"


def mclust(X, sizes):
    if not shutil.which("Rscript"):
        return math.nan, ABSENT
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, X)
        command = ["Rscript", "-e", MCLUST, file.name, f"{sizes[0]}:{sizes[-1]}"]
        family, k, bic, seconds = subprocess.check_output(command, text=True).split()
    return float(seconds), f"{family}, {k}: {float(bic):.1f}"


def row(name, load, sizes):
    X = load()
    ours(X, sizes[:2])  # Loads the kernels.
    turns = [(ours(X, sizes), mclust(X, sizes)) for _ in each(range(REPEATS))]
    own, peer = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
    times = f"{own:.2f}", shown(peer, ".2f"), shown(peer / own, ".1f")
    return name, f"{sizes[0]} to {sizes[-1]}", *times, *(choice for _, choice in turns[0])


if __name__ == "__main__":
    unrestricted_blas()
    warnings.simplefilter("ignore")
    header = ["Table", "k", "Mixtura, s", "mclust", "Ratio", "Family, k: BIC", "mclust's"]
    print_table(header, (row(*case) for case in each(CASES)))
