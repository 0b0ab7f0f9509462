"""PSNR and time beside the fastest BM3D for a CPU, on BSD68 at sigma 25.

It needs Python 3.12 or newer: pip install vapoursynth-bm3dcpu 'vapoursynth==77'
A frame of that filter takes one thread, so Mixtura is timed on one too.
"""

from functools import partial

import numpy as np
import vapoursynth

import mixtura as mx
from benchmarks.common import median_times, one_thread, print_table, unrestricted_blas, version
from benchmarks.denoising.data import clean_images, mean_psnr, noisy

SIGMA = 25 / 255


def bm3d(image, sigma, strength, step):
    """Both of its stages: hard thresholds, and then Wiener filters."""
    core, (height, width) = vapoursynth.core, image.shape
    blank = core.std.BlankClip(width=width, height=height, format=vapoursynth.GRAYS, length=1)

    def filled(n, f):
        frame = f.copy()
        np.asarray(frame[0])[:] = image
        return frame

    clip = core.std.ModifyFrame(blank, blank, filled)
    stage = partial(core.bm3dcpu.BM3D, clip, sigma=255 * sigma * strength, block_step=step)
    return np.array(stage(ref=stage()).get_frame(0)[0])


def tuned(step):
    """Its sigma is on a scale of its own, so it gets the best factor for the tuning pictures."""
    images = {n: image[128:384, 128:384] for n, image in clean_images("open/tune", 7).items()}
    trials = [partial(bm3d, strength=factor, step=step) for factor in np.arange(0.5, 2.05, 0.1)]
    return max(trials, key=lambda trial: mean_psnr(trial, images, SIGMA))


def rows():
    name = f"`vapoursynth-bm3dcpu` {version('vapoursynth-bm3dcpu')}"
    methods = {"Mixtura `balanced`": mx.denoise, name: tuned(8), "With `block_step=4`": tuned(4)}
    images = clean_images("bsd68")
    first = noisy(0, images[0], SIGMA)
    seconds = median_times({name: partial(run, first, SIGMA) for name, run in methods.items()}, 9)
    for name, run in methods.items():
        yield name, f"{mean_psnr(run, images, SIGMA):.2f}", f"{1e3 * seconds[name]:.0f}"


if __name__ == "__main__":
    unrestricted_blas()
    one_thread()
    print_table(["Method", "BSD68, dB", "ms, on one thread"], rows())
