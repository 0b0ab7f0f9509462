"""The MNIST tasks of the attention benchmarks. Each places digits on fresh canvases."""

import numpy as np
from PIL import Image

from benchmarks.common import data_folder

VALIDATION = 2000


def _paste(canvas, piece, rng):
    top, left = rng.integers(len(canvas) - len(piece) + 1, size=2)
    region = canvas[top : top + len(piece), left : left + len(piece)]
    np.maximum(region, piece, out=region)


def translated(digits, rng, side=48):
    """Each digit, whole, anywhere on the canvas."""
    canvases = np.zeros((len(digits), side, side), np.uint8)
    for canvas, digit in zip(canvases, digits, strict=True):
        _paste(canvas, digit, rng)
    return canvases


def scaled(digits, rng):
    """Each digit resized by a factor uniform in [0.75, 2], anywhere on 100x100."""
    sides = np.rint(28 * rng.uniform(0.75, 2, len(digits))).astype(int).tolist()
    resized = [
        np.asarray(Image.fromarray(digit).resize((side, side), Image.Resampling.BILINEAR))
        for digit, side in zip(digits, sides, strict=True)
    ]
    return translated(resized, rng, 100)


def cluttered(digits, rng):
    """Each digit on 60x60, with four 8x8 pieces of other digits."""
    canvases = translated(digits, rng, 60)
    count = len(digits)
    others = (np.arange(count)[:, None] + rng.integers(1, count, (count, 4))) % count
    corners = rng.integers(28 - 8 + 1, size=(count, 4, 2))
    for canvas, sources, places in zip(canvases, others, corners, strict=True):
        for source, (top, left) in zip(sources, places, strict=True):
            _paste(canvas, digits[source][top : top + 8, left : left + 8], rng)
    return canvases


TASKS = {"scaled": scaled, "cluttered": cluttered, "translated": translated}


def mnist(part):
    """The digits and labels of "train" or "test"."""
    with np.load(data_folder() / "mnist" / "mnist.npz") as arrays:
        return arrays[f"x_{part}"], arrays[f"y_{part}"]


def training_set(task):
    """Bare training digits and labels, and fixed validation canvases made from the others."""
    digits, labels = mnist("train")
    canvases = TASKS[task](digits[-VALIDATION:], np.random.default_rng(1))
    return digits[:-VALIDATION], labels[:-VALIDATION], (canvases, labels[-VALIDATION:])


def held_out_set(task):
    """The 10,000 test canvases, from a fixed seed, and their labels."""
    digits, labels = mnist("test")
    return TASKS[task](digits, np.random.default_rng(0)), labels
