"""Fit a folder of Parquet files in one pass, in memory that hardly grows with the rows."""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
from pyarrow import parquet

import mixtura as mx

N_FILES = 4  # Of 250,000 rows each. With 4,000, the table is 16 GB.

with tempfile.TemporaryDirectory() as folder:
    # Made-up requests to a server. One in 500 is of a slow kind.
    rng = np.random.default_rng(0)
    centres = np.array([[3.0, 1.0], [5.0, 1.6], [4.0, 2.4], [2.5, 3.9]])
    for number in range(N_FILES):
        kind = rng.choice(4, 250_000, p=[0.6, 0.3, 0.098, 0.002])
        rows = rng.normal(centres[kind], [0.3, 0.15])
        table = pa.table({"log_bytes": rows[:, 0], "log_ms": rows[:, 1]})
        parquet.write_table(table, Path(folder, f"part-{number}.parquet"))

    # A coreset is a few weighted rows that stand for all. Unlike a sample, it keeps rare ones.
    coreset = mx.build_coreset(folder, 2000, n_components=4, random_state=0)

# Any number of models can now be tried without reading the files again.
model = mx.select_mixture(coreset, range(2, 7), random_state=0).best_estimator_
print("shares:", np.sort(model.weights_).round(5))

labels = model.predict(pa.table(coreset.points.T.tolist(), table.column_names))
figure, axes = plt.subplots(figsize=(6, 4.5), layout="constrained")
axes.scatter(*coreset.points.T, s=5, c=labels, cmap="tab10", vmax=10)
for mean, share in zip(model.means_, model.weights_, strict=True):
    axes.annotate(f"{share:.1%}", mean, (34, 24), textcoords="offset points", weight="bold")
title = f"{len(coreset.points):,} rows that stand for {coreset.n_rows:,}"
axes.set(title=title, xlabel="log_bytes", ylabel="log_ms")
axes.margins(0.1)
figure.savefig("large_table.png", dpi=80)
