"""The error of a fit on a coreset, beside a uniform sample's. Arguments choose among the parts."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import coreset_data as protocol
import numpy as np
from common import print_table

import mixtura as mx

# Components and coreset size.
TABLES = {
    "kdd04_protein": (10, 10_000),
    "kdd99_http": (10, 1000),
    "shuttle": (10, 1000),
    "cytometry": (100, 10_000),
    "covertype": (50, 10_000),
    "plane": (150, 10_000),
}


def table_row(name):
    (k, size), (train, test) = TABLES[name], protocol.split(name)
    best = protocol.best_full_score(train, test, k)
    fits = [
        partial(protocol.on_uniform_sample, train, k, size),
        partial(protocol.on_coreset, train, k, size),
        partial(protocol.on_coreset, train, k, size, n_init=5),
        partial(protocol.on_coreset, train, k, size, passes=1),
        partial(protocol.on_coreset, train, k, size, passes=3, n_init=5),
    ]
    losses = [protocol.shown(protocol.loss(fit, test, best), best) for fit in fits]
    return name, "{:,} x {}".format(*train.shape), k, f"{size:,}", f"{best:.3f}", *losses


def streamed(rows, k, size, seed):
    stream = mx.CoresetStream(size, n_components=k, random_state=seed)
    for chunk in np.array_split(rows, 100):
        stream.update(chunk)
    return protocol.model(k, seed).fit(stream.coreset())


def construction_rows():
    from distributed import Client

    train, test = protocol.split("kdd04_protein")
    best = protocol.best_full_score(train, test, 10)
    by_cluster = np.argsort(protocol.model(10, 0).fit(train).predict(train), kind="stable")
    cluster = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster as client, tempfile.TemporaryDirectory() as folder:
        for order, rows in {"shuffled": train, "sorted by cluster": train[by_cluster]}.items():
            for i, part in enumerate(np.array_split(rows, 16)):
                np.save(Path(folder, f"{i}.npy"), part)
            fits = [
                partial(protocol.on_coreset, rows, 10, 10_000),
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
    parts = sys.argv[1:] or [*TABLES, "construction", "far"]
    if names := [name for name in parts if name in TABLES]:
        header = ["Table", "Shape", "k", "Size", "Full fit", "Uniform sample", "Coreset"]
        print_table([*header, "5 starts", "1 pass", "5 starts, 3 passes"], map(table_row, names))
    if "construction" in parts:
        print_table(["Rows", "Batch", "Stream", "Cluster, 16 files"], construction_rows())
    if "far" in parts:
        print_table(["100 rows", "Fits of 100 that find the far cluster"], far_cluster_rows())
