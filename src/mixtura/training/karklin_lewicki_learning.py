"""Learning a Karklin-Lewicki model, and then a network that imitates its MAP inference."""

from dataclasses import replace

import numpy as np
import torch

from mixtura._parallel import ordered_map
from mixtura._progress import Progress
from mixtura.imaging.priors.karklin_lewicki_model import CovarianceModel
from mixtura.imaging.priors.karklin_lewicki_step import (
    DITHER,
    CovarianceStep,
    network,
    network_shapes,
)
from mixtura.training.optimise import Effort, minimise, seeded, to_arrays
from mixtura.training.tiles import TileBank

_START_PATCHES = 20_000
_BATCH = 128
_ITERATIONS = 10
_RATE = 0.02
# The Frobenius norm of a unit's matrix. MAP codes would shrink, and W grow, without end.
_UNIT_NORM = 1.5
_SIGMAS = 2 / 255, 60 / 255
_NETWORK_WIDTHS = 192, 96, 128
_NETWORK_BATCH = 512


def learn_model(
    bank: TileBank,
    n_features: int,
    n_units: int,
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> CovarianceStep:
    """Alternate MAP inference on a batch with a step of Adam on the features and weights."""
    sample = _dithered(bank, _START_PATCHES, rng)
    scales = np.sqrt(np.square(sample).mean(axis=0))
    model = _start(sample / scales, n_features, n_units, rng)
    features, weights = (torch.from_numpy(a.copy()) for a in (model.features, model.weights))
    adam = torch.optim.Adam([features, weights], betas=(0.9, 0.99))
    for step in range(steps):
        x = _dithered(bank, _BATCH, rng) / scales
        codes = model.infer(x, iterations=_ITERATIONS)
        energy = model.energy(x, codes)
        slopes = energy.feature_slopes(codes @ model.weights)
        slopes -= np.vecdot(slopes, model.features)[:, None] * model.features
        features.grad = torch.from_numpy(slopes)
        weights.grad = torch.from_numpy(codes.T @ energy.slopes())
        adam.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        adam.step()
        model = _normalised(features.numpy(), weights.numpy())
        features.numpy()[:], weights.numpy()[:] = model.features, model.weights
        progress("learning the features", step + 1, steps)
    return CovarianceStep(model, scales, None)


def learn_network(
    exact: CovarianceStep,
    bank: TileBank,
    n_patches: int,
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> CovarianceStep:
    """Regress the network on MAP codes, weighing an error by how much it changes M."""
    count, examples = -(-n_patches // (2 * _BATCH)), []
    for pair in ordered_map(lambda child: _examples(exact, bank, child), rng.spawn(count)):
        examples.append(pair)
        progress("inferring codes", len(examples), count)
    x, codes = (torch.from_numpy(np.concatenate(part)) for part in zip(*examples, strict=True))
    metric = torch.from_numpy(exact.model.fisher)

    with seeded(int(rng.integers(2**31)), x.device):
        weights = _fresh_network(exact.model, codes)

        def loss(_: bool) -> torch.Tensor:
            batch = torch.randint(len(x), (_NETWORK_BATCH,))
            errors = network(weights, x[batch], torch) - codes[batch]
            return ((errors @ metric) * errors).sum(dim=1).add(1).sqrt().mean()

        effort = Effort(steps, _NETWORK_BATCH, progress)
        minimise(loss, weights, ("filters", "hidden", "head"), effort, "training the network")
    return replace(exact, weights=to_arrays(weights, np.float32))


def _dithered(bank: TileBank, count: int, rng: np.random.Generator) -> np.ndarray:
    patches = bank.patches(count, rng)
    return patches + DITHER * rng.standard_normal(patches.shape, np.float32)


def _start(
    x: np.ndarray, n_features: int, n_units: int, rng: np.random.Generator
) -> CovarianceModel:
    """The axes and some common directions as features; as units, how their energies covary."""
    d = x.shape[1]
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    directions = rng.standard_normal((n_features - d, d), np.float32)
    for _ in range(10 if len(directions) else 0):  # k-means on lines through the origin.
        cosines = x @ directions.T
        nearest = np.abs(cosines).argmax(axis=1)[:, None] == np.arange(len(directions))
        directions += (cosines * nearest).T @ x
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    features = np.concatenate([np.eye(d, dtype=np.float32), directions])
    axes = np.linalg.eigh(np.cov(np.log(np.square(x @ features.T) + 0.1 / d).T))[1]
    weights = np.vstack([np.arange(n_features) < d, axes.T[::-1][: n_units - 1]])
    return _normalised(features, weights.astype(np.float32))


def _normalised(features: np.ndarray, weights: np.ndarray) -> CovarianceModel:
    features = features / np.linalg.norm(features, axis=1, keepdims=True)
    norms = np.full(len(weights), _UNIT_NORM, np.float32)
    norms[0] = 2 * features.shape[1] ** 0.5  # Contrast varies far more than shape does.
    found = np.sqrt(2 * np.diag(CovarianceModel(features, weights).fisher))
    return CovarianceModel(features, weights * (norms / found)[:, None])


def _examples(
    exact: CovarianceStep, bank: TileBank, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """What the patch step will ask about, and the answers: patches before and after a filtering.

    Half are noisy, as in a first pass. The others stand for later passes, on an estimate that
    holds less noise than the filter is told.
    """
    low, high = np.log(_SIGMAS)
    sigmas = np.exp(rng.uniform(low, high, _BATCH)).astype(np.float32)
    noise, clean = exact.noise(sigmas), bank.patches(_BATCH, rng) / exact.scales
    x = clean + np.sqrt(noise) * rng.standard_normal(clean.shape, np.float32)
    half = slice(_BATCH // 2)
    x[half] = (
        exact.model.wiener(x[half], exact.codes(clean[half]), noise[half]) * 0.8 + 0.2 * x[half]
    )
    noise[half] *= rng.uniform(0.03, 0.3, (_BATCH // 2, 1))
    first = exact.codes(x)
    filtered = exact.model.wiener(x, first, noise)
    inputs = exact.dithered(np.concatenate([x, filtered]))
    return inputs, np.concatenate([first, exact.codes(filtered, first)])


def _fresh_network(model: CovarianceModel, codes: torch.Tensor) -> dict[str, torch.Tensor]:
    """Random weights, but that the filters begin as the model's features."""
    d = model.features.shape[1]
    shapes = network_shapes(d, len(model.weights), *_NETWORK_WIDTHS)
    weights = {name: torch.randn(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    shared = torch.from_numpy(model.features[: shapes["filters"][1]].T)
    weights["filters"][:, : shared.shape[1]] = shared
    weights["pools"] = (weights["pools"] ** 3) * len(weights["pools"]) / 4
    weights["head"] /= 10
    weights["skip"].zero_()
    weights["skip"][-1, 0] = 2 * d / float(model.weights[0].sum())
    weights["head_bias"] = codes.mean(dim=0) * (torch.arange(codes.shape[1]) > 0)
    return weights
