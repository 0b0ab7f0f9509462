"""What recycling the patch step's buffers saves, on a warm 481x321 picture."""

import argparse
import resource
import statistics
import subprocess
import sys
import time

import numpy as np

from benchmarks.common import print_table
from mixtura import _memory

VARIANTS = "both", "pool", "workspaces", "neither"
REPEATS = 21


def fresh_workspace(*shapes):
    return [_memory.aligned(shape, np.float32, np.empty) for shape in shapes]


def cost(task):
    """The median CPU time of a call, with the system's, and its mean page faults."""
    task()
    task()
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    seconds = []
    for _ in range(REPEATS):
        start = time.process_time()
        task()
        seconds.append(time.process_time() - start)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
    return f"{1e3 * statistics.median(seconds):.0f} ms, {faults // REPEATS:,} faults"


def measure(variant):
    if variant in ("workspaces", "neither"):
        _memory._SPARE.clear()
    if variant in ("pool", "neither"):
        _memory.workspace = fresh_workspace
    import mixtura as mx  # Only now, since the solver binds `workspace` by name.

    noisy = np.random.default_rng(0).normal(np.tri(321, 481), 0.1)
    print(cost(lambda: mx.denoise(noisy, 0.1)))
    print(cost(lambda: mx.deblur(noisy, "gaussian:1.5", 0.1)))


def row(variant):
    """In a process of its own, because the allocator remembers what it has been asked for."""
    output = subprocess.check_output([sys.executable, "-m", __spec__.name, variant], text=True)
    return variant, *output.splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant", nargs="?", choices=VARIANTS)
    if variant := parser.parse_args().variant:
        measure(variant)
    else:
        print_table(["Recycled", "Denoising", "Deblurring"], map(row, VARIANTS))


if __name__ == "__main__":
    main()
