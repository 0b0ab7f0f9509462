"""The time of a fit on a coreset, beside 50 iterations of full EM; and of one pass over Parquet.

Arguments choose among "plane", "cytometry", "covertype", "stream" and "default", which is
kdd04_protein beside the default full fit. MIXTURA_STREAM names a file in
which to keep the generated Parquet table, of 1.6 GB, between runs.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import coreset_data as protocol
import numpy as np
import pyarrow as pa
from common import median_times, print_table, unrestricted_blas
from coreset_error import TABLES
from pyarrow import parquet
from sklearn.mixture import GaussianMixture

ITERATIONS = 50
OWN_ROWS = 2_000_000
SKLEARN_ROWS = 20_000
STREAM_ROWS, STREAM_COLUMNS, STREAM_K = 100_000_000, 4, 20


def speed_row(name):
    """Full EM is timed as (3 iterations - 1) / 2, on a part of the rows if they are many."""
    (k, size), X = TABLES[name], protocol.split(name)[0]
    first = protocol.on_coreset(X, k, size, 0)
    start = {
        "weights_init": first.weights_,
        "means_init": first.means_,
        "precisions_init": first.precisions_,
        "tol": 0,
    }

    def ours(count):
        return lambda: protocol.model(k, 0, max_iter=count, **start).fit(X[:OWN_ROWS])

    def theirs(count):
        options = {"reg_covar": protocol.FLOOR, "init_params": "random_from_data"}
        return lambda: GaussianMixture(k, max_iter=count, **options, **start).fit(X[:SKLEARN_ROWS])

    runs = {(side, count): side(count) for side in (ours, theirs) for count in (1, 3)}
    times = median_times({"coreset": lambda: protocol.on_coreset(X, k, size, 0), **runs})
    full = ITERATIONS * (times[ours, 3] - times[ours, 1]) / 2 * max(1, len(X) / OWN_ROWS)
    other = ITERATIONS * (times[theirs, 3] - times[theirs, 1]) / 2 * len(X) / SKLEARN_ROWS
    own = times["coreset"]
    return name, f"{own:.2f} s", *(f"{t:,.1f} s ({t / own:,.1f}x)" for t in (full, other))


def default_rows():
    """Each side takes five seeds in turn, since the seed decides how long a search is."""
    (k, size), X = TABLES["kdd04_protein"], protocol.split("kdd04_protein")[0]
    protocol.on_coreset(X, k, size, 0, passes=1)  # Loads the kernels.
    fits = {
        "Full fit": lambda seed: protocol.model(k, seed).fit(X),
        "Coreset alone": partial(protocol.on_coreset, X, k, size),
        "Coreset and one pass": partial(protocol.on_coreset, X, k, size, passes=1),
    }
    seeds = {name: iter(protocol.SEEDS) for name in fits}
    runs = {name: lambda name=name: fits[name](next(seeds[name])) for name in fits}
    times = median_times(runs, repeats=5, warm_up=False)
    return [(name, f"{t:.2f}", f"{times['Full fit'] / t:.1f}") for name, t in times.items()]


def write_stream(path):
    rng = np.random.default_rng(0)
    centres = 4 * rng.standard_normal((STREAM_K, STREAM_COLUMNS), np.float32)
    schema = pa.schema((f"x{j}", pa.float32()) for j in range(STREAM_COLUMNS))
    with parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _ in range(STREAM_ROWS // 1_000_000):
            rows = centres[rng.integers(STREAM_K, size=1_000_000)]
            rows += rng.standard_normal(rows.shape, np.float32)
            writer.write_table(pa.table(list(rows.T), schema=schema))


def stream_row(folder):
    """The whole command, start-up included, in a process of its own."""
    table = Path(os.environ.get("MIXTURA_STREAM", Path(folder, "stream.parquet")))
    if not table.exists():
        write_stream(table)
    options = f"-k {STREAM_K} --coreset 10000 --passes 0".split()
    command = [sys.executable, "-m", "mixtura", "fit", table, *options, "-o", Path(folder, "model")]
    began = time.perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(
        os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0
    )
    seconds = time.perf_counter() - began
    assert status == 0
    shape = f"{STREAM_ROWS:,} x {STREAM_COLUMNS}"
    return shape, f"{seconds:.1f}", f"{STREAM_ROWS / seconds:,.0f}", f"{usage.ru_maxrss / 1024:.0f}"


if __name__ == "__main__":
    unrestricted_blas()
    parts = sys.argv[1:] or ["stream", "default", "plane", "cytometry", "covertype"]
    if "stream" in parts:
        with tempfile.TemporaryDirectory() as folder:
            print_table(["Parquet", "Seconds", "Rows a second", "Peak MiB"], [stream_row(folder)])
    if "default" in parts:
        print_table(["kdd04_protein", "Seconds", "Speed-up"], default_rows())
    if names := [name for name in parts if name in TABLES]:
        header = ["Table", "Coreset and fit", "50 iterations, Mixtura", "50, scikit-learn"]
        print_table(header, map(speed_row, names))
