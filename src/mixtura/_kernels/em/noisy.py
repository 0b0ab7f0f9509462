"""Inverting a covariance for every row and component, with the rows across the vector lanes."""

from typing import Any

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.vectors.elementary import log
from mixtura._kernels.vectors.strips import filled, height, read, write


@helper
def _place(i: int, j: int) -> int:
    """Where an entry of a symmetric matrix is, among those of its lower triangle."""
    return i * (i + 1) // 2 + j if i >= j else j * (j + 1) // 2 + i


@kernel
def sweep(cells: Any, means: Any, covariances: Any, space: Any, out: Any) -> None:
    """With T a component's covariance plus a row's errors, and e the row less the mean, fill `out`.

    `out` (K, P + d + 1, m) gets the P = d (d + 1) / 2 entries of -inverse(T), then inverse(T) e,
    and then -(e inverse(T) e + log det T). `cells` (2 d + P, m) holds the values, then 1 for each
    that is observed, and then the errors. A missing cell has 0 in all three. m is whole strips, and
    `space` has room for P + d + 1 strips.
    """
    (count, d), m, size = means.shape, cells.shape[1], height(cells)
    terms = out.shape[1]
    for first in range(0, m, size):
        for k in range(count):
            for i in range(d):
                seen = read(cells, (d + i) * m + first)
                for j in range(i + 1):
                    both = seen * read(cells, (d + j) * m + first)
                    entry = both * covariances[k, i, j] + read(
                        cells, (2 * d + _place(i, j)) * m + first
                    )
                    write(space, _place(i, j) * size, entry + (1.0 - seen) if i == j else entry)
                write(space, _place(d, i) * size, read(cells, i * m + first) - seen * means[k, i])
            write(space, _place(d, d) * size, filled(cells, 0.0))
            logs = filled(cells, 0.0)
            for p in range(d):
                pivot = read(space, _place(p, p) * size)
                logs += log(pivot)
                pivot = 1.0 / pivot
                for i in range(d + 1):
                    if i != p:
                        ratio = read(space, _place(i, p) * size) * pivot
                        for j in range(i + 1):
                            if j != p:
                                at = _place(i, j) * size
                                write(
                                    space,
                                    at,
                                    read(space, at) - ratio * read(space, _place(j, p) * size),
                                )
                for i in range(d + 1):
                    write(space, _place(i, p) * size, read(space, _place(i, p) * size) * pivot)
                write(space, _place(p, p) * size, 0.0 - pivot)
            for i in range(d):
                at = _place(i, i) * size
                write(space, at, read(space, at) * read(cells, (d + i) * m + first))
            write(space, (terms - 1) * size, read(space, (terms - 1) * size) - logs)
            for term in range(terms):
                write(out, (k * terms + term) * m + first, read(space, term * size))
