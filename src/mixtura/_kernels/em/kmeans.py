"""Nearest centres, k-means++ and Lloyd's rounds, on rows packed as (n / height, d, height).

Distances are sums of squared differences. Expanding the square would halve the arithmetic, and
lose every digit for a tight cluster far from the origin.
"""

from typing import Any

import numpy as np

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.vectors.simd import fma, maximum, total, where_greater
from mixtura._kernels.vectors.strips import filled, height, item, put, read, write


@kernel
def pack(X: Any, factors: Any, packed: Any) -> None:
    """Fill `packed` with the rows of X times `factors`. The last row is repeated."""
    n, d = X.shape
    size = height(packed)
    for strip in range(len(packed)):
        for lane in range(size):
            row = min(strip * size + lane, n - 1) * d
            for j in range(d):
                put(packed, (strip * d + j) * size + lane, item(X, row + j) * item(factors, j))


@helper
def _two_distances(packed: Any, strip: int, centres: Any, a: int, b: int) -> Any:
    d, size = centres.shape[1], height(packed)
    first = second = filled(packed, 0.0)
    for j in range(d):
        x = read(packed, (strip * d + j) * size)
        u, v = x - item(centres, a * d + j), x - item(centres, b * d + j)
        first, second = fma(u, u, first), fma(v, v, second)
    return first, second


@kernel
def assign(packed: Any, centres: Any, labels: Any, distances: Any) -> None:
    """Write each row's nearest centre, as a float, and its squared distance."""
    count, size = len(centres), height(packed)
    for strip in range(len(packed)):
        least, label = filled(packed, np.inf), filled(packed, 0.0)
        for a in range(0, count, 2):
            b = min(a + 1, count - 1)
            first, second = _two_distances(packed, strip, centres, a, b)
            label = where_greater(least, first, a, label)
            least = where_greater(least, first, first, least)
            label = where_greater(least, second, b, label)
            least = where_greater(least, second, second, least)
        write(labels, strip * size, label)
        write(distances, strip * size, least)


@helper
def _draw(masses: Any, distances: Any, weights: Any, uniform: float) -> int:
    """A row, with probability proportional to its weighted distance. `masses` sums the strips."""
    size = height(distances)
    target = 0.0
    for strip in range(len(masses)):
        target += masses[strip]
    target *= uniform
    chosen, before, passed = 0, 0.0, 0.0
    for strip in range(len(masses)):
        if masses[strip] > 0:
            chosen, before = strip, passed
            passed += masses[strip]
            if passed > target:
                break
    row = -1
    for candidate in range(chosen * size, (chosen + 1) * size):
        mass = weights[candidate] * distances[candidate]
        if mass > 0:
            row = candidate
            before += mass
            if before > target:
                break
    return row


