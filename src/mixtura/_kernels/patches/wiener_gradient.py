"""The gradients of `wiener.apply_filters`, for tuning a prior."""

import numpy as np

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.patches.wiener import MAX_LOG_RATIO, copy_row
from mixtura._kernels.vectors.elementary import exp
from mixtura._kernels.vectors.product import HEADER, PANEL, TILE, multiply, scratch
from mixtura._kernels.vectors.simd import LANES, add_to, fma, load, maximum, splat, store, total


@helper
def _add_products(
    left: np.ndarray, right: np.ndarray, rows: int, out: np.ndarray, spare: np.ndarray
) -> None:
    """out += left' right, for `rows` rows of each. `spare` starts with a header of zeros."""
    height, width = out.shape
    packed, turned = spare, spare[HEADER + TILE * width :]
    product = turned[TILE * TILE :]
    for row in range(rows):
        for j in range(0, width, LANES):
            at = HEADER + (j // PANEL * rows + row) * PANEL + j % PANEL
            store(packed, at, load(right, row * width + j))
    for top in range(0, height, TILE):
        count = min(TILE, height - top)
        for i in range(count):
            for row in range(rows):
                turned[i * rows + row] = left[row * height + top + i]
        multiply(turned, count, rows, packed, 0, width, product)
        for j in range(0, count * width, LANES):
            add_to(out, top * width + j, load(product, j))


@kernel
def filter_gradients(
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
    plain_modes: np.ndarray,
    upstream: np.ndarray,
    by_choice: tuple[np.ndarray, np.ndarray, np.ndarray],
    by_component: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Pull `upstream` (patches, size), the gradient of the blend, back through some components.

    `by_choice` is filled with the gradients of each choice's patch, code and share. Those of each
    component's axes, spectrum, modes and boost are added to `by_component`, where the axes' may
    be empty.
    """
    d_patches, d_codes, d_shares = by_choice
    d_axes, d_spectra, d_modes, d_boost = by_component
    size, blended, code_size = patches.shape[1], shares.shape[1], plain_modes.shape[1]
    tile, projected, pulled = scratch(TILE * size), scratch(TILE * size), scratch(TILE * size)
    tile_codes, shifts = scratch(TILE * code_size), scratch(TILE * size)
    above, outputs = scratch(TILE * size), scratch(TILE * size)
    spare = scratch(HEADER + TILE * (2 * size + TILE))
    for k in range(start, stop):
        for first in range(ends[k - 1] if k else 0, ends[k], TILE):
            rows = min(TILE, ends[k] - first)
            for row in range(rows):
                patch = order[first + row] // blended
                copy_row(patches, patch, tile, row, size)
                copy_row(upstream, patch, above, row, size)
                copy_row(codes, patch, tile_codes, row, code_size)
            multiply(tile, rows, size, axes, k * axes.shape[1], size, projected)
            multiply(above, rows, size, axes, k * axes.shape[1], size, pulled)
            multiply(tile_codes, rows, code_size, modes, k * modes.shape[1], size, shifts)
            for row in range(rows):
                patch, rank = divmod(order[first + row], blended)
                scale, log_noise = np.float32(1) / sigmas[patch], 2 * np.log(sigmas[patch])
                agreement = splat(np.float32(0))
                for j in range(0, size, LANES):
                    at, own = row * size + j, k * size + j
                    centre = load(centres, own) * scale
                    c = load(projected, at) - centre
                    deficit = log_noise - load(spectra, own) - load(shifts, at)
                    prior = exp(0 - maximum(deficit, -MAX_LOG_RATIO))
                    loss = 1 / fma(c * c, load(boost, j), prior + 1)  # 1 - gain
                    filtered = fma(1 - loss, c, centre)
                    store(outputs, at, filtered * shares[patch, rank])
                    agreement = fma(load(pulled, at), filtered, agreement)
                    d_filtered = load(pulled, at) * shares[patch, rank]
                    d_ratio = d_filtered * c * loss * loss
                    store(pulled, at, fma(d_filtered, 1 - loss, d_ratio * c * load(boost, j) * 2))
                    store(shifts, at, d_ratio * prior)
                    store(d_spectra, own, fma(d_ratio, prior, load(d_spectra, own)))
                    store(d_boost, own, fma(d_ratio, c * c, load(d_boost, own)))
                d_shares[patch, rank] = total(agreement)
                for m in range(code_size):
                    overlap = splat(np.float32(0))
                    for j in range(0, size, LANES):
                        d_shift, own = load(shifts, row * size + j), (k * code_size + m) * size + j
                        overlap = fma(d_shift, load(plain_modes, own), overlap)
                    d_codes[patch, rank, m] = total(overlap)
            _add_products(tile_codes, shifts, rows, d_modes[k], spare)
            if len(d_axes):
                _add_products(tile, pulled, rows, d_axes[k], spare)
                _add_products(above, outputs, rows, d_axes[k], spare)
            multiply(pulled, rows, size, inverses, k * axes.shape[1], size, tile)
            for row in range(rows):
                copy_row(tile, row, d_patches, order[first + row], size)
