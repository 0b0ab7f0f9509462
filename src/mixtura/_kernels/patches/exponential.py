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
from mixtura._kernels.vectors.simd import LANES, element_address, fma, load, splat, store, total

#: Matrices that are formed together.
GROUP = 12
_MAX_ITERATIONS = 64
# A gain's square must not overflow.
_LARGEST_GAIN = np.float32(1e9)
# A symmetric matrix is formed only in its square blocks on and above the diagonal.
_SIDE = 8
_BLOCKS = AREA // _SIDE
_HALF = _BLOCKS * (_BLOCKS + 1) // 2 * _SIDE**2
# Where each vector lies in the working memory. Views of it would be counted, atomically.
_RESIDUAL, _DIRECTION, _EASED, _INVERSE, _GAIN, _FIRST, _SECOND, _SPARE, _PROBE, _END = range(
    0, 10 * AREA, AREA
)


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
    matrix: np.ndarray, work: np.ndarray, v: int, factor: float, base: int, out: int
) -> None:
    """out = matrix v + factor base, for a symmetric matrix and these places in `work`."""
    zero = splat(np.float32(0))
    for at in range(0, AREA, 4 * LANES):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
        for k in range(0, AREA, 2):
            row, next_row = k * AREA + at, (k + 1) * AREA + at
            x, y = work[np.uint64(v + k)], work[np.uint64(v + k + 1)]
            a0, b0 = fma(load(matrix, row), x, a0), fma(load(matrix, next_row), y, b0)
            row, next_row = row + LANES, next_row + LANES
            a1, b1 = fma(load(matrix, row), x, a1), fma(load(matrix, next_row), y, b1)
            row, next_row = row + LANES, next_row + LANES
            a2, b2 = fma(load(matrix, row), x, a2), fma(load(matrix, next_row), y, b2)
            row, next_row = row + LANES, next_row + LANES
            a3, b3 = fma(load(matrix, row), x, a3), fma(load(matrix, next_row), y, b3)
        for i, sums in enumerate((a0 + b0, a1 + b1, a2 + b2, a3 + b3)):
            place = at + i * LANES
            store(work, out + place, fma(load(work, base + place), factor, sums))


@helper
def _polynomial(
    matrix: np.ndarray, polynomials: np.ndarray, degree: int, work: np.ndarray, v: int, out: int
) -> None:
    """out = sum_k polynomials[degree, k] matrix^k v, by Horner's rule."""
    now, then = (_SPARE, out) if degree % 2 else (out, _SPARE)
    for i in range(0, AREA, LANES):
        store(work, now + i, load(work, v + i) * polynomials[degree, degree])
    for k in range(degree - 1, -1, -1):
        _product(matrix, work, now, polynomials[degree, k], v, then)
        now, then = then, now


@helper
def _dot(work: np.ndarray, a: int, b: int) -> np.float32:
    sums = splat(np.float32(0))
    for i in range(0, AREA, LANES):
        sums = fma(load(work, a + i), load(work, b + i), sums)
    return total(sums)


@helper
def _degree(matrix: np.ndarray, radii: np.ndarray, work: np.ndarray) -> int:
    """The degree that the matrix needs. One that is past the last radius is scaled down to it."""
    # The sixth root of the trace of M^6 is a little above M's largest eigenvalue.
    for v, out in ((_PROBE, _FIRST), (_FIRST, _SECOND), (_SECOND, _FIRST)):
        _product(matrix, work, v, np.float32(0), _PROBE, out)
    power, degree = _dot(work, _FIRST, _FIRST), 0
    for i in range(len(radii) - 1):
        degree += power > radii[i] ** 6
    if power > radii[-1] ** 6:
        shrink = radii[-1] / power ** np.float32(1 / 6)
        for i in range(0, AREA * AREA, LANES):
            store(matrix, i, load(matrix, i) * shrink)
    return degree


