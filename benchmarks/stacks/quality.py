"""Volumes and videos at sigma 25: against frame by frame, and with --bm4d against that package.

With --colour, colour clips on one thread, with sigma given and with no flags.
With --memory N H W, the command's peak memory on a 16-bit TIFF of that shape.
Beside the benchmark group it needs: pip install --no-deps av nibabel nilearn scikit-video
"""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

import mixtura as mx
from benchmarks import common
from benchmarks.stacks import data as stack_data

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


def psnr(result, clean):
    return -10 * np.log10(np.mean((result.clip(0, 1) - clean) ** 2))


def compare(clean, ways, repeats):
    """Each way's PSNR over the whole stack, and its median time."""
    noisy = clean + SIGMA * np.random.default_rng(0).standard_normal(clean.shape)
    scores = {}

    def scored(name):
        scores[name] = psnr(ways[name](noisy), clean)

    for way in ways.values():
        way(noisy[:12, :32, :32])
    runs = {name: partial(scored, name) for name in ways}
    times = common.median_times(runs, repeats, warm_up=False)
    return [f"{name} {scores[name]:.2f} dB, {times[name]:.1f} s" for name in ways]


def colour_clips():
    """The PSNR, and the processor's seconds for a megapixel."""
    os.environ["OMP_NUM_THREADS"] = "1"
    for name, count in (("carphone_pristine", 60), ("bikes", 30), ("bigbuckbunny", 30)):
        clean = stack_data.clip(name, count, "RGB")
        noisy = clean + SIGMA * np.random.default_rng(0).standard_normal(clean.shape)
        mx.denoise(noisy[:3], stack="video")
        row = [name, "x".join(map(str, clean.shape[:3]))]
        for sigma in (SIGMA, None):
            start = time.process_time()
            result = mx.denoise(noisy, sigma, stack="video")
            seconds = (time.process_time() - start) * 1e6 / clean[..., 0].size
            row += [f"{psnr(result, clean):.2f}", f"{seconds:.2f}"]
        yield row


def memory(shape, kind):
    scene = np.tile(stack_data.filaments((16, 256, 256), 0), (1, shape[1] // 256, shape[2] // 256))
    rng = np.random.default_rng(0)
    frames = (rng.poisson(50 * scene[index % 16]).astype(np.uint16) for index in range(shape[0]))
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, name)) for name in ("in.tif", "out.tif")]
        tifffile.imwrite(files[0], frames, shape=shape, dtype=np.uint16, imagej=True)
        command = [sys.executable, "-m", "mixtura", "restore", *files, "--stack", kind]
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
        assert status == 0
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stacks", nargs="+", choices=STACKS, default=list(STACKS))
    parser.add_argument("--bm4d", action="store_true")
    parser.add_argument("--colour", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", type=int, nargs=3, metavar=("N", "H", "W"))
    parser.add_argument("--kinds", nargs="+", default=["volume", "video"], help="for --memory")
    options = parser.parse_args()
    common.unrestricted_blas()
    if options.colour:
        header = "Clip", "Shape", "Sigma given (dB)", "s/MP", "No flags (dB)", "s/MP"
        common.print_table(header, colour_clips())
        return
    if options.memory:
        for kind in options.kinds:
            memory((2, 256, 256), kind)  # So that the compiler is not measured.
            print(kind, options.memory, memory(tuple(options.memory), kind), flush=True)
        return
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
