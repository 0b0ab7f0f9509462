"""Priors from noisy pictures alone, and `adapt=True`, at sigma 25."""

import argparse
from functools import partial

import numpy as np
from skimage import data

import mixtura as mx
from benchmarks import common
from benchmarks.denoising.data import clean_images, mean_psnr, noisy
from benchmarks.stacks import data as stack_data

SIGMA = 25 / 255
PATCHES = 20_000 if common.TRIAL else 1_000_000


def halves():
    """For each kind of picture, the part to learn from and the part to score."""
    for name in ("text", "cell", "brick", "page"):
        yield name, *np.array_split(getattr(data, name)() / 255, 2, axis=1)
    for draw in (stack_data.filaments, stack_data.spots):
        yield draw.__name__, draw((512, 512), 0), draw((512, 512), 1)


def own_priors():
    for name, seen, unseen in common.each(halves()):

        def score(unseen=unseen, **options):
            return mean_psnr(partial(mx.denoise, **options), {1: unseen}, SIGMA)

        learn = partial(mx.learn_prior, [seen], n_patches=PATCHES, gate_steps=0)
        clean = max(score(prior=learn(n_components=count)) for count in (64, 240))
        own = score(prior=mx.learn_prior([noisy(0, seen, SIGMA)], noise="auto"))
        bundled = score()
        yield (
            name,
            f"{bundled:.2f}",
            *(f"{x - bundled:+.2f}" for x in (clean, own, score(adapt=True))),
        )


def photographs():
    ways = {"plain": mx.denoise, "adapt": partial(mx.denoise, adapt=True)}
    for name in ("bsd68", "urban20"):
        images, scores = clean_images(name), {}

        def run(way, images=images, scores=scores):
            scores[way] = mean_psnr(ways[way], images, SIGMA)

        ways["adapt"](noisy(0, images[0], SIGMA), SIGMA)  # Loads the kernels.
        times = common.median_times({way: partial(run, way) for way in ways}, 1, warm_up=False)
        gain, cost = scores["adapt"] - scores["plain"], times["adapt"] / times["plain"]
        yield f"`{name}`", f"{gain:+.2f}", f"{cost:.1f}"


if __name__ == "__main__":
    common.unrestricted_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adapt", action="store_true", help="on the standard sets")
    if parser.parse_args().adapt:
        common.print_table(["Set", "Gain, dB", "Times as long"], photographs())
    else:
        header = ["Picture", "Bundled", "From clean", "From noisy", "`adapt=True`"]
        common.print_table(header, own_priors())
