"""Tabulate and plot the one-epoch runs that benchmarks.attention.mnist wrote for the variants.

python -m benchmarks.attention.variants runs curves.png
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.attention.mnist import VARIANTS
from benchmarks.common import print_table

PANELS = {
    "bound": "training loss, -log mean(w)",
    "validation_error": "validation error",
    "effective_sample_size": "effective sample size, of 5",
}


def curve(runs, name):
    """The mean over the seeds, at each check."""
    return np.mean([[record[name] for record in run["history"]] for run in runs], axis=0)


def row(variant, runs):
    errors = [100 * run["test_error"] for run in runs]
    return [
        f"`{variant}`",
        f"{np.mean(errors):.2f}%",
        ", ".join(f"{error:.2f}" for error in errors),
        f"{100 * curve(runs, 'validation_error')[1]:.1f}%",
        f"{curve(runs, 'effective_sample_size')[-1]:.2f}",
        f"{np.mean([run['training_seconds'] for run in runs]):.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("picture", type=Path)
    given = parser.parse_args()
    results = {
        variant: [json.loads(file.read_text()) for file in files]
        for variant in [*VARIANTS, "random"]
        if (files := sorted(given.runs.glob(f"scaled-{variant}-1-*.json")))
    }
    header = [
        "variant",
        "test error",
        "by seed",
        "validation error at the second check",
        "ESS",
        "seconds",
    ]
    print_table(header, (row(variant, runs) for variant, runs in results.items()))

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        for variant, runs in results.items():
            style = ":" if variant == "random" else "--" if variant.startswith("var") else "-"
            axes.plot(curve(runs, "step"), np.abs(curve(runs, name)), style, label=variant)
        axes.set(title=title, xlabel="steps of 64 images")
        axes.set_yscale("linear" if name == "effective_sample_size" else "log")
        axes.grid(which="both", alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(given.picture, dpi=85)


if __name__ == "__main__":
    main()
