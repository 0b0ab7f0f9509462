"""Plot the error against size and against time: ``benchmarks.coresets.curves OUT.png``."""

import sys
import time
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from benchmarks.coresets import data as protocol

SIZES = {"shuttle": (250, 1000, 4000, 16_000), "kdd99_http": (250, 1000, 4000, 16_000)}
FITS = {
    "uniform sample": protocol.on_uniform_sample,
    "coreset": protocol.on_coreset,
    "coreset + 1 pass": partial(protocol.on_coreset, passes=1),
}


def measured(fit, test, seeds):
    """The processor seconds and the held-out score of each seed's fit."""
    results = []
    for seed in seeds:
        began = time.process_time()
        model = fit(seed)
        results.append((time.process_time() - began, model.score(test)))
    return np.transpose(results)


def draw(name, by_size, by_time):
    train, test = protocol.split(name)
    protocol.on_coreset(train, 10, 100, 0, passes=1)  # Loads the kernels.
    seconds, scores = measured(lambda seed: protocol.model(10, seed).fit(train), test, range(5))
    best, sizes = scores.max(), SIZES[name]
    by_time.axvline(np.median(seconds), color="0.4", ls="--", label="full fit")
    print(name, "full fit", np.median(seconds), best)
    for label, fit in FITS.items():
        runs = [measured(partial(fit, train, 10, size), test, protocol.SEEDS) for size in sizes]
        seconds, scores = np.median(runs, 2).T
        errors = 100 * (best - scores) / abs(best)
        print(name, label, seconds.round(2), errors.round(1), flush=True)
        by_size.plot(sizes, errors, "o-", ms=4, label=label)
        by_time.plot(seconds, errors, "o-", ms=4, label=label)
    by_size.set(xscale="log", xlabel="rows kept", ylabel=f"{name}: error, %")
    by_size.set_yscale("symlog", linthresh=1)
    by_size.set_ylim(-1, 20_000)
    by_size.set_xticks(sizes, [f"{size:,}" for size in sizes])
    by_size.minorticks_off()
    by_size.yaxis.set_major_formatter("{x:g}")
    by_time.set(xlim=(0, None), xlabel="processor seconds to build and fit")


if __name__ == "__main__":
    figure = Figure(figsize=(8.5, 6), layout="constrained")
    grid = figure.subplots(len(SIZES), 2, sharey="row")
    for name, row in zip(SIZES, grid, strict=True):
        draw(name, *row)
    figure.legend(*grid[0, 1].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(sys.argv[1], dpi=100)
