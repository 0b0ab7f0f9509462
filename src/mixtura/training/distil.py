"""Teaching a network the mixture's exact posterior, one patch at a time."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mixtura._kernels.patches.grid import SIDE
from mixtura.imaging.priors.network import SIGMA_RANGE
from mixtura.imaging.priors.patches import mean_free_basis
from mixtura.imaging.priors.twin.unrolled import noise_level
from mixtura.training.optimise import Effort, minimise, to_arrays
from mixtura.training.teacher import Teacher

_PATCHES_PER_TILE = 256
_PATCHES_PER_LEVEL = 32


def _mean_remover(teacher: Teacher) -> Tensor:
    basis = mean_free_basis(teacher.channels)
    return torch.tensor(basis.T @ basis, dtype=torch.float32, device=teacher.device)


def train_iterated_gate(
    teacher: Teacher, effort: Effort, filters: int = 100
) -> dict[str, np.ndarray]:
    """Rosenbaum and Weiss's network, by KL divergence from the posterior of clean patches."""
    count, size = teacher.variances.shape
    device = teacher.device
    batch = effort.batch_size * _PATCHES_PER_TILE
    sigmas = torch.full((1,), SIGMA_RANGE[0], device=device)
    # The variances span decades, and descent is slow unless the inputs are whitened.
    variances, axes = torch.linalg.eigh(teacher.covariance().cpu())
    whitening = (axes * (variances.clamp(min=0) + SIGMA_RANGE[0] ** 2).rsqrt()).to(device)
    whitening = _mean_remover(teacher) @ whitening
    weights = {
        "filters": torch.randn(size, filters, device=device) / size**0.5,
        "filter_bias": torch.zeros(filters, device=device),
        "head": torch.zeros(filters, count, device=device),
        "head_bias": teacher.log_weights.clone(),
    }

    def loss() -> Tensor:
        patches = teacher.crops(batch, SIDE).flatten(1)
        hidden = (patches @ whitening @ weights["filters"] + weights["filter_bias"]).square()
        logits = hidden @ weights["head"] + weights["head_bias"]
        return cross_entropy(logits, teacher.posterior(patches, sigmas))

    minimise(loss, weights, ["filters"], effort, "training the iterated gate")
    return to_arrays(weights | {"filters": whitening @ weights["filters"]}, np.float32)


def train_noise_aware_gate(
    teacher: Teacher, effort: Effort, filters: int = 256, width: int = 128
) -> dict[str, np.ndarray]:
    """A network that is given the noise level, by KL divergence on noisy patches."""
    count = len(teacher.variances)
    device = teacher.device
    batch = effort.batch_size * _PATCHES_PER_TILE
    remover = _mean_remover(teacher)
    weights = teacher.first_energies(filters, width) | {
        "embed": torch.randn(width, width, device=device) / width**0.5,
        "embed_bias": torch.zeros(width, device=device),
        "embed_level": torch.randn(width, device=device) / 2,
        "head": torch.zeros(width, count, device=device),
        "head_bias": teacher.log_weights.clone(),
    }

    def loss() -> Tensor:
        # Later passes assume less noise than the first, and their patches hold less still.
        levels = teacher.sigmas(batch // _PATCHES_PER_LEVEL)
        levels = (levels * 4 ** -torch.rand_like(levels)).clamp(min=SIGMA_RANGE[0])
        sigmas = levels[:, None].expand(-1, _PATCHES_PER_LEVEL).reshape(-1, 1)
        clean = teacher.crops(batch, SIDE).flatten(1)
        strengths = sigmas * (2 * torch.rand_like(sigmas)).clamp(max=1)
        patches = clean + strengths * torch.randn_like(clean)
        squares = (patches @ remover / sigmas @ weights["filters"]).square()
        hidden = (squares @ weights["pools"].square()).log1p() @ weights["embed"]
        hidden = (
            hidden + weights["embed_bias"] + noise_level(sigmas) * weights["embed_level"]
        ).relu()
        logits = hidden @ weights["head"] + weights["head_bias"]
        return cross_entropy(logits, teacher.posterior(patches, levels))

    minimise(loss, weights, ["filters", "embed", "head"], effort, "training the noise-aware gate")
    return to_arrays(weights | {"filters": remover @ weights["filters"]})
