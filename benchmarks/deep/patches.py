"""A deep mixture of BSDS300 patches: fit one, score a saved one, time its searches, draw from it.

    benchmarks.deep.patches fit MODEL --plan plain | small | large
    benchmarks.deep.patches score MODEL | search MODEL | samples MODEL --picture FILE

A fit never reads the test pictures. If interrupted, it resumes from the files beside MODEL.
"""

import argparse
import time
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.stats import multivariate_normal

import mixtura as mx
from benchmarks.common import median_times, print_table, unrestricted_blas
from benchmarks.deep import data as deep_data

#: Every twentieth training picture is held out, to choose when each stage stops.
HELD_OUT, HELD_OUT_PATCHES = 20, 20_000
#: The later layers, and for each stage the first layer's width, the passes and the first step.
GROWTH = [(32, 1, 0.5), (64, 1, 0.5), (128, 2, 0.5), (256, 3, 0.5)]
PLANS = {
    "plain": ((8, 8), [(40, 1, 0.5), (80, 2, 0.5), (160, 9, 0.5)]),
    "small": ((8, 4), GROWTH),
    "large": ((8, 8), [*GROWTH, (512, 5, 0.4), (1024, 9, 0.4), (2048, 12, 0.4), (4096, 13, 0.4)]),
}
#: The patches of a pass. Only the large plan sees new ones every time.
PATCHES = 500_000


class FreshPatches:
    """A stream that brings new patches on every pass, in whole batches."""

    def __init__(self, images, size, seed):
        self.images, self.size, self.rng = images, size, np.random.default_rng(seed)

    def __iter__(self):
        for _ in range(max(3, round(PATCHES / self.size))):
            yield deep_data.patches(self.images, self.size, self.rng)


def fit(args):
    (later, stages), images = PLANS[args.plan], deep_data.bsds("train")
    kept = [image for i, image in enumerate(images) if i % HELD_OUT]
    held = deep_data.patches(images[::HELD_OUT], HELD_OUT_PATCHES, np.random.default_rng(3))
    # The plain plan is the paper's model, whose nodes share nothing.
    symmetries = None if args.plan == "plain" else deep_data.symmetries()
    nodes_a_matrix = 1 if symmetries is None else len(symmetries)
    began = time.process_time()
    model = mx.DeepGaussianMixture(
        symmetries=symmetries,
        search="shortlist",
        m_step="stochastic",
        init_params="scales",
        path_weights="table",
        warm_start=True,
        random_state=0,
        verbose=1,
    )
    for stage, (width, passes, rate) in enumerate(stages):
        checkpoint = Path(f"{args.model}.{stage}.checkpoint")
        size = max(8192, 10 * 63 * width // nodes_a_matrix)
        done = mx.load(checkpoint).n_iter_ if checkpoint.exists() else 0
        X = FreshPatches(kept, size, seed=[2, stage, done])
        if args.plan != "large":
            X = deep_data.training_patches(PATCHES, kept)
        print(f"{width} nodes", flush=True)
        model.set_params(layers=(width, *later), max_iter=passes, batch_size=size)
        model.set_params(learning_rate=rate, checkpoint=checkpoint).fit(X, X_val=held)
    model.save(args.model)
    print(f"{(time.process_time() - began) / 60:.1f} core-minutes", flush=True)
    score(args)


def score(args):
    """The shortlist's bound on every test patch, and on the first few the exact sum too."""
    model, test = mx.load(args.model), deep_data.held_out_patches(args.test)
    train = deep_data.training_patches(500_000)
    gaussian = multivariate_normal(train.mean(axis=0), np.cov(train.T)).logpdf(test).mean()
    print(f"One Gaussian, which must score 96.7 +- 0.3: {gaussian:.2f}")
    began, scores = time.process_time(), model.lower_bound_samples(test)
    print(
        f"{model.layers}, {model.n_parameters_:,} parameters: at least {scores.mean():.3f} "
        f"+- {scores.std() / len(test) ** 0.5:.2f} nats on {len(test):,} patches, "
        f"in {time.process_time() - began:.0f} core-seconds",
        flush=True,
    )
    gaps = model.score_samples(test[: args.exact]) - scores[: args.exact]
    print(
        f"The exact sum is {gaps.mean():.3f} +- {gaps.std() / len(gaps) ** 0.5:.3f} higher, "
        f"on {len(gaps):,} patches"
    )


def search(args):
    model, test = mx.load(args.model), deep_data.held_out_patches(args.test)
    variants = {name: copy(model).set_params(search=name) for name in ("exact", "shortlist")}
    for n in (0, 1, 3):
        variants[f"ascent, {n} restarts"] = copy(model).set_params(search="ascent", n_restarts=n)
    found = {name: variant.predict(test) for name, variant in variants.items()}
    times = median_times({name: partial(v.predict, test) for name, v in variants.items()})
    density = model.score(test)
    print_table(
        [
            "Search",
            "Best path found",
            "Microseconds a patch",
            "Speed-up",
            "Gap of the bound (nats)",
        ],
        (
            [
                name,
                f"{np.mean(found[name] == found['exact']):.0%}",
                f"{times[name] / len(test) * 1e6:.0f}",
                f"{times['exact'] / times[name]:.1f}",
                "" if name == "exact" else f"{density - v.lower_bound_samples(test).mean():.2f}",
            ]
            for name, v in variants.items()
        ),
    )


def samples(args):
    """Test patches on the left and draws on the right, each sorted by contrast, at 3x contrast."""
    halves = []
    for rows in (deep_data.held_out_patches(256), mx.load(args.model).sample(256)[0]):
        squares = deep_data.squares(rows[np.argsort(rows.std(axis=1))])
        framed = np.pad(0.5 + 3 * squares, ((0, 0), (1, 0), (1, 0)), constant_values=1)
        halves.append(framed.reshape(16, 16, 9, 9).swapaxes(1, 2).reshape(144, 144))
    sheet = np.hstack([halves[0], np.ones((144, 8)), halves[1]]).clip(0, 1)
    Image.fromarray(np.uint8(255 * sheet).repeat(3, 0).repeat(3, 1)).save(args.picture)


if __name__ == "__main__":
    unrestricted_blas()
    actions = {action.__name__: action for action in (fit, score, search, samples)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=actions)
    parser.add_argument("model")
    parser.add_argument("--plan", choices=PLANS, default="small")
    parser.add_argument("--exact", type=int, default=20_000, help="patches to score exactly")
    parser.add_argument("--test", type=int, default=1_000_000, help="test patches")
    parser.add_argument("--picture", default="deep-samples.png")
    arguments = parser.parse_args()
    actions[arguments.action](arguments)
