"""Slow, plain float64 versions of the EM kernels, and the data that their tests share."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from mixtura import Mixture

TYPES = ["full", "tied", "diag", "spherical"]


def blobs(seed=0):
    """3 x 500 points of unit variance about (0, 0), (8, 0) and (0, 8), and their clusters."""
    labels = np.repeat(np.arange(3), 500)
    centres = np.array([[0.0, 0], [8, 0], [0, 8]])
    return centres[labels] + np.random.default_rng(seed).normal(size=(1500, 2)), labels


def is_right(found, labels, share=0.995):
    """Whether each true cluster has a component of its own that holds nearly all of it."""
    votes = [np.bincount(found[labels == label]) for label in np.unique(labels)]
    distinct = len({vote.argmax() for vote in votes}) == len(votes)
    return distinct and all(vote.max() >= share * vote.sum() for vote in votes)


def random_mixture(rng, k, d, kind="full", spread=2.0):
    factors = rng.normal(size=(k, d, d)) / np.sqrt(d)
    full = factors @ factors.mT + 0.3 * np.eye(d)
    variances = np.diagonal(full, axis1=1, axis2=2)
    covariances = {"full": full, "tied": full[0], "diag": variances, "spherical": variances[:, 0]}
    means = spread * rng.normal(size=(k, d))
    return Mixture(rng.dirichlet(np.full(k, 5.0)), means, covariances[kind], kind)


def start_of(X, k, kind):
    """The parameters of a fixed start on X, for either library's estimator."""
    d, precision = X.shape[1], 1 / X.var(0, dtype=np.float64)
    precisions = {
        "full": np.tile(np.diag(precision), (k, 1, 1)),
        "tied": np.diag(precision),
        "diag": np.tile(precision, (k, 1)),
        "spherical": np.full(k, d / (1 / precision).sum()),
    }
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k),
        "means_init": X[np.linspace(0, len(X) - 1, k).astype(int)],
        "precisions_init": precisions[kind],
    }


def conditionals(mixture, X):
    """Weighted log-densities (n, K), completed rows (n, K, d), and their covariances."""
    X = np.asarray(X, np.float64)
    (n, d), count = X.shape, mixture.n_components
    scores, rows = np.zeros((n, count)), np.repeat(X[:, None], count, 1)
    spreads = np.zeros((n, count, d, d))
    for gaps in np.unique(np.isnan(X), axis=0):
        members, seen = np.flatnonzero((np.isnan(X) == gaps).all(1)), ~gaps
        for k, (mean, S) in enumerate(zip(mixture.means, mixture.full_covariances, strict=True)):
            observed, offsets = S[np.ix_(seen, seen)], X[members][:, seen] - mean[seen]
            if seen.any():
                scores[members, k] = multivariate_normal(cov=observed).logpdf(offsets)
            slopes = np.linalg.solve(observed, S[seen]).T
            rows[members, k] = np.where(gaps, mean + offsets @ slopes.T, X[members])
            spreads[members, k] = (S - slopes @ S[seen]) * np.outer(gaps, gaps)
    return scores + np.log(mixture.weights), rows, spreads


def posterior(mixture, X):
    """Log-densities (n,) and responsibilities (n, K)."""
    scores = conditionals(mixture, X)[0]
    densities = logsumexp(scores, axis=1)
    return densities, np.exp(scores - densities[:, None])


def moments(mixture, X, weights=None):
    """Counts, means, full scatters and the log-likelihood."""
    weights = np.ones(len(X)) if weights is None else weights
    _, rows, spreads = conditionals(mixture, X)
    densities, shares = posterior(mixture, X)
    shares = shares * weights[:, None]
    counts = shares.sum(0)
    means = np.einsum("nk,nkd->kd", shares, rows) / counts[:, None]
    products = np.einsum("nki,nkj->nkij", rows - means, rows - means) + spreads
    return counts, means, np.einsum("nk,nkij->kij", shares, products), weights @ densities
