"""A deep mixture of BSDS300 patches: fit one, score a saved one, time its searches, draw from it.

    deep_patches.py fit MODEL --layers 125 5 4 --mirror --passes 5
    deep_patches.py fit MODEL --layers 800 8 4 --fresh --mirror --passes 34 \\
        --patches 1500000 --batch-size 500000
    deep_patches.py score MODEL | search MODEL | samples MODEL --picture FILE

An interrupted fit resumes from MODEL.checkpoint.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from pathlib import Path

import deep_data
import numpy as np
from common import median_times, print_table
from PIL import Image
from scipy.stats import multivariate_normal

import mixtura as mx


class FreshPatches:
    """A stream that brings new patches on every pass, cut while the last ones are being fitted."""

    def __init__(self, count, size, mirror, seed):
        self.images, self.mirror = deep_data.bsds("train"), mirror
        self.size, self.batches = size, max(3, round(count / size))
        self.rng = np.random.default_rng(seed)

    def __iter__(self):
        cut = partial(deep_data.patches, self.images, self.size, self.rng, self.mirror)
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(cut)
            for _ in range(self.batches - 1):
                batch, ahead = ahead.result(), pool.submit(cut)
                yield batch
            yield ahead.result()


class Replanned(Exception):
    """Carries the number of passes that would fill the time."""


def pacing(model, deadline):
    """A progress callback that stops the fit if its passes would not end near the deadline."""
    times = []

    def check(stage, done, total):
        if stage.startswith("Passes"):
            times.append(time.perf_counter())
        if len(times) >= 3 and done < total:
            left = (deadline - times[-1]) / ((times[-1] - times[-3]) / 2)
            if abs(left - (total - done)) > 1 + 0.1 * left:
                raise Replanned(done + max(1, int(left)))

    return check


def fit(args):
    checkpoint = Path(f"{args.model}.checkpoint")
    model = mx.DeepGaussianMixture(
        args.layers,
        search=args.search,
        m_step="stochastic",
        init_params="scales",
        batch_size=args.batch_size,
        max_iter=args.passes,
        checkpoint=checkpoint,
        random_state=0,
        verbose=1,
    )
    if args.fresh:
        done = mx.load(checkpoint).n_iter_ if checkpoint.exists() else 0
        X = FreshPatches(args.patches, args.batch_size, args.mirror, seed=[2, done])
    else:
        X = deep_data.training_patches(args.patches)
        if args.mirror:
            whole = deep_data.squares(X)
            flips = [whole, whole[:, ::-1], whole[:, :, ::-1], whole[:, ::-1, ::-1]]
            X = np.concatenate(flips).reshape(-1, 64)[:, :63]
    began, cpu = time.perf_counter(), time.process_time()
    while not hasattr(model, "n_iter_"):
        try:
            model.fit(X, progress=args.minutes and pacing(model, began + 60 * args.minutes))
        except Replanned as plan:
            model.set_params(max_iter=plan.args[0])
    model.save(args.model)
    checkpoint.unlink()
    minutes, core_minutes = (time.perf_counter() - began) / 60, (time.process_time() - cpu) / 60
    print(f"{model.n_iter_} passes in {minutes:.1f} minutes ({core_minutes:.1f} core-minutes)")
    score(args)


def score(args):
    model, test = mx.load(args.model), deep_data.held_out_patches(args.test)
    train = deep_data.training_patches(500_000)
    gaussian = multivariate_normal(train.mean(axis=0), np.cov(train.T)).logpdf(test).mean()
    print(f"One Gaussian, which must score 96.7 +- 0.3: {gaussian:.2f}")
    began, scores = time.perf_counter(), model.score_samples(test)
    print(
        f"{model.layers}, {model.n_parameters_:,} parameters: {scores.mean():.3f} "
        f"+- {scores.std() / len(test) ** 0.5:.2f} nats on {len(test):,} patches, "
        f"in {time.perf_counter() - began:.0f} s"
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
    actions = {action.__name__: action for action in (fit, score, search, samples)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=actions)
    parser.add_argument("model")
    parser.add_argument("--layers", type=int, nargs="+", default=[125, 5, 4])
    parser.add_argument("--search", default="shortlist")
    parser.add_argument("--patches", type=int, default=500_000, help="in one pass")
    parser.add_argument("--passes", type=int, default=20)
    parser.add_argument("--minutes", type=float, help="change the passes to fill this time")
    parser.add_argument("--batch-size", type=int, default=100_000)
    parser.add_argument("--fresh", action="store_true", help="new patches on every pass")
    parser.add_argument("--mirror", action="store_true", help="train on mirror images too")
    parser.add_argument("--test", type=int, default=1_000_000, help="test patches")
    parser.add_argument("--picture", default="deep-samples.png")
    arguments = parser.parse_args()
    actions[arguments.action](arguments)
