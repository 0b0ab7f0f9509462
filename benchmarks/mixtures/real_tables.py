"""The held-out likelihood of the default fit on real tables, beside scikit-learn's best of ten."""

import argparse
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

import mixtura as mx
from benchmarks.common import data_folder, each, peer_score, print_table, unrestricted_blas
from benchmarks.mixtures.data import split

K, FLOOR = 10, 1e-3


def from_their_start(X, seed):
    """scikit-learn's start and Mixtura's plain iterations: the same result, in far less time."""
    start = ScikitLearnMixture(K, max_iter=0, reg_covar=FLOOR, random_state=seed)
    start.fit(X.astype(float))
    given = {
        f"{name}_init": getattr(start, f"{name}_") for name in ("weights", "means", "precisions")
    }
    return mx.GaussianMixture(K, reg_covar=FLOOR, **given).fit(X)


def row(name, seeds):
    train, test = split(name)

    def best_of_ten():
        fits = (from_their_start(train, seed) for seed in each(range(10)))
        return max(fits, key=lambda model: model.lower_bound_).score(test)

    theirs = peer_score("scikit-learn", f"best of ten on {name}", best_of_ten)
    fits = (mx.GaussianMixture(K, reg_covar=FLOOR, random_state=seed) for seed in each(seeds))
    ours = [model.fit(train).score(test) for model in fits]
    return f"`{name}`", f"{np.median(ours):.3f}", f"{min(ours):.3f}", f"{theirs:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=9)
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    names = options.tables or sorted(path.stem for path in (data_folder() / "tables").iterdir())
    header = ["Table", "Mixtura", "Worst seed", "scikit-learn, best of 10"]
    print_table(header, (row(name, range(options.seeds)) for name in each(names)))


if __name__ == "__main__":
    main()
