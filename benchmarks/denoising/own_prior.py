"""Priors learned from pages of text, against the bundled prior of photographs, on other pages."""

import argparse
import string
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import mixtura as mx
from benchmarks.common import TRIAL, print_table
from benchmarks.denoising.data import mean_psnr

BRIEF = {"n_components": 4, "n_patches": 5000, "gate_steps": 2} if TRIAL else {}


def page(seed):
    """Lines of random words, 12 to 20 pixels high, in Pillow's own typeface."""
    rng = np.random.default_rng(seed)
    image, top = Image.new("L", (384, 256), 235), 0
    while top < image.height:
        size = int(rng.integers(12, 21))
        text = "".join(
            rng.choice(list(string.ascii_lowercase * 2 + "AEHRST0123., " + " " * 10), 90)
        )
        ImageDraw.Draw(image).text((-9 * rng.random(), top), text, 25, ImageFont.load_default(size))
        top += size + 4
    return np.asarray(image) / 255


def rows(options):
    training = [page(seed) for seed in range(100, 140)]
    held_out = {seed: page(seed) for seed in range(8)}
    learn = partial(mx.learn_prior, training, device=options.device, **BRIEF)
    tuning = {"tune_steps": options.tune_steps, "presets": ["balanced"]}
    priors = {
        "bundled": lambda: None,
        "learned, with the defaults": learn,
        f"bundled, tuned for {options.tune_steps} steps": partial(learn, start="grey", **tuning),
    }
    for name, make in priors.items():
        run = partial(mx.denoise, prior=make())
        yield name, *(f"{mean_psnr(run, held_out, sigma / 255):.2f}" for sigma in (15, 25, 50))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune-steps", type=int, default=2 if TRIAL else 200)
    parser.add_argument("--device", default="cpu")
    print_table(["Prior", "Sigma 15", "25", "50"], rows(parser.parse_args()))
