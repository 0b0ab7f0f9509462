"""What the benchmarks share: the data folder, paired timing, and Markdown tables."""

import os
import statistics
import sys
import time
from pathlib import Path


def data_folder():
    """The folder named by MIXTURA_DATA; docs/benchmarks.md describes its layout."""
    if "MIXTURA_DATA" not in os.environ:
        raise SystemExit("set MIXTURA_DATA to the folder of benchmark data")
    return Path(os.environ["MIXTURA_DATA"])


def unrestricted_blas():
    """Run the script again without any setting that holds BLAS to an older processor's kernels."""
    from threadpoolctl import threadpool_info

    settings = [os.environ.pop(name, None) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")]
    if any(settings):
        os.execv(sys.executable, sys.orig_argv)
    kernels = {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    print(f"BLAS kernels: {', '.join(map(str, kernels))}\n")


def median_times(contenders, repeats=3, warm_up=True):
    """Median seconds of each named callable. They are warmed up, and then take turns."""
    times = {name: [] for name in contenders}
    for _ in range(repeats + warm_up):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[-repeats:]) for name, seconds in times.items()}


def print_table(header, rows):
    """Print a Markdown table, each row as soon as it is ready."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
