"""Deep and flat priors that were learned alike: likelihood without and with noise, and denoising.

A model is a number of components, or widths such as 64x4x3. All of them use the exact gate.
"""

import argparse
from functools import partial

import numpy as np

import mixtura as mx
from benchmarks.common import data_folder, print_table
from benchmarks.denoising.data import clean_images, mean_psnr
from mixtura.training.tiles import TileBank

SIGMA, ROUNDING = 25 / 255, 1 / (255 * 12**0.5)


def nats(mixture, patches, sigma):
    """The mean log-density of patches with white noise, under the prior with that noise added."""
    noise = sigma * np.random.default_rng(0).standard_normal(patches.shape, np.float32)
    covariances = mixture.covariances + sigma**2 * np.eye(patches.shape[1])
    return (
        mx.Mixture(mixture.weights, mixture.means, covariances).log_density(patches + noise).mean()
    )


def row(name, images, patches):
    widths = tuple(map(int, name.split("x")))
    shape = {"layers": widths} if widths[1:] else {"n_components": widths[0]}
    prior = mx.learn_prior(data_folder() / "bsds500" / "train", channels=1, gate_steps=0, **shape)
    score = mean_psnr(partial(mx.denoise, prior=prior), images, SIGMA)
    likelihoods = (f"{nats(prior.mixture, patches, sigma):.2f}" for sigma in (ROUNDING, SIGMA))
    return name, prior.mixture.n_components, *likelihoods, f"{score:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="score every n-th image")
    given = parser.parse_args()
    bsd68, rng = clean_images("bsd68", given.every), np.random.default_rng(0)
    test = TileBank.collect(list(bsd68.values()), 1, rng).patches(100_000, rng)
    header = ["Prior", "Components", "Nats, clean", "Nats, sigma 25", "BSD68, dB"]
    print_table(header, (row(name, bsd68, test) for name in given.models))
