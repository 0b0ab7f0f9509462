"""Small volumes and videos on [0, 1], which a seed varies."""

import numpy as np
from photographs import photograph
from scipy import ndimage


def blobs(shape=(20, 40, 44), seed=0):
    """Smooth regions with walls between them."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3)
    return ndimage.gaussian_filter(0.2 + 0.6 * (field > 0), 0.8)


def pan(count=9, side=56, step=(0.6, -1.3), colour=False):
    """A camera that moves by `step` pixels a frame."""
    picture, rest = photograph(128, 128, colour), [0] * colour
    moved = (
        ndimage.shift(picture, [*np.multiply(step, t - count / 2), *rest]) for t in range(count)
    )
    return np.array([frame[36 : 36 + side, 36 : 36 + side] for frame in moved])


def unrelated(count=8, side=64):
    picture = photograph(192, 256)
    corners = [(top, left) for top in (0, 64, 128) for left in (0, 64, 128, 192)]
    return np.array([picture[y : y + side, x : x + side] for y, x in corners[:count]])
