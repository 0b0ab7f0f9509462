"""Learning a Karklin-Lewicki model, and then a network that imitates its MAP inference."""

import numpy as np
import torch

from mixtura._parallel import ordered_map
from mixtura._progress import Progress
from mixtura.imaging.priors.filters import Choice
from mixtura.imaging.priors.karklin_lewicki_model import CovarianceModel
from mixtura.imaging.priors.karklin_lewicki_step import BASIS, DITHER, CovarianceStep, NetworkStep
from mixtura.imaging.priors.network import noise_levels
from mixtura.imaging.priors.patches import Patches
from mixtura.imaging.priors.presets import splitting
from mixtura.training.optimise import Effort, Tensors, minimise, seeded, to_arrays
from mixtura.training.tiles import TILE_SIDE, TileBank

_START_PATCHES = 20_000
_BATCH = 128
_ITERATIONS = 10
_RATE = 0.02
# The Frobenius norm of a unit's matrix. MAP codes would shrink, and W grow, without end.
_UNIT_NORM = 1.5
_SIGMAS = 2 / 255, 60 / 255
_NETWORK_WIDTHS = 128, 64, 128
_NETWORK_BATCH = 512
# Examples come from restoring crops of this side, which gives about so many each.
_CROP = 48
_CROP_PATCHES = 484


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
        features.numpy()[:] = model.features
        weights.numpy()[:] = model.weights
        progress("learning the features", step + 1, steps)
    return CovarianceStep(model, scales)


def learn_network(
    exact: CovarianceStep,
    bank: TileBank,
    n_patches: int,
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> NetworkStep:
    """Regress the network on MAP codes, weighing an error by how much it changes M."""
    count = -(-n_patches // _CROP_PATCHES)
    examples = []
    for found in ordered_map(lambda child: _examples(exact, bank, child), rng.spawn(count)):
        examples.append(found)
        progress("inferring codes", len(examples), count)
    x, levels, codes = (torch.from_numpy(np.concatenate(p)) for p in zip(*examples, strict=True))
    metric = torch.from_numpy(exact.model.fisher)

    with seeded(int(rng.integers(2**31)), x.device):
        weights = _fresh_network(exact, codes)

        def loss() -> torch.Tensor:
            batch = torch.randint(len(x), (_NETWORK_BATCH,))
            errors = network(weights, x[batch], levels[batch]) - codes[batch]
            return ((errors @ metric) * errors).sum(dim=1).add(1).sqrt().mean()

        effort = Effort(steps, _NETWORK_BATCH, progress)
        matrices = "filters", "embed", "hidden", "head"
        minimise(loss, weights, matrices, effort, "training the network")
    return NetworkStep(exact.model, exact.scales, to_arrays(weights, np.float32))


def network(weights: Tensors, x: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    """`NetworkStep`'s network, on coefficients in units of their noise."""
    logs = ((x @ weights["filters"]) ** 2 @ weights["pools"] ** 2).log1p()
    bias = weights["embed_bias"] + levels[:, None] * weights["embed_level"]
    embedded = (logs @ weights["embed"] + bias).relu()
    hidden = (embedded @ weights["hidden"] + weights["hidden_bias"]).relu()
    return hidden @ weights["head"] + weights["head_bias"]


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


def _examples(exact: CovarianceStep, bank: TileBank, rng: np.random.Generator) -> list[np.ndarray]:
    """What MAP inference is asked as it denoises a crop, and its answers, as the network's are."""
    asked = []

    def gate(patches: Patches) -> Choice:
        choice = exact.gate(patches)
        codes = choice.codes - exact.model.contrast_codes(patches.sigmas[:, None])
        asked.append((patches.values @ BASIS.T, noise_levels(patches), codes))
        return choice

    top, left = rng.integers(TILE_SIDE - _CROP + 1, size=2)
    crop = bank.tiles[rng.integers(len(bank.tiles)), :, top : top + _CROP, left : left + _CROP]
    sigma = float(np.exp(rng.uniform(*np.log(_SIGMAS))))
    noise = sigma * rng.standard_normal(crop.shape, np.float32)
    splitting(gate, exact.filters, "fast").denoise(
        np.rot90(crop, int(rng.integers(4)), (1, 2)) + noise, sigma
    )
    return [np.concatenate(part) for part in zip(*asked, strict=True)]


def _fresh_network(exact: CovarianceStep, codes: torch.Tensor) -> dict[str, torch.Tensor]:
    """Random weights, but that the filters begin as the model's features."""
    shapes = NetworkStep.shapes(codes.shape[1], *_NETWORK_WIDTHS)
    weights = {name: torch.randn(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    shared = torch.from_numpy((exact.model.features / exact.scales)[: shapes["filters"][1]].T)
    weights["filters"][:, : shared.shape[1]] = shared / shared.norm(dim=0)
    weights["pools"] = (weights["pools"] ** 3) * len(weights["pools"]) / 4
    weights["head"] /= 10
    weights["head_bias"] = codes.mean(dim=0)
    return weights
