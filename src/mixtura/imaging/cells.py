"""Statistics that vary slowly over a frame, kept on a grid of small square cells."""

import numpy as np

#: A cell's side, in pixels.
CELL = 4


def pooled(values: np.ndarray, side: int = CELL) -> np.ndarray:
    """The mean of each cell of the first two axes. The last cells may be cut short."""
    short = [(0, -length % side) for length in values.shape[:2]]
    if np.any(short):
        values = np.pad(values, short + [(0, 0)] * (values.ndim - 2), mode="symmetric")
    rows = sum((values[start::side] for start in range(1, side)), values[::side])
    return sum((rows[:, start::side] for start in range(1, side)), rows[:, ::side]) / side**2
