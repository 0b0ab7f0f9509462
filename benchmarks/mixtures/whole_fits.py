"""The call that users make, `GaussianMixture(k).fit(X)`, beside scikit-learn's."""

import argparse
import statistics
import warnings
from functools import partial
from itertools import starmap

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.mixture import GaussianMixture as ScikitLearnMixture
from threadpoolctl import threadpool_limits

from benchmarks.common import each, median_times, print_table, unrestricted_blas
from benchmarks.mixtures.data import split
from mixtura import GaussianMixture, select_mixture
from mixtura._parallel import limited_threads

# Long enough for the other side's threads to stop spinning.
PAUSE = 0.3


def blobs(n, d, k, spread, covariance_type="full", seed=0):
    """Rows to fit and other rows to score, about spread * normal centres."""
    rng = np.random.default_rng(seed)
    centres = spread * rng.normal(size=(k, d))
    total = n + min(n, 20_000)
    X = rng.normal(size=(total, d)) + centres[rng.integers(k, size=total)]
    return X[:n], X[n:], k, covariance_type


def bundled(load, k):
    X = np.random.default_rng(0).permutation(load().data)
    return *np.split(X, [len(X) * 4 // 5]), k, "full"


def real(name, k):
    return *(rows.astype(float) for rows in split(name)), k, "full"


TABLES = {
    "300x2": lambda: blobs(300, 2, 3, 4),
    "2000x5": lambda: blobs(2000, 5, 4, 1.5),
    "10000x10": lambda: blobs(10_000, 10, 8, 1.5),
    "20000x50": lambda: blobs(20_000, 50, 10, 0.5),
    "3000x256": lambda: blobs(3000, 256, 10, 0.3),
    "1000000x3": lambda: blobs(1_000_000, 3, 5, 3),
    "5000x384": lambda: blobs(5000, 384, 20, 0.3, "diag"),
    "100000x39": lambda: blobs(100_000, 39, 256, 0.7, "diag"),
    "digits": lambda: bundled(load_digits, 10),
    "cytometry": lambda: real("cytometry", 10),
}
#: Where the search has the most to do, or the least to gain.
HARD = {
    "iris": lambda: bundled(load_iris, 3),
    "wine": lambda: bundled(load_wine, 3),
    "cancer": lambda: bundled(load_breast_cancer, 2),
    "s1": lambda: real("s1", 15),
    "one-blob": lambda: blobs(10_000, 10, 3, 0),
    "overlapping": lambda: blobs(3000, 6, 10, 0.7),
    "3000x384": lambda: blobs(3000, 384, 30, 0.3),
}


def beside_scikit_learn(names, repeats):
    ratios = []
    for name in names:
        train, test, k, kind = (TABLES | HARD)[name]()
        models = [
            estimator(k, covariance_type=kind, random_state=0)
            for estimator in (GaussianMixture, ScikitLearnMixture)
        ]
        for model in models:
            model.fit(train[:5000])  # A warm-up on all the rows would take as long as a turn.
        fits = {model: partial(model.fit, train) for model in models}
        ours, theirs = median_times(fits, repeats, warm_up=False, pause=PAUSE).values()
        ratios.append(theirs / ours)
        times = f"{1e3 * ours:,.1f}", f"{1e3 * theirs:,.1f}", f"{ratios[-1]:.1f}"
        yield name, k, kind, *times, *(f"{model.score(test):.3f}" for model in models)
    yield "**Geometric mean**", *[""] * 4, f"**{statistics.geometric_mean(ratios):.1f}**", "", ""


def more_cores(repeats, threads):
    """What so many threads gain over one."""

    def fit(name):
        X, _, k, kind = TABLES[name]()
        return lambda n_jobs: GaussianMixture(
            k, covariance_type=kind, random_state=0, n_jobs=n_jobs
        ).fit(X)

    X = blobs(20_000, 10, 5, 1.5)[0]
    fitted = GaussianMixture(5, random_state=0).fit(X)
    jobs = {f"A fit of {name}": fit(name) for name in list(TABLES)[3:]}
    jobs["`select_mixture`"] = lambda n_jobs: select_mixture(X, random_state=0, n_jobs=n_jobs)
    jobs["`standard_errors`"] = lambda n_jobs: fitted.set_params(n_jobs=n_jobs).standard_errors(X)

    def row(name, job):
        one, several = median_times({n: partial(job, n) for n in (1, threads)}, repeats).values()
        return name, f"{1e3 * one:.0f}", f"{1e3 * several:.0f}", f"{one / several:.2f}"

    header = "Work", "One thread, ms", f"{threads} threads", "Gain"
    print_table(header, starmap(row, each(jobs.items())))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["usual", "hard", "cores"], default="usual")
    parser.add_argument("--tables", nargs="+", choices=TABLES | HARD)
    parser.add_argument("--threads", type=int, help="for both sides")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    if options.part == "cores":
        return more_cores(options.repeats, options.threads or 2)
    names = each(options.tables or (HARD if options.part == "hard" else TABLES))
    header = "Table", "k", "Type", "Mixtura, ms", "scikit-learn", "Ratio", "Nats", "scikit-learn"
    with threadpool_limits(options.threads), limited_threads(options.threads):
        return print_table(header, beside_scikit_learn(names, options.repeats))


if __name__ == "__main__":
    main()
