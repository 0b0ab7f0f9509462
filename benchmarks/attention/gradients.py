"""The wake-sleep claim: each estimator's error, gradient variance and effective sample size.

    python -m benchmarks.attention.gradients curves.png --record runs.jsonl

A small classifier trains for one epoch of the 100x100 task, with three seeds. Runs that are
already in the record are not repeated.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import mixtura as mx
from benchmarks.attention.digits import scaled, training_set
from benchmarks.attention.mnist import VARIANTS, VIEW
from benchmarks.common import print_table
from mixtura.attention.estimators import ESTIMATORS
from mixtura.attention.glimpse_network import NOISE_PER_GLIMPSE
from mixtura.attention.pictures import as_pictures
from mixtura.attention.sampling import random_noise

COMPARED = "var", "var+c", "ws", "ws+c", "ws+q", "ws+q+c"
CHECK_EVERY, BATCH, DRAWS, MANY = 100, 64, 8, 100
SMALL_MODEL = {"n_glimpses": 2, "hidden_size": 64, "n_rollouts": 4}
PANELS = {
    "validation_error": "validation error",
    "variance": "variance of the gradient",
    "effective_sample_size": "effective sample size, of 5",
}


class Probe:
    """Measures a network in training, on one batch of validation canvases."""

    def __init__(self, model, canvases, labels):
        self.model, self.rng, self.records = model, np.random.default_rng(0), []
        self.pictures = as_pictures(canvases[:BATCH])
        self.labels = torch.from_numpy(labels[:BATCH].astype(np.int64))

    def rollouts(self, count, proposed):
        shape = BATCH, count, self.model.n_glimpses, NOISE_PER_GLIMPSE
        noise = random_noise(self.rng, shape, torch.device("cpu"))
        found = self.model._network(self.pictures, noise, self.labels if proposed else None)
        return found.rollouts(self.labels)

    def variance(self, proposed):
        """Of the predictor's gradient, over draws of the glimpses, summed over its weights."""
        model, slopes = self.model, []
        weights = [w for n, w in model._network.named_parameters() if not n.startswith("proposal")]
        for _ in range(DRAWS):
            rollouts = self.rollouts(model.n_samples, proposed)
            surrogate = ESTIMATORS[model.method](rollouts, model.control_variates)
            slopes.append(torch.cat([g.flatten() for g in torch.autograd.grad(surrogate, weights)]))
        return float(torch.stack(slopes).var(0).sum())

    @torch.no_grad()
    def divergence(self, proposed):
        """KL(posterior || what the glimpses are drawn from), in nats, by importance sampling."""
        shares = self.rollouts(MANY, proposed).log_weights.softmax(1)
        return float(torch.xlogy(shares, shares * MANY).sum(1).mean())

    def __call__(self, stage, done, total):
        if stage == "training" and (done % CHECK_EVERY == 0 or done == total):
            record = {"variance": self.variance(True), "divergence": self.divergence(True)}
            if self.model.inference_network:  # The same weights, with the network switched off.
                record |= {"variance off": self.variance(False)}
                record |= {"divergence off": self.divergence(False)}
            self.records.append(record)


def run(variant, seed):
    digits, labels, validation = training_set("scaled")
    settings = SMALL_MODEL | VARIANTS[variant] | {"check_every": CHECK_EVERY, "view_size": VIEW}
    model = mx.AttentionClassifier(max_epochs=1, random_state=seed, **settings)
    probe = Probe(model, *validation)
    model.fit(digits, labels, validation_data=validation, transform=scaled, progress=probe)
    return [check | own for check, own in zip(model.history_, probe.records, strict=True)]


def curves(runs, name):
    """(seeds, checks)."""
    return np.array([[check.get(name, np.nan) for check in history] for history in runs])


def row(variant, runs):
    errors = 100 * curves(runs, "validation_error")
    means = "effective_sample_size", "variance", "variance off", "divergence", "divergence off"
    return [
        f"`{variant}`",
        f"{errors[:, 2].mean():.1f}%",
        ", ".join(f"{error:.1f}%" for error in errors[:, -1]),
        *(f"{curves(runs, name).mean():.2f}".replace("nan", "") for name in means),
    ]


def plot(results, picture):
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        for variant, runs in results.items():
            steps, values = curves(runs, "step")[0], curves(runs, name)
            style = "--" if variant.startswith("var") else "-"
            axes.plot(steps, values.mean(0), style, label=variant)
            axes.fill_between(steps, values.min(0), values.max(0), alpha=0.12)
        axes.set(title=title, xlabel="updates, of 64 images each")
        axes.set_yscale("linear" if name == "effective_sample_size" else "log")
        axes.grid(which="both", alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(picture, dpi=85)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--record", type=Path, required=True)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=COMPARED)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    with given.record.open("a+") as record:
        record.seek(0)
        known = {(variant, seed): history for variant, seed, history in map(json.loads, record)}
        for key in ((variant, seed) for seed in range(given.seeds) for variant in given.variants):
            if key not in known:
                known[key] = run(*key)
                print(json.dumps([*key, known[key]]), file=record, flush=True)
    results = {name: [known[name, seed] for seed in range(given.seeds)] for name in given.variants}
    header = ["Variant", "Error after 300 updates", "Last error, by seed", "Effective sample size"]
    header += ["Variance", "with q off", "Divergence", "with q off"]
    print_table(header, (row(*each) for each in results.items()))
    plot(results, given.picture)


if __name__ == "__main__":
    main()
