"""Rosenbaum and Weiss's gate against exact EPLL, on one prior, for denoising and deblurring.

    benchmarks.gates.paper [--every N] [--side PIXELS]

The prior is the bundled grey mixture. Nothing that was trained for a preset or a task is used.
"""

import argparse
import time

import numpy as np

import mixtura as mx
from benchmarks.common import print_table, unrestricted_blas
from benchmarks.denoising.data import clean_images, noisy
from benchmarks.gates.karklin_lewicki import centre
from benchmarks.restoration.damage import blurred, levin_kernel, psnr

SIGMA, BLUR_SIGMA = 25 / 255, 0.01
#: A gate and a preset. With these gates, `best` takes every patch and `balanced` one in 16.
METHODS = {
    "Exact, every patch": ("exact", "best"),
    "Exact, stride 4": ("exact", "balanced"),
    "The paper's gate, stride 4": ("iterated", "balanced"),
    "The noise-aware gate, stride 4": ("noise-aware", "balanced"),
}


def denoised(number, image, **options):
    return psnr(image, mx.denoise(noisy(number, image, SIGMA), SIGMA, **options))


def deblurred(number, image, **options):
    psf = levin_kernel(number)
    observed, truth = blurred(image, psf, BLUR_SIGMA, np.random.default_rng(number))
    return psnr(truth, mx.deblur(observed, psf, BLUR_SIGMA, **options))


def measured(task, images, **options):
    task(0, images[0][:64, :64], **options)  # Loads the kernels.
    began = time.process_time()
    scores = [task(number, image, **options) for number, image in images.items()]
    return f"{np.mean(scores):.2f}", f"{(time.process_time() - began) / len(images):.3f}"


def rows(images):
    for name, (gate, preset) in METHODS.items():
        options = {"prior": mx.PatchPrior.bundled("grey").with_gate(gate), "preset": preset}
        yield name, *measured(denoised, images, **options), *measured(deblurred, images, **options)


if __name__ == "__main__":
    unrestricted_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="score every n-th image of BSD68")
    parser.add_argument("--side", type=int, help="of a central crop, in place of the whole image")
    given = parser.parse_args()
    chosen = clean_images("bsd68", given.every)
    if given.side:
        chosen = {number: centre(image, given.side) for number, image in chosen.items()}
    header = ["Selection", "Denoised, dB", "Core-seconds", "Deblurred, dB", "Core-seconds"]
    print_table(header, rows(chosen))
