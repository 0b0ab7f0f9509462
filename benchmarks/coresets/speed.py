"""The time of a fit on a coreset, beside a full fit and a uniform sample; and of a Parquet pass.

Arguments choose among the tables of error.py and "stream". MIXTURA_STREAM names a file in
which to keep the generated Parquet table, of 1.6 GB, between runs.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.coresets import data as protocol
from benchmarks.coresets.error import TABLES

STREAM_ROWS, STREAM_COLUMNS, STREAM_K = 100_000_000, 4, 20


def speed_rows(name):
    """Whole fits, timed in turn with three seeds, since the seed decides how long a search is."""
    (k, size), (X, test) = TABLES[name], protocol.split(name)
    protocol.on_coreset(X[: 10 * size], k, size, 0, passes=1)  # Loads the kernels.
    fits = {"Full fit": lambda seed: protocol.model(k, seed).fit(X)}
    for passes, after in enumerate(("", " and one pass")):
        fits[f"Coreset{after}"] = partial(protocol.on_coreset, X, k, size, passes=passes)
        fits[f"Uniform{after}"] = partial(protocol.on_uniform_sample, X, k, size, passes=passes)
    models = {label: [] for label in fits}

    def run(label):
        models[label].append(fits[label](len(models[label])))

    times = median_times({label: partial(run, label) for label in fits}, warm_up=False)
    scores = {label: [model.score(test) for model in each] for label, each in models.items()}
    best = max(scores["Full fit"])
    for label, seconds in times.items():
        error = protocol.shown(best - np.median(scores[label]), best)
        yield label, f"{seconds:.2f}", f"{times['Full fit'] / seconds:.1f}", error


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
    parts = sys.argv[1:] or ["stream", "kdd04_protein", "plane"]
    if "stream" in parts:
        with tempfile.TemporaryDirectory() as folder:
            print_table(["Parquet", "Seconds", "Rows a second", "Peak MiB"], [stream_row(folder)])
    for table in (name for name in parts if name in TABLES):
        print_table([table, "Seconds", "Speed-up", "Error"], speed_rows(table))
