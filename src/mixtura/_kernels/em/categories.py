"""Categorical columns. The categories of all the columns lie end to end in one list."""

from typing import Any

from mixtura._kernels.jit import lean_kernel


@lean_kernel
def find_places(X: Any, values: Any, starts: Any, places: Any) -> None:
    """Write where each cell of X (n, d) is among the `values`, or len(values) if it is none.

    Those of column j are sorted, and run from ``starts[j]`` to ``starts[j + 1]``.
    """
    for j in range(X.shape[1]):
        first, end = starts[j], starts[j + 1]
        for row in range(len(X)):
            cell = X[row, j]
            # Most categories are consecutive numbers. NaN fails both comparisons.
            offset = cell - values[first]
            at = first + int(offset) if (offset >= 0) & (offset < end - first) else first
            if values[at] != cell:
                at, high = first, end - 1
                while at < high:
                    middle = (at + high) // 2
                    if values[middle] < cell:
                        at = middle + 1
                    else:
                        high = middle
                if values[at] != cell:
                    at = len(values)
            places[row, j] = at


@lean_kernel
def sum_entries(places: Any, table: Any, scores: Any) -> None:
    """Write to `scores` (K, n) the sum of each component's entries in `table` for each row."""
    for k in range(len(table)):
        entries = table[k]
        for row in range(len(places)):
            total = 0.0
            for j in range(places.shape[1]):
                total += entries[places[row, j]]
            scores[k, row] = total


@lean_kernel
def add_shares(places: Any, shares: Any, table: Any) -> None:
    """Add each row's `shares` (K, n) to the entries of its categories in `table`."""
    for k in range(len(table)):
        entries = table[k]
        for row in range(len(places)):
            share = shares[k, row]
            for j in range(places.shape[1]):
                entries[places[row, j]] += share
