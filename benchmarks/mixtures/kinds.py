"""An iteration of the other kinds of mixture, each beside what people use for it."""

import math
import warnings
from functools import partial

import numpy as np
from sklearn.mixture import BayesianGaussianMixture as ScikitLearnBayesianMixture

import mixtura as mx
from benchmarks.common import median_times, print_table, shown, unrestricted_blas, version
from benchmarks.mixtures.data import blobs


def per_iteration(ours, theirs):
    """Seconds for an iteration of each `fit(iterations)`: the time of several less that of one."""
    ours(1)  # Loads the kernels.
    counts = {ours: 11, theirs: 2} if theirs else {ours: 11}
    runs = {(fit, n): partial(fit, n) for fit, many in counts.items() for n in (1, many)}
    times = median_times(runs, warm_up=False)
    found = {fit: (times[fit, many] - times[fit, 1]) / (many - 1) for fit, many in counts.items()}
    own, peer = found[ours], found.get(theirs, math.nan)
    return f"{1e3 * own:.1f}", shown(1e3 * peer, ",.0f"), shown(peer / own, ".0f")


def bayesian(n, d, k):
    X = blobs(n, d, k)[0]
    settings = {"n_components": k, "reg_covar": 1e-3, "tol": 0, "warm_start": True}
    start = ScikitLearnBayesianMixture(**settings, max_iter=1, random_state=0).fit(X[:20_000])
    state = {name: value for name, value in vars(start).items() if name.endswith("_")}

    def fit(estimator, iterations):
        model = estimator(**settings, max_iter=iterations)
        vars(model).update(state)
        model.fit(X)

    ours = partial(fit, mx.BayesianGaussianMixture)
    return per_iteration(ours, partial(fit, ScikitLearnBayesianMixture))


def errors(n, d, k):
    X, means = blobs(n, d, k, np.float64)
    rng = np.random.default_rng(1)
    roots = 0.4 * rng.normal(size=(n, d, d))
    noisy, E = X + (roots @ rng.normal(size=(n, d, 1)))[..., 0], roots @ roots.mT
    weights, unit = np.full(k, 1 / k), np.tile(np.eye(d), (k, 1, 1))
    start = {"weights_init": weights, "means_init": means, "precisions_init": unit}

    def ours(iterations):
        mx.GaussianMixture(k, reg_covar=0, tol=0, max_iter=iterations, **start).fit(noisy, errors=E)

    def theirs(iterations):  # Its own `fit` also scores the rows at each step, and takes no start.
        from astroML.density_estimation import XDGMM

        model = XDGMM(k)
        model.alpha, model.mu, model.V = weights, means, unit
        for _ in range(iterations):
            model._EMstep(noisy, E)

    return per_iteration(ours, theirs if version("astroML") else None)


CASES = [
    ("Variational Bayes", "scikit-learn", bayesian, (200_000, 8, 32)),
    ("Variational Bayes", "scikit-learn", bayesian, (50_000, 64, 50)),
    ("Full error covariances", "astroML's `XDGMM`", errors, (5000, 5, 16)),
]

if __name__ == "__main__":
    unrestricted_blas()
    warnings.simplefilter("ignore")
    rows = (
        (kind, "{:,}, {}, {}".format(*shape), peer, *run(*shape))
        for kind, peer, run, shape in CASES
    )
    print_table(["Kind", "n, d, K", "Peer", "Mixtura, ms", "The peer", "Ratio"], rows)
