"""Volumes and videos at sigma 25: against frame by frame, and with --bm4d against that package.

Beside the benchmark group it needs: pip install --no-deps av nibabel nilearn scikit-video
"""

import argparse
from functools import partial

import common
import numpy as np
import stack_data

import mixtura as mx

SIGMA = 25 / 255
STACKS = {
    "MNI152": ("volume", stack_data.brain),
    "filaments": ("volume", lambda: stack_data.filaments((96, 160, 160), 0)),
    "carphone": ("video", lambda: stack_data.clip("carphone_pristine", 120)),
    "bikes": ("video", lambda: stack_data.clip("bikes", 250)),
    "bigbuckbunny": ("video", lambda: stack_data.clip("bigbuckbunny", 132)),
    "pan": (
        "video",
        lambda: stack_data.pan(min((common.data_folder() / "bsds500" / "val").glob("*.jpg"))),
    ),
}


def compare(clean, ways, repeats):
    """Each way's PSNR over the whole stack, and its median time."""
    noisy = clean + SIGMA * np.random.default_rng(0).standard_normal(clean.shape)
    scores = {}

    def scored(name):
        result = ways[name](noisy)
        scores[name] = -10 * np.log10(np.mean((result.clip(0, 1) - clean) ** 2))

    for way in ways.values():
        way(noisy[:12, :32, :32])
    runs = {name: partial(scored, name) for name in ways}
    times = common.median_times(runs, repeats, warm_up=False)
    return [f"{name} {scores[name]:.2f} dB, {times[name]:.1f} s" for name in ways]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stacks", nargs="+", choices=STACKS, default=list(STACKS))
    parser.add_argument("--bm4d", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    common.unrestricted_blas()
    for name in options.stacks:
        kind, load = STACKS[name]
        denoise = partial(mx.denoise, sigma=SIGMA, channel_axis=None)
        ways = {way: partial(denoise, stack=way) for way in ("frames", kind)}
        if options.bm4d and kind == "volume":
            import bm4d

            ways["bm4d"] = partial(bm4d.bm4d, sigma_psd=SIGMA)
        clean = load()
        print(name, clean.shape, *compare(clean, ways, options.repeats), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