@kernel
def plusplus(packed: Any, weights: Any, uniforms: Any, distances: Any, chosen: Any) -> None:
    """Choose rows by greedy k-means++, one for each row of `uniforms` (k, trials).

    `weights` is zero in the padding. `distances` is (trials + 1, padded n), and starts as ones.
    """
    strips, d, size = len(packed), packed.shape[1], height(packed)
    trials, length = uniforms.shape[1], distances.shape[1]
    masses = np.empty((trials + 1, strips))
    centres, rows = np.empty((trials, d), packed.dtype), np.empty(trials, np.int64)
    slots, current = np.arange(trials), trials
    for strip in range(strips):
        masses[current, strip] = total(read(weights, strip * size))
    for k in range(len(chosen)):
        tried = trials if k else 1
        for trial in range(tried):
            row = _draw(masses[current], distances[current], weights, uniforms[k, trial])
            # With nothing left to cover, there are fewer distinct rows than centres.
            rows[trial] = row = row if row >= 0 else chosen[k - 1]
            for j in range(d):
                centres[trial, j] = packed[row // size, j, row % size]
        for strip in range(strips):
            least = read(distances, current * length + strip * size)
            if k == 0:
                least = filled(packed, np.inf)
            weight = read(weights, strip * size)
            for a in range(0, tried, 2):
                b = min(a + 1, tried - 1)
                first, second = _two_distances(packed, strip, centres, a, b)
                first = where_greater(least, first, first, least)
                second = where_greater(least, second, second, least)
                write(distances, slots[a] * length + strip * size, first)
                write(distances, slots[b] * length + strip * size, second)
                masses[slots[a], strip] = total(first * weight)
                masses[slots[b], strip] = total(second * weight)
        winner, lowest = 0, np.inf
        for trial in range(tried):
            cost = 0.0
            for strip in range(strips):
                cost += masses[slots[trial], strip]
            # Costs that differ by rounding alone are a tie, in any units.
            if cost < lowest * (1 - 1e-6):
                winner, lowest = trial, cost
        chosen[k] = rows[winner]
        current, slots[winner] = slots[winner], current


@kernel
def lloyd(
    X: Any, packed: Any, weights: Any, centres: Any, rounds: int, tol: float, found: Any
) -> float:
    """Move `centres` until a round lowers the cost by less than the share `tol`; return the cost.

    `found` (2, padded n) gets what `assign` gives for the final centres.
    """
    count, d = centres.shape
    labels, distances = found[0], found[1]
    sums = np.empty((count, d + 1))
    cost = np.inf
    for done in range(rounds + 1):
        assign(packed, centres, labels, distances)
        previous, cost = cost, 0.0
        for row in range(len(X)):
            cost += weights[row] * distances[row]
        if done == rounds or previous - cost <= tol * cost:
            break
        for at in range(sums.size):
            put(sums, at, 0.0)
        for row in range(len(X)):
            at, weight = int(labels[row]) * (d + 1), np.float64(weights[row])
            for j in range(d):
                put(sums, at + j, item(sums, at + j) + weight * item(X, row * d + j))
            put(sums, at + d, item(sums, at + d) + weight)
        for k in range(count):
            for j in range(d if sums[k, d] > 0 else 0):
                centres[k, j] = sums[k, j] / sums[k, d]
    return cost


@helper
def _find_partner(
    packed: Any, centres: Any, masses: Any, a: int, lanes: Any, partners: Any, costs: Any
) -> None:
    size, own, masses[a] = height(packed), masses[a], -1.0
    least, where = filled(packed, np.inf), filled(packed, 0.0)
    for strip in range(len(packed)):
        mass, distance = read(masses, strip * size), _two_distances(packed, strip, centres, a, a)[0]
        cost = distance * own * mass / maximum(mass + own, 1e-300)
        cost = where_greater(filled(packed, 0.0), mass, np.inf, cost)
        where = where_greater(least, cost, strip, where)
        least = where_greater(least, cost, cost, least)
    write(lanes, 0, least)
    write(lanes, size, where)
    masses[a], costs[a] = own, np.inf
    for lane in range(size):
        cost, b = item(lanes, lane), int(item(lanes, size + lane)) * size + lane
        if cost < costs[a] or (cost == costs[a] < np.inf and b < partners[a]):
            partners[a], costs[a] = b, cost


@kernel
def merge(packed: Any, centres: Any, masses: Any, merges: int) -> None:
    """Merge the cheapest pairs of float64 `centres`, which `packed` holds too, by Ward's rule.

    The padding of `masses` is -1, and so becomes the mass of a centre that is gone.
    """
    count, size = len(centres), height(packed)
    partners, costs, lanes = np.zeros(count, np.int64), np.empty(count), np.empty(2 * size)
    a = b = 0
    for done in range(merges):
        # A merge never makes a cluster cheaper to join, so other pairs stay as they are.
        for c in range(count):
            if masses[c] >= 0 and (done == 0 or c == a or partners[c] == a or partners[c] == b):
                _find_partner(packed, centres, masses, c, lanes, partners, costs)
        for c in range(count):
            if costs[c] < costs[a]:
                a = c
        b = partners[a]
        masses[a] += masses[b]
        for j in range(centres.shape[1]):
            centres[a, j] += (centres[b, j] - centres[a, j]) * masses[b] / max(masses[a], 1e-300)
            packed[a // size, j, a % size] = centres[a, j]
        masses[b], costs[b] = -1.0, np.inf
