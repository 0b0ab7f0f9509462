"""The outlier detector beside IsolationForest, and the imputer beside IterativeImputer.

Arguments: [outliers] [imputation] [classes]. Rows are shuffled and
standardised, and 80% are fitted on. Times are processor seconds, on one thread.
"""

import sys
import time
import warnings

import numpy as np
from pyarrow import parquet
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.metrics import roc_auc_score

import mixtura as mx
from benchmarks.common import data_folder, each, one_thread, print_table, unrestricted_blas

SEEDS = each(range(5))
FLOOR = 1e-3
MISSING = 0.1
MOST_ROWS = 50_000

warnings.simplefilter("ignore", UserWarning)


def split(name, seed, most=None):
    """The rows to fit on, those held out, and the labels of each."""
    table = parquet.read_table(data_folder() / "tables" / f"{name}.parquet")
    X = np.column_stack([table[column] for column in table.column_names if column != "label"])
    y = np.asarray(table["label"]) if "label" in table.column_names else np.zeros(len(X))
    order = np.random.default_rng(seed).permutation(len(X))[:most]
    X, cut = X[order].astype(np.float64), [int(0.8 * len(order))]
    return *np.split((X - X.mean(0)) / X.std(0), cut), *np.split(y[order], cut)


def compare(title, names, contenders, trial, shown):
    """A table of ``trial(name, seed, estimator)`` over the seeds."""

    def row(name):
        figures, seconds = np.empty((2, len(contenders), len(SEEDS)))
        for seed in SEEDS:
            run = trial(name, seed)
            for i, make in enumerate(contenders.values()):
                start = time.process_time()
                figures[i, seed] = run(make(random_state=seed))
                seconds[i, seed] = time.process_time() - start
        cells = zip(map(shown, figures), np.median(seconds, 1), strict=True)
        return [f"`{name}`", *(f"{figure}, {taken:.1f} s" for figure, taken in cells)]

    print_table([title, *contenders], map(row, each(names)))


def outliers():
    """Held-out AUC, the median and the worst, after training on rows that include anomalies."""

    def trial(name, seed):
        train, test, _, labels = split(name, seed)
        return lambda model: roc_auc_score(labels > 0, -model.fit(train).score_samples(test))

    contenders = {
        "`MixtureOutlierDetector`": mx.MixtureOutlierDetector,
        "With `min_support=0`": lambda **seed: mx.MixtureOutlierDetector(min_support=0, **seed),
        "`IsolationForest`": IsolationForest,
    }
    names = ["kdd99_http", "shuttle", "covertype"]
    compare(
        "Outliers, AUC",
        names,
        contenders,
        trial,
        lambda auc: f"{np.median(auc):.3f} ({auc.min():.3f})",
    )


def imputation():
    """The median root-mean-square error in held-out cells. Training rows have gaps too."""

    def trial(name, seed):
        rng, whole = np.random.default_rng([seed, 1]), split(name, seed, MOST_ROWS)[:2]
        train, test = (np.where(rng.random(X.shape) < MISSING, np.nan, X) for X in whole)
        gaps = np.isnan(test)
        return lambda model: (
            np.mean((model.fit(train).transform(test) - whole[1])[gaps] ** 2) ** 0.5
        )

    contenders = {
        "`MixtureImputer`": lambda **seed: mx.MixtureImputer(reg_covar=FLOOR, **seed),
        "`IterativeImputer`": IterativeImputer,
        "Column means": lambda **_: SimpleImputer(),
    }
    names = ["faithful", "skin", "nycflights13", "covertype", "cytometry"]
    compare(
        "Imputation, error", names, contenders, trial, lambda errors: f"{np.median(errors):.3f}"
    )


def classes():
    """The median held-out error."""

    def trial(name, seed):
        train, test, known, labels = split(name, seed, MOST_ROWS)
        return lambda model: 1 - model.fit(train, known).score(test, labels)

    contenders = {
        "`MixtureClassifier`": mx.MixtureClassifier,
        "Quadratic discriminant": lambda **_: QuadraticDiscriminantAnalysis(reg_param=FLOOR),
        "Random forest": RandomForestClassifier,
    }
    compare(
        "Classes, error",
        ["skin", "higgs_7500"],
        contenders,
        trial,
        lambda errors: f"{np.median(errors):.2%}",
    )


if __name__ == "__main__":
    unrestricted_blas()
    one_thread()
    for part in (outliers, imputation, classes):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
