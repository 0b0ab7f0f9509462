"""One plain float64 EM iteration for each kind of mixture, from the textbook formulae."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, logsumexp
from scipy.stats import multivariate_normal, multivariate_t


def shares_of(scores):
    densities = logsumexp(scores, axis=1)
    return densities, np.exp(scores - densities[:, None])


def gaussian_scores(X, weights, means, covariances):
    pairs = zip(means, covariances, strict=True)
    return np.log(weights) + np.transpose([multivariate_normal(m, c).logpdf(X) for m, c in pairs])


def m_step(X, shares):
    counts = shares.sum(0)
    covariances = [np.cov(X.T, aweights=own, bias=True) for own in shares.T]
    return counts / counts.sum(), shares.T @ X / counts[:, None], np.array(covariances)


def background_step(X, w, outliers, *mixture):
    """The mean log-likelihood, the background's next weight, and the next Gaussians."""
    uniform = np.full(len(X), np.log(outliers / np.ptp(X, axis=0).prod()))
    densities, shares = shares_of(
        np.c_[gaussian_scores(X, *mixture) + np.log1p(-outliers), uniform]
    )
    found = np.average(densities, weights=w), np.average(shares[:, -1], weights=w)
    return *found, *m_step(X, shares[:, :-1] * w[:, None])


def labelled_step(X, w, y, *mixture):
    scores = gaussian_scores(X, *mixture)
    scores[(y >= 0)[:, None] & (y[:, None] != np.arange(scores.shape[1]))] = -np.inf
    densities, shares = shares_of(scores)
    return np.average(densities, weights=w), *m_step(X, shares * w[:, None])


def student_scores(X, freedom, weights, means, scales):
    triples = zip(means, scales, freedom, strict=True)
    return np.log(weights) + np.transpose([multivariate_t(*each).logpdf(X) for each in triples])


def student_step(X, w, freedom, weights, means, scales):
    densities, shares = shares_of(student_scores(X, freedom, weights, means, scales))
    offsets, d, shares = X[:, None] - means, X.shape[1], shares * w[:, None]
    distances = np.einsum("nki,kij,nkj->nk", offsets, np.linalg.inv(scales), offsets)
    u = (freedom + d) / (freedom + distances)
    logs = digamma((freedom + d) / 2) - np.log((freedom + distances) / 2)
    gaps = np.log(np.average(u, 0, shares)) - np.average(logs, 0, shares)
    freedom = [2 * brentq(lambda a, s=s: np.log(a) - digamma(a) - s, 1e-3, 1e4) for s in gaps]
    found = np.average(densities, weights=w), np.array(freedom), shares.sum(0) / w.sum()
    return *found, *m_step(X, shares * u)[1:]


def factor_step(X, w, weights, means, loadings, noise):
    covariances = loadings @ loadings.mT + noise[:, None] * np.eye(X.shape[1])
    densities, shares = shares_of(gaussian_scores(X, weights, means, covariances))
    weights, means, spreads = m_step(X, shares * w[:, None])
    return (
        np.average(densities, weights=w),
        weights,
        means,
        *factor_update(spreads, loadings, noise),
    )


