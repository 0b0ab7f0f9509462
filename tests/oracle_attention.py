"""A plain float64 sensor, and the small data and backbone that the attention tests share."""

import numpy as np
import pytest
from PIL import Image

COLOURS = {"red": (230, 30, 30), "green": (30, 200, 30), "blue": (40, 60, 240)}


def read_window(image, window, size, background):
    """Average the image, as unit squares on an endless background, over each output pixel."""

    def overlaps(centre, extent, length):
        box = max(extent / size, 1)
        middles = centre + (np.arange(size)[:, None] + 0.5 - size / 2) * extent / size
        edges = np.arange(length)
        inside = np.minimum(middles + box / 2, edges + 1) - np.maximum(middles - box / 2, edges)
        return inside.clip(0) / box

    rows = overlaps(window[0], window[2], image.shape[0])
    columns = overlaps(window[1], window[3], image.shape[1])
    return np.einsum("ih,hwc,jw->ijc", rows, image.astype(float) - background, columns)


def bars(count, seed=0, side=32):
    """Grey images of one short bar, labelled "across" or "down"; and the bars' centres."""
    rng = np.random.default_rng(seed)
    images = np.zeros((count, side, side), np.uint8)
    centres = rng.integers(4, side - 4, (count, 2))
    labels = np.array(["across", "down"])[np.arange(count) % 2]
    for image, (row, column), label in zip(images, centres, labels, strict=True):
        height, width = (1, 4) if label == "across" else (4, 1)
        image[row - height : row + height, column - width : column + width] = 255
    return images, labels, centres


def squares(count, seed=0):
    """Colour images of one square, and captions that name its colour."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 20, (count, 32, 40, 3), dtype=np.uint8)
    names = [list(COLOURS)[index % 3] for index in range(count)]
    for image, name in zip(images, names, strict=True):
        top, left = rng.integers(0, 12, 2)
        image[top : top + 20, left : left + 20] = COLOURS[name]
    return images, [f"a {name} square on black" for name in names]


def write_files(folder, images, subfolders=None):
    """Save the images as PNG files, and return their paths."""
    paths = []
    for index, image in enumerate(images):
        paths.append(folder / ("" if subfolders is None else subfolders[index]) / f"{index:03}.png")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(paths[-1])
    return paths


def write_backbone(folder, seed=0):
    """Save a tiny ResNet with random weights that are the same in every release."""
    transformers = pytest.importorskip("transformers")
    import torch

    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1], layer_type="basic"
    )
    network = transformers.ResNetModel(config)
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim == 4:
                values = np.random.RandomState([seed, *weight.shape]).randn(*weight.shape)
                weight.copy_(torch.from_numpy(values * (2 / weight[0].numel()) ** 0.5))
    network.save_pretrained(folder)
    return folder
