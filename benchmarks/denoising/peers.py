"""PSNR and time beside FFDNet, DnCNN, scikit-image, OpenCV and, if it is installed, bm3d."""

import argparse
from functools import partial
from importlib.util import find_spec

import cv2
import numpy as np
from skimage import restoration

import mixtura as mx
from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.denoising.data import clean_images, mean_psnr, noisy
from benchmarks.denoising.networks import dncnn, ffdnet, ffdnet_int8

SIGMA = 25 / 255
# On BSD68, as the authors of DnCNN give them.
PUBLISHED = {"bm3d": 28.57, "DnCNN": 29.23}


def opencv(image, sigma, strength):
    pixels = np.round(np.clip(image, 0, 1) * 255).astype(np.uint8)
    return cv2.fastNlMeansDenoising(pixels, None, strength * sigma * 255) / 255


def non_local_means(image, sigma, strength):
    return restoration.denoise_nl_means(image, 5, 6, strength * sigma, sigma=sigma)


def total_variation(image, sigma, strength):
    return restoration.denoise_tv_chambolle(image, weight=strength * sigma)


def wavelets(image, sigma, strength):
    return restoration.denoise_wavelet(image, strength * sigma, "sym8")


def tuned(method):
    """The method at the strength that serves some of the tuning pictures best."""
    images = {n: image[128:384, 128:384] for n, image in clean_images("open/tune", 7).items()}
    trials = [partial(method, strength=s) for s in (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2)]
    return max(trials, key=lambda trial: mean_psnr(trial, images, SIGMA))


def contenders(colour):
    methods = {f"Mixtura {p}": partial(mx.denoise, preset=p) for p in ("fast", "balanced", "best")}
    methods["FFDNet"] = ffdnet
    if not colour:
        methods["FFDNet, 8-bit"] = ffdnet_int8
        methods["DnCNN"] = dncnn
        methods["OpenCV non-local means"] = tuned(opencv)
        methods["scikit-image non-local means"] = tuned(non_local_means)
        methods["scikit-image total variation"] = tuned(total_variation)
        methods["scikit-image wavelets"] = tuned(wavelets)
    if find_spec("bm3d"):
        import bm3d

        methods["bm3d"] = bm3d.bm3d_rgb if colour else bm3d.bm3d
    return methods


def plot(path, scores, seconds):
    from matplotlib.figure import Figure

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    ours = [name for name in scores if name.startswith("Mixtura")]
    axes.plot([seconds[name] for name in ours], [scores[name] for name in ours], color="C0")
    for name, score in scores.items():
        axes.plot(seconds[name], score, "o", color="C0" if name in ours else "0.4")
        # Ours lie close together, so their names go above them.
        offset, align = ((0, 7), "center") if name in ours else ((6, -9), "left")
        label = name if name == ours[0] else name.removeprefix("Mixtura ")
        where = seconds[name], score
        axes.annotate(label, where, offset, textcoords="offset points", ha=align, size=8)
    axes.set(xscale="log", xlabel="seconds for a 481x321 image", ylabel="PSNR (dB), sigma 25")
    axes.margins(0.15, 0.1)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="score every n-th image")
    parser.add_argument("--colour", action="store_true")
    parser.add_argument("--published", action="store_true", help="only time bm3d and DnCNN")
    parser.add_argument("--plot", help="a picture to write")
    options = parser.parse_args()
    if options.published and (options.colour or options.every > 1):
        parser.error("the published figures are for the whole of BSD68")
    unrestricted_blas()
    images = clean_images("cbsd68" if options.colour else "bsd68", options.every)
    methods, first = contenders(options.colour), noisy(0, images[0], SIGMA)
    given = PUBLISHED if options.published else {}
    scores = {
        name: given.get(name) or mean_psnr(run, images, SIGMA) for name, run in methods.items()
    }
    runs = {name: partial(run, first, SIGMA) for name, run in methods.items()}
    seconds = median_times(runs, 5)
    print_table(
        ["Method", f"dB, {len(images)} images", "ms", "Time / balanced"],
        [
            (
                name,
                f"{scores[name]:.2f}",
                f"{1e3 * t:.0f}",
                f"{t / seconds['Mixtura balanced']:.2f}",
            )
            for name, t in seconds.items()
        ],
    )
    if options.plot:
        plot(options.plot, scores, seconds)


if __name__ == "__main__":
    main()
