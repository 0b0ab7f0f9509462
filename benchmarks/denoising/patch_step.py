"""Each stage of the solver, as a share of the processor's float32 matrix-product rate."""

import math
import os
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import mixtura as mx
from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.denoising.data import clean_images, noisy
from benchmarks.restoration import damage
from mixtura.imaging.priors.patches import Grid, Patches

SIGMA = 25 / 255


def deblurring_solve():
    """One data step. Its three transforms of n pixels each count as 1.25 n log2 n multiply-adds."""
    blur, clean = mx.Blur(damage.levin_kernel(0)), clean_images("bsd68", 68)[0]
    observed = noisy(0, blur.apply(clean), 0.01).astype(np.float32)
    solve = partial(blur.solve, observed, blur.rough_inverse(observed), 0.05)
    return solve, 3 * 1.25 * clean.size * math.log2(clean.size)


def stages():
    """{name: (callable, multiplications)} for the first pass of the default preset."""
    prior = mx.PatchPrior.bundled("grey")
    planes = noisy(0, clean_images("bsd68", 68)[0], SIGMA)[None].astype(np.float32)
    denoiser, tuning = prior.denoiser("balanced"), prior.parts.tunings["balanced"]
    first, exact = denoiser.passes[0], prior._patch_gate("exact")
    lay_grid = partial(Grid.over, planes, SIGMA, denoiser.stride, (0, 0))
    patches = Patches.cut(planes, lay_grid())
    count, size = patches.values.shape
    layers = "filters", "pools", "embed", "head", "signed", "signed_taps", "means"
    gate = sum(tuning.weights[name][0].size for name in layers)
    blocks = sum(tuning.weights[name][0].size for name in ("taps", "expand", "reduce"))
    gate += blocks * np.mean(0.25 ** np.arange(tuning.design.halvings + 1))
    one_filter = 2 * size**2 + tuning.weights["modes"][0].size
    square = np.ones((1536, 1536), np.float32)
    return {
        "whole pass": (
            lambda: first(planes, lay_grid(), planes, None),
            count * (gate + tuning.design.blended * one_filter),
        ),
        "exact gate": (lambda: exact(patches), count * prior.parts.components.axes.size),
        "deblurring solve": deblurring_solve(),
        "matrix product": (lambda: square @ square, len(square) ** 3),
    }


def main():
    columns = []
    for threads in (1, 2):
        os.environ["OMP_NUM_THREADS"] = str(threads)
        work = stages()
        with threadpool_limits(threads):
            # One after the other, since BLAS threads spin for a while after a product.
            seconds = {name: median_times({name: run}, 7)[name] for name, (run, _) in work.items()}
        rates = {name: count / seconds[name] for name, (_, count) in work.items()}
        peak = rates["matrix product"]
        print(f"{threads} thread(s): {peak / 1e9:.1f} G multiply-adds a second")
        columns += [[f"{1e3 * seconds[name]:.1f}" for name in work]]
        columns += [[f"{rates[name] / peak:.0%}" for name in work]]
    header = ["Stage", "ms, 1 thread", "Share", "ms, 2 threads", "Share"]
    print_table(header, zip(work, *columns, strict=True))


if __name__ == "__main__":
    unrestricted_blas()
    main()
