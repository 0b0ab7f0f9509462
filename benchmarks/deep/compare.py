"""Held-out likelihood, size and training time of deep and flat mixtures.

    benchmarks.deep.compare DATA MODEL... [--rows N] [--test N] [--record FILE]
    benchmarks.deep.compare plot FILE PICTURE

DATA is bsds, tiny or a table's name. A MODEL is a number of components for a flat mixture, or
widths such as 32x4x4, which may be followed by parameters: 32x4x4,assignment=best,max_iter=20.
"""

import argparse
import json
import sys
import time
import warnings

import mixtura as mx
from benchmarks.common import print_table
from benchmarks.deep import data as deep_data

TABLE_FLOOR = 1e-3
ON_PATCHES = {"init_params": "scales", "validation_fraction": None}
TITLES = {"bsds": "BSDS300", "tiny": "Flickr8k at 32x32"}


def estimator(name, patches):
    widths, *settings = name.split(",")
    parameters = {"random_state": 0} | ({} if patches else {"reg_covar": TABLE_FLOOR})
    for key, value in (setting.split("=") for setting in settings):
        parameters[key] = int(value) if value.isdecimal() else value
    layers = tuple(map(int, widths.split("x")))
    if len(layers) == 1:
        return mx.GaussianMixture(layers[0], **parameters)
    return mx.DeepGaussianMixture(layers, **(ON_PATCHES if patches else {}) | parameters)


def measure(name, train, test, patches):
    model = estimator(name, patches)
    began = time.process_time()
    model.fit(train)
    seconds, deep = time.process_time() - began, isinstance(model, mx.DeepGaussianMixture)
    return {
        "model": name,
        "layers": len(model.layers) if deep else 1,
        "parameters": model.n_parameters_ if deep else model.mixture_.n_parameters,
        "nats": model.score(test),
        "passes": model.n_iter_,
        "seconds": seconds,
    }


def compare(args):
    patches = args.data in ("bsds", "tiny")
    if patches:
        images = deep_data.bsds if args.data == "bsds" else deep_data.tiny_images
        train = deep_data.training_patches(args.rows, images("train"))
        test = deep_data.held_out_patches(args.test, images("val"))
    else:
        train, test = deep_data.table(args.data)
    for name in args.models:
        result = measure(name, train[: args.rows], test, patches)
        if args.record:
            with open(args.record, "a") as file:
                print(json.dumps({"data": args.data} | result), file=file)
        figures = f"{result['parameters']:,} {result['nats']:.2f} {result['passes']}".split()
        yield [name, *figures, f"{result['seconds']:.0f}"]


def plot(record, picture):
    from matplotlib import ticker
    from matplotlib.figure import Figure

    with open(record) as file:
        results = sorted(map(json.loads, file), key=lambda result: result["parameters"])
    names = sorted({result["data"] for result in results})
    figure = Figure(figsize=(4.2 * len(names), 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for depth, label in enumerate(["flat", "2 layers", "3 layers"], 1):
            line = [r for r in results if (r["data"], r["layers"]) == (name, depth)]
            axes.semilogx(
                [r["parameters"] for r in line], [r["nats"] for r in line], "o-", label=label
            )
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.set(title=TITLES.get(name, name), xlabel="parameters", ylabel="held-out nats")
        axes.legend(frameon=False, loc="lower right")
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    if sys.argv[1:2] == ["plot"]:
        raise SystemExit(plot(*sys.argv[2:]))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rows", type=int, default=500_000, help="the most to train on")
    parser.add_argument("--test", type=int, default=1_000_000, help="test patches")
    parser.add_argument("--record", help="a file to append the results to, for plotting")
    warnings.simplefilter("ignore")
    header = ["Model", "Parameters", "Held-out nats", "Passes", "Core-seconds"]
    print_table(header, compare(parser.parse_args()))
