"""The Karklin-Lewicki prior's network against MAP inference: denoising PSNR and time.

    karklin_lewicki.py PRIOR [--images N] [--side PIXELS] [--preset NAME]

If the file PRIOR is not there, it is learned from `train400` first.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import median_times, print_table
from damage import files, load, psnr

import mixtura as mx

SIGMA = 25 / 255


def centre(image, side):
    top, left = (np.array(image.shape) - side) // 2
    return image[top : top + side, left : left + side]


def main(args):
    if not Path(args.prior).exists():
        began = time.process_time()
        mx.KarklinLewickiPrior.learn(files("train400")).save(args.prior)
        print(f"Learned in {time.process_time() - began:.0f} core-seconds")
    prior = mx.load(args.prior)
    clean = [centre(load(path), args.side) for path in files("set12")[: args.images]]
    noisy = [x + SIGMA * np.random.default_rng(i).normal(size=x.shape) for i, x in enumerate(clean)]
    priors = {"MAP": prior.with_inference("map"), "network": prior, "bundled mixture": None}
    denoisers = {
        name: partial(mx.denoise, sigma=SIGMA, preset=args.preset, prior=chosen)
        for name, chosen in priors.items()
    }
    times = median_times({name: partial(run, noisy[0]) for name, run in denoisers.items()})
    print_table(
        ["Prior", "PSNR (dB)", "Seconds an image", "Speed-up"],
        (
            [
                name,
                f"{np.mean([psnr(x, run(y)) for x, y in zip(clean, noisy, strict=True)]):.2f}",
                f"{times[name]:.3f}",
                f"{times['MAP'] / times[name]:.1f}",
            ]
            for name, run in denoisers.items()
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("prior")
    parser.add_argument("--images", type=int, default=5, help="the first of Set12")
    parser.add_argument("--side", type=int, default=64, help="of the central crop")
    parser.add_argument("--preset", default="fast")
    main(parser.parse_args())
