"""The gradient descent that every network of a prior is trained by."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from mixtura._progress import Progress
from mixtura.imaging.priors.filters import orthonormalised
from mixtura.imaging.priors.twin.unrolled import Tensors
from mixtura.training.checkpoint import Descents
from mixtura.training.replay import Replayed

_MOMENTUM = 0.95
_WARM_UP = 0.02
_COOL_DOWN = 0.7
# Turning costs a good part of a step, so it is seldom done. Its rate is this times a matrix's.
_TURN_EVERY, _TURNING = 16, 1.2
_ADAM = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-10, "weight_decay": 0.0, "fused": True}
_ADAM |= {"amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class Effort:
    """How long to train, and on what."""

    steps: int
    batch_size: int  # Tiles a step.
    progress: Progress
    rate: float = 0.01
    decay: float = 0.02  # Of the matrices, as a share of the rate.
    checkpoint: Descents = field(default_factory=Descents)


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
    """Seed PyTorch and make a GPU the current one, and then restore the caller's state."""
    gpus = [device] if device.type == "cuda" else []
    # A checkpoint keeps the current GPU's random state, so that must be the one in use.
    with torch.cuda.device(gpus[0] if gpus else -1), torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        yield


def short_products(device: torch.device) -> torch.autocast:
    """A context that multiplies in bfloat16, on a CPU that does so several times faster."""
    # Older releases of PyTorch have no public way to ask.
    can_ask = hasattr(torch.cpu, "get_capabilities")
    has_them = can_ask and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=has_them and device.type == "cpu")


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
    with short_products(x.device):
        for _ in range(5):
            gram = x @ x.mT
            x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return (x.mT if tall else x).float()


class _Descent:
    """Muon for the `matrices`, the same along turns for the `rotations`, and Adam for the rest.

    PyTorch's own Muon takes no stacks of matrices.
    """

    def __init__(
        self, weights: Tensors, matrices: Collection[str], rotations: Collection[str], decay: float
    ) -> None:
        self.weights, self.matrices, self.rotations = weights, matrices, rotations
        self.decay = decay
        self.device = next(iter(weights.values())).device
        self.rate = torch.zeros((), device=self.device)
        self.others = [name for name in weights if name not in (*matrices, *rotations)]
        self.momenta = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
        self.squares = {name: torch.zeros_like(weights[name]) for name in self.others}
        self.counts = {name: torch.zeros_like(self.rate) for name in self.others}
        for tensor in weights.values():
            tensor.requires_grad_()

    def step(self, loss: Tensor) -> None:
        found = torch.autograd.grad(loss, list(self.weights.values()))
        with torch.no_grad():
            finite = [torch.nan_to_num(slope, 0, 0, 0).contiguous() for slope in found]
            # These fused forms have no public names.
            length = torch.stack(torch._foreach_norm(finite)).norm()  # noqa: SLF001
            torch._foreach_div_(finite, length.clamp(min=1))
            slopes = dict(zip(self.weights, finite, strict=True))
            self._adam(slopes)
            for name in self.matrices:
                matrix, momentum = self.weights[name], self.momenta[name]
                momentum.lerp_(slopes[name], 1 - _MOMENTUM)
                direction = _orthogonalised(slopes[name].lerp(momentum, _MOMENTUM))
                widening = max(1, matrix.shape[-1] / matrix.shape[-2]) ** 0.5
                matrix -= self.rate * (widening * direction + self.decay * matrix)
            for name in self.rotations:
                self.momenta[name].lerp_(slopes[name], 1 - _MOMENTUM)

    def turn(self) -> None:
        """Move the rotations, by as much as the steps since their last move have earned."""
        for name in self.rotations:
            axes = self.weights[name].detach()
            twist = axes.mT @ self.momenta[name]
            axes -= _TURNING * self.rate * (axes @ _orthogonalised(twist - twist.mT))
            axes.copy_(orthonormalised(axes.double()))

    def _adam(self, slopes: Tensors) -> None:
        groups = self.weights, slopes, self.momenta, self.squares, self.counts
        *moments, counts = ([group[name] for name in self.others] for group in groups)
        adam(*moments, [], counts, lr=self.rate, **_ADAM)  # type: ignore

    def tensors(self) -> dict[str, Tensor]:
        """All that a step reads and changes."""
        groups = "weights", "momenta", "squares", "counts"
        return {f"{g}/{name}": t.detach() for g in groups for name, t in getattr(self, g).items()}


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def minimise(
    loss: Callable[..., Tensor],
    weights: Tensors,
    matrices: Collection[str],
    effort: Effort,
    stage: str,
    rotations: Collection[str] = (),
    *,
    inputs: Callable[[int], Sequence[Any]] = lambda step: (),
    needs_host: bool = False,
) -> None:
    """Lower ``loss(*inputs(step))`` in place, from step 0 on. The `rotations` stay orthonormal.

    On a GPU the step is `Replayed`, which says what the loss may do, and moves the inputs there.
    A loss that `needs_host` for part of its work is run as it is.
    """
    descent = _Descent(weights, matrices, rotations, effort.decay)
    random = torch.cuda if descent.device.type == "cuda" else torch

    def descend(*values: Any) -> None:
        descent.step(loss(*values))

    replays = _has_graphs(descent.device) and not needs_host
    step = Replayed(descend, descent.device) if replays else descend

    def state(done: int) -> dict[str, np.ndarray]:
        tensors = descent.tensors() | {"done": torch.tensor(done), "random": random.get_rng_state()}
        return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}

    first = 0
    if kept := effort.checkpoint.recall(stage, state(0)):
        for name, tensor in descent.tensors().items():
            tensor.copy_(torch.tensor(kept[name]))
        random.set_rng_state(torch.tensor(kept["random"]))
        first = int(kept["done"])
    for done in range(first + 1, effort.steps + 1):
        part = (done - 0.5) / effort.steps
        descent.rate.fill_(effort.rate * min(part / _WARM_UP, 1, (1 - part) / _COOL_DOWN))
        step(*inputs(done - 1))
        if done % _TURN_EVERY == 0:
            descent.turn()
        if effort.checkpoint.is_due(finished=done == effort.steps):
            effort.checkpoint.keep(stage, state(done))
        effort.progress(stage, done, effort.steps)
