"""One EM iteration beside other libraries: (time of 11 iterations - time of 1) / 10."""

import argparse
import math
import statistics
import time
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

from benchmarks.common import ABSENT, each, print_table, unrestricted_blas, version
from benchmarks.mixtures.data import SHAPES, SPEECH, blobs, from_start
from mixtura import GaussianMixture

# Seconds for one side's idle BLAS threads to stop spinning, so that they do not slow the next.
SETTLING = 0.3


def mixtura(X, means, iterations, kind):
    from_start(GaussianMixture, means, iterations, kind).fit(X)


def sklearn(X, means, iterations, kind):
    from_start(ScikitLearnMixture, means, iterations, kind).fit(X)


def onedal(X, means, iterations, kind):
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
    if result.nIterations[0, 0] != iterations:
        raise RuntimeError("oneDAL stopped early")


#: Each library's package, and its fit.
RIVALS = {"scikit-learn": ("scikit-learn", sklearn), "oneDAL": ("scikit-learn-intelex", onedal)}


def measure(fits, shape, options):
    """Median seconds for an iteration of each library, taking turns. NaN if it always failed."""
    X, means = blobs(*shape, options.dtype, options.spread)

    def seconds(fit, rows, iterations):
        start = time.perf_counter()
        try:
            fit(rows, means, iterations, options.covariance)
        except RuntimeError:
            if fit is onedal:  # It gives up on some covariances.
                return math.nan
            raise
        return time.perf_counter() - start

    times = {fit: [] for fit in fits}
    for fit in fits:
        seconds(fit, X[: len(X) // 4], 1)
    for _ in each(range(options.repeats)):
        for fit, found in times.items():
            time.sleep(SETTLING)
            extra = 10 if fit is mixtura else options.iterations
            short, long = (seconds(fit, X, iterations) for iterations in (1, 1 + extra))
            if not math.isnan(long - short):
                found.append((long - short) / extra)
    return {fit: statistics.median(found or [math.nan]) for fit, found in times.items()}


def row(shape, options):
    rivals = [RIVALS[name] for name in options.against]
    installed = [fit for package, fit in rivals if version(package)]
    times = measure([mixtura, *installed], shape, options)
    cells = ["{:,}, {}, {}".format(*shape), f"{1e3 * times[mixtura]:.1f}"]
    for _, fit in rivals:
        if fit not in times:
            cells += [ABSENT, ""]
        elif math.isnan(times[fit]):
            cells += ["stopped with an error", ""]
        else:
            cells += [f"{1e3 * times[fit]:,.0f}", f"{times[fit] / times[mixtura]:.1f}"]
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--shapes", nargs="+", type=int, choices=range(5), default=range(4))
    parser.add_argument("--spread", type=float, default=1.5)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--covariance", choices=["full", "diag"], default="full")
    parser.add_argument("--iterations", type=int, default=10, help="for the other libraries")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    header = ["n, d, K", "Mixtura, ms"]
    for name in options.against:
        header += [name, "Ratio"]
    print_table(header, (row([*SHAPES, SPEECH][i], options) for i in each(options.shapes)))


if __name__ == "__main__":
    main()
