"""Whole fits beside scikit-learn's: time, held-out likelihood, and agreement."""

import argparse
import signal
import time
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

from benchmarks.common import print_table, unrestricted_blas
from benchmarks.mixtures.data import from_start, split
from mixtura import GaussianMixture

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
    parts = {each.__name__: each for each in (large, agreement)}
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
