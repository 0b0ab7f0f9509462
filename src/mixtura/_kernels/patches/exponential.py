"""The Wiener filter of a covariance expm(M), from products of M with vectors alone."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.patches.grid import AREA
from mixtura._kernels.vectors.elementary import exp
from mixtura._kernels.vectors.product import multiply, pack, scratch
from mixtura._kernels.vectors.simd import LANES, element_address, fma, load, splat, store

#: Matrices that are formed together.
GROUP = 12
_MAX_ITERATIONS = 64
# A gain's square must not overflow.
_LARGEST_GAIN = np.float32(1e9)
# A symmetric matrix is formed only in its square blocks on and above the diagonal.
_SIDE = 8
_BLOCKS = AREA // _SIDE
_HALF = _BLOCKS * (_BLOCKS + 1) // 2 * _SIDE**2


def packed_halves(matrices: np.ndarray) -> np.ndarray:
    """Symmetric matrices (J, AREA, AREA) as the `generators` of `exponential_wiener`."""
    blocks = matrices.reshape(-1, _BLOCKS, _SIDE, _BLOCKS, _SIDE).swapaxes(2, 3)
    return pack(blocks[:, *np.triu_indices(_BLOCKS)].reshape(-1, _HALF))


@intrinsic
def _place(_: Any, halves: Any, at: Any, matrix: Any, above: Any, below: Any) -> Any:
    """Copy a block of `halves` into `matrix` at one offset, and its transpose at another."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row, index = ir.VectorType(ir.FloatType(), _SIDE), ir.IntType(32)
        whole = ir.VectorType(ir.FloatType(), _SIDE**2)
        source = element_address(context, builder, signature, args)
        block = builder.load(builder.bitcast(source, whole.as_pointer()), align=1)
        target = context.make_array(matrix)(context, builder, args[2]).data
        cells = np.arange(_SIDE**2).reshape(_SIDE, _SIDE)
        for offset, lines in ((args[3], cells), (args[4], cells.T)):
            for i, line in enumerate(lines.tolist()):
                address = builder.gep(target, [builder.add(offset, offset.type(i * AREA))])
                values = builder.shuffle_vector(block, block, ir.VectorType(index, _SIDE)(line))
                builder.store(values, builder.bitcast(address, row.as_pointer()), align=1)

    return types.none(halves, at, matrix, above, below), emit


@helper
def _unfold(halves: np.ndarray, at: int, matrix: np.ndarray) -> None:
    for i in range(0, AREA, _SIDE):
        for j in range(i, AREA, _SIDE):
            _place(halves, at, matrix, i * AREA + j, j * AREA + i)
            at += _SIDE**2


@helper
def _product(
    matrix: np.ndarray, v: np.ndarray, factor: float, base: np.ndarray, out: np.ndarray
) -> None:
    """out = matrix v + factor base, for a symmetric matrix."""
    zero = splat(np.float32(0))
    for at in range(0, AREA, 4 * LANES):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
        for k in range(0, AREA, 2):
            row, next_row, x, y = k * AREA + at, (k + 1) * AREA + at, v[k], v[k + 1]
            a0, b0 = fma(load(matrix, row), x, a0), fma(load(matrix, next_row), y, b0)
            row, next_row = row + LANES, next_row + LANES
            a1, b1 = fma(load(matrix, row), x, a1), fma(load(matrix, next_row), y, b1)
            row, next_row = row + LANES, next_row + LANES
            a2, b2 = fma(load(matrix, row), x, a2), fma(load(matrix, next_row), y, b2)
            row, next_row = row + LANES, next_row + LANES
            a3, b3 = fma(load(matrix, row), x, a3), fma(load(matrix, next_row), y, b3)
        for i, sums in enumerate((a0 + b0, a1 + b1, a2 + b2, a3 + b3)):
            store(out, at + i * LANES, fma(load(base, at + i * LANES), factor, sums))


