"""Denoising with nothing said about the noise.

grid [--every 4]  # against the true noise given, on CBSD68
clean             # how little clean pictures change
cameras           # real noise, through the command
faults            # what the methods for impulses and stripes add to the gate
time              # beside the same picture with a sigma given
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import mixtura as mx
from benchmarks.common import data_folder, each, median_times, print_table, unrestricted_blas
from benchmarks.restoration import damage
from mixtura.cli import main
from mixtura.imaging.cosine import cosine_basis
from mixtura.imaging.noise.compound import IrregularNoise


def kinds(colour):
    """Each kind's name, its noise on [0, 1], and whether it is then rounded to 8 bits."""
    for sigma in (3, 10, 25, 50):
        white = mx.GaussianNoise(sigma / 255)
        yield f"white, {sigma}", white, False
        yield f"clipped and rounded, {sigma}", mx.ClippedNoise(white, 0, 1), True
    for peak in (1, 20, 200):
        yield f"Poisson, peak {peak}", mx.PoissonGaussianNoise(1 / peak), False
    yield "Poisson, peak 50, and white, 5", mx.PoissonGaussianNoise(1 / 50, 5 / 255), False
    yield "smoothed, 15", mx.CorrelatedNoise(15 / 255, mx.Blur.gaussian(0.7).psf), False
    if colour:
        sources = np.sqrt([[[1 + 2 * 0.8, 1 - 0.8, 1 - 0.8]]])
        yield (
            "shared by channels, 15",
            mx.CorrelatedNoise(15 / 255, sources, cosine_basis(3).T),
            False,
        )
    yield "white, 10, and 1% impulses", mx.ImpulseNoise(mx.GaussianNoise(10 / 255), 0.01), False


def damaged(clean, noise, rounded, rng):
    if isinstance(noise, mx.ImpulseNoise):
        noisy, hit = noise.noise.sample(clean, rng), rng.random(clean.shape[:2]) < noise.share
        noisy[hit] = rng.integers(2, size=(hit.sum(), *[1] * (clean.ndim - 2)))
        return noisy
    noisy = noise.sample(clean, rng)
    return damage.to_bytes(noisy) / 255 if rounded else noisy


def grid(every):
    paths = each(list(enumerate(damage.files("cbsd68")))[::every])

    def lost(mode, noise, rounded):
        losses = []
        for index, path in paths:
            clean = damage.load(path, mode)
            noisy = damaged(clean, noise, rounded, np.random.default_rng(index))
            given, found = (damage.psnr(clean, mx.denoise(noisy, own)) for own in (noise, None))
            losses.append(given - found)
        return f"{np.mean(losses):+.2f}"

    grey = {name: lost("L", *kind) for name, *kind in kinds(colour=False)}
    for name, *kind in kinds(colour=True):
        yield name, grey.get(name, ""), lost("RGB", *kind)


def clean(every):
    for folder, mode in (
        ("open/tune", "RGB"),
        ("open/tune", "L"),
        ("cbsd68", "RGB"),
        ("bsd68", "L"),
    ):
        scores = []
        for path in each(damage.files(folder)[::every]):
            image = damage.to_bytes(damage.load(path, mode))
            scores.append(damage.psnr(image / 255, mx.denoise(image) / 255 + 1e-5))
        below = sum(score < 48 for score in scores)
        yield (
            f"`{folder}`, {'grey' if mode == 'L' else 'colour'}",
            len(scores),
            f"{np.median(scores):.1f}",
            f"{min(scores):.1f}",
            below,
        )


def cameras(every):
    for folder in each(["real/sidd", "real/confocal", "cc15", "polyu/crops", "polyu/whole"], 4):
        scores = []
        shots = [path for path in damage.files(folder) if path.stem.endswith("_real")]
        for path in each(shots[::every]):
            with tempfile.TemporaryDirectory() as scratch:
                main(["restore", str(path), str(result := Path(scratch) / "result.png")])
                mean = damage.load(path.with_name(path.name.replace("_real", "_mean")))
                scores.append([damage.psnr(mean, damage.load(own)) for own in (path, result)])
        before, after = np.mean(scores, axis=0)
        worse = sum(new < old for old, new in scores)
        yield f"`{folder}`", len(scores), f"{before:.2f}", f"{after:.2f}", worse


def faults(every):
    white = mx.GaussianNoise(10 / 255)
    noises = {
        "1% impulses": mx.ImpulseNoise(white, 0.01),
        "columns, 5": mx.StripedNoise(white, columns=5 / 255),
        "columns, 10": mx.StripedNoise(white, columns=10 / 255),
        "rows, 10": mx.StripedNoise(white, rows=10 / 255),
    }
    for name, noise in noises.items():
        scores = []
        for index, path in list(enumerate(damage.files("open/tune")))[::every]:
            clean = damage.load(path, "L")
            noisy = damaged(clean, noise, False, np.random.default_rng(index))
            told = None, IrregularNoise(white)
            scores.append([damage.psnr(clean, mx.denoise(noisy, own)) for own in told])
        yield name, *(f"{score:.2f}" for score in np.mean(scores, axis=0))


def time(_):
    shot = damage.to_bytes(damage.load(sorted((data_folder() / "cc15").glob("*_real.png"))[0]))
    pictures = {"`cc15`, 512x512": shot}
    for folder, mode in (("cbsd68", "RGB"), ("bsd68", "L")):
        clean = 255 * damage.load(damage.files(folder)[0], mode)
        pictures[f"`{folder}`, white noise"] = mx.GaussianNoise(10).sample(clean, 0)
    pictures["`bsd68`, coarse grain"] = mx.CorrelatedNoise(10, np.ones((2, 2))).sample(clean, 0)
    for name, picture in pictures.items():
        runs = {sigma: partial(mx.denoise, picture, sigma) for sigma in (None, 10)}
        blind, given = median_times(runs, 9).values()
        yield name, f"{1000 * blind:.0f}", f"{1000 * given:.0f}", f"{blind / given:.2f}"


TABLES = {
    grid: ("Noise", "Grey, dB lost", "Colour"),
    clean: ("Set", "Pictures", "Median dB from the input", "Least", "Under 48"),
    cameras: ("Set", "Pictures", "Shot, dB", "Result", "Made worse"),
    faults: ("With white noise of 10", "No flags, dB", "The blind gate alone"),
    time: ("Picture", "No flags, ms", "Sigma given", "Ratio"),
}

if __name__ == "__main__":
    unrestricted_blas()
    tables = {table.__name__: table for table in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--every", type=int, help="take every N-th image")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    table = tables[options.table]
    print_table(TABLES[table], table(options.every or (4 if table is grid else 1)))
