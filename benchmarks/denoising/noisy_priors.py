"""Priors from noisy pictures alone, and `adapt=True`, at sigma 25."""

from functools import partial

import numpy as np
from skimage import data

import mixtura as mx
from benchmarks import common
from benchmarks.denoising.data import clean_images, mean_psnr, noisy
from benchmarks.stacks import data as stack_data

SIGMA = 25 / 255


def halves():
    """For each kind of picture, the part to learn from and the part to score."""
    for name in ("text", "cell", "brick", "page"):
        yield name, *np.array_split(getattr(data, name)() / 255, 2, axis=1)
    for draw in (stack_data.filaments, stack_data.spots):
        yield draw.__name__, draw((512, 512), 0), draw((512, 512), 1)


def own_priors():
    for name, seen, unseen in halves():

        def score(unseen=unseen, **options):
            return mean_psnr(partial(mx.denoise, **options), {1: unseen}, SIGMA)

        learn = partial(mx.learn_prior, [seen], n_patches=1_000_000, gate_steps=0)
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

        times = common.median_times({way: partial(run, way) for way in ways})
        yield (
            name,
            *(f"{scores[way]:.3f}" for way in ways),
            f"{times['adapt'] / times['plain']:.1f}",
        )


if __name__ == "__main__":
    common.unrestricted_blas()
    common.print_table(["Set", "Bundled", "Adapted", "Times as long"], photographs())
    common.print_table(["Picture", "Bundled", "From clean", "From noisy", "Adapted"], own_priors())
