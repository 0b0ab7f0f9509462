"""Drawing actions from uniform noise, so that the caller owns all the randomness."""

import numpy as np
import torch
from torch import Tensor


def draw(log_probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Indices (..., m) into the last axis of `log_probabilities`, for noise that is (..., m)."""
    cumulative = log_probabilities.detach().exp().cumsum(-1)
    indices = torch.searchsorted(cumulative, uniform * cumulative[..., -1:])
    return indices.clamp_max(cumulative.shape[-1] - 1)


def random_noise(rng: np.random.Generator, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Independent uniform numbers, strictly between 0 and 1."""
    return torch.from_numpy(rng.random(shape, np.float32).clip(1e-6, 1 - 1e-6)).to(device)


def even_noise(count: int, dimensions: int, device: torch.device) -> Tensor:
    """A fixed Latin hypercube, (count, dimensions).

    Predictions use it for every image, so they are repeatable and do not depend on the batch.
    """
    # NumPy promises never to change this generator's stream, and saved models rely on that.
    ranks = np.random.RandomState(0).rand(dimensions, count).argsort(axis=1).T
    return torch.tensor((ranks + 0.5) / count, dtype=torch.float32, device=device)