@helper
def _subtract_noise(
    matrix: np.ndarray,
    polynomials: np.ndarray,
    degree: int,
    tolerance: float,
    work: np.ndarray,
    values: np.ndarray,
    at: int,
) -> None:
    """Conjugate gradients for the row at this offset, eased by the matrix's diagonal."""
    one = np.float32(1)
    for i in range(AREA):
        work[_FIRST + i] = matrix[i * (AREA + 1)]
    for i in range(0, AREA, LANES):
        gain, value = load(work, _GAIN + i), load(values, at + i)
        inverse = splat(one) / fma(exp(load(work, _FIRST + i)), gain * gain, one)
        store(work, _INVERSE + i, inverse)
        store(work, _RESIDUAL + i, value)
        store(work, _EASED + i, value * inverse)
        store(work, _DIRECTION + i, value * inverse)
    energy = _dot(work, _RESIDUAL, _EASED)
    if np.isnan(energy):  # A damaged prior must not pass for one that has nothing to remove.
        store(values, at, splat(energy))
    for _ in range(_MAX_ITERATIONS):
        # The eased residual is the error if M is nearly diagonal. `energy` shows when it is not.
        if not max(_dot(work, _EASED, _EASED), energy / 10) > tolerance:
            break
        for i in range(0, AREA, LANES):
            store(work, _SECOND + i, load(work, _GAIN + i) * load(work, _DIRECTION + i))
        for v, out in ((_SECOND, _FIRST), (_FIRST, _SECOND)):
            _polynomial(matrix, polynomials, degree, work, v, out)
        for i in range(0, AREA, LANES):
            image = fma(load(work, _GAIN + i), load(work, _SECOND + i), load(work, _DIRECTION + i))
            store(work, _SECOND + i, image)
        back = -energy / _dot(work, _DIRECTION, _SECOND)
        for i in range(0, AREA, LANES):
            store(values, at + i, fma(load(work, _DIRECTION + i), back, load(values, at + i)))
            residual = fma(load(work, _SECOND + i), back, load(work, _RESIDUAL + i))
            store(work, _RESIDUAL + i, residual)
            store(work, _EASED + i, residual * load(work, _INVERSE + i))
        before, energy = energy, _dot(work, _RESIDUAL, _EASED)
        for i in range(0, AREA, LANES):
            direction = fma(load(work, _DIRECTION + i), energy / before, load(work, _EASED + i))
            store(work, _DIRECTION + i, direction)


@kernel
def exponential_wiener(
    start: int,
    stop: int,
    codes: np.ndarray,
    generators: np.ndarray,
    bases: np.ndarray,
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
    The packed `bases` lead into the columns that M and G act on, and back. Those that have no scale
    are kept. Row k of `polynomials` has degree k, and stands for exp(t / 2) where |t| <=
    ``radii[k]``. Its square is positive whatever M is, so conjugate gradients converge. `probe`
    holds random signs.
    """
    halves, matrix, work = scratch(GROUP * _HALF), scratch(AREA * AREA), scratch(_END)
    rows, turned = scratch(GROUP * AREA), scratch(GROUP * AREA)
    group = np.zeros((GROUP, codes.shape[1]), np.float32)
    for i in range(AREA):
        work[_PROBE + i], work[_GAIN + i] = probe[i], _LARGEST_GAIN
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        for i in range(count):
            for j in range(codes.shape[1]):
                group[i, j] = codes[first + i, j]
        for i in range(0, count * AREA, LANES):
            store(rows, i, load(values, first * AREA + i))
        multiply(group, GROUP, codes.shape[1], generators, 0, _HALF, halves)
        multiply(rows, GROUP, AREA, bases, 0, AREA, turned)
        for place in range(count):
            _unfold(halves, place * _HALF, matrix)
            for i in range(len(scales)):
                work[_GAIN + i] = min(gains[first + place] * scales[i], _LARGEST_GAIN)
            degree = _degree(matrix, radii, work)
            _subtract_noise(matrix, polynomials, degree, tolerance, work, turned, place * AREA)
        multiply(turned, GROUP, AREA, bases, bases.shape[1], AREA, rows)
        for i in range(0, count * AREA, LANES):
            store(values, first * AREA + i, load(rows, i))
