"""The default deep mixture on tables: beside a flat one of its size, and beside one Gaussian.

large [TABLE...]    80% of a standardised table, with the floor 1e-3 on each side
small               scikit-learn's small tables as they are, with no parameter
"""

import argparse
import time
import warnings

import numpy as np
from sklearn import datasets

import mixtura as mx
from benchmarks.common import print_table
from benchmarks.deep import data as deep_data

FLOOR = 1e-3
LARGE = [
    *("covertype", "cytometry", "kdd04_protein", "nycflights13"),
    *("shuttle", "kdd99_http", "birch1", "skin"),
]
SMALL = ["iris", "wine", "diabetes", "breast_cancer", "digits"]


def fits(kind, train, test, seeds, **options):
    """The last model, and the held-out scores and median core-seconds of all."""
    scores, seconds = [], []
    for seed in range(seeds):
        began = time.process_time()
        model = kind(random_state=seed, **options).fit(train)
        seconds.append(time.process_time() - began)
        scores.append(model.score(test))
    return model, np.array(scores), np.median(seconds)


def large_row(name, seeds):
    train, test = deep_data.table(name)
    model, deep, deep_seconds = fits(mx.DeepGaussianMixture, train, test, seeds, reg_covar=FLOOR)
    d = train.shape[1]
    k = round((model.n_parameters_ + 1) / ((d + 1) * (d + 2) / 2))
    _, flat, seconds = fits(mx.GaussianMixture, train, test, seeds, n_components=k, reg_covar=FLOOR)
    deep, flat = np.median(deep), np.median(flat)
    scores = f"{flat:.3f}", f"{deep:.3f}", f"{deep - flat:+.3f}"
    return name, f"{len(train):,} x {d}", k, *scores, f"{seconds:.1f}", f"{deep_seconds:.1f}"


def small_row(name, seeds):
    rows = np.random.default_rng(0).permutation(getattr(datasets, f"load_{name}")().data)
    train, test = np.split(rows, [len(rows) * 4 // 5])
    one = mx.GaussianMixture(1).fit(train).score(test)
    gains = fits(mx.DeepGaussianMixture, train, test, seeds)[1] - one
    return (
        name,
        "{:,} x {}".format(*train.shape),
        f"{one:.2f}",
        *(f"{gain:+.2f}" for gain in np.quantile(gains, [0, 0.5, 1]).round(2) + 0),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=["large", "small"])
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--seeds", type=int, default=9)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.kind == "large":
        header = ["Table", "Rows", "k", "Flat", "Deep", "Lead", "Flat, core-s", "Deep, core-s"]
        print_table(header, (large_row(name, given.seeds) for name in given.tables or LARGE))
    else:
        header = ["Table", "Rows", "One Gaussian", "Least gain", "Median", "Most"]
        print_table(header, (small_row(name, given.seeds) for name in given.tables or SMALL))
