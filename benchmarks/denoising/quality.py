"""PSNR of each preset, and of FFDNet, on the standard sets."""

import argparse
from functools import partial

import mixtura as mx
from benchmarks.common import each, peer_score, print_table, shown
from benchmarks.denoising.data import clean_images, mean_psnr
from benchmarks.denoising.networks import ffdnet

PRESETS = "fast", "balanced", "best"
#: For each set and sigma, the published figures of BM3D and of DnCNN, as DnCNN's authors give them.
PUBLISHED = {
    "bsd68": {15: (31.07, 31.73), 25: (28.57, 29.23), 50: (25.62, 26.23)},
    "set12": {25: (29.97, 30.44)},
    "urban20": {25: ("", "")},
    "cbsd68": {25: (30.71, 31.24)},
}


def row(name, sigma, presets):
    score = partial(mean_psnr, images=clean_images(name), sigma=sigma / 255)
    ours = [score(partial(mx.denoise, preset=preset)) for preset in presets]
    theirs = peer_score("onnxruntime", f"FFDNet on {name} at {sigma}", partial(score, ffdnet))
    return f"`{name}`", sigma, *(shown(x, ".2f") for x in (*ours, theirs)), *PUBLISHED[name][sigma]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    options = parser.parse_args()
    cases = [(name, sigma) for name in options.sets for sigma in each(PUBLISHED[name])]
    header = ["Set", "Sigma", *(f"`{name}`" for name in options.presets), "FFDNet", "BM3D", "DnCNN"]
    print_table(header, (row(*case, options.presets) for case in cases))
