"""PSNR of each preset on the standard sets."""

import argparse
from functools import partial

from common import print_table
from denoising_data import clean_images, mean_psnr

import mixtura as mx

SIGMAS = {"bsd68": (15, 25, 50), "set12": (25,), "cbsd68": (25,)}


def rows(sets, presets):
    for name in sets:
        images = clean_images(name)
        for sigma in SIGMAS[name]:
            runs = (partial(mx.denoise, preset=preset) for preset in presets)
            yield name, sigma, *(f"{mean_psnr(run, images, sigma / 255):.3f}" for run in runs)
    if "bsd68" in sets and "balanced" in presets:
        blind = mean_psnr(lambda image, _: mx.denoise(image), clean_images("bsd68"), 25 / 255)
        yield "bsd68", "25, estimated", *(f"{blind:.3f}" * (p == "balanced") for p in presets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SIGMAS, default=list(SIGMAS))
    parser.add_argument("--presets", nargs="+", default=["fast", "balanced", "best"])
    options = parser.parse_args()
    print_table(["Set", "Sigma", *options.presets], rows(options.sets, options.presets))
