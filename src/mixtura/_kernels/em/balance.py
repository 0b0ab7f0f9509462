"""The local search that balances a coreset's moments."""

import numpy as np

from mixtura._kernels.jit import helper, lean_kernel
from mixtura._kernels.vectors.simd import LANES, add_to, fma, load, splat, total


@helper
def _dot(terms: np.ndarray, first: int, second: int, width: int) -> float:
    sums = splat(np.float32(0))
    for at in range(0, width, LANES):
        sums = fma(load(terms, first + at), load(terms, second + at), sums)
    return total(sums)


@helper
def _quadratic(errors: np.ndarray, matrix: int, terms: np.ndarray, row: int, width: int) -> float:
    """z' E z, for the symmetric E and the z at these offsets."""
    sums = zero = splat(np.float32(0))
    z = terms.flat
    for column in range(0, width, LANES):
        # The blocks above the diagonal stand for those below it too.
        a = b = c = d = zero
        for i in range(0, column + LANES, 4):
            if i == column:
                a, b, c, d = a + a, b + b, c + c, d + d
            at = matrix + i * width + column
            a = fma(load(errors, at), z[row + i], a)
            b = fma(load(errors, at + width), z[row + i + 1], b)
            c = fma(load(errors, at + 2 * width), z[row + i + 2], c)
            d = fma(load(errors, at + 3 * width), z[row + i + 3], d)
        sums = fma((a + b) + (c + d), load(terms, row + column), sums)
    return total(sums)


@helper
def _add_product(
    errors: np.ndarray, matrix: int, terms: np.ndarray, row: int, width: int, sign: float
) -> None:
    z = terms.flat
    for column in range(0, width, LANES):
        part = load(terms, row + column) * sign
        for i in range(column + LANES):
            add_to(errors, matrix + i * width + column, part * z[row + i])


@lean_kernel
def swap_rows(
    terms: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    chosen: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Give each place, in turn, the candidate that leaves the least sum of squared `errors`.

    Place t has the candidates ``starts[t] : starts[t + 1]``, and holds number ``chosen[t]`` of
    them. In partition p, a held one adds z z' to ``errors[p, labels[p]]``, with z from `terms`
    (P, n, whole vectors). Only the errors' blocks on and above the diagonal are read and updated.
    """
    count, size, width = terms.shape
    cells = errors.shape[1]
    for place in range(len(chosen)):
        first, last = starts[place], starts[place + 1]
        if last - first == 1:
            continue
        held = best = first + chosen[place]
        least = np.float32(np.inf)
        for rival in range(first, last):
            cost = np.float32(0)
            for p in range(count):
                row, matrix = (p * size + rival) * width, (p * cells + labels[p, rival]) * width**2
                pull = _quadratic(errors, matrix, terms, row, width)
                if labels[p, rival] == labels[p, held]:
                    pull -= _dot(terms, row, (p * size + held) * width, width) ** 2
                cost += pull + pull + _dot(terms, row, row, width) ** 2
            if cost < least:
                best, least = rival, cost
        if best != held:
            chosen[place] = best - first
            for p in range(count):
                for rival, sign in ((held, np.float32(-1)), (best, np.float32(1))):
                    matrix = (p * cells + labels[p, rival]) * width**2
                    _add_product(errors, matrix, terms, (p * size + rival) * width, width, sign)
