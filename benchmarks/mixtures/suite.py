"""How often a default fit finds the optimum, on seeded mixtures of every shape."""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy.stats import special_ortho_group
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

import mixtura as mx
from benchmarks.common import each, peer_score, print_table, unrestricted_blas

MARGIN = 0.01


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def problem(seed):
    """Rows, and the mixture that they were drawn from."""
    rng = np.random.default_rng(seed)
    k, d = int(log_uniform(rng, 2, 31)), int(log_uniform(rng, 1, 31))
    imbalance, elongation = log_uniform(rng, 1, 200), log_uniform(rng, 1, 30)
    weights = imbalance ** np.r_[0, 1, rng.random(k - 2)]
    n = np.clip(3 * (d + 5) * weights.sum(), log_uniform(rng, 1000, 10_000), 20_000)
    counts = np.maximum(n * weights / weights.sum(), 3 * (d + 5)).astype(int)

    def root():
        turn = special_ortho_group.rvs(d, random_state=rng) if d > 1 else np.eye(1)
        return turn * elongation ** rng.permutation(np.linspace(0, 1, d))

    # In a third of the problems the clusters are parallel.
    shared = root() if rng.random() < 1 / 3 else None
    roots = np.array(
        [log_uniform(rng, 0.6, 1.6) * (root() if shared is None else shared) for _ in range(k)]
    )
    covariances, means = roots @ roots.mT, rng.normal(size=(k, d))
    # A typical cluster is 2.5 to 10 standard deviations from its nearest neighbour.
    gaps, pooled = means[:, None] - means, (covariances[:, None] + covariances) / 2
    squares = np.vecdot(gaps, np.linalg.solve(pooled, gaps[..., None])[..., 0])
    nearest = np.sqrt(np.sort(squares, 1)[:, 1])
    means *= log_uniform(rng, 2.5, 10) / np.median(nearest)
    units = log_uniform(rng, 0.1, 100, d) if rng.random() < 0.5 else np.ones(d)
    means, roots = means * units, units[:, None] * roots
    parts = [
        mean + rng.normal(size=(n, d)) @ r.T
        for mean, r, n in zip(means, roots, counts, strict=True)
    ]
    return rng.permutation(np.vstack(parts)), mx.Mixture(
        counts / counts.sum(), means, roots @ roots.mT
    )


def optimum(X, truth):
    """The mean log-likelihood that plain EM reaches from the truth."""
    start = {
        "weights_init": truth.weights,
        "means_init": truth.means,
        "precisions_init": np.linalg.inv(truth.covariances),
    }
    model = mx.GaussianMixture(truth.n_components, tol=1e-6, max_iter=1000, **start)
    return model.fit(X).score(X)


def score(estimator, X, k, seed):
    return estimator(k, random_state=seed).fit(X).score(X)


def successes(seed):
    """Whether Mixtura's default fit, and scikit-learn's, come near the optimum."""
    X, truth = problem(seed)
    fit = partial(score, X=X, k=truth.n_components, seed=seed)
    theirs = peer_score("scikit-learn", f"problem {seed}", partial(fit, ScikitLearnMixture))
    return np.greater([fit(mx.GaussianMixture), theirs], optimum(X, truth) - MARGIN)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    unrestricted_blas()
    warnings.simplefilter("ignore")
    seeds = each(range(options.first_seed, options.first_seed + options.problems))
    shares = np.mean([successes(seed) for seed in seeds], axis=0)
    row = len(seeds), *(f"{share:.1%}" for share in shares)
    print_table(["Mixtures", "Mixtura succeeds", "scikit-learn"], [row])


if __name__ == "__main__":
    main()
