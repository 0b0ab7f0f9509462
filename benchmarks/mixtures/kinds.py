"""The other kinds of mixture, each beside what people use for it."""

import argparse
import resource
import time
import warnings

import numpy as np
from sklearn.mixture import BayesianGaussianMixture as ScikitLearnBayesianMixture

import mixtura as mx
from benchmarks.common import data_folder, median_times, print_table, unrestricted_blas
from benchmarks.mixtures.data import SHAPES, blobs, split


def per_iteration(fits, many=11, repeats=3):
    """Seconds for an iteration of each `fit(iterations)`: the time of `many` less that of one."""
    runs = {(name, n): lambda fit=fit, n=n: fit(n) for name, fit in fits.items() for n in (1, many)}
    times = median_times(runs, repeats, warm_up=False)
    return [(times[name, many] - times[name, 1]) / (many - 1) for name in fits]


def bayesian(options):
    def row(shape):
        X, k = blobs(*shape)[0], shape[2]
        settings = {"n_components": k, "reg_covar": 1e-3, "tol": 0, "warm_start": True}
        start = ScikitLearnBayesianMixture(**settings, max_iter=1, random_state=0).fit(X[:20_000])
        state = {name: value for name, value in vars(start).items() if name.endswith("_")}

        def fit(estimator, iterations):
            model = estimator(**settings, max_iter=iterations)
            vars(model).update(state)
            model.fit(X)

        fit(mx.BayesianGaussianMixture, 1)
        both = mx.BayesianGaussianMixture, ScikitLearnBayesianMixture
        fits = {each: lambda n, each=each: fit(each, n) for each in both}
        ours, theirs = per_iteration(fits, repeats=options.repeats)
        return shape, f"{1e3 * ours:.1f} ms", f"{theirs:.2f} s", f"{theirs / ours:.0f}"

    print_table(["n, d, K", "Mixtura", "scikit-learn", "Ratio"], map(row, SHAPES))


def robust(options):
    train, test = split("shuttle")
    kinds = {
        "Gaussians": mx.GaussianMixture(10),
        "On a background": mx.GaussianMixture(10, background=True),
        "Student": mx.StudentMixture(10),
    }

    def row(name):
        fits = (
            kinds[name].set_params(reg_covar=1e-3, random_state=s) for s in range(options.seeds)
        )
        return name, f"{np.median([model.fit(train).score(test) for model in fits]):.3f}"

    print_table(["shuttle, k = 10", "Held-out nats"], map(row, kinds))


def factor(options):
    """Memory is the process's peak so far, so the factors go first."""
    with np.load(data_folder() / "mnist" / "mnist.npz") as digits:
        train, test = (
            digits[f"x_{part}"].reshape(-1, 784) / np.float32(255) for part in ("train", "test")
        )
    settings = {"random_state": 0, "reg_covar": options.floor or "auto"}

    def row(kind):
        model = mx.GaussianMixture(50, covariance_type=kind, n_factors=10, **settings)
        # Full covariances overfit from the first step on, and each step takes long.
        model.set_params(max_iter=10 if kind == "full" else 100)
        began = time.perf_counter()
        model.fit(train)
        seconds = time.perf_counter() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        return kind, model.n_iter_, f"{seconds:.0f}", f"{peak:.2f}", f"{model.score(test):.1f}"

    header = ["MNIST, k = 50", "Iterations", "Seconds", "Peak GB", "Held-out nats"]
    print_table(header, map(row, options.types))


def errors(options):
    from astroML.density_estimation import XDGMM

    X, means = blobs(100_000, 5, 16, np.float64)
    rng = np.random.default_rng(1)
    roots = 0.4 * rng.normal(size=(len(X), 5, 5))
    noisy, E = X + (roots @ rng.normal(size=(len(X), 5, 1)))[..., 0], roots @ roots.mT
    weights, unit = np.full(16, 1 / 16), np.tile(np.eye(5), (16, 1, 1))
    start, fitted = {"weights_init": weights, "means_init": means, "precisions_init": unit}, {}

    def ours(iterations):
        model = mx.GaussianMixture(16, reg_covar=0, tol=0, max_iter=iterations, **start)
        fitted["ours"] = model.fit(noisy, errors=E).covariances_

    def theirs(iterations):  # Its own `fit` also scores the rows at each step, and takes no start.
        model = XDGMM(16)
        model.alpha, model.mu, model.V = weights, means, unit
        for _ in range(iterations):
            model._EMstep(noisy, E)
        fitted["theirs"] = model.V

    ours(1)
    times = per_iteration({"ours": ours, "theirs": theirs}, repeats=options.repeats)
    gap = np.abs(fitted["ours"] - fitted["theirs"]).max()
    row = (
        f"{1e3 * times[0]:.0f} ms",
        f"{times[1]:.1f} s",
        f"{times[1] / times[0]:.0f}",
        f"{gap:.0e}",
    )
    print_table(["Mixtura", "astroML", "Ratio", "Largest difference in a covariance"], [row])


def main():
    parts = {each.__name__: each for each in (bayesian, robust, factor, errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--types", nargs="+", default=["factor", "diag", "full"])
    parser.add_argument("--floor", type=float, help="reg_covar for MNIST; 'auto' by default")
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
