"""Scoring and filtering patches in each component's own axes.

Patches are in units of their noise level, `sigmas`; variances and centres are in image units.
"""

import numpy as np

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.vectors.elementary import ROUGH_LIMIT, rough_exp
from mixtura._kernels.vectors.product import HEADER, TILE, multiply, scratch
from mixtura._kernels.vectors.simd import LANES, fma, load, prefetch, splat, store, total

#: A log signal-to-noise ratio beyond this already gives a gain of 1.
MAX_LOG_RATIO = ROUGH_LIMIT


@helper
def copy_row(source: np.ndarray, row: int, target: np.ndarray, to: int, size: int) -> None:
    for j in range(0, size, LANES):
        store(target, to * size + j, load(source, row * size + j))


@helper
def _patch_of(slot: int, blended: int) -> np.int64:
    # Signed 64-bit division is several times slower.
    return np.int64(np.uint32(np.uint32(slot) // np.uint32(blended)))


@kernel
def most_probable(
    start: int,
    stop: int,
    members: np.ndarray,
    patches: np.ndarray,
    axes: np.ndarray,
    centres: np.ndarray,
    precisions: np.ndarray,
    constants: np.ndarray,
    components: np.ndarray,
) -> None:
    """Minimise constants[k] + sum(precisions[k] * (coefficients - centres[k])^2) over k."""
    size = patches.shape[1]
    batch = 4 * TILE  # Enough rows to pay for fetching a component's axes from memory.
    tile, projected, best = scratch(batch * size), scratch(batch * size), scratch(batch)
    for first in range(start, stop, batch):
        rows = min(batch, stop - first)
        for row in range(rows):
            copy_row(patches, members[first + row], tile, row, size)
            best[row] = np.inf
        for k in range(len(constants)):
            multiply(tile, rows, size, axes, k * axes.shape[1], size, projected)
            for row in range(rows):
                energy = splat(np.float32(0))
                for j in range(0, size, LANES):
                    deviation = load(projected, row * size + j) - load(centres, k * size + j)
                    energy = fma(deviation * deviation, load(precisions, k * size + j), energy)
                cost = total(energy) + constants[k]
                if cost < best[row]:
                    best[row] = cost
                    components[members[first + row]] = k


@kernel
def sort_choices(choices: np.ndarray, ends: np.ndarray, order: np.ndarray) -> None:
    """A counting sort; `ends` starts at zero, and is left with the end of each component's run."""
    for choice in choices:
        ends[choice] += 1
    position = 0
    for k in range(ends.size):
        position, ends[k] = position + ends[k], position
    for slot in range(choices.size):
        order[ends[choices[slot]]] = slot
        ends[choices[slot]] += 1


@kernel
def apply_filters(
    start: int,
    stop: int,
    order: np.ndarray,
    ends: np.ndarray,
    patches: np.ndarray,
    sigmas: np.ndarray,
    shares: np.ndarray,
    codes: np.ndarray,
    axes: np.ndarray,
    inverses: np.ndarray,
    centres: np.ndarray,
    spectra: np.ndarray,
    modes: np.ndarray,
    boost: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each chosen filter's output, times its share, to `out` (patches, blended, size).

    A coefficient c has the gain t / (1 + t), with t = exp(spectrum + code . modes) / sigma^2 +
    boost c^2. The choices come sorted, so that each component's matrices are fetched once.
    """
    size, blended = patches.shape[1], shares.shape[1]
    code_size = (modes.shape[1] - HEADER) // size
    tile, projected = scratch(TILE * size), scratch(TILE * size)
    tile_codes, shifts = scratch(TILE * code_size), scratch(TILE * size)
    first, k = start, 0
    scales, log_noises = scratch(TILE), scratch(TILE)
    sigma = scale = log_noise = np.float32(0)
    slots = shares.reshape(shares.size)
    while first < stop:
        while ends[k] <= first:
            k += 1
        rows = min(TILE, min(stop, ends[k]) - first)
        for row in range(rows):
            patch = _patch_of(order[first + row], blended)
            if sigmas[patch] != sigma:
                sigma = sigmas[patch]
                scale, log_noise = np.float32(1) / sigma, np.float32(2) * np.log(sigma)
            scales[row], log_noises[row] = scale, log_noise
            copy_row(patches, patch, tile, row, size)
            for j in range(0, code_size, LANES):
                store(tile_codes, row * code_size + j, load(codes, patch * codes.shape[1] + j))
        multiply(tile, rows, size, axes, k * axes.shape[1], size, projected)
        multiply(tile_codes, rows, code_size, modes, k * modes.shape[1], size, shifts)
        for row in range(rows):
            slot = order[first + row]
            # Sorted rows are scattered in memory, so ask early for this tile's outputs and the
            # next tile's inputs.
            later = _patch_of(order[min(first + rows + row, stop - 1)], blended)
            prefetch(codes, later * codes.shape[1])
            for j in range(0, size, LANES):
                prefetch(out, slot * size + j)
                prefetch(patches, later * size + j)
                centre = load(centres, k * size + j) * scales[row]
                c = load(projected, row * size + j) - centre
                signal = load(spectra, k * size + j) + load(shifts, row * size + j)
                ratio = fma(c * c, load(boost, j), rough_exp(signal - log_noises[row]))
                store(projected, row * size + j, c / (ratio + 1))
        # Only what is removed goes back, so a rough product errs by a part of the noise alone.
        multiply(projected, rows, size, inverses, k * axes.shape[1], size, tile)
        for row in range(rows):
            slot = order[first + row]
            patch = _patch_of(slot, blended)
            for j in range(0, size, LANES):
                filtered = load(patches, patch * size + j) - load(tile, row * size + j)
                store(out, slot * size + j, filtered * slots[slot])
        first += rows
