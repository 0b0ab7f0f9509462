"""Whole fits beside scikit-learn's: time, held-out likelihood, and agreement."""

import argparse
import signal
import time
import warnings
from itertools import starmap

import numpy as np
from common import median_times, print_table, unrestricted_blas
from em_data import from_start, split, table
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture as ScikitLearnMixture
from threadpoolctl import threadpool_limits

from mixtura import GaussianMixture
from mixtura._parallel import limited_threads

LIBRARIES = {"Mixtura": GaussianMixture, "scikit-learn": ScikitLearnMixture}
TABLES = ["kdd04_protein", "covertype", "nycflights13"]


class SameStart(GaussianMixture):
    """scikit-learn's start and Mixtura's iterations: scikit-learn's result, in far less time."""

    def fit(self, X):
        settings = {"reg_covar": self.reg_covar, "random_state": self.random_state}
        start = ScikitLearnMixture(self.n_components, max_iter=0, **settings).fit(X.astype(float))
        self.weights_init, self.means_init = start.weights_, start.means_
        self.precisions_init = start.precisions_
        return super().fit(X)


CONTENDERS = LIBRARIES | {"scikit-learn-start": SameStart}


def timed_fit(model, train, test, limit):
    """Seconds, iterations and held-out nats. A fit stopped at `limit` has only seconds."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    start = time.perf_counter()
    signal.alarm(limit)
    try:
        model.fit(train)
    except TimeoutError:
        return time.perf_counter() - start, np.nan, np.nan
    finally:
        signal.alarm(0)
    return time.perf_counter() - start, model.n_iter_, model.score(test)


def large(options):
    """k = 20, with the floor 1e-3 on both sides, and otherwise the defaults."""

    def rows(name):
        train, test = split(name)
        results = {library: [] for library in options.libraries}
        for library in results:
            CONTENDERS[library](2, reg_covar=1e-3).fit(train[:10_000])
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            for library, found in results.items():
                model = CONTENDERS[library](20, reg_covar=1e-3, random_state=seed)
                found.append(timed_fit(model, train, test, options.limit))
                yield name, library, seed, *np.round(found[-1], 3)
        for library, found in results.items():
            yield name, library, "median", *np.median(found, 0).round(3)

    header = ["Table", "Library", "Seed", "Seconds", "Iterations", "Held-out nats"]
    print_table(header, (row for name in options.tables for row in rows(name)))


def small(_):
    """Default fits of small tables, and scoring one row, on one thread."""
    iris, faithful = load_iris().data, table("faithful")[0].astype(float)

    def fit(estimator, X, k):
        return lambda: [estimator(k, random_state=seed).fit(X) for seed in range(20)]

    def score(estimator, X, k):
        model = estimator(k, random_state=0).fit(X)
        return lambda: [model.score_samples(X[i : i + 1]) for i in range(20)]

    def row(name, work, X, k):
        times = median_times({each: work(each, X, k) for each in LIBRARIES.values()}, 9)
        return f"{name}, k = {k}", *(f"{1e3 * seconds / 20:.3g} ms" for seconds in times.values())

    cases = [("iris", fit, iris, 1), ("iris", fit, iris, 3), ("faithful", fit, faithful, 2)]
    with threadpool_limits(1), limited_threads(1):
        print_table(["Work", *LIBRARIES], starmap(row, [*cases, ("One row", score, iris, 3)]))


def agreement(_):
    """The largest difference in any parameter after 10 float64 iterations from one start."""
    kinds = ["full", "tied", "diag", "spherical"]

    def difference(X, kind):
        ours, theirs = (from_start(each, X[:10], 10, kind).fit(X) for each in LIBRARIES.values())
        names = ("weights_", "means_", "covariances_")
        return max(np.abs(getattr(ours, name) - getattr(theirs, name)).max() for name in names)

    def row(name):
        X = split(name)[0][:10_000].astype(float)
        return name, *(f"{difference(X, kind):.0e}" for kind in kinds)

    print_table(["First 10,000 rows of", *kinds], map(row, [*TABLES, "shuttle", "cytometry"]))


def main():
    parts = {each.__name__: each for each in (large, small, agreement)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--libraries", nargs="+", choices=CONTENDERS, default=LIBRARIES)
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--limit", type=int, default=0, help="stop a fit after this many seconds")
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
