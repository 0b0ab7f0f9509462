"""From the components' scores to each row's density, by a log-sum-exp that needs one pass."""

import triton
import triton.language as tl

# A row with a lower log-density is left to the host. Above it, no sum of its squares overflows.
_LEAST_DENSITY = tl.constexpr(-1e9)


@triton.jit
def no_scores(BLOCK: tl.constexpr, dtype: tl.constexpr):
    """The state of a block of rows: the best score, the sum of exp(score - best), and the label."""
    return tl.full((BLOCK,), -1e30, dtype), tl.zeros((BLOCK,), dtype), tl.zeros((BLOCK,), tl.int32)


@triton.jit
def with_score(best, total, labels, score, k):
    """The state after component k's `score`. A NaN stays in the total."""
    better = score > best
    ratio = tl.exp(-tl.abs(score - best))
    total = tl.where(better, total * ratio + 1, total + ratio)
    return tl.where(better, score, best), total, tl.where(better, k, labels)


@triton.jit
def conclude(best, total, labels, rows, inside, WEIGHTS, DENSITIES, LABELS, BESTS, SCALES, TALLIES):
    """Store what the state says of the rows. `Posterior`, in `core/gpu/layout.py`, has the rest."""
    weight = tl.load(WEIGHTS + rows, inside, 0)
    density = best + tl.log(total)
    scored = density > _LEAST_DENSITY
    counted = scored & (weight > 0)
    tl.store(DENSITIES + rows, tl.where(scored, density, float("-inf")), inside)
    tl.store(LABELS + rows, labels, inside)
    tl.store(BESTS + rows, tl.where(counted, best, float("inf")), inside)
    tl.store(SCALES + rows, tl.where(counted, weight / total, 0), inside)
    mass = tl.where(counted, weight, 0).to(tl.float64)
    tally = TALLIES + 3 * tl.program_id(0)
    tl.store(tally, tl.sum(mass * tl.where(counted, density, 0).to(tl.float64)))
    tl.store(tally + 1, tl.sum(mass))
    tl.store(tally + 2, tl.sum(tl.where(scored, 0, weight).to(tl.float64)))


@triton.jit(do_not_specialize=["n", "count"])
def normalise(
    SCORES, WEIGHTS, DENSITIES, LABELS, BESTS, SCALES, TALLIES, n, count, BLOCK: tl.constexpr
):
    """The posterior of n rows from their `SCORES` (count, n)."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = rows < n
    best, total, labels = no_scores(BLOCK, SCORES.dtype.element_ty)
    scores = SCORES + rows
    for k in range(count):
        best, total, labels = with_score(best, total, labels, tl.load(scores, inside, 0), k)
        scores += n
    conclude(best, total, labels, rows, inside, WEIGHTS, DENSITIES, LABELS, BESTS, SCALES, TALLIES)
