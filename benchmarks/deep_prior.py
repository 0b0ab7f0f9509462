"""Denoising BSD68 at sigma 25 with deep and flat priors that were learned alike.

A model is a number of components, or widths such as 64x4x3.
"""

import argparse
from functools import partial

from common import data_folder, print_table
from denoising_data import clean_images, mean_psnr

import mixtura as mx


def row(name, options):
    widths = tuple(map(int, name.split("x")))
    prior = mx.learn_prior(
        data_folder() / "bsds500" / "train",
        channels=1,
        gate_steps=options.gate_steps,
        device=options.device,
        **({"layers": widths} if widths[1:] else {"n_components": widths[0]}),
    )
    images = clean_images("bsd68", options.every)
    runs = (partial(mx.denoise, prior=prior.with_gate(gate)) for gate in ("exact", "noise-aware"))
    return name, *(f"{mean_psnr(run, images, 25 / 255):.2f}" for run in runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--gate-steps", type=int, default=2000)
    parser.add_argument("--every", type=int, default=1, help="score every n-th image")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    print_table(["Prior", "Exact gate", "Noise-aware gate"], (row(m, given) for m in given.models))
