"""Prediction time and error of attention and of the convolutional network, as images grow.

    python -m benchmarks.attention.cost runs/scaled-default-1-0.mixtura runs/convnet-1.pt

The larger images are the test canvases with each pixel repeated.
"""

import argparse
import copy
from functools import partial

import numpy as np
import torch

import mixtura as mx
from benchmarks.attention import convnet as attention_convnet
from benchmarks.attention.digits import held_out_set
from benchmarks.common import median_times, print_table, unrestricted_blas

#: How many images are timed at each magnification.
COUNTS = {1: 256, 3: 128, 10: 32}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("attention")
    parser.add_argument("convnet", nargs="?", help="without it, an untrained one is only timed")
    parser.add_argument("--only", choices=["times", "errors"])
    given = parser.parse_args()
    model, network = mx.load(given.attention), attention_convnet.convnet()
    if given.convnet:
        network.load_state_dict(torch.load(given.convnet, weights_only=True))
    contenders = {
        f"attention, {count} roll-outs": copy.copy(model).set_params(n_rollouts=count).predict
        for count in (1, 2, 8)
    }
    contenders["convolutional"] = partial(attention_convnet.predict, network)
    images, labels = held_out_set("scaled")
    if given.only != "times":
        trained = list(contenders.items())[: None if given.convnet else -1]
        rows = ([name, f"{np.mean(run(images) != labels):.2%}"] for name, run in trained)
        print_table(["model", "test error"], rows)
    if given.only != "errors":
        columns = []
        for factor, count in COUNTS.items():
            large = images[:count].repeat(factor, axis=1).repeat(factor, axis=2)
            times = median_times({name: partial(run, large) for name, run in contenders.items()})
            columns.append([f"{1000 * seconds / count:.3f}" for seconds in times.values()])
        header = [f"ms at {100 * factor}x{100 * factor}" for factor in COUNTS]
        print_table(["model", *header], zip(contenders, *columns, strict=True))


if __name__ == "__main__":
    unrestricted_blas()
    main()
