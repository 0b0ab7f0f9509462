"""Attention beside a convolutional network, on photographs with one small sign.

    accuracy TASK... --out runs     with the defaults
    proposal TASK --epochs 6        with and without the inference network
    cost TASK --out runs            then on scenes enlarged to 1,000 pixels

Each model trains on 2,000 scenes. Those of 1,000 pixels are drawn afresh at each step, and there
the convolutional network trains on scenes of 224 pixels with the same sign, which is far quicker.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import mixtura as mx
from benchmarks.attention import convnet as attention_convnet
from benchmarks.attention.scenes import TASKS
from benchmarks.common import median_times, print_table, unrestricted_blas

TRAIN, TEST = 2000, 400
LARGEST_HELD = 224
WIDE, TIMED = 1000, 32
CONVNET_WIDTHS = (16, 32, 64)
CONVNET_EPOCHS = 6


def fitted(model, scenes):
    if scenes.side <= LARGEST_HELD:
        return model.fit(*scenes.labelled(TRAIN, "train"))
    # An image of one pixel holds the label, from which the transform draws a scene.
    labels = np.arange(TRAIN, dtype=np.uint8) % 4
    return model.fit(
        labels[:, None, None],
        labels,
        transform=lambda stubs, rng: scenes.draw(np.ravel(stubs), rng),
    )


def convnet(scenes):
    return attention_convnet.convnet((1 if scenes.grey else 3, *CONVNET_WIDTHS), classes=4)


def fitted_convnet(scenes):
    images, labels = replace(scenes, side=min(scenes.side, LARGEST_HELD)).labelled(TRAIN, "train")
    torch.manual_seed(0)
    network = convnet(scenes)
    return attention_convnet.fit(network, images, labels, CONVNET_EPOCHS)


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), f"{time.process_time() - start:.0f}"


def accuracy(given):
    given.out.mkdir(parents=True, exist_ok=True)
    for task in given.tasks:
        scenes, stem = TASKS[task], given.out / f"signs-{task}"
        model = mx.AttentionClassifier(
            max_epochs=given.epochs, checkpoint=f"{stem}.checkpoint", random_state=0, verbose=True
        )
        model, seconds = timed(fitted, model, scenes)
        network, convnet_seconds = timed(fitted_convnet, scenes)
        model.save(f"{stem}.mixtura")
        images, labels = scenes.labelled(TEST, "test")
        theirs = np.mean(attention_convnet.predict(network, images) == labels)
        yield task, f"{model.score(images, labels):.1%}", seconds, f"{theirs:.1%}", convnet_seconds


def proposal(given):
    scenes = TASKS[given.tasks[0]]
    test = scenes.labelled(TEST, "test")
    variants = {
        "With the inference network": {},
        "Without it": {"inference_network": False},
    }
    for name, options in variants.items():
        model = partial(mx.AttentionClassifier, max_epochs=given.epochs, check_every=15, **options)
        models = [fitted(model(random_state=seed), scenes) for seed in range(3)]
        steps = (
            next((str(r["step"]) for r in each.history_ if r["validation_error"] <= 0.1), "never")
            for each in models
        )
        sizes = [each.history_[-1]["effective_sample_size"] for each in models]
        scores = (f"{each.score(*test):.1%}" for each in models)
        yield name, ", ".join(scores), ", ".join(steps), f"{np.mean(sizes):.1f}"


def cost(given):
    scenes, stem = TASKS[given.tasks[0]], given.out / f"signs-{given.tasks[0]}"
    images, labels = scenes.labelled(TEST // 2, "test")
    images = np.stack([Image.fromarray(image).resize((WIDE, WIDE)) for image in images])
    model = mx.load(f"{stem}.mixtura")
    # The time does not depend on the weights, so these two are not trained.
    wide = mx.AttentionClassifier(max_epochs=1).fit(images[:8], labels[:8])
    contenders = {
        f"Attention, view of {model.view_size_}": model.predict,
        f"Attention, view of {wide.view_size_}": wide.predict,
        "Convolutional": partial(attention_convnet.predict, convnet(scenes)),
    }
    times = median_times({name: partial(run, images[:TIMED]) for name, run in contenders.items()})
    scores = [f"{model.score(images, labels):.1%}", "", ""]
    for (name, seconds), score in zip(times.items(), scores, strict=True):
        yield (
            name,
            score,
            f"{1000 * seconds / TIMED:.2f}",
            f"{times['Convolutional'] / seconds:.1f}",
        )


TABLES = {
    "accuracy": (accuracy, ["Task", "Attention", "Core-seconds", "Convolutional", "Core-seconds"]),
    "proposal": (proposal, ["Wake-sleep", "Accuracy", "Steps to 90%", "Effective sample size"]),
    "cost": (cost, ["Model", "Accuracy", "ms an image", "Speed-up"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("tasks", choices=TASKS, nargs="+")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    arguments = parser.parse_args()
    unrestricted_blas()
    rows, header = TABLES[arguments.table]
    print_table(header, rows(arguments))
