"""Huffman decoding of a JPEG scan, sequential or progressive (ITU-T T.81, annexes F and G)."""

import numpy as np

from mixtura._kernels.jit import checked_helper, checked_kernel

#: The entries of `state`: the next bit, blocks left in a run of empty ones, and the DC predictors.
POSITION, EMPTY_RUN, PREDICTORS = 0, 1, 2


@checked_helper
def _peek(data: np.ndarray, position: int) -> np.int64:
    """The 16 bits from `position` on. `data` ends in three spare bytes, read again for ever."""
    at = min(position >> 3, len(data) - 3)
    window = (np.int64(data[at]) << 16) | (np.int64(data[at + 1]) << 8) | np.int64(data[at + 2])
    return (window >> (8 - (position & 7))) & 0xFFFF


@checked_helper
def _bits(data: np.ndarray, state: np.ndarray, count: int) -> int:
    value = _peek(data, state[POSITION]) >> (16 - count)
    state[POSITION] += count
    return value


@checked_helper
def _signed(data: np.ndarray, state: np.ndarray, count: int) -> int:
    value = _bits(data, state, count)
    return value if 2 * value >= 1 << count else value + 1 - (1 << count) if count else 0


@checked_helper
def _symbol(data: np.ndarray, state: np.ndarray, tables: np.ndarray, table: int) -> np.int64:
    entry = np.int64(tables[table, _peek(data, state[POSITION])])
    state[POSITION] += entry >> 8
    return entry & 0xFF


@checked_helper
def _first_ac(
    data: np.ndarray,
    state: np.ndarray,
    tables: np.ndarray,
    table: int,
    blocks: np.ndarray,
    block: int,
    first: int,
    last: int,
    shift: int,
) -> None:
    if state[EMPTY_RUN]:
        state[EMPTY_RUN] -= 1
        return
    k = first
    while k <= last:
        symbol = _symbol(data, state, tables, table)
        run, size = symbol >> 4, symbol & 15
        if size == 0 and run < 15:
            state[EMPTY_RUN] = (1 << run) - 1 + _bits(data, state, run)
            return
        k += run
        if size:
            blocks[block, min(k, 63)] = _signed(data, state, size) << shift
        k += 1


@checked_helper
def _refine_ac(
    data: np.ndarray,
    state: np.ndarray,
    tables: np.ndarray,
    table: int,
    blocks: np.ndarray,
    block: int,
    first: int,
    last: int,
    shift: int,
) -> None:
    k = first
    while k <= last:
        run, value = 64, 0
        if state[EMPTY_RUN] == 0:
            symbol = _symbol(data, state, tables, table)
            if symbol & 15:
                run, value = symbol >> 4, (2 * _bits(data, state, 1) - 1) << shift
            elif symbol >> 4 == 15:
                run = 15
            else:
                state[EMPTY_RUN] = (1 << (symbol >> 4)) + _bits(data, state, symbol >> 4)
        # Pass `run` zeros, giving one more bit to each coefficient on the way that is not zero.
        while k <= last and (blocks[block, k] != 0 or run > 0):
            if blocks[block, k] == 0:
                run -= 1
            elif _bits(data, state, 1):
                blocks[block, k] += (1 if blocks[block, k] > 0 else -1) << shift
            k += 1
        if k <= last:
            blocks[block, k] = value
        k += 1
    state[EMPTY_RUN] = max(state[EMPTY_RUN] - 1, 0)


@checked_kernel
def decode_scan(
    data: np.ndarray,
    starts: np.ndarray,
    interval: int,
    order: np.ndarray,
    slots: np.ndarray,
    tables: np.ndarray,
    band: tuple[int, int, int, int],
    state: np.ndarray,
    blocks: np.ndarray,
) -> None:
    """Add one scan to `blocks`, (n, 64) in zigzag order.

    Unit u holds the blocks ``order[u]``. Its block s belongs to the component ``slots[s, 0]``, and
    is coded with the tables ``slots[s, 1]`` (DC) and ``slots[s, 2]`` (AC). A table maps 16 bits to
    ``length << 8 | symbol``. Decoding restarts every `interval` units, at the bytes `starts`.
    """
    first, last, refining, shift = band
    for unit in range(len(order)):
        if unit % interval == 0:
            for entry in range(len(state)):
                state[entry] = 0
            state[POSITION] = 8 * starts[unit // interval]
        for slot in range(len(slots)):
            block, table = order[unit, slot], slots[slot, 2]
            if first == 0 and refining:
                blocks[block, 0] |= _bits(data, state, 1) << shift
            elif first == 0:
                predictor = PREDICTORS + slots[slot, 0]
                size = _symbol(data, state, tables, slots[slot, 1]) & 15
                state[predictor] += _signed(data, state, size)
                blocks[block, 0] = state[predictor] << shift
            if last > 0 and refining:
                _refine_ac(data, state, tables, table, blocks, block, first, last, shift)
            elif last > 0:
                _first_ac(data, state, tables, table, blocks, block, max(first, 1), last, shift)
