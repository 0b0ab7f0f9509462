"""The short lists of truncated EM."""

from typing import Any

from mixtura._kernels.jit import lean_kernel


@lean_kernel
def first_distinct(offers: Any, seen: Any, chosen: Any) -> None:
    """Fill each row of `chosen` with that row's first distinct offers. `seen` (K,) starts as -1."""
    for row in range(len(offers)):
        found = 0
        for place in range(offers.shape[1]):
            offer = offers[row, place]
            if seen[offer] != row:
                seen[offer], chosen[row, found] = row, offer
                found += 1
                if found == chosen.shape[1]:
                    break
