"""The E-step on few columns, unrolled in registers. No score is ever stored.

A component is a row of `MODEL`: its constant, its anchor (D), its biases (D), and its factor, which
is (D, D) and lower triangular, or (D) if `DIAGONAL`. Its score at x is

    constant - |factor (x - anchor) + biases|^2

Both kernels work that out, and must agree to the last bit, or a far row's shares would not sum
to 1. So every fused multiply-add is explicit, and they are compiled with no others.
"""

import triton
import triton.language as tl

from mixtura._kernels.gpu.posterior import conclude, no_scores, with_score


@triton.jit
def _component(MODEL, k, D: tl.constexpr, DIAGONAL: tl.constexpr):
    """Component k's numbers, as a tuple."""
    SIZE: tl.constexpr = 1 + 2 * D + (D if DIAGONAL else D * D)
    numbers = ()
    for i in tl.static_range(SIZE):
        numbers += (tl.load(MODEL + k * SIZE + i),)
    return numbers


@triton.jit
def _cells(ROWS, mask, D: tl.constexpr):
    """The columns of the rows that `ROWS` point to, as a tuple."""
    x = ()
    for j in tl.static_range(D):
        x += (tl.load(ROWS + j, mask, 0),)
    return x


@triton.jit
def _score(x, component, D: tl.constexpr, DIAGONAL: tl.constexpr):
    """The score, and the tuple x - anchor."""
    z = ()
    score = tl.broadcast_to(component[0], x[0].shape)
    for i in tl.static_range(D):
        z += (x[i] - component[1 + i],)
        y = component[1 + D + i]
        if DIAGONAL:
            y = tl.fma(z[i], component[1 + 2 * D + i], y)
        else:
            for j in tl.static_range(i + 1):
                y = tl.fma(z[j], component[1 + 2 * D + i * D + j], y)
        score = tl.fma(-y, y, score)
    return score, z


@triton.jit(do_not_specialize=["n", "count"])
def narrow_posterior(
    X,
    MODEL,
    WEIGHTS,
    DENSITIES,
    LABELS,
    BESTS,
    SCALES,
    TALLIES,
    n,
    count,
    D: tl.constexpr,
    DIAGONAL: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """The posterior of the rows X (n, D). A thread keeps a few rows, and meets each component."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = rows < n
    x = _cells(X + rows * D, inside, D)
    best, total, labels = no_scores(BLOCK, X.dtype.element_ty)
    for k in range(count):
        score, _ = _score(x, _component(MODEL, k, D, DIAGONAL), D, DIAGONAL)
        best, total, labels = with_score(best, total, labels, score, k)
    conclude(best, total, labels, rows, inside, WEIGHTS, DENSITIES, LABELS, BESTS, SCALES, TALLIES)


@triton.jit
def _added(sums, share, z, D: tl.constexpr, DIAGONAL: tl.constexpr):
    """The count, the sums (D) and the squares (D) or (D, D), with one more row in each lane."""
    firsts = (sums[0] + share,)
    seconds = ()
    for i in tl.static_range(D):
        part = share * z[i]
        firsts += (sums[1 + i] + part,)
        if DIAGONAL:
            seconds += (tl.fma(part, z[i], sums[1 + D + i]),)
        else:
            for j in tl.static_range(D):
                if j <= i:
                    seconds += (tl.fma(part, z[j], sums[1 + D + i * D + j]),)
                else:
                    seconds += (sums[1 + D + i * D + j],)
    return firsts + seconds


@triton.jit(do_not_specialize=["n", "count"])
def narrow_sums(
    X,
    MODEL,
    BESTS,
    SCALES,
    SUMS,
    n,
    count,
    D: tl.constexpr,
    DIAGONAL: tl.constexpr,
    ACROSS: tl.constexpr,
    DOWN: tl.constexpr,
    STEPS: tl.constexpr,
):
    """Each component's sums about its anchor, for each run of DOWN * STEPS rows.

    A thread keeps one component and its sums, and meets STEPS rows. A program has ACROSS
    components, each on DOWN threads. `SUMS` is (runs, count, terms).
    """
    TERMS: tl.constexpr = 1 + D + (D if DIAGONAL else D * D)
    groups = tl.cdiv(count, ACROSS)
    run = (tl.program_id(0) // groups).to(tl.int64)
    first_component = tl.program_id(0) % groups * ACROSS
    first_row = run * (DOWN * STEPS)
    height = tl.minimum(n - first_row, DOWN * STEPS).to(tl.int32)
    lanes = tl.arange(0, DOWN * ACROSS)
    own = tl.minimum(first_component + lanes % ACROSS, count - 1)
    component = _component(MODEL, own, D, DIAGONAL)
    sums = ()
    for _ in tl.static_range(TERMS):
        sums += (tl.zeros((DOWN * ACROSS,), X.dtype.element_ty),)
    X += first_row * D
    BESTS += first_row
    SCALES += first_row
    for top in range(0, height, DOWN):
        rows = top + lanes // ACROSS
        inside = rows < height
        scale = tl.load(SCALES + rows, inside, 0)
        best = tl.load(BESTS + rows, inside, float("inf"))
        cells = _cells(X + rows * D, inside, D)
        x = ()
        for j in tl.static_range(D):  # A row that does not count may hold anything.
            x += (tl.where(best < float("inf"), cells[j], component[1 + j]),)
        score, z = _score(x, component, D, DIAGONAL)
        sums = _added(sums, tl.exp(score - best) * scale, z, D, DIAGONAL)
    components = first_component + tl.arange(0, ACROSS)
    out = SUMS + (run * count + components) * TERMS
    for term in tl.static_range(TERMS):
        total = tl.sum(tl.reshape(sums[term], (DOWN, ACROSS)), 0)
        tl.store(out + term, total, components < count)
