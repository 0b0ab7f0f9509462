"""A small table, as numbers and as text."""

import numpy as np

from mixtura import open_table

ROWS = np.array([[1.5, -2000.25], [-3.25, 4.0], [0.125, 1234567.5]])
CLEAN = "x,y\n1.5,-2000.25\n-3.25,4\n0.125,1234567.5\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(paths, **options):
    table = open_table(paths, **options)
    return table.names, table.collect()[0]
