"""What the benchmarks share: the data folder, peers, paired timing, and Markdown tables.

A benchmark prints only Markdown to standard output, since that becomes its part of the page.
"""

import math
import os
import statistics
import sys
import time
from importlib import metadata
from pathlib import Path

import joblib
from threadpoolctl import threadpool_limits

#: In a trial, each benchmark takes only its first few cases, to show that it runs.
TRIAL = "MIXTURA_TRIAL" in os.environ
ABSENT = "not installed"
_PEER_SCORES = joblib.Memory(Path(os.environ.get("MIXTURA_RUNS", "runs"), "peers"), verbose=0)


def data_folder():
    """The folder named by MIXTURA_DATA; docs/benchmarks.md describes its layout."""
    if "MIXTURA_DATA" not in os.environ:
        raise SystemExit("set MIXTURA_DATA to the folder of benchmark data")
    return Path(os.environ["MIXTURA_DATA"])


def each(cases, in_trial=1):
    """All the cases, or the first few in a trial."""
    return list(cases)[: in_trial if TRIAL else None]


def version(package):
    """An installed package's version, or None."""
    return next((found.version for found in metadata.distributions(name=package)), None)


def peer_score(package, name, compute):
    """A slow score of another library, or NaN without it. `name` tells it from all others.

    It does not depend on Mixtura, so it is kept on disk for that version of the library.
    """
    if not version(package):
        return math.nan
    if TRIAL:
        return compute()
    return _PEER_SCORES.cache(_computed, ignore=["compute"])(version(package), name, compute)


def _computed(version, name, compute):
    return compute()


def shown(figure, form):
    """A figure, or word that the peer behind it is missing."""
    return ABSENT if math.isnan(figure) else format(figure, form)


def unrestricted_blas():
    """Run the script again without any setting that holds BLAS to an older processor's kernels."""
    settings = [os.environ.pop(name, None) for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")]
    if any(settings):
        os.execv(sys.executable, sys.orig_argv)


def one_thread():
    """Hold Mixtura, and the libraries that are already loaded, to one thread from now on."""
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)


def median_times(contenders, repeats=3, warm_up=True, pause=0):
    """Median seconds of each named callable. They are warmed up, and then take turns."""
    repeats = 1 if TRIAL else repeats
    times = {name: [] for name in contenders}
    for _ in range(repeats + warm_up):
        for name, run in contenders.items():
            time.sleep(pause)
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[-repeats:]) for name, seconds in times.items()}


def print_table(header, rows):
    """Print a Markdown table, each row as soon as it is ready, and then a blank line."""
    print("| " + " | ".join(header) + " |\n|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
