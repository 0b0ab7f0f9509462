"""PSNR of each preset, and of FFDNet, on the standard sets."""

import argparse
from functools import partial

import mixtura as mx
from benchmarks.common import print_table
from benchmarks.denoising.data import clean_images, mean_psnr
from benchmarks.denoising.networks import ffdnet

SIGMAS = {"bsd68": (15, 25, 50), "set12": (25,), "urban20": (25,), "cbsd68": (25,)}
METHODS = {preset: partial(mx.denoise, preset=preset) for preset in ("fast", "balanced", "best")}
METHODS["FFDNet"] = ffdnet


def rows(sets, methods):
    for name in sets:
        images = clean_images(name)
        for sigma in SIGMAS[name]:
            scores = (mean_psnr(METHODS[method], images, sigma / 255) for method in methods)
            yield name, sigma, *(f"{score:.3f}" for score in scores)
    if "bsd68" in sets and "balanced" in methods:
        blind = mean_psnr(lambda image, _: mx.denoise(image), clean_images("bsd68"), 25 / 255)
        yield "bsd68", "25, estimated", *(f"{blind:.3f}" * (m == "balanced") for m in methods)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SIGMAS, default=list(SIGMAS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    print_table(["Set", "Sigma", *options.methods], rows(options.sets, options.methods))
