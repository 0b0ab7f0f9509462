"""The EM steps and seeding on one and two threads, as shares of the float32 matrix product's rate.

Only the multiply-adds that the mathematics needs are counted: d (d + 3) / 2 to score a row under a
component, and d for a distance to a centre. Exponentials count as nothing. So do the sums of
moments, unless the clusters overlap: then every row is in every sum, which doubles the work.
"""

import warnings
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.mixtures.data import SHAPES, blobs, from_start
from mixtura import GaussianMixture
from mixtura.core.backend import cpu_backend
from mixtura.core.cpu.kmeans import nearest
from mixtura.core.em.steps import expect
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.rows.base import Rows
from mixtura.core.start.kmeans import PackedRows
from mixtura.core.start.sample import mixture_of

SIDE = 1536


def product(threads, matrix):
    with threadpool_limits(threads, "blas"):
        return matrix @ matrix


def e_step(mixture, X, n_jobs=None):
    return expect(mixture, Rows(X, backend=cpu_backend(n_jobs))).statistics


def rows(shape, rates):
    n, d, k = shape
    X, means = blobs(*shape)
    mixture = from_start(GaussianMixture, means, 0).fit(X).mixture_
    mixture = mixture_of(e_step(mixture, X), Gaussian(floor=1e-3))
    moments, sample = e_step(mixture, X), PackedRows(X[:8192])
    scoring = n * k * d * (d + 3) / 2
    close, seeds = blobs(*shape, spread=0.2)
    overlapping = from_start(GaussianMixture, seeds, 5).fit(close).mixture_
    paths = {
        "Log-densities": (scoring, partial(mixture.log_density, X)),
        "E-step with its sums": (scoring, partial(e_step, mixture, X)),
        "The same, overlapping": (2 * scoring, partial(e_step, overlapping, close)),
        "Nearest centres": (n * k * d, partial(nearest, X, means)),
    }
    for name, (work, run) in paths.items():
        times = median_times({threads: partial(run, n_jobs=threads) for threads in rates}, 5)
        yield shape, name, *(cell(work, times[threads], rates[threads]) for threads in rates)
    serial = {
        "k-means++, 8192 rows": lambda: sample.plusplus(k, np.random.default_rng(0), trials=4),
        "M-step": lambda: Gaussian(floor=1e-3).estimate(moments).whiteners,
    }
    with threadpool_limits(1, "blas"):
        times = median_times(serial, 5)
    for name, work in zip(serial, (4 * 8192 * k * d, k * d**3 / 3), strict=True):
        yield shape, name, cell(work, times[name], rates[1]), "serial"


def cell(work, seconds, rate):
    return f"{1e3 * seconds:.1f} ms ({work / seconds / rate:.0%})"


def main():
    unrestricted_blas()
    warnings.simplefilter("ignore")  # The fits stop early on purpose.
    matrix = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    times = median_times({threads: partial(product, threads, matrix) for threads in (1, 2)}, 7)
    rates = {threads: SIDE**3 / seconds for threads, seconds in times.items()}
    print(f"sgemm: {rates[1] / 1e9:.1f} and {rates[2] / 1e9:.1f} G multiply-adds a second\n")
    header = ["n, d, K", "Path", "One thread", "Two threads"]
    print_table(header, (row for shape in SHAPES for row in rows(shape, rates)))


if __name__ == "__main__":
    main()