@helper
def _polynomial(
    matrix: np.ndarray, terms: np.ndarray, v: np.ndarray, out: np.ndarray, spare: np.ndarray
) -> None:
    """out = sum_k terms[k] matrix^k v, by Horner's rule."""
    degree = len(terms) - 1
    now, then = (spare, out) if degree % 2 else (out, spare)
    for i in range(AREA):
        now[i] = terms[degree] * v[i]
    for k in range(degree - 1, -1, -1):
        _product(matrix, now, terms[k], v, then)
        now, then = then, now


@helper
def _dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(AREA):
        total += a[i] * b[i]
    return total


@kernel
def exponential_wiener(
    start: int,
    stop: int,
    codes: np.ndarray,
    generators: np.ndarray,
    gains: np.ndarray,
    scales: np.ndarray,
    probe: np.ndarray,
    radii: np.ndarray,
    polynomials: np.ndarray,
    tolerance: float,
    values: np.ndarray,
) -> None:
    """Take from each row of `values` its noise, ``inverse(I + G expm(M) G) row``.

    M is the row's code times the packed `generators`. G is diagonal: the row's gain times `scales`.
    Columns that have no scale are kept. Row k of `polynomials` has degree k, and stands for
    exp(t / 2) where |t| <= ``radii[k]``. Its square is positive whatever M is, so conjugate
    gradients converge. `probe` holds random signs.
    """
    halves, matrix = scratch(GROUP * _HALF), scratch(AREA * AREA)
    work = scratch(8 * AREA)[: 8 * AREA].reshape(8, AREA)
    residual, direction, image, eased = work[0], work[1], work[2], work[3]
    inverse, first, second, spare = work[4], work[5], work[6], work[7]
    zero, one = np.float32(0), np.float32(1)
    group, gain = np.zeros((GROUP, codes.shape[1]), np.float32), np.full(AREA, _LARGEST_GAIN)
    for row in range(start, stop):
        place = (row - start) % GROUP
        if place == 0:
            for i in range(min(GROUP, stop - row)):
                for j in range(codes.shape[1]):
                    group[i, j] = codes[row + i, j]
            multiply(group, GROUP, codes.shape[1], generators, 0, _HALF, halves)
        _unfold(halves, place * _HALF, matrix)
        value = values[row]
        for i in range(len(scales)):
            gain[i] = min(gains[row] * scales[i], _LARGEST_GAIN)

        # The sixth root of the trace of M^6 is a little above M's largest eigenvalue.
        _product(matrix, probe, zero, probe, first)
        _product(matrix, first, zero, probe, second)
        _product(matrix, second, zero, probe, first)
        radius = _dot(first, first) ** np.float32(1 / 6)
        degree = min(np.searchsorted(radii, radius), len(radii) - 1)
        if radius > radii[-1]:
            matrix[: AREA * AREA] *= radii[-1] / radius
        terms = polynomials[degree, : degree + 1]

        for i in range(AREA):
            first[i] = matrix[i * (AREA + 1)]
        for i in range(0, AREA, LANES):
            squares = load(gain, i) * load(gain, i)
            store(inverse, i, splat(one) / fma(exp(load(first, i)), squares, one))
        for i in range(AREA):
            residual[i] = value[i]
            direction[i] = eased[i] = value[i] * inverse[i]
        energy = _dot(residual, eased)
        for _ in range(_MAX_ITERATIONS):
            # `eased` is the error if M is nearly diagonal, and `energy` shows when it is not.
            if not max(_dot(eased, eased), energy / 10) > tolerance:
                break
            for i in range(AREA):
                second[i] = gain[i] * direction[i]
            _polynomial(matrix, terms, second, first, spare)
            _polynomial(matrix, terms, first, second, spare)
            for i in range(AREA):
                image[i] = direction[i] + gain[i] * second[i]
            length = energy / _dot(direction, image)
            for i in range(AREA):
                value[i] -= length * direction[i]
                residual[i] -= length * image[i]
                eased[i] = residual[i] * inverse[i]
            before, energy = energy, _dot(residual, eased)
            for i in range(AREA):
                direction[i] = eased[i] + energy / before * direction[i]
