"""Deblurring with an estimated PSF: its squared error over that with the true one.

    python -m benchmarks.restoration.unknown_blur [--tuning]

The pictures are the first 32 of the deblurring task, or for tuning, open/tune under drawn shakes.
"""

import argparse
import sys
import time
import warnings

import numpy as np
from scipy import fft, ndimage

import mixtura as mx
from benchmarks.common import each, print_table
from benchmarks.restoration import damage
from mixtura.training.problems import shake

SIGMA, BORDER, MOST_SHIFT = 0.01, 20, 10


def cases(tuning):
    paths = damage.files("open/tune")[::2] if tuning else damage.files("bsd68")[:32]
    for index, path in enumerate(each(paths)):
        rng, scene = np.random.default_rng(index), damage.load(path, "L")
        if tuning:
            scene = damage.resized(scene, 0.75)
        psf = mx.Blur(shake(rng, rng.uniform(9, 25))).psf if tuning else damage.levin_kernel(index)
        yield psf, *damage.blurred(scene, psf, SIGMA, rng)


def shifted_error(clean, result):
    """The least mean squared error away from the border, over shifts by quarters of a pixel."""
    inner, result = np.s_[BORDER:-BORDER, BORDER:-BORDER], np.clip(result, 0, 1)
    overlap = fft.irfft2(
        fft.rfft2(np.pad(clean[inner] - clean[inner].mean(), BORDER)) * fft.rfft2(result).conj(),
        result.shape,
    )
    lags = np.arange(-MOST_SHIFT, MOST_SHIFT + 1)
    near = overlap[np.ix_(lags, lags)]
    shift = lags[list(np.unravel_index(near.argmax(), near.shape))]
    spline = ndimage.spline_filter(result)

    def error(by):
        moved = ndimage.shift(spline, by, prefilter=False)
        return np.mean((moved - clean)[inner] ** 2)

    for step in (0.5, 0.25):
        for axis in np.eye(2):
            shift = min((shift + way * step * axis for way in (0, -1, 1)), key=error)
    return error(shift)


def row(tuning):
    ratios, seconds, warned, spared = [], [], [], 0
    for psf, observed, clean in cases(tuning):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            start = time.perf_counter()
            result = mx.deblur(observed, "auto")
            seconds.append(time.perf_counter() - start)
        known = shifted_error(clean, mx.deblur(observed, psf, SIGMA))
        ratios.append(shifted_error(clean, result) / known)
        warned.append(bool(caught))
        print(f"{len(ratios)}: ratio {ratios[-1]:.2f} in {seconds[-1]:.1f} s", file=sys.stderr)
        spared += mx.estimate_blur(mx.GaussianNoise(SIGMA).sample(clean, 0)).size == 1
    good, warned = np.less(ratios, 3), np.array(warned)
    alarms = (f"{warned[which].sum()} of {which.sum()}" for which in (good, ~good))
    return (
        len(good),
        f"{good.mean():.0%}",
        f"{np.median(ratios):.2f}",
        *alarms,
        spared,
        f"{max(seconds):.1f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    header = "Pictures", "Ratio under 3", "Median ratio", "Warned, of those", "Of the rest"
    print_table(
        (*header, "Originals called sharp", "Most seconds"), [row(parser.parse_args().tuning)]
    )
