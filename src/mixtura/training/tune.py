"""Training a preset's gates and filters together, for the error of the restored image."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mixtura._kernels.patches import AREA, SIDE
from mixtura.imaging.gates import CODE_SIZE
from mixtura.imaging.presets import SHARED_WEIGHTS, Design, Tuning
from mixtura.training.optimise import Effort, minimise, to_arrays
from mixtura.training.teacher import Teacher
from mixtura.training.unrolled import Grid, Stage, unroll

#: By channels, then preset.
DESIGNS = {
    1: {
        "fast": Design(stride=4, passes=1, blended=2, filters=128, width=64, blocks=2, hidden=64),
        "balanced": Design(4, 3, 2, 128, 64, 2, 64),
        "best": Design(3, 4, 3, 256, 128, 4, 256),
    },
    3: {
        "fast": Design(4, 1, 1, 128, 64, 2, 64),
        "balanced": Design(4, 2, 2, 192, 64, 3, 128),
        "best": Design(3, 3, 2, 256, 128, 4, 256),
    },
}

_MATRICES = "filters", "embed", "expand", "reduce", "head"
# The posterior guides the choice of components at first, when only the chosen get a gradient.
_GUIDANCE = 0.05
_GUIDED_PART = 0.4
_GUIDED_EVERY = 4
# An error this far below the noise variance is not worth chasing.
_ERROR_FLOOR = 0.02


def _first_weights(teacher: Teacher, design: Design) -> dict[str, Tensor]:
    count, size = teacher.variances.shape
    w = {name: torch.zeros(shape) for name, shape in design.shapes(count, size).items()}
    for index in range(design.passes):
        for name, tensor in teacher.first_energies(design.filters, design.width).items():
            w[name][index] = tensor.cpu()
    w["embed"].normal_(std=0.4 / design.width**0.5)
    w["embed_level"].normal_(std=0.2)
    w["taps"].normal_(std=0.15)[:, :, 4] += 0.5
    w["expand"].normal_(std=1 / design.width**0.5)
    radii = (torch.arange(SIDE) - (SIDE - 1) / 2).square()
    w["head_bias"][:, CODE_SIZE : CODE_SIZE + AREA] = 1 - (radii[:, None] + radii).flatten() / 8
    w["head_bias"][:, CODE_SIZE + AREA :] = teacher.log_weights.cpu()
    w["log_boost"].fill_(math.log(0.03))
    w["blend"][:-1] = 0.3
    # A patch's mean lies about as far from its base as its strongest axis reaches.
    w["spectra"][:] = teacher.variances.log().cpu()
    w["spectra"][:, : teacher.channels] = w["spectra"][:, teacher.channels, None] + 1
    ranks = torch.linspace(0, 1, size).sqrt()
    w["modes"][:] = 0.2 * torch.cos(math.pi * torch.arange(CODE_SIZE)[:, None] * ranks)
    return w


def _guidance(teacher: Teacher, stage: Stage, clean: Tensor) -> Tensor:
    some = slice(1, None, _GUIDED_EVERY)
    patches = Grid(stage.grid.rows[some], stage.grid.columns[some]).cut(clean).flatten(3)
    sigmas = stage.sigmas[:, None, None].expand(patches.shape[:3])
    posterior = teacher.posterior(patches.flatten(0, 2), sigmas.flatten(), clean=True)
    return cross_entropy(stage.logits[:, some, some].flatten(0, 2), posterior)


def tune(teacher: Teacher, start: Design | Tuning, effort: Effort, stage: str) -> Tuning:
    """Train a schedule from nothing, or go on from one that is already trained."""
    fresh = isinstance(start, Design)
    if isinstance(start, Design):
        design, weights = start, _first_weights(teacher, start)
    else:
        design, weights = (
            start.design,
            {k: torch.tensor(w).float() for k, w in start.weights.items()},
        )
    # A part common to all components lets the rare ones learn from the rest.
    common = {f"common {name}": torch.zeros(weights[name].shape[1:]) for name in SHARED_WEIGHTS}
    trained = {name: tensor.to(teacher.device) for name, tensor in (weights | common).items()}

    def combined() -> dict[str, Tensor]:
        sums = {name: trained[name] + trained[f"common {name}"] for name in SHARED_WEIGHTS}
        return {name: trained[name] for name in weights} | sums

    def loss(fraction: Tensor) -> Tensor:
        clean, sigmas = teacher.clean_tiles(effort.batch_size), teacher.sigmas(effort.batch_size)
        noisy = clean + sigmas[:, None, None, None] * torch.randn_like(clean)
        shift = torch.randint(design.stride, (2,), device=teacher.device)
        stages = list(unroll(teacher, design, combined(), noisy, sigmas, shift))
        errors = (stages[-1].estimate - clean).square().mean((1, 2, 3))
        total = (errors / sigmas.square() + _ERROR_FLOOR).log().mean()
        if fresh:
            guidance = sum(_guidance(teacher, stage, clean) for stage in stages) / len(stages)
            total = total + _GUIDANCE * (1 - fraction / _GUIDED_PART).clamp(min=0) * guidance
        return total

    minimise(loss, trained, _MATRICES, effort, stage)
    return Tuning(design, to_arrays(combined()))
