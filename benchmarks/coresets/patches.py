"""Whether a coreset of patches helps to fit a patch prior's zero-mean mixture."""

import math
import time
from functools import partial

import numpy as np

import mixtura as mx
from benchmarks.common import print_table
from benchmarks.deep.data import bsds, patches
from mixtura.core.em.loop import run_em
from mixtura.core.em.online import online_em
from mixtura.core.em.steps import expect
from mixtura.core.families.gaussian import ZeroMeanGaussian
from mixtura.core.rows.base import Rows
from mixtura.core.start.sample import initial_mixture

K, POOL, SIZE, ITERATIONS, BATCH, FLOOR = 50, 1_000_000, 100_000, 20, 10_000, 1e-6


def mean_free(images, count, rng):
    """Patches on an orthonormal basis of the mean-free subspace."""
    from scipy.linalg import helmert

    basis = helmert(64).astype(np.float32)
    return patches(images, count, rng) @ (basis[:, :63] - basis[:, 63:]).T


def start(X, weights, rng):
    return initial_mixture(X, K, weights, rng=rng, family=ZeroMeanGaussian(floor=FLOOR))


def batch_em(X, weights, rng):
    e_step, first = partial(expect, rows=Rows(X, weights)), start(X, weights, rng)
    return run_em(e_step, first, max_iter=ITERATIONS, tol=0).mixture


def on_uniform_sample(pool, rng):
    return batch_em(pool[rng.choice(POOL, SIZE, replace=False)], None, rng)


def on_coreset(pool, rng):
    coreset = mx.build_coreset(pool, SIZE, n_components=K, random_state=rng)
    return batch_em(coreset.points, coreset.weights, rng)


def online(pool, rng):
    """What `learn_prior` does, on as many patches as the other two score."""
    batches = [pool[rng.integers(POOL, size=BATCH)] for _ in range(SIZE * ITERATIONS // BATCH)]
    for mixture, _ in online_em(batches, start(batches[0], None, rng)):
        last = mixture
    return last


def rows():
    rng = np.random.default_rng(0)
    pool, test = mean_free(bsds("train"), POOL, rng), mean_free(bsds("test"), 200_000, rng)
    fits = {"Uniform sample": on_uniform_sample, "Coreset": on_coreset, "Online EM": online}
    for name, fit in fits.items():
        results = []
        for seed in range(3):
            began = time.process_time()
            mixture = fit(pool, np.random.default_rng(seed))
            seconds = time.process_time() - began
            results.append([mixture.log_density(test).mean(dtype=float) + math.log(8), seconds])
        yield name, *(f"{value:.2f}" for value in np.median(results, 0))


if __name__ == "__main__":
    print_table(["Fit", "Held-out nats", "Processor seconds"], rows())
