"""Quality and speed of every restoration task but Gaussian denoising.

Image i of a set takes its randomness from default_rng(i), whichever images are run.
"""

import argparse
import io
from functools import partial

import numpy as np
from scipy import ndimage

import mixtura as mx
from benchmarks.common import each, median_times, peer_score, print_table, shown, unrestricted_blas
from benchmarks.restoration import damage

# The best of 0.003, 0.01, 0.02, 0.03 and 0.1 on bsds500/test.
WIENER_BALANCE = 0.01

# Each task takes an image's path, its number and its generator, and returns the way to score a
# result, Mixtura's call, and its peer's call or None.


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
    return partial(damage.psnr, clean), ours, wiener


def deblur_jpeg(path, index, rng):
    psf = damage.levin_kernel(index)
    observed, clean = damage.blurred(damage.load(path), psf, 0.01, rng)
    decoded = damage.load(io.BytesIO(damage.compressed(observed, 75)))
    return partial(damage.psnr, clean), partial(mx.deblur, decoded, psf), None


def deblur_camera(path, index, rng):
    """Grain that neighbours share, rounded to 8 bits. The noise is left to be found."""
    blur, clean = mx.Blur(damage.levin_kernel(index)), damage.load(path)
    grain = ndimage.gaussian_filter(rng.normal(size=blur.apply(clean).shape), (0.8, 0.8, 0))
    observed = damage.to_bytes(blur.apply(clean) + 2.5 / 255 * grain / grain.std())

    def score(result):
        return damage.psnr(blur.crop(clean), result / 255)

    return score, partial(mx.deblur, observed, blur), None


def inpaint(path, index, rng):
    clean = damage.load(path)
    holes = rng.random(clean.shape) < 0.5
    observed = np.where(holes, 0, clean)

    def biharmonic():
        from skimage.restoration import inpaint_biharmonic

        return inpaint_biharmonic(observed, holes)

    ours = partial(mx.inpaint, observed, holes)
    return partial(damage.psnr, clean), ours, biharmonic


def combined(path, index, rng):
    psf = damage.levin_kernel(index)
    observed, clean = damage.blurred(damage.load(path), psf, 0.01, rng)
    blur, mask = mx.Blur(psf), mx.Mask(rng.random(observed.shape) < 0.3)
    observed = mask.apply(observed)

    def ours(**options):
        return blur.crop(mx.restore(observed, mask @ blur, 0.01, **options))

    return partial(damage.psnr, clean), ours, None


def upscale(factor, path, index, rng):
    clean = damage.load(path, "RGB")
    clean = clean[: clean.shape[0] // factor * factor, : clean.shape[1] // factor * factor]
    small, inner = damage.resized(clean, 1 / factor), np.s_[factor:-factor, factor:-factor]

    def score(result):
        return damage.psnr(*(np.clip(x, 0, 1)[inner] @ damage.LUMA for x in (clean, result)))

    bicubic = partial(damage.resized, small, factor)
    return score, partial(mx.upscale, small, factor), bicubic


def jpeg(quality, path, index, rng, mode="L"):
    clean = damage.load(path, mode)
    data = damage.compressed(clean, quality)
    plain = partial(damage.load, io.BytesIO(data))
    return partial(damage.psnr, clean), lambda **options: mx.dejpeg(data, **options) / 255, plain


def demosaic(path, index, rng):
    clean = damage.load(path)
    raw = mx.Bayer("RGGB").apply(clean)

    def opencv():
        import cv2

        return cv2.cvtColor(damage.to_bytes(raw), cv2.COLOR_BayerRGGB2RGB_VNG) / 255

    return partial(damage.psnr, clean), partial(mx.demosaic, raw, "RGGB"), opencv


def poisson(path, index, rng):
    clean, noise = damage.load(path), mx.PoissonGaussianNoise()
    counts = rng.poisson(20 * clean).astype(float)
    return partial(damage.psnr, clean), lambda **k: mx.denoise(counts, noise, **k) / 20, None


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


#: The package and the name of each task's peer.
PEERS = {
    "deblur": ("scikit-image", "scikit-image's Wiener filter, padded and tuned"),
    "inpaint": ("scikit-image", "scikit-image's biharmonic method"),
    **dict.fromkeys(["upscale", "upscale4"], ("pillow", "Bicubic")),
    **dict.fromkeys(["jpeg10", "jpeg30", "colour-jpeg30"], ("pillow", "Plain decoding")),
    "demosaic": ("opencv-python-headless", "OpenCV's best method, VNG"),
}


def cases(name, every):
    folder, task = TASKS[name]
    for index, path in each(list(enumerate(damage.files(folder)))[::every]):
        yield task(path, index, np.random.default_rng(index))


def beside(name, every):
    if name not in PEERS:
        return ""

    def mean_score():
        return np.mean([score(theirs()) for score, _, theirs in cases(name, every)])

    package, method = PEERS[name]
    return f"{method}: {shown(peer_score(package, f'{name}, {every}', mean_score), '.2f')}"


def row(name, every, preset):
    """The mean PSNR. Then the first image's time, and that over denoising one of its size."""
    scores = [score(ours(preset=preset)) for score, ours, _ in cases(name, every)]
    first = partial(next(cases(name, every))[1], preset=preset)
    noisy = mx.GaussianNoise(0.1).sample(first(), 0)
    task, plain = median_times({name: first, "": partial(mx.denoise, noisy, 0.1)}).values()
    times = f"{1e3 * task:,.0f}", f"{task / plain:.1f}"
    return f"`{name}`", len(scores), f"{np.mean(scores):.2f}", *times, beside(name, every)


if __name__ == "__main__":
    unrestricted_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--every", type=int, default=1, help="take every N-th image")
    parser.add_argument("--preset", default="balanced", choices=("fast", "balanced", "best"))
    options = parser.parse_args()
    header = "Task", "Pictures", f"`{options.preset}`, dB", "ms", "Times denoising", "Beside it"
    print_table(header, (row(name, options.every, options.preset) for name in options.tasks))
