"""The data of the EM benchmarks."""

import numpy as np

from benchmarks.common import data_folder

#: (rows, columns, components)
SHAPES = [(200_000, 2, 150), (200_000, 8, 32), (100_000, 25, 50), (50_000, 64, 50)]
#: As in speech recognition, where the covariances are diagonal.
SPEECH = 50_000, 39, 512


def blobs(n, d, k, dtype=np.float32, spread=1.5):
    """Clusters of unit variance about spread * normal centres, and k of the rows as a start."""
    rng = np.random.default_rng(0)
    centres = (spread * rng.normal(size=(k, d))).astype(dtype)
    X = rng.standard_normal((n, d), dtype)
    X += centres[rng.integers(k, size=n)]
    return X, X[:k].copy()


def from_start(estimator, means, iterations, covariance_type="full", **parameters):
    """An estimator that runs exactly `iterations` from these means, with unit covariances."""
    k, d = means.shape
    ones = np.ones((k, d), means.dtype)
    eye = np.eye(d, dtype=means.dtype)
    precisions = {"full": ones[:, None] * eye, "tied": eye, "diag": ones, "spherical": ones[:, 0]}
    return estimator(
        k,
        covariance_type=covariance_type,
        weights_init=ones[:, 0] / k,
        means_init=means,
        precisions_init=precisions[covariance_type],
        max_iter=iterations,
        tol=0,
        reg_covar=1e-3,
        **parameters,
    )


def table(name):
    """A table's features, and its labels or None."""
    import pyarrow.parquet as pq

    columns = pq.read_table(data_folder() / "tables" / f"{name}.parquet")
    features = [columns[each].to_numpy() for each in columns.column_names if each != "label"]
    labels = columns["label"].to_numpy() if "label" in columns.column_names else None
    return np.column_stack(features), labels


def split(name):
    """A table shuffled and standardised: 80% to fit on, and the rest."""
    X = np.random.default_rng(2718).permutation(table(name)[0])
    X = ((X - X.mean(0, dtype=float)) / X.std(0, dtype=float)).astype(np.float32)
    return np.split(X, [len(X) * 4 // 5])
