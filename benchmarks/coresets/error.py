"""The error of a fit on a coreset, beside a uniform sample's.

Arguments choose among the tables and "shuffled", "sorted" and "far". One such as
kdd04_protein=-40.113 gives a full fit's score from an earlier run, to save finding it again.
n_init=3 sets the starts on each sample, seeds=3 the seeds, and "brief" makes only one exact pass.
"""

import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

import mixtura as mx
from benchmarks.common import print_table
from benchmarks.coresets import data as protocol

# Components and coreset size.
TABLES = {
    "kdd04_protein": (10, 10_000),
    "kdd99_http": (10, 1000),
    "shuttle": (10, 1000),
    "cytometry": (100, 10_000),
    "covertype": (50, 10_000),
    "plane": (150, 1000),
}
PASSES = (1,) if "brief" in sys.argv else (1, 3, 10)
KNOWN = {name: float(best) for name, best in (a.split("=") for a in sys.argv[1:] if "=" in a)}
STARTS = int(KNOWN.get("n_init", 1))
SEEDS = range(int(KNOWN.get("seeds", len(protocol.SEEDS))))


@cache
def prepared(name):
    train, test = protocol.split(name)
    best = KNOWN.get(name) or protocol.best_full_score(train, test, TABLES[name][0])
    print(f"{name}={best:.4f}", file=sys.stderr)
    return train, test, best


def table_row(name):
    (k, size), (train, test, best) = TABLES[name], prepared(name)

    def scores(fit):
        yield fit.score(test)
        for more in np.diff([0, *PASSES]):
            yield protocol.refined(fit, train, more).score(test)

    fits = protocol.on_uniform_sample, protocol.on_coreset
    found = [
        [list(scores(fit(train, k, size, seed, n_init=STARTS))) for fit in fits] for seed in SEEDS
    ]
    errors = (protocol.shown(nats, best) for nats in (best - np.median(found, 0)).T.ravel())
    return name, "{:,} x {}".format(*train.shape), k, f"{size:,}", f"{best:.3f}", *errors


def streamed(rows, k, size, seed):
    stream = mx.CoresetStream(size, n_components=k, random_state=seed)
    for chunk in np.array_split(rows, 100):
        stream.update(chunk)
    return protocol.model(k, seed).fit(stream.coreset())


def construction_rows(orders):
    from distributed import Client

    train, test, best = prepared("kdd04_protein")
    by_cluster = np.argsort(protocol.on_coreset(train, 10, 10_000, 0).predict(train), kind="stable")
    cluster = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster as client, tempfile.TemporaryDirectory() as folder:
        for order in orders:
            rows = train[by_cluster] if order == "sorted" else train
            for i, part in enumerate(np.array_split(rows, 16)):
                np.save(Path(folder, f"{i}.npy"), part)
            fits = [
                partial(protocol.on_uniform_sample, rows, 10, 10_000),
                partial(streamed, rows, 10, 10_000),
                partial(protocol.on_coreset, folder, 10, 10_000, client=client),
            ]
            yield order, *(protocol.shown(protocol.loss(fit, test, best), best) for fit in fits)


def far_cluster_rows():
    """The paper's example: of n rows, sqrt(n) lie far away."""
    n, size = 1_000_000, 100
    X = np.random.default_rng(0).standard_normal((n, 2), np.float32)
    far = np.random.default_rng(1).choice(n, 1000, replace=False)
    X[far] += 100
    for name, fit in {
        "uniform": protocol.on_uniform_sample,
        "coreset": protocol.on_coreset,
    }.items():
        models = [fit(X, 2, size, seed) for seed in range(100)]
        yield name, sum(np.abs(model.means_ - 100).max(1).min() < 3 for model in models)


if __name__ == "__main__":
    parts = sys.argv[1:] or [*TABLES, "shuffled", "sorted", "far"]
    if names := [name for name in parts if name in TABLES]:
        header = ["Table", "Shape", "k", "Size", "Full fit"]
        header += [f"{fit}, {n} passes" for n in (0, *PASSES) for fit in ("Uniform", "Coreset")]
        print_table(header, map(table_row, names))
    if orders := [order for order in ("shuffled", "sorted") if order in parts]:
        print_table(
            ["Rows", "Uniform sample", "Stream", "Cluster, 16 files"], construction_rows(orders)
        )
    if "far" in parts:
        print_table(["100 rows", "Fits of 100 that find the far cluster"], far_cluster_rows())
