"""Plain float64 versions of a deep mixture's sums, and random models to try them on."""

import numpy as np
from scipy.stats import multivariate_normal

from mixtura.core.deep.mixture import DeepMixture


def random_model(rng, widths, d, factorised=False, dtype=np.float64, spread=1.0):
    maps = []
    for layer, width in enumerate(widths):
        matrices = np.tile(np.eye(d + 1), (width, 1, 1))
        noise = 0.4 * rng.normal(size=(width, d, d)) / np.sqrt(d)
        scales = np.exp(0.3 * rng.normal(size=(width, d, 1)))
        matrices[:, :d, :d] = scales * (np.eye(d) + (noise if layer else np.tril(noise, -1)))
        matrices[:, :d, d] = spread * rng.normal(size=(width, d))
        maps.append(matrices.astype(dtype))
    shapes = [(width,) for width in widths] if factorised else [tuple(widths)]
    tables = [rng.gamma(5.0, size=shape) for shape in shapes]
    return DeepMixture(tuple(maps), tuple(table / table.sum() for table in tables))


def gaussians(model):
    """Each path's weight, mean and covariance, by pushing the noise forwards."""
    d = model.n_features
    for path in np.ndindex(*model.widths):
        mean, root = np.zeros(d), np.eye(d)
        for layer, node in zip(model.maps, path, strict=True):
            forward = np.linalg.inv(layer[node, :d, :d].astype(float))
            mean, root = forward @ (mean - layer[node, :d, d]), forward @ root
        if model.factorised:
            weight = np.prod([table[node] for table, node in zip(model.weights, path, strict=True)])
        else:
            weight = model.weights[0][path]
        yield weight, mean, root @ root.T


def log_joints(model, X):
    """log p(x, path), as (n, paths)."""
    columns = [np.log(w) + multivariate_normal(m, S).logpdf(X) for w, m, S in gaussians(model)]
    return np.column_stack(columns)


def objective(model, X, weights, paths, ridge):
    """The penalised mean of log p(x, path), less the term of the weights' pseudo-counts."""
    numbers = np.ravel_multi_index(tuple(paths.T), model.widths)
    joint = log_joints(model, X)[np.arange(len(X)), numbers]
    traces = [np.trace(np.linalg.solve(S, ridge)) for _, _, S in gaussians(model)]
    return np.average(joint, weights=weights) - np.mean(traces) / 2
