"""The protocol for Gaussian denoising: which images, which noise, and how they are scored."""

import numpy as np
from PIL import Image

from benchmarks.common import data_folder, each


def clean_images(name, every=1):
    """A set's images on [0, 1], sorted by file name, as {number: image}."""
    folder = data_folder()
    if name == "cbsd68":
        ids = (folder / "bsds500" / "cbsd68.txt").read_text().split()
        paths = [folder / "bsds500" / "val" / f"{id_.removesuffix('.jpg')}.jpg" for id_ in ids]
    else:
        paths = [path for path in (folder / name).iterdir() if path.suffix in (".png", ".jpg")]
    mode = "RGB" if name == "cbsd68" else "L"
    numbered = each(list(enumerate(sorted(paths, key=lambda path: path.name)))[::every])
    return {number: np.asarray(Image.open(path).convert(mode)) / 255 for number, path in numbered}


def noisy(number, image, sigma):
    """Image `number` with its own noise, neither clipped nor rounded."""
    return image + sigma * np.random.default_rng(number).standard_normal(image.shape)


def mean_psnr(denoise, images, sigma):
    """The mean of the PSNRs of ``denoise(noisy image, sigma)``, clipped to [0, 1]."""
    errors = [
        np.mean((np.clip(denoise(noisy(number, image, sigma), sigma), 0, 1) - image) ** 2)
        for number, image in images.items()
    ]
    return float(np.mean(-10 * np.log10(errors)))
