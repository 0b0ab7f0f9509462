"""Quick interpolations, for the solver to start from."""

import numpy as np


def smooth(image: np.ndarray) -> np.ndarray:
    """Filter the first two axes by [1, 2, 1] / 4, mirrored at the borders."""
    padded = np.pad(image, [(1, 1), (1, 1)] + [(0, 0)] * (image.ndim - 2), mode="reflect")
    rows = padded[:-2] + padded[2:] + 2 * padded[1:-1]
    return (rows[:, :-2] + rows[:, 2:] + 2 * rows[:, 1:-1]) / 16


def fill_holes(image: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """`image` with its missing values interpolated smoothly, however large the holes are."""
    known = np.where(missing, 0, image)
    return np.where(missing, _pull_push(known, (~missing).astype(known.dtype)), image)


def _pull_push(weighted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Local means where there are data, fading to those of a coarser grid where there are few."""
    weighted, weights = smooth(weighted), smooth(weights)
    trust = np.minimum(4 * weights, 1)
    weighted *= trust / np.maximum(weights, 1e-30)
    height, width = weights.shape[:2]
    if trust.min() == 1 or height * width == 1:
        return weighted / np.maximum(trust, 1e-30)
    coarse = _pull_push(weighted[::2, ::2], trust[::2, ::2])
    spread = smooth(coarse.repeat(2, axis=0).repeat(2, axis=1))[:height, :width]
    return weighted + (1 - trust) * spread


def interpolate_mosaic(raw: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """RGB from a Bayer mosaic, given which channel each pixel has `sampled`, as (H, W, 3).

    Green follows the smoother direction (Hamilton and Adams), and the others follow green.
    """
    padded = np.pad(raw, 2, mode="reflect")
    guesses, roughness = [], []
    for lines in (padded[:, 2:-2], padded[2:-2].T):
        curve = 2 * lines[2:-2] - lines[:-4] - lines[4:]
        guesses.append((lines[1:-3] + lines[3:-1]) / 2 + curve / 4)
        roughness.append((lines[1:-3] - lines[3:-1]) ** 2 + curve**2)
    down, across = smooth(roughness[0]) + 1e-12, smooth(roughness[1]).T + 1e-12
    green = (across * guesses[0] + down * guesses[1].T) / (down + across)
    green = np.where(sampled[..., 1], raw, green)[..., None]
    share = np.maximum(smooth(sampled.astype(raw.dtype)), 1e-6)
    return green + smooth(sampled * (raw[..., None] - green)) / share
