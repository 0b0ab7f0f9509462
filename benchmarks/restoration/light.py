"""Deblurring photon counts, against Richardson and Lucy's steps: drawn scenes, and a real bead.

The noise is estimated. Richardson-Lucy is scikit-image's, on a padded picture so that its borders
do not count against it, and is also given the best of several numbers of steps.
"""

import warnings
from functools import partial

import numpy as np
import tifffile
from scipy import ndimage, signal
from skimage.restoration import richardson_lucy

import mixtura as mx
from benchmarks import common
from benchmarks.stacks import data as stack_data

SEED, SHAPE = 100, (48, 96, 96)  # The constants were tuned on seeds below 10.


def gaussian(*sigmas):
    psf = 1.0
    for sigma in sigmas:
        psf = np.multiply.outer(psf, signal.windows.gaussian(2 * round(3 * sigma) + 1, sigma))
    return psf / psf.sum()


def hourglass():
    """Like a widefield microscope's PSF, it has as much light in every slice."""
    z, y, x = np.ogrid[-8:9, -10:11, -10:11]
    spread = 1 + (z / 1.5) ** 2
    psf = np.exp(-(x**2 + y**2) / (2 * spread)) / spread
    return psf / psf.sum()


def stars():
    rng, sky = np.random.default_rng(SEED), np.zeros((256, 256))
    sky[tuple(rng.integers(256, size=(2, 500)))] = 10 ** rng.uniform(3, 6, 500)
    return 300 + ndimage.gaussian_filter(sky, 0.6)


def scenes():
    threads = stack_data.filaments(SHAPE, SEED, 0.9) - 0.1
    yield "500 stars on a sky of 300", stars(), gaussian(1.5, 1.5)
    yield "Filaments, confocal", 2 + 100 * threads, gaussian(2, 1, 1)
    yield "Filaments, widefield", 5 + 2000 * threads, hourglass()
    yield "Spots, widefield", 20 + 3000 * (stack_data.spots(SHAPE, SEED, 1.0) - 0.1), hourglass()
    yield "Tissue, confocal", 200 * stack_data.tissue(SHAPE, SEED), gaussian(2, 1, 1)


def observed(scene, psf):
    blurred = signal.fftconvolve(scene, psf, "valid").clip(0)
    counts = np.random.default_rng(0).poisson(blurred).astype(np.float32)
    return counts, scene[tuple(slice(side // 2, -(side // 2)) for side in psf.shape)]


def psnr(result, truth):
    return 10 * np.log10(np.ptp(truth) ** 2 / np.mean((result - truth) ** 2))


def stepped(counts, psf, truth):
    """Richardson and Lucy's PSNR after each of several numbers of steps."""
    padded = np.pad(counts, [(side, side) for side in psf.shape], "edge")
    inner = tuple(slice(side, -side) for side in psf.shape)
    return {
        steps: psnr(richardson_lucy(padded, psf, steps, clip=False)[inner], truth)
        for steps in common.each([30, 10, 100])
    }


def quality():
    for name, scene, psf in common.each(scenes(), 2):
        counts, truth = observed(scene, psf)
        ours = mx.deblur(counts, psf, channel_axis=None)
        theirs = common.peer_score("scikit-image", name, partial(stepped, counts, psf, truth))
        scores = psnr(counts, truth), psnr(ours, truth), theirs[30], max(theirs.values())
        yield name, *(f"{score:.1f}" for score in scores), f"{ours.min():.0f}"


def times():
    folder = common.data_folder() / "real" / "bead"
    bead = [tifffile.imread(folder / f"{name}.tif") for name in ("data", "kernel")]
    small = observed(100 * stack_data.filaments((76, 134, 134), SEED), gaussian(2, 1, 1))[0]
    volumes = ("Filaments", small, gaussian(2, 1, 1)), ("A real bead", *bead)
    for name, counts, psf in common.each(volumes):
        ways = {
            "ours": partial(mx.deblur, counts, psf, channel_axis=None),
            "theirs": partial(richardson_lucy, counts, psf / psf.sum(), 30, clip=False),
        }
        with warnings.catch_warnings(action="ignore"):  # The bead's PSF has a background.
            found = common.median_times(ways, 3)
        ratio = found["ours"] / found["theirs"]
        shapes = ("x".join(map(str, array.shape)) for array in (counts, psf))
        yield name, *shapes, f"{found['ours']:.1f}", f"{ratio:.1f}"


if __name__ == "__main__":
    common.unrestricted_blas()
    columns = "Scene", "Input", "Mixtura", "30 steps", "Best steps", "Mixtura's least value"
    common.print_table(columns, quality())
    common.print_table(("Volume", "Shape", "PSF", "Seconds", "Times 30 steps"), times())
