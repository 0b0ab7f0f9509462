"""One EM iteration beside other libraries: (time of 11 iterations - time of 1) / 10.

daal4py, pomegranate, torchgmm and gmmx are not dependencies; install those that you name.
"""

import argparse
import logging
import statistics
import time
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

from benchmarks.common import print_table, unrestricted_blas
from benchmarks.mixtures.data import SHAPES, SPEECH, blobs, from_start
from mixtura import GaussianMixture

# Seconds for one side's idle BLAS threads to stop spinning, so that they do not slow the next.
SETTLING = 0.3


def mixtura(X, means, iterations, kind):
    from_start(GaussianMixture, means, iterations, kind).fit(X)


def missing(X, means, iterations, kind):
    """Mixtura again, which is given the rows with a tenth of their cells missing."""
    mixtura(X, means, iterations, kind)


def sklearn(X, means, iterations, kind):
    from_start(ScikitLearnMixture, means, iterations, kind).fit(X)


def onedal(X, means, iterations, kind):
    """Intel's oneDAL."""
    import daal4py

    k, d = means.shape
    spread = np.eye(d, dtype=X.dtype) if kind == "full" else np.ones((1, d), X.dtype)
    algorithm = daal4py.em_gmm(
        k,
        fptype="float" if X.dtype == np.float32 else "double",
        maxIterations=iterations,
        accuracyThreshold=0.0,
        regularizationFactor=1e-3,
        covarianceStorage="full" if kind == "full" else "diagonal",
    )
    result = algorithm.compute(X, np.full((1, k), 1 / k, X.dtype), means, [spread] * k)
    assert result.nIterations[0, 0] == iterations


def pomegranate(X, means, iterations, kind):
    """A little inertia stands in for a floor, without which its factorisation fails."""
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    eye = np.eye(X.shape[1], dtype=X.dtype)
    spread = eye if kind == "full" else eye.sum(0)
    parts = [Normal(mean.copy(), spread.copy(), kind, inertia=1e-3) for mean in means]
    priors = np.full(len(means), 1 / len(means), X.dtype)
    model = GeneralMixtureModel(parts, priors, max_iter=iterations, check_data=False)
    model.tol = -np.inf
    model.fit(torch.from_numpy(X))


def torchgmm(X, means, iterations, kind):
    """It takes only the means of a start."""
    import torch
    from torchgmm.bayes import GaussianMixture as TorchMixture

    logging.disable(logging.WARNING)
    TorchMixture(
        len(means),
        covariance_type=kind,
        init_means=torch.from_numpy(means),
        convergence_tolerance=-np.inf,
        covariance_regularization=1e-3,
        trainer_params={"max_epochs": iterations, "enable_progress_bar": False},
    ).fit(torch.from_numpy(X))


def gmmx(X, means, iterations, kind):
    from gmmx import EMFitter, GaussianMixtureModelJax

    start = from_start(GaussianMixture, means, iterations, kind)
    model = GaussianMixtureModelJax.from_squeezed(
        means, start.precisions_init, start.weights_init, kind
    )
    result = EMFitter(iterations, tol=-1.0, reg_covar=1e-3).fit(X, model)
    assert result.n_iter == iterations


RIVALS = {each.__name__: each for each in (sklearn, missing, onedal, pomegranate, torchgmm, gmmx)}


def measure(fits, shape, spread, options):
    """Median seconds for an iteration of each library, taking turns."""
    X, means = blobs(*shape, options.dtype, spread)
    holed = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
    extra = {fit: 10 if fit in (mixtura, missing) else options.iterations for fit in fits}

    def seconds(fit, rows, iterations):
        rows = holed[: len(rows)] if fit is missing else rows
        start = time.perf_counter()
        fit(rows, means, iterations, options.covariance)
        return time.perf_counter() - start

    for fit in fits:
        # gmmx compiles anew for each shape and number of iterations.
        for iterations in (1, 1 + extra[fit]) if fit is gmmx else (1,):
            seconds(fit, X if fit is gmmx else X[: len(X) // 4], iterations)
    times = [[] for _ in fits]
    for _ in range(options.repeats):
        for fit, found in zip(fits, times, strict=True):
            time.sleep(SETTLING)
            short, long = (seconds(fit, X, iterations) for iterations in (1, 1 + extra[fit]))
            found.append((long - short) / extra[fit])
    return [statistics.median(found) for found in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", nargs="*", choices=RIVALS, default=["sklearn"])
    parser.add_argument("--shapes", nargs="+", type=int, choices=range(5), default=range(4))
    parser.add_argument("--spreads", nargs="+", type=float, default=[1.5, 0.2])
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--covariance", choices=["full", "diag", "spherical"], default="full")
    parser.add_argument("--iterations", type=int, default=10, help="for the other libraries")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")

    def row(shape, spread):
        ours, *others = measure(
            [mixtura, *map(RIVALS.get, options.against)], shape, spread, options
        )
        ratios = (f"{1e3 * other:.0f} ms ({other / ours:.1f}x)" for other in others)
        return [shape, spread, f"{1e3 * ours:.1f} ms", *ratios]

    rows = (row([*SHAPES, SPEECH][i], s) for i in options.shapes for s in options.spreads)
    print_table(["n, d, K", "Spread", "Mixtura", *options.against], rows)


if __name__ == "__main__":
    main()