def noisy_posterior(X, errors, weights, means, covariances):
    """Log-densities (n,), shares (n, K), and each true value's mean and covariance in each."""
    (n, d), k = X.shape, len(weights)
    scores, centres, spreads = np.zeros((n, k)), np.zeros((n, k, d)), np.zeros((n, k, d, d))
    for i, j in np.ndindex(n, k):
        seen = ~np.isnan(X[i])
        total, offset = (covariances[j] + errors[i])[np.ix_(seen, seen)], (X[i] - means[j])[seen]
        gain = covariances[j][:, seen] @ np.linalg.inv(total)
        distance = offset @ np.linalg.solve(total, offset)
        scores[i, j] = -(distance + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
        centres[i, j] = means[j] + gain @ offset
        spreads[i, j] = covariances[j] - gain @ covariances[j][seen]
    return *shares_of(scores + np.log(weights)), centres, spreads


def noisy_step(X, w, errors, *mixture):
    densities, shares, centres, spreads = noisy_posterior(X, errors, *mixture)
    shares = shares * w[:, None]
    counts = shares.sum(0)
    means = np.einsum("nk,nkd->kd", shares, centres) / counts[:, None]
    spreads += np.einsum("nki,nkj->nkij", centres - means, centres - means)
    covariances = np.einsum("nk,nkij->kij", shares, spreads) / counts[:, None, None]
    return np.average(densities, weights=w), counts / counts.sum(), means, covariances


def described_step(X, w, labels, errors, box, outliers, freedom, weights, means, covariances):
    """One iteration on rows with any of gaps, labels, errors and a background, a row at a time.

    With `freedom`, the components are Student's. Return the mean log-likelihood, the background's
    next weight, and the next weights, means, covariances and degrees of freedom.
    """
    (n, d), k = X.shape, len(weights)
    scores, centres, spreads = np.zeros((n, k + 1)), np.zeros((n, k, d)), np.zeros((n, k, d, d))
    u, logs = np.ones((n, k)), np.zeros((n, k))
    for i, j in np.ndindex(n, k):
        seen = ~np.isnan(X[i])
        total = (covariances[j] + errors[i])[np.ix_(seen, seen)]
        offset = (X[i] - means[j])[seen]
        gain = covariances[j][:, seen] @ np.linalg.inv(total)
        centres[i, j] = means[j] + gain @ offset
        spreads[i, j] = covariances[j] - gain @ covariances[j][seen]
        if freedom is None:
            scores[i, j] = multivariate_normal(cov=total).logpdf(offset)
        else:
            scores[i, j] = multivariate_t(shape=total, df=freedom[j]).logpdf(offset)
            shape = (freedom[j] + seen.sum()) / 2
            rate = (freedom[j] + offset @ np.linalg.solve(total, offset)) / 2
            u[i, j], logs[i, j] = shape / rate, digamma(shape) - np.log(rate)
    with np.errstate(divide="ignore"):
        scores[:, k] = -(~np.isnan(X)).astype(float) @ np.log(box[1] - box[0])
        scores += np.log(np.r_[(1 - outliers) * weights, outliers])
    scores[(labels >= 0)[:, None] & (labels[:, None] != np.arange(k + 1))] = -np.inf
    densities, shares = shares_of(scores)
    outliers, shares = np.average(shares[:, k], weights=w), shares[:, :k] * w[:, None]
    masses = (shares * u).sum(0)
    means = np.einsum("nk,nkd->kd", shares * u, centres) / masses[:, None]
    spreads += np.einsum("nk,nki,nkj->nkij", u, centres - means, centres - means)
    covariances = np.einsum("nk,nkij->kij", shares, spreads) / masses[:, None, None]
    if freedom is not None:
        gaps = np.log(np.average(u, 0, shares)) - np.average(logs, 0, shares)
        freedom = [2 * brentq(lambda a, s=s: np.log(a) - digamma(a) - s, 1e-3, 1e4) for s in gaps]
    weights = shares.sum(0) / shares.sum()
    return np.average(densities, weights=w), outliers, weights, means, covariances, freedom


def factor_update(spreads, loadings, noise):
    """What the factors explain, and the noise, after one step on rows of these covariances."""
    covariances = loadings @ loadings.mT + noise[:, None] * np.eye(noise.shape[1])
    maps = loadings.mT @ np.linalg.inv(covariances)
    second = np.eye(loadings.shape[2]) - maps @ loadings + maps @ spreads @ maps.mT
    explained = spreads @ maps.mT @ np.linalg.inv(second) @ maps @ spreads
    return explained, np.diagonal(spreads - explained, axis1=1, axis2=2)
