"""PSNR of each preset on the standard sets."""

from functools import partial

from common import print_table
from denoising_data import clean_images, mean_psnr

import mixtura as mx

PRESETS = "fast", "balanced", "best"
CASES = ("bsd68", 15), ("bsd68", 25), ("bsd68", 50), ("set12", 25), ("cbsd68", 25)


def rows():
    for name, sigma in CASES:
        images = clean_images(name)
        scores = (mean_psnr(partial(mx.denoise, preset=p), images, sigma / 255) for p in PRESETS)
        yield name, sigma, *(f"{score:.2f}" for score in scores)
    blind = mean_psnr(lambda image, _: mx.denoise(image), clean_images("bsd68"), 25 / 255)
    yield "bsd68", "25, estimated", "", f"{blind:.2f}", ""


if __name__ == "__main__":
    print_table(["Set", "Sigma", *PRESETS], rows())
