"""Bounds on every score from one product in half precision, which rule out most pairs.

A row is ``centre + spreads * length * direction``, and a component's factor, in those units, is
``gain * matrix``. The direction and the matrix have norms of at most 1, so neither overflows in
float16, and rounding them moves the whitened row by at most ``length * gain / 1024``.
"""

import triton
import triton.language as tl

# That bound, with a tenth more for subnormal numbers and for the sums in float32.
_ROUNDING = tl.constexpr(1.1 / 1024)


@triton.jit(do_not_specialize=["n"])
def directions(
    X,
    CENTRE,
    SPREADS,
    DIRECTIONS,
    LENGTHS,
    n,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Split the rows X (n, D) into `DIRECTIONS` (n, WIDTH), padded with zeros, and `LENGTHS`."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.arange(0, WIDTH)
    inside = rows < n
    real = columns < D
    x = tl.load(X + rows[:, None] * D + columns[None, :], inside[:, None] & real[None, :], 0)
    offsets = x - tl.load(CENTRE + columns, real, 0)[None, :]
    u = (offsets / tl.load(SPREADS + columns, real, 1)[None, :]).to(tl.float32)
    lengths = tl.sqrt(tl.sum(u * u, 1) + 1e-6)
    unit = (u / lengths[:, None]).to(tl.float16)
    tl.store(DIRECTIONS + rows[:, None] * WIDTH + columns[None, :], unit, inside[:, None])
    tl.store(LENGTHS + rows, lengths, inside)


@triton.jit(do_not_specialize=["n", "count"])
def screen(
    DIRECTIONS,
    LENGTHS,
    MATRICES,
    GAINS,
    SHIFTS,
    SLACKS,
    CONSTANTS,
    SCORES,
    BESTS,
    n,
    count,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Fill `SCORES` (count, n) with upper bounds, and `BESTS` with a lower one on each row's best.

    `SHIFTS` (count, WIDTH) are the whitened centre, and `SLACKS` allow for their rounding. Where
    something is NaN or overflows, the bounds rule nothing out.
    """
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.arange(0, WIDTH)
    inside = rows < n
    unit = tl.load(DIRECTIONS + rows[:, None] * WIDTH + columns[None, :], inside[:, None], 0)
    lengths = tl.load(LENGTHS + rows, inside, 0)
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    transposed = columns[:, None] + columns[None, :] * WIDTH
    for k in range(count):
        own = tl.cast(k, tl.int64)
        matrix = tl.load(MATRICES + own * (WIDTH * WIDTH) + transposed)
        sizes = lengths * tl.load(GAINS + k)
        y = tl.dot(unit, matrix) * sizes[:, None] + tl.load(SHIFTS + own * WIDTH + columns)[None, :]
        distance = tl.sqrt(tl.sum(y * y, 1))
        slack = sizes * _ROUNDING + tl.load(SLACKS + k)
        nearest = tl.where((distance > slack) & (distance < 1e18), distance - slack, 0)
        constant = tl.load(CONSTANTS + k).to(tl.float32)
        tl.store(SCORES + own * n + rows, constant - nearest * nearest, inside)
        least = constant - (distance + slack) * (distance + slack)
        best = tl.where(least > best, least, best)
    tl.store(BESTS + rows, best, inside)
