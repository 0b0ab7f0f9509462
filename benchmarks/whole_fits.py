"""The call that users make, `GaussianMixture(k).fit(X)`, beside scikit-learn's."""

import argparse
import statistics
import time
import warnings

import numpy as np
from common import print_table, unrestricted_blas
from em_data import split
from sklearn.datasets import load_digits
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

from mixtura import GaussianMixture

# Long enough for the other side's threads to stop spinning.
PAUSE = 0.3


def blobs(n, d, k, spread, covariance_type="full", seed=0):
    """Rows to fit and other rows to score, about spread * normal centres."""
    rng = np.random.default_rng(seed)
    centres = spread * rng.normal(size=(k, d))
    total = n + min(n, 20_000)
    X = rng.normal(size=(total, d)) + centres[rng.integers(k, size=total)]
    return X[:n], X[n:], k, covariance_type


def digits():
    X = np.random.default_rng(0).permutation(load_digits().data)
    return *np.split(X, [len(X) * 4 // 5]), 10, "full"


def cytometry():
    return *(rows.astype(float) for rows in split("cytometry")), 10, "full"


TABLES = {
    "300x2": lambda: blobs(300, 2, 3, 4),
    "2000x5": lambda: blobs(2000, 5, 4, 1.5),
    "10000x10": lambda: blobs(10_000, 10, 8, 1.5),
    "20000x50": lambda: blobs(20_000, 50, 10, 0.5),
    "3000x256": lambda: blobs(3000, 256, 10, 0.3),
    "1000000x3": lambda: blobs(1_000_000, 3, 5, 3),
    "5000x384": lambda: blobs(5000, 384, 20, 0.3, "diag"),
    "100000x39": lambda: blobs(100_000, 39, 256, 0.7, "diag"),
    "digits": digits,
    "cytometry": cytometry,
}


def timed(contenders, train, repeats):
    """The median seconds of each model's fit. They are warmed up, and then take turns."""
    times = [[] for _ in contenders]
    for model in contenders:
        model.fit(train[:5000])
    for _ in range(repeats):
        for model, seconds in zip(contenders, times, strict=True):
            time.sleep(PAUSE)
            began = time.perf_counter()
            model.fit(train)
            seconds.append(time.perf_counter() - began)
    return [statistics.median(seconds) for seconds in times]


def beside_scikit_learn(names, repeats):
    ratios = []

    def row(name):
        train, test, k, kind = TABLES[name]()
        models = [
            each(k, covariance_type=kind, random_state=0)
            for each in (GaussianMixture, ScikitLearnMixture)
        ]
        ours, theirs = timed(models, train, repeats)
        ratios.append(theirs / ours)
        scores = [f"{model.score(test):.3f}" for model in models]
        return (
            name,
            k,
            kind,
            f"{1e3 * ours:.1f}",
            f"{1e3 * theirs:.1f}",
            f"{ratios[-1]:.1f}",
            *scores,
        )

    header = ["Table", "k", "Type", "ms", "scikit-learn", "Ratio", "Held-out", "scikit-learn"]
    print_table(header, map(row, names))
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    beside_scikit_learn(options.tables, options.repeats)


if __name__ == "__main__":
    main()
