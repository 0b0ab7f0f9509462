"""Time and memory beyond the data for a whole fit of 10 iterations, as n and K grow (d = 8)."""

import time
import tracemalloc
import warnings

from benchmarks.common import print_table
from benchmarks.mixtures.data import blobs
from mixtura import GaussianMixture


def row(n, k):
    X = blobs(n, 8, k)[0]
    tracemalloc.start()
    start = time.process_time()
    GaussianMixture(k, max_iter=10, tol=0, random_state=0, n_jobs=1).fit(X)
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{n:,}", k, f"{X.nbytes / 1e6:.0f} MB", f"{peak / 1e6:.1f} MB", f"{seconds:.2f} s"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cases = [(10**6, 8), (10**7, 8), (10**6, 32), (10**7, 32)]
    row(10**5, 8)  # Loads the kernels.
    print_table(
        ["n", "K", "Data", "Peak beyond it", "Processor time"], (row(*case) for case in cases)
    )
