"""The gates of the bundled grey prior, and classic EPLL, on BSD68 at sigma 25."""

import argparse
from functools import partial

import mixtura as mx
from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.denoising.data import clean_images, mean_psnr, noisy

SIGMA = 25 / 255


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["quality", "time"])
    parser.add_argument("--every", type=int, default=1, help="score every n-th image")
    options = parser.parse_args()
    prior, images = mx.PatchPrior.bundled("grey"), clean_images("bsd68", options.every)
    methods = {gate: partial(mx.denoise, prior=prior.with_gate(gate)) for gate in prior.gates}
    if options.measure == "quality":
        rows = ((name, f"{mean_psnr(run, images, SIGMA):.3f}") for name, run in methods.items())
        print_table(["Gate", f"dB, {len(images)} images"], rows)
        return
    methods["classic EPLL"] = partial(methods["exact"], preset="best")
    first = noisy(0, images[0], SIGMA)
    seconds = median_times({name: partial(run, first, SIGMA) for name, run in methods.items()})
    classic = seconds["classic EPLL"]
    rows = ((name, f"{1e3 * t:.0f}", f"{classic / t:.0f}") for name, t in seconds.items())
    print_table(["Gate", "ms", "Times faster than classic EPLL"], rows)


if __name__ == "__main__":
    unrestricted_blas()
    main()
