"""The Karklin-Lewicki prior's network against MAP inference: denoising PSNR and time.

    PRIOR [--images N] [--side PIXELS] [--preset NAME] [--tune | --count]

If the file PRIOR is not there, it is learned from `train400` first. With --tune, MAP's rounds
and steps are compared on crops of `open/tune` instead. With --count, the multiply-adds of each
kind of inference are counted, which does not depend on how either is implemented.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import mixtura as mx
from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.restoration.damage import files, load, psnr
from mixtura.imaging.priors import karklin_lewicki_model, karklin_lewicki_step

SIGMA = 25 / 255
EFFORTS = (3, 5), (3, 100), (4, 3), (4, 5), (4, 10), (5, 2), (5, 3), (5, 10), (6, 2), (6, 3)
#: The quickest effort within 0.05 dB of the best that --tune finds.
TUNED = 5, 3


def centre(image, side):
    top, left = (np.array(image.shape) - side) // 2
    return image[top : top + side, left : left + side]


def damaged(clean):
    return [x + SIGMA * np.random.default_rng(i).normal(size=x.shape) for i, x in enumerate(clean)]


def with_effort(effort, noisy, **options):
    """Denoise by MAP with so many rounds, and steps in each."""
    with mock.patch.multiple(karklin_lewicki_step, _ROUNDS=effort[0], _ITERATIONS=effort[1]):
        return mx.denoise(noisy, SIGMA, **options)


def tuning_rows(prior, preset):
    clean = [centre(np.atleast_3d(load(path)).mean(2), 48) for path in files("open/tune")[::2]]
    for effort in EFFORTS:
        began = time.process_time()
        found = [with_effort(effort, y, preset=preset, prior=prior) for y in damaged(clean)]
        score = np.mean(list(map(psnr, clean, found)))
        yield *effort, f"{score:.2f}", f"{time.process_time() - began:.1f}"


def multiply_adds(prior):
    """To infer one patch's code: the matrix products alone, without the Wiener filters."""
    step = prior._step
    (units, features), d = step.model.weights.shape, len(step.scales)
    lanczos = karklin_lewicki_model._STEPS
    # One likelihood with its gradient: the gains, the Lanczos steps, and back to the code.
    evaluation = 2 * units * features + lanczos * 2 * d * features + lanczos**2 * features
    network = sum(w.size for w in step.weights.values() if w.ndim == 2)
    default = karklin_lewicki_step._ROUNDS, karklin_lewicki_step._ITERATIONS
    counts = {
        name: rounds * (1 + steps) * evaluation
        for name, (rounds, steps) in {"MAP": default, "tuned MAP": TUNED}.items()
    }
    for name, count in (counts | {"network": network}).items():
        yield name, f"{count:,}", f"{count / network:.0f}"


def main(args):
    if not Path(args.prior).exists():
        began = time.process_time()
        mx.KarklinLewickiPrior.learn(files("train400")).save(args.prior)
        print(f"Learned in {time.process_time() - began:.0f} core-seconds")
    prior = mx.load(args.prior)
    if args.count:
        print_table(["Inference", "Multiply-adds", "Times the network's"], multiply_adds(prior))
        return
    if args.tune:
        rows = tuning_rows(prior.with_inference("map"), args.preset)
        print_table(["Rounds", "Steps in each", "PSNR (dB)", "Core-seconds"], rows)
        return
    clean = [centre(load(path), args.side) for path in files("set12")[: args.images]]
    noisy = damaged(clean)
    priors = {"MAP": prior.with_inference("map"), "network": prior, "bundled mixture": None}
    denoisers = {
        name: partial(mx.denoise, sigma=SIGMA, preset=args.preset, prior=chosen)
        for name, chosen in priors.items()
    }
    denoisers["tuned MAP"] = partial(with_effort, TUNED, preset=args.preset, prior=priors["MAP"])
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
    unrestricted_blas()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("prior")
    parser.add_argument("--images", type=int, default=7, help="the first of Set12")
    parser.add_argument("--side", type=int, default=256, help="of the central crop")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--count", action="store_true")
    main(parser.parse_args())
