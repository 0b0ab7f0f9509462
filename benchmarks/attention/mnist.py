"""Train one attention classifier on an MNIST task, and print its test error.

    python -m benchmarks.attention.mnist scaled --epochs 2 --out runs

A run that is stopped, or that reaches --max-time, resumes when the command is repeated.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import mixtura as mx
from benchmarks.attention.digits import TASKS, held_out_set, mnist, training_set


def _variant(method, q=False, c=False, exploration=False):
    return {
        "method": method,
        "inference_network": q,
        "control_variates": c,
        "exploration": exploration,
    }


VARIANTS = {
    "var": _variant("variational"),
    "var+c": _variant("variational", c=True),
    "ws": _variant("wake-sleep"),
    "ws+c": _variant("wake-sleep", c=True),
    "ws+q": _variant("wake-sleep", q=True),
    "ws+q+c": _variant("wake-sleep", q=True, c=True),
    "var+c+explore": _variant("variational", c=True, exploration=True),
    "ws+q+c+explore": _variant("wake-sleep", q=True, c=True, exploration=True),
    "var+q+c": _variant("variational", q=True, c=True),
}

#: The protocol allows a coarse view of 14x14 on MNIST, and so no saliency map.
VIEW = 14


class RandomGlimpses(mx.AttentionClassifier):
    """The same reader, with a policy fixed at uniform locations and scales."""

    def _build(self):
        network = super()._build()
        for part in (network.survey, network.begin, network.upper, network.detail, network.act):
            for weight in part.requires_grad_(False).parameters():
                weight.zero_()
        return network


def train(task, variant, **options):
    if task == "translated":
        # What a user would do: one fixed array, and nothing but the defaults.
        digits, labels = mnist("train")
        canvases = TASKS[task](digits, np.random.default_rng(2))
        return mx.AttentionClassifier(**options).fit(canvases, labels)
    if variant == "random":
        model = RandomGlimpses(**VARIANTS["ws+c"], **options)
    else:
        model = mx.AttentionClassifier(**VARIANTS.get(variant, {}), **options)
    digits, labels, validation = training_set(task)
    return model.fit(digits, labels, validation_data=validation, transform=TASKS[task])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--variant", choices=["default", "random", *VARIANTS], default="default")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check-every", type=int)
    parser.add_argument("--rollouts", type=int, default=2)
    parser.add_argument("--max-time", type=float)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--score", action="store_true", help="only test the checkpoint")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args(arguments)
    given.out.mkdir(parents=True, exist_ok=True)
    stem = given.out / f"{given.task}-{given.variant}-{given.epochs}-{given.seed}"
    if given.score:
        model = mx.load(f"{stem}.checkpoint")
        print(f"test error {1 - model.score(*held_out_set(given.task)):.2%}", model.history_[-1])
        return
    start = time.process_time()
    model = train(
        given.task,
        given.variant,
        max_epochs=given.epochs,
        max_time=given.max_time,
        checkpoint=f"{stem}.checkpoint",
        device=given.device,
        random_state=given.seed,
        verbose=True,
        view_size=VIEW,
        check_every=given.check_every,
        n_rollouts=given.rollouts,
    )
    history = model.history_
    if given.max_time and not (history and history[-1]["epoch"] == given.epochs):
        return
    model.save(f"{stem}.mixtura")
    minutes = (time.process_time() - start) / 60
    error = 1 - model.score(*held_out_set(given.task))
    print(f"{stem.name}: test error {error:.2%}, after {minutes:.1f} core-minutes")


if __name__ == "__main__":
    main()
