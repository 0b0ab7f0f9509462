"""PSNR and time beside FFDNet, DnCNN, scikit-image, OpenCV and bm3d, at sigma 25."""

import argparse
from functools import cache, partial

import numpy as np

import mixtura as mx
from benchmarks.common import (
    ABSENT,
    TRIAL,
    median_times,
    peer_score,
    print_table,
    unrestricted_blas,
    version,
)
from benchmarks.denoising.data import clean_images, mean_psnr, noisy
from benchmarks.denoising.networks import dncnn, ffdnet, ffdnet_int8

SIGMA = 25 / 255
DEFAULT = "Mixtura `balanced`"
#: Scoring these takes minutes, so they are only timed. The figures are those of DnCNN's authors.
PUBLISHED = {"`bm3d`": 28.57, "DnCNN": 29.23}


def opencv(image, sigma, strength):
    import cv2

    pixels = np.round(np.clip(image, 0, 1) * 255).astype(np.uint8)
    return cv2.fastNlMeansDenoising(pixels, None, strength * sigma * 255) / 255


def non_local_means(image, sigma, strength):
    from skimage.restoration import denoise_nl_means

    return denoise_nl_means(image, 5, 6, strength * sigma, sigma=sigma)


def total_variation(image, sigma, strength):
    from skimage.restoration import denoise_tv_chambolle

    return denoise_tv_chambolle(image, weight=strength * sigma)


def slow_bm3d(image, sigma):
    import bm3d

    return bm3d.bm3d(image, sigma)


@cache
def best_strength(method):
    """The strength that serves some of the tuning pictures best."""
    images = {n: image[128:384, 128:384] for n, image in clean_images("open/tune", 7).items()}
    strengths = 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2
    return max(strengths, key=lambda s: mean_psnr(partial(method, strength=s), images, SIGMA))


def tuned(method):
    return lambda image, sigma: method(image, sigma, best_strength(method))


OURS = {f"Mixtura `{p}`": partial(mx.denoise, preset=p) for p in ("fast", "balanced", "best")}
BLIND = {"Mixtura, with no flags": lambda image, _: mx.denoise(image)}
#: Each peer's package and its call.
COLOUR_PEERS = {"FFDNet": ("onnxruntime", ffdnet)}
GREY_PEERS = COLOUR_PEERS | {
    "FFDNet, 8-bit integers": ("onnxruntime", ffdnet_int8),
    "DnCNN": ("onnxruntime", dncnn),
    "`bm3d`": ("bm3d", slow_bm3d),
    "scikit-image non-local means": ("scikit-image", tuned(non_local_means)),
    "scikit-image total variation": ("scikit-image", tuned(total_variation)),
    "OpenCV non-local means": ("opencv-python-headless", tuned(opencv)),
}


def compare(folder, peers):
    """Print a set's table, and return each method's PSNR and its seconds on the first image."""
    images = clean_images(folder)
    score = partial(mean_psnr, images=images, sigma=SIGMA)
    methods = OURS | BLIND
    scores = {name: score(run) for name, run in methods.items()}
    for name, (package, run) in peers.items():
        if version(package):
            methods[name] = run
            key = f"{name} on {folder} at 25"
            scores[name] = PUBLISHED.get(name) or peer_score(package, key, partial(score, run))
    first = noisy(0, images[0], SIGMA)
    seconds = median_times({name: partial(run, first, SIGMA) for name, run in methods.items()}, 5)

    def row(name):
        if name not in methods:
            return name, ABSENT, "", ""
        quality = f"{scores[name]:.2f}" + ", published" * (name in PUBLISHED)
        return (
            name,
            quality,
            f"{1e3 * seconds[name]:,.0f}",
            f"{seconds[name] / seconds[DEFAULT]:.2f}",
        )

    print_table([f"`{folder}`", "dB", "ms", "Time / `balanced`"], map(row, OURS | BLIND | peers))
    return scores, seconds


def plot(path, scores, seconds):
    from matplotlib.figure import Figure

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    ours = list(OURS)
    axes.plot([seconds[name] for name in ours], [scores[name] for name in ours], color="C0")
    for name, score in scores.items():
        if name in BLIND:  # The others are all told the noise.
            continue
        axes.plot(seconds[name], score, "o", color="C0" if name in ours else "0.4")
        # Ours lie close together, so their names go above them.
        offset, align = ((0, 7), "center") if name in ours else ((6, -9), "left")
        label = name if name == ours[0] else name.removeprefix("Mixtura ")
        where = seconds[name], score
        axes.annotate(
            label.replace("`", ""), where, offset, textcoords="offset points", ha=align, size=8
        )
    axes.set(xscale="log", xlabel="seconds for a 481x321 image", ylabel="PSNR (dB), sigma 25")
    axes.margins(0.15, 0.1)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", help="a picture of the grey figures to write")
    options = parser.parse_args()
    unrestricted_blas()
    grey = compare("bsd68", GREY_PEERS)
    compare("cbsd68", COLOUR_PEERS)
    if options.plot and not TRIAL:
        plot(options.plot, *grey)


if __name__ == "__main__":
    main()
