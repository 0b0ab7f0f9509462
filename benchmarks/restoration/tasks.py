"""Quality and speed of every restoration task but Gaussian denoising.

    python -m benchmarks.restoration.tasks quality [TASK...] [--every N] [--methods NAME...]
    python -m benchmarks.restoration.tasks speed
    python -m benchmarks.restoration.tasks large [denoise|deblur] [--megapixels M...]

Image i of a set takes its randomness from default_rng(i), whichever images are run. A method is a
preset, a gate for the balanced preset, or "others" for the other libraries.
"""

import argparse
import io
import resource
import sys
import time
from collections import defaultdict
from functools import partial
from importlib.util import find_spec

import numpy as np
from PIL import Image
from scipy import ndimage

import mixtura as mx
from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.restoration import damage

PRESETS = ("fast", "balanced", "best")
GATES = ("noise-aware", "exact")
# The best of 0.003, 0.01, 0.02, 0.03 and 0.1 on bsds500/test.
WIENER_BALANCE = 0.01

# Each task takes an image's path, its number and its generator, and returns the way to score a
# result, Mixtura's call, and the other libraries' calls.


def deblur(path, index, rng):
    psf = damage.levin_kernel(index)
    observed, clean = damage.blurred(damage.load(path), psf, 0.01, rng)

    def wiener():
        from skimage.restoration import wiener

        side = 2 * len(psf)
        padded = np.pad(
            np.pad(observed, side // 2, "edge"), side // 2, "linear_ramp", end_values=0.5
        )
        return wiener(padded, psf, WIENER_BALANCE, clip=False)[side:-side, side:-side]

    ours = partial(mx.deblur, observed, psf, 0.01)
    return partial(damage.psnr, clean), ours, {"scikit-image's Wiener": wiener}


def deblur_jpeg(path, index, rng):
    psf = damage.levin_kernel(index)
    observed, clean = damage.blurred(damage.load(path), psf, 0.01, rng)
    decoded = damage.load(io.BytesIO(damage.compressed(observed, 75)))
    others = {"the noise's sigma given": partial(mx.deblur, decoded, psf, 0.01)}
    return partial(damage.psnr, clean), partial(mx.deblur, decoded, psf), others


def deblur_camera(path, index, rng):
    """Grain that neighbours share, rounded to 8 bits. The noise is left to be found."""
    blur, clean = mx.Blur(damage.levin_kernel(index)), damage.load(path)
    grain = ndimage.gaussian_filter(rng.normal(size=blur.apply(clean).shape), (0.8, 0.8, 0))
    observed = damage.to_bytes(blur.apply(clean) + 2.5 / 255 * grain / grain.std())

    def score(result):
        return damage.psnr(blur.crop(clean), result / 255)

    def by_hand():
        return max((mx.deblur(observed, blur, sigma) for sigma in (2, 2.8, 4, 5.6)), key=score)

    return score, partial(mx.deblur, observed, blur), {"the best of four sigmas": by_hand}


def inpaint(path, index, rng):
    clean = damage.load(path)
    holes = rng.random(clean.shape) < 0.5
    observed = np.where(holes, 0, clean)

    def biharmonic():
        from skimage.restoration import inpaint_biharmonic

        return inpaint_biharmonic(observed, holes)

    ours = partial(mx.inpaint, observed, holes)
    return partial(damage.psnr, clean), ours, {"scikit-image's biharmonic": biharmonic}


def combined(path, index, rng):
    psf = damage.levin_kernel(index)
    observed, clean = damage.blurred(damage.load(path), psf, 0.01, rng)
    blur, mask = mx.Blur(psf), mx.Mask(rng.random(observed.shape) < 0.3)
    observed = mask.apply(observed)

    def ours(**options):
        return blur.crop(mx.restore(observed, mask @ blur, 0.01, **options))

    def in_turn():
        return mx.deblur(mx.inpaint(observed, mask.missing), blur, 0.01)

    return partial(damage.psnr, clean), ours, {"inpaint, then deblur": in_turn}


def upscale(factor, path, index, rng):
    clean = damage.load(path, "RGB")
    clean = clean[: clean.shape[0] // factor * factor, : clean.shape[1] // factor * factor]
    small, inner = damage.resized(clean, 1 / factor), np.s_[factor:-factor, factor:-factor]

    def score(result):
        return damage.psnr(*(np.clip(x, 0, 1)[inner] @ damage.LUMA for x in (clean, result)))

    bicubic = {"bicubic": partial(damage.resized, small, factor)}
    return score, partial(mx.upscale, small, factor), bicubic


def jpeg(quality, path, index, rng, mode="L"):
    clean = damage.load(path, mode)
    data = damage.compressed(clean, quality)
    plain = {"plain decoding": lambda: np.asarray(Image.open(io.BytesIO(data))) / 255}
    return partial(damage.psnr, clean), lambda **options: mx.dejpeg(data, **options) / 255, plain


def demosaic(path, index, rng):
    clean = damage.load(path)
    raw = mx.Bayer("RGGB").apply(clean)

    def opencv(method):
        import cv2

        code = getattr(cv2, f"COLOR_BayerRGGB2RGB_{method}")
        return cv2.cvtColor(damage.to_bytes(raw), code) / 255

    others = {f"OpenCV's {method}": partial(opencv, method) for method in ("VNG", "EA")}
    return partial(damage.psnr, clean), partial(mx.demosaic, raw, "RGGB"), others


def poisson(path, index, rng):
    clean, noise = damage.load(path), mx.PoissonGaussianNoise()
    counts = rng.poisson(20 * clean).astype(float)

    def anscombe():
        import bm3d

        # The same transform and unbiased inverse as ours, on the [0, 1] that bm3d expects.
        stable = noise.stabilise(counts)
        low, span = stable.min(), np.ptp(stable)
        return noise.destabilise(bm3d.bm3d((stable - low) / span, 1 / span) * span + low) / 20

    others = {"bm3d with Anscombe": anscombe} if find_spec("bm3d") else {}
    return partial(damage.psnr, clean), lambda **k: mx.denoise(counts, noise, **k) / 20, others


TASKS = {
    "deblur": ("bsd68", deblur),
    "deblur-jpeg": ("bsd68", deblur_jpeg),
    "deblur-camera": ("cbsd68", deblur_camera),
    "inpaint": ("bsd68", inpaint),
    "combined": ("bsd68", combined),
    "upscale": ("set5", partial(upscale, 2)),
    "upscale4": ("set5", partial(upscale, 4)),
    "jpeg10": ("classic5", partial(jpeg, 10)),
    "jpeg30": ("classic5", partial(jpeg, 30)),
    "colour-jpeg30": ("set5", partial(jpeg, 30, mode="RGB")),
    "demosaic": ("cbsd68", demosaic),
    "poisson": ("bsd68", poisson),
}


def cases(name, every=1):
    folder, task = TASKS[name]
    paths = [path for path in damage.files(folder) if not path.stem.endswith("_mean")]
    for index in range(0, len(paths), every):
        yield task(paths[index], index, np.random.default_rng(index))


def quality(names, every, methods):
    for name in names:
        scores = defaultdict(list)
        colour = TASKS[name][0] in ("set5", "cbsd68", "cc15")
        for score, ours, others in cases(name, every):
            runs = {preset: partial(ours, preset=preset) for preset in PRESETS if preset in methods}
            for gate in filter(methods.__contains__, GATES):
                prior = mx.PatchPrior.bundled("colour" if colour else "grey").with_gate(gate)
                runs[f"{gate} gate"] = partial(ours, prior=prior)
            for method, run in (runs | others if "others" in methods else runs).items():
                scores[method].append(score(run()))
        for method, values in scores.items():
            yield name, len(values), method, f"{np.mean(values):.2f}"


def speed(names):
    """Each task on its set's first image, against denoising an image of the result's shape."""
    for name in names:
        _, ours, _ = next(cases(name))
        noisy = mx.GaussianNoise(0.1).sample(ours(), 0)
        times = median_times({"task": ours, "denoise": partial(mx.denoise, noisy, 0.1)})
        shape = " x ".join(map(str, noisy.shape))
        yield name, shape, f"{times['task']:.3f}", f"{times['task'] / times['denoise']:.1f}"


def large(task, sizes):
    """Restore 8-bit colour images of growing size. The peak is the whole process's."""
    clean = damage.load(damage.files("bsds500/test")[0])
    restore, sigma = mx.denoise, 0.1
    if task == "deblur":
        blur = mx.Blur(damage.levin_kernel(0))
        clean, restore, sigma = blur.apply(clean), partial(mx.deblur, psf=blur), 0.01
    noisy = damage.to_bytes(mx.GaussianNoise(sigma).sample(clean, 0))
    restore(noisy)
    for size in sizes:
        height = round((size * 1e6 / 1.5) ** 0.5)
        width = round(1.5 * height)
        growth = (0, height - noisy.shape[0]), (0, width - noisy.shape[1]), (0, 0)
        image = np.pad(noisy, growth, "symmetric")
        start = time.perf_counter()
        restore(image)
        seconds, megapixels = time.perf_counter() - start, height * width / 1e6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        yield (
            f"{megapixels:.1f}",
            f"{seconds:.1f}",
            f"{seconds / megapixels:.2f}",
            f"{megabytes:.0f}",
        )


if __name__ == "__main__":
    unrestricted_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("quality", "speed", "large"))
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--every", type=int, default=1, help="take every N-th image")
    parser.add_argument(
        "--methods", nargs="+", default=["balanced", "others"], choices=(*PRESETS, *GATES, "others")
    )
    parser.add_argument("--megapixels", nargs="+", type=float, default=[1.5, 6, 24])
    options = parser.parse_args()
    if options.table == "quality":
        rows = quality(options.tasks, options.every, options.methods)
        print_table(("Task", "Images", "Method", "PSNR (dB)"), rows)
    elif options.table == "speed":
        print_table(("Task", "Result", "Seconds", "Times denoising"), speed(options.tasks))
    else:
        rows = large("deblur" if options.tasks == ["deblur"] else "denoise", options.megapixels)
        print_table(("Megapixels", "Seconds", "Seconds a megapixel", "Peak MB"), rows)
