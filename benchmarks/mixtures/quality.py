"""Whether the default fit is the right one on real tables, beside scikit-learn and mclust."""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings

import numpy as np
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

import mixtura as mx
from benchmarks.common import data_folder, print_table, unrestricted_blas
from benchmarks.mixtures.data import split, table
from benchmarks.mixtures.fit import SameStart

KINDS = ["full", "tied", "diag", "spherical"]
LIBRARIES = {"Mixtura": mx.GaussianMixture, "scikit-learn": ScikitLearnMixture}
MCLUST = """
suppressMessages(library(mclust)); a <- commandArgs(TRUE)
X <- read.table(a[1]); G <- eval(parse(text = a[2]))
seconds <- system.time(m <- Mclust(X, G = G, verbose = FALSE))[[3]]
cat(m$modelName, m$G, -m$bic, seconds, m$classification)
"""


def bundled(name):
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def held_out(options):
    """k = 10 and the floor 1e-3: our median against the most likely of ten scikit-learn fits."""

    def row(name):
        train, test = split(name)
        theirs = [SameStart(10, reg_covar=1e-3, random_state=seed).fit(train) for seed in range(10)]
        best = max(theirs, key=lambda model: model.lower_bound_)
        ours = [
            mx.GaussianMixture(10, reg_covar=1e-3, random_state=seed).fit(train).score(test)
            for seed in range(options.first_seed, options.first_seed + options.seeds)
        ]
        return name, f"{np.median(ours):.3f}", f"{min(ours):.3f}", f"{best.score(test):.3f}"

    names = options.tables or sorted(path.stem for path in data_folder().glob("tables/*.parquet"))
    print_table(["Table", "Mixtura, median", "Worst", "scikit-learn, best of 10"], map(row, names))


def clusters(_):
    """A cluster is found if most of it is in a component in which no other cluster has most."""

    def successes(estimator, X, labels):
        truths, count = np.unique(labels), 0
        for seed in range(20):
            found = estimator(len(truths), random_state=seed).fit_predict(X)
            votes = np.array([np.bincount(found[labels == t], None, len(truths)) for t in truths])
            own = len(set(votes.argmax(1))) == len(truths)
            count += own and all(votes.max(1) > 0.75 * votes.sum(1))
        return f"{count} of 20"

    rows = (
        [name, *(successes(each, *table(name)) for each in LIBRARIES.values())]
        for name in ("s1", "unbalance", "birch1")
    )
    print_table(["Every cluster found", *LIBRARIES], rows)


def bundled_tables(options):
    """Medians of our mean log-likelihood less scikit-learn's, with k the number of classes."""
    seeds = range(options.first_seed, options.first_seed + options.seeds)

    def medians(name, kind, measure, **settings):
        X, y = bundled(name)
        for estimator in LIBRARIES.values():
            fits = (
                estimator(y.max() + 1, covariance_type=kind, random_state=seed, **settings).fit(X)
                for seed in seeds
            )
            yield np.median([measure(model, X, y) for model in fits])

    def gain(name, kind):
        ours, theirs = medians(name, kind, lambda model, X, _: model.score(X), reg_covar=1e-6)
        return f"{ours - theirs:+.4f}"

    def agreement(kind):
        found = medians(
            "digits", kind, lambda model, X, y: adjusted_rand_score(y, model.predict(X))
        )
        return "{:.2f} against {:.2f}".format(*found)

    names = ("iris", "wine", "breast_cancer", "digits")
    rows = [[name, *(gain(name, kind) for kind in KINDS)] for name in names]
    print_table(["Table", *KINDS], [*rows, ["digits, ARI", *map(agreement, KINDS)]])


def selection(_):
    """Selection among all 14 families, with k given and with k from 1 to 9."""

    def ours(X, sizes):
        began = time.perf_counter()
        model = mx.select_mixture(X, sizes, "all", random_state=0).best_estimator_
        seconds = time.perf_counter() - began
        return model.covariance_type, model.n_components, model.bic(X), seconds, model.predict(X)

    def mclust(X, sizes):
        with tempfile.NamedTemporaryFile() as file:
            np.savetxt(file.name, X)
            command = ["Rscript", "-e", MCLUST, file.name, f"{sizes[0]}:{sizes[-1]}"]
            family, k, bic, seconds, *labels = subprocess.check_output(command, text=True).split()
        return family, k, float(bic), float(seconds), labels

    def rows():
        contenders = {"Mixtura": ours} | ({"mclust": mclust} if shutil.which("Rscript") else {})
        ours(bundled("iris")[0], [2])
        cases = [
            (name, bundled(name), sizes)
            for name in ("iris", "wine")
            for sizes in ([3], range(1, 10))
        ]
        for name, (X, y), sizes in [*cases, ("s1", table("s1"), range(13, 18))]:
            for library, select in contenders.items():
                family, k, bic, seconds, labels = select(X.astype(float), sizes)
                tried = "-".join(map(str, sorted({sizes[0], sizes[-1]})))
                found = f"{bic:.1f}", f"{adjusted_rand_score(y, labels):.3f}", f"{seconds:.2f}"
                yield name, tried, library, f"{family}, {k}", *found

    print_table(["Table", "k", "Library", "Chosen", "BIC", "ARI", "Seconds"], rows())


def main():
    parts = {each.__name__: each for each in (held_out, clusters, bundled_tables, selection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
