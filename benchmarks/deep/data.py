"""The data of the deep-mixture benchmarks: BSDS300 patches, small pictures, and tables."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from benchmarks.common import data_folder


def grey_images(paths, size=None):
    """Each picture as the rounded mean of its R, G and B."""
    images = []
    for path in sorted(paths):
        picture = Image.open(path).convert("RGB")
        if size:
            picture = picture.resize((size, size), Image.Resampling.LANCZOS)
        images.append(np.rint(np.asarray(picture).mean(axis=2)).astype(np.uint8))
    return images


def bsds(split):
    return grey_images((data_folder() / "bsds500" / split).glob("*.jpg"))


def patches(images, count, rng, augment=False):
    """Random dequantised 8x8 patches, less their mean and their last pixel; (count, 63).

    With `augment`, each is mirrored left to right, and top to bottom, with probability 1/2.
    """
    parts = []
    shares = rng.multinomial(count, [1 / len(images)] * len(images))
    for image, share in zip(images, shares, strict=True):
        windows = sliding_window_view(image, (8, 8))
        parts.append(windows[tuple(rng.integers(windows.shape[:2], size=(share, 2)).T)])
    cut = np.concatenate(parts)
    if augment:
        for axis in (1, 2):
            chosen = rng.random(count) < 0.5
            cut[chosen] = np.flip(cut[chosen], axis)
    rows = cut.reshape(count, 64)[rng.permutation(count)] + rng.random((count, 64), np.float32)
    return (rows[:, :63] - rows.mean(axis=1, keepdims=True)) / 256


def tiny_images(split):
    """Flickr8k at 32x32: the first 7,000 pictures to train on, and the rest to test."""
    paths = sorted((data_folder() / "flickr8k" / "images").glob("*.jpg"))
    return grey_images(paths[:7000] if split == "train" else paths[7000:], size=32)


def training_patches(count, images=None):
    return patches(images or bsds("train"), count, np.random.default_rng(0))


def held_out_patches(count, images=None):
    """The first `count` of one fixed million."""
    return patches(images or bsds("val"), 1_000_000, np.random.default_rng(1))[:count]


def table(name):
    """The shuffled, standardised rows of a table, split 80 to 20."""
    import pyarrow.parquet as pq

    columns = pq.read_table(data_folder() / "tables" / f"{name}.parquet")
    rows = np.column_stack([columns[c] for c in columns.column_names if c != "label"])
    rows = np.random.default_rng(0).permutation(rows).astype(float)
    rows = ((rows - rows.mean(axis=0)) / rows.std(axis=0)).astype(np.float32)
    return np.split(rows, [len(rows) * 4 // 5])


def symmetries(signs=(1,)):
    """The eight ways to turn and mirror a patch, times each sign, as matrices on its row."""
    units = squares(np.eye(63))
    turned = [np.rot90(side, k, (1, 2)) for side in (units, units.mT) for k in range(4)]
    return np.array([sign * each.reshape(63, 64)[:, :63].T for sign in signs for each in turned])


def squares(rows):
    """Patches with their last pixel put back, (n, 8, 8)."""
    return np.column_stack([rows, -rows.sum(axis=1)]).reshape(-1, 8, 8)
