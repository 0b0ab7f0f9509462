"""Tune the solver's schedules on crops of open/tune, which no prior is trained on.

    python -m benchmarks.restoration.tune_schedules deblur inpaint upscale demosaic general jpeg

It climbs from the present values, one field at a time, and prints each improvement.
"""

import argparse
import dataclasses
from functools import partial

import numpy as np

import mixtura as mx
from benchmarks.restoration import damage
from mixtura.imaging.solver.terms import jpeg as jpeg_term
from mixtura.imaging.solver.terms import noise as noise_term
from mixtura.imaging.solver.terms.operator import SCHEDULES, THOROUGH

# These fields are shares, and move by steps; the others move by factors.
SHARES = {"carry": 0.15, "momentum": 0.15, "slack": 0.15}
FIXED = ("turns", "least_sigma", "sketches", "closing")


def crops(count, side, mode):
    """From each picture, the most detailed of a few squares: that is where the error lies."""
    for index, path in enumerate(damage.files("open/tune")[1::3][:count]):
        image, rng = damage.load(path, mode), np.random.default_rng(index)
        corners = rng.integers(np.subtract(image.shape[:2], side), size=(5, 2))
        squares = (image[top : top + side, left : left + side] for top, left in corners)
        yield index, max(squares, key=lambda square: abs(np.diff(square, axis=0)).mean()), rng


def deblur():
    for index, scene, rng in crops(12, 144, "L"):
        psf, sigma = damage.levin_kernel(index), 0.01
        if index >= 8:
            psf = (mx.Blur.gaussian(1.5), mx.Blur.disc(3), mx.Blur(psf), mx.Blur(psf))[
                index - 8
            ].psf
            sigma = 0.03 if index % 2 else 0.003
        observed, clean = damage.blurred(scene, psf, sigma, rng)
        yield clean, partial(mx.deblur, observed, psf, sigma)


def inpaint():
    for index, scene, rng in crops(14, 96, "L"):
        holes = rng.random(scene.shape) < (0.8 if index == 9 else 0.5)
        noise = mx.GaussianNoise(0 if index < 10 else (0.02, 0.08)[index % 2])
        yield scene, partial(mx.inpaint, noise.sample(scene, rng), holes, noise)


def upscale():
    for index, scene, rng in crops(10, 96, "L"):
        factor, noise = 3 if index == 7 else 2, mx.GaussianNoise(0 if index < 8 else 0.03)
        small = noise.sample(damage.resized(scene, 1 / factor), rng)
        yield scene, partial(mx.upscale, small, factor, noise)


def demosaic():
    for index, scene, rng in crops(11, 80, "RGB"):
        # Halving gives half of them the full-resolution colour that JPEG files lack.
        scene = damage.resized(scene, 0.5) if index % 2 else scene
        noise = mx.GaussianNoise(0 if index < 8 else 0.02 * (index - 7))
        raw = noise.sample(mx.Bayer("RGGB").apply(scene), rng)
        yield scene, partial(mx.demosaic, raw, "RGGB", noise)


def general():
    for index, scene, rng in crops(8, 112, "L"):
        if index < 6:
            blur = mx.Blur(damage.levin_kernel(index))
            operator = mx.Mask(rng.random(blur.crop(scene).shape) < 0.3) @ blur
        else:
            blur = mx.Blur.gaussian(0.9)
            operator = mx.Downsample(2) @ blur
        noise = mx.GaussianNoise((0.01, 0.003, 0.03)[index % 3])
        run = partial(mx.restore, noise.sample(operator.apply(scene), rng), operator, noise)
        yield blur.crop(scene), lambda blur=blur, run=run, **options: blur.crop(run(**options))


def jpeg():
    for index, scene, _ in crops(12, 192, "L"):
        # Halving removes the blocks of the photograph's own file.
        scene = damage.resized(scene, 0.5)
        data = damage.compressed(scene, (10, 10, 30, 10, 60, 90)[index % 6])
        yield scene, lambda data=data, **options: mx.dejpeg(data, **options) / 255


def coloured():
    for index, scene, rng in crops(12, 192, "RGB"):
        # A camera's own pictures are softer than these reduced ones.
        scene = damage.resized(scene, 2)
        noisy, clean = damage.camera_shot(scene, rng)
        if index >= 10:
            clean = scene.mean(axis=2)
            noisy = mx.CorrelatedNoise(0.05, mx.Blur.gaussian(index - 9.3).psf).sample(clean, rng)
        middle = np.s_[128:256, 128:256]
        yield clean[middle], partial(mx.denoise, noisy[middle], mx.estimate_noise(noisy))


def slot(task, best):
    """The dictionary and the key under which a task's schedule is kept."""
    if task == "jpeg":
        return vars(jpeg_term), "THOROUGH_JPEG" if best else "JPEG"
    if task == "coloured":
        return vars(noise_term), "COLOURED"
    return THOROUGH if best else SCHEDULES, "tuned deblur" if task == "deblur" else task


def tune(task, cases, sweeps, turns, preset):
    table, key = slot(task, preset == "best")

    def score(schedule):
        table[key] = schedule
        return np.mean([damage.psnr(clean, run(preset=preset)) for clean, run in cases])

    best = dataclasses.replace(table[key], turns=turns or table[key].turns)
    top = score(best)
    print(f"{task}: {top:.3f} dB at the start", flush=True)
    for sweep in range(sweeps):
        for name in dataclasses.asdict(best):
            if name in FIXED:
                continue
            for step in (0.7**sweep, -(0.7**sweep)):
                start = best
                while True:
                    value = getattr(best, name)
                    value = value + SHARES[name] * step if name in SHARES else value * 1.4**step
                    trial = dataclasses.replace(best, **{name: float(f"{value:.2g}")})
                    if value < 0 or not (found := score(trial)) > top + 0.002:
                        break
                    best, top = trial, found
                if best is not start:
                    break
        print(f"{task}: {top:.3f} dB with {best}", flush=True)


if __name__ == "__main__":
    tasks = {f.__name__: f for f in (deblur, inpaint, upscale, demosaic, general, jpeg, coloured)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--sweeps", type=int, default=3)
    parser.add_argument("--turns", type=int)
    parser.add_argument("--preset", choices=("balanced", "best"), default="balanced")
    options = parser.parse_args()
    for name in options.tasks:
        tune(name, list(tasks[name]()), options.sweeps, options.turns, options.preset)
