"""What a second core gives to the jobs on pictures, and how much of each job is serial.

The serial share is the time that either core stood idle, over the job's processor time. It counts
what is not shared out, waits for Python's lock, and uneven ends. Run it on an idle machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import mixtura as mx
from benchmarks import common
from benchmarks.stacks import data as stack_data

SIGMA = 15


def photographs(count):
    files = sorted((common.data_folder() / "open" / "tune").glob("*.jpg"))[:count]
    return [np.asarray(Image.open(file).convert("RGB")) for file in files]


def noisy(clean):
    values = clean + SIGMA * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    return values.round().clip(0, 255).astype(np.uint8)


def picture(height, width):
    """A mosaic of photographs."""
    rows, columns = -(-height // 512), -(-width // 512)
    pieces = np.resize(photographs(rows * columns), (rows, columns, 512, 512, 3))
    return noisy(np.hstack(np.hstack(pieces))[:height, :width])


def video(frames=32):
    return noisy(
        np.array([photographs(1)[0][t : t + 270, 2 * t :][:, :448] for t in range(frames)])
    )


def folder(scratch, count=32):
    inputs = Path(scratch, "in")
    inputs.mkdir()
    for index, clean in enumerate(photographs(count)):
        Image.fromarray(noisy(clean)).save(inputs / f"{index}.png")
    command = [sys.executable, "-m", "mixtura", "restore", inputs, Path(scratch, "out")]
    return partial(subprocess.run, [*command, "--overwrite"], check=True, capture_output=True)


JOBS = {
    "grey": lambda _: partial(mx.denoise, picture(1000, 1000)[..., 1].copy(), SIGMA),
    "colour": lambda _: partial(mx.denoise, picture(512, 768)),
    "large": lambda _: partial(mx.denoise, picture(2000, 3000)),
    "volume": lambda _: partial(
        mx.denoise,
        noisy(200 * stack_data.filaments((64, 160, 160), 0) + 20),
        SIGMA,
        channel_axis=None,
        stack="volume",
    ),
    "video": lambda _: partial(mx.denoise, video(), SIGMA, stack="video"),
    "folder": folder,
}


def timed(job, threads):
    """The seconds on the clock, and those of the processor."""
    os.environ["OMP_NUM_THREADS"] = str(threads)

    def clocks():
        system = os.times()
        used = time.process_time() + system.children_user + system.children_system
        return np.array([time.perf_counter(), used])

    start = clocks()
    job()
    return clocks() - start


def row(name, repeats, threads):
    with tempfile.TemporaryDirectory() as scratch:
        job = JOBS[name](scratch)
        seconds = timed(job, threads)[0]
        # Short jobs are repeated more, since the machine disturbs them more.
        turns = [(timed(job, 1), timed(job, threads)) for _ in range(repeats + int(1 / seconds))]
    one = statistics.median(alone[0] for alone, _ in turns)
    several = statistics.median(shared[0] for _, shared in turns)
    idle = statistics.median(threads * wall / used - 1 for _, (wall, used) in turns)
    serial = idle / (threads - 1)
    return f"`{name}`", f"{one:.3g} s", f"{several:.3g} s", f"{one / several:.2f}", f"{serial:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    common.unrestricted_blas()
    header = "Job", "One thread", f"{options.threads} threads", "Gain", "Serial share"
    common.print_table(
        header, (row(job, options.repeats, options.threads) for job in common.each(options.jobs))
    )


if __name__ == "__main__":
    main()
