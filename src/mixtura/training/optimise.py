"""The gradient descent that every network of a prior is trained by."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mixtura._progress import Progress

Tensors = Mapping[str, Tensor]

_MOMENTUM = 0.95
_DECAY = 0.02
_WARM_UP = 0.02
_COOL_DOWN = 0.7


@dataclass(frozen=True)
class Effort:
    """How long to train, and on what."""

    steps: int
    batch_size: int  # Tiles a step.
    progress: Progress
    rate: float = 0.01


def open_device(name: str) -> torch.device:
    """The named device, or a ValueError that says why it cannot be used."""
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"device {name!r} cannot be used: {cause}") from error
    return probe.device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch, and then restore the caller's random state."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def to_arrays(weights: Tensors, dtype: type = np.float16) -> dict[str, np.ndarray]:
    """The weights as they are stored, so that saving them changes nothing."""
    arrays: dict[str, np.ndarray] = {
        name: t.detach().cpu().numpy().astype(dtype) for name, t in weights.items()
    }
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("training diverged; try again with a larger batch size")
    return arrays


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1, by Jordan et al.'s Newton-Schulz iteration (Muon)."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x.mT if tall else x


def minimise(
    loss: Callable[[float], Tensor],
    weights: Tensors,
    matrices: Collection[str],
    effort: Effort,
    stage: str,
) -> None:
    """Lower ``loss(fraction_done)`` in place: by Muon for the `matrices`, and Adam for the rest.

    PyTorch's own Muon takes no stacks of matrices.
    """
    every = [tensor.requires_grad_() for tensor in weights.values()]
    others = [tensor for name, tensor in weights.items() if name not in matrices]
    adam = torch.optim.Adam(others, betas=(0.9, 0.99), eps=1e-10, fused=True)
    momenta = {name: torch.zeros_like(weights[name]) for name in matrices}

    def step(fraction: float, rate: float) -> None:
        for tensor, gradient in zip(every, torch.autograd.grad(loss(fraction), every), strict=True):
            tensor.grad = torch.nan_to_num(gradient, 0, 0, 0).contiguous()
        torch.nn.utils.clip_grad_norm_(every, 1.0)
        adam.param_groups[0]["lr"] = rate
        adam.step()
        with torch.no_grad():
            for name, momentum in momenta.items():
                matrix, slope = weights[name], weights[name].grad
                assert slope is not None
                momentum.lerp_(slope, 1 - _MOMENTUM)
                direction = _orthogonalised(slope.lerp(momentum, _MOMENTUM))
                widening = max(1, matrix.shape[-1] / matrix.shape[-2]) ** 0.5
                matrix -= rate * (widening * direction + _DECAY * matrix)

    for done in range(effort.steps):
        part = (done + 0.5) / effort.steps
        step(part, effort.rate * min(part / _WARM_UP, 1, (1 - part) / _COOL_DOWN))
        effort.progress(stage, done + 1, effort.steps)
