"""A small table, as numbers and as text."""

import numpy as np
import pandas as pd

from mixtura import open_table

ROWS = np.array([[1.5, -2000.25], [-3.25, 4.0], [0.125, 1234567.5]])
CLEAN = "x,y\n1.5,-2000.25\n-3.25,4\n0.125,1234567.5\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(paths, **options):
    table = open_table(paths, **options)
    return table.names, table.collect()[0]


def mixed(n=600, seed=0):
    """A frame with measurements, words, a yes/no column and counts; and its three classes."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(3, size=n)
    usual = np.array(["bus", "car", "on foot"])[classes]
    columns = {
        "income": rng.normal(30 + 12 * classes, 3),
        "travel": np.where(rng.random(n) < 0.85, usual, rng.choice(["bus", "car", "tram"], n)),
        "age": rng.normal(np.array([30, 55, 40])[classes], 5).round(),
        "owner": rng.random(n) < np.array([0.1, 0.9, 0.5])[classes],
        "visits": rng.poisson(np.array([1, 8, 4])[classes]),
    }
    return pd.DataFrame(columns), classes
