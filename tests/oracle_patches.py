"""Classic EPLL in plain float64, one patch at a time, and small priors to test with."""

import numpy as np
from scipy.stats import multivariate_normal

from mixtura.core.mixture import Mixture
from mixtura.imaging.priors.patches import mean_free_basis


def random_mixture(count=5, channels=1, seed=0, spread=0.0):
    """Components with falling spectra of different strengths, and means of size `spread`."""
    rng = np.random.default_rng(seed)
    size = 63 * channels
    axes = np.linalg.qr(rng.normal(size=(count, size, size)))[0]
    variances = np.geomspace(0.02, 0.5, count)[:, None] / np.arange(1, size + 1)
    covariances = axes * variances[:, None] @ axes.swapaxes(1, 2)
    means = spread * rng.normal(size=(count, size))
    return Mixture(rng.dirichlet(np.full(count, 5)), means, covariances)


def blocks(shape, seed=0):
    """A picture of overlapping rectangles on a ramp, on about [0, 1]."""
    rng = np.random.default_rng(seed)
    image = np.linspace(0.3, 0.6, shape[-1]) * np.ones(shape)
    for _ in range(shape[-1] * shape[-2] // 300):
        top, left = rng.integers(shape[-2:])
        height, width = rng.integers(5, 30, 2)
        image[..., top : top + height, left : left + width] = rng.random((*shape[:-2], 1, 1))
    return image


def psnr(estimate, clean):
    return -10 * np.log10(np.mean((estimate - clean) ** 2))


def epll(mixture, noisy, sigma, betas):
    """Every patch of (channels, height, width), with the exact choice of component."""
    channels, height, width = noisy.shape
    basis = mean_free_basis(channels)
    windows = [np.s_[:, y : y + 8, x : x + 8] for y in range(height - 7) for x in range(width - 7)]
    estimate = noisy
    for beta in betas:
        spread = mixture.covariances + sigma**2 / beta * np.eye(len(basis))
        coefficients = np.array([basis @ estimate[window].ravel() for window in windows])
        scores = [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(coefficients)
            for weight, mean, covariance in zip(mixture.weights, mixture.means, spread, strict=True)
        ]
        filters = mixture.covariances @ np.linalg.inv(spread)
        total, count = np.zeros(noisy.shape), np.zeros(noisy.shape)
        for window, r, k in zip(windows, coefficients, np.argmax(scores, axis=0), strict=True):
            mean = mixture.means[k]
            filtered = mean + filters[k] @ (r - mean)
            level = estimate[window].mean(axis=(1, 2), keepdims=True)
            total[window] += (filtered @ basis).reshape(channels, 8, 8) + level
            count[window] += 1
        estimate = (noisy + beta * total / count) / (1 + beta)
    return estimate
