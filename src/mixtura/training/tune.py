"""Training a preset's gates and filters together, for the error of the restored image."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mixtura._kernels.patches.grid import AREA, SIDE
from mixtura.imaging.priors.gates import CODE_SIZE
from mixtura.imaging.priors.presets import SHARED_WEIGHTS, Design, Tuning
from mixtura.training.optimise import Effort, minimise, to_arrays
from mixtura.training.teacher import Teacher
from mixtura.training.tiles import TILE_SIDE
from mixtura.training.unrolled import Grid, Stage, unroll

_BALANCED = Design(stride=4, passes=3, blended=2, filters=128, width=64, blocks=2, hidden=64)
#: "best" keeps the stride, filters and width of "balanced", so that it can grow out of it.
DESIGNS = {
    "fast": replace(_BALANCED, passes=1),
    "balanced": _BALANCED,
    "best": replace(_BALANCED, passes=5, blended=3, blocks=3, hidden=128, views=3),
}

_MATRICES = "filters", "embed", "expand", "reduce", "head"
# The posterior guides the choice of components at first, when only the chosen get a gradient.
_GUIDANCE = 0.05
_GUIDED_PART = 0.4
_GUIDED_EVERY = 4
_WHOLE_TILES_FROM = 8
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
    posterior = teacher.posterior(patches.flatten(0, 2), stage.sigmas, clean=True)
    return cross_entropy(stage.logits[:, some, some].flatten(0, 2), posterior)


def _inherit(weights: dict[str, Tensor], start: Tuning) -> None:
    """Put a trained schedule inside the weights of one that is at least as large.

    New blocks and units add nothing at first, and a new pass repeats the last one's decisions.
    """
    passes = start.design.passes
    for name, array in start.weights.items():
        weights[name][tuple(map(slice, array.shape))] = torch.tensor(array)
    if passes < len(weights["blend"]):
        for name in ("filters", "pools", "head", "head_bias", "log_boost"):
            weights[name][passes:] = weights[name][passes - 1]
        weights["embed"][passes:] = weights["embed_level"][passes:] = 0
        weights["blend"][passes - 1 : -1] = 0.1


def tune(
    teacher: Teacher, design: Design, start: Tuning | None, effort: Effort, stage: str
) -> Tuning:
    """Train a schedule, from nothing or from a `start` whose design fits inside this one."""
    weights = _first_weights(teacher, design)
    if start is not None:
        _inherit(weights, start)
    # A part common to all components lets the rare ones learn from the rest.
    common = {f"common {name}": torch.zeros(weights[name].shape[1:]) for name in SHARED_WEIGHTS}
    trained = {name: tensor.to(teacher.device) for name, tensor in (weights | common).items()}

    # A small batch is cut into quarters, which show more scenes and noise levels for the same work.
    cuts = 1 if effort.batch_size >= _WHOLE_TILES_FROM else 2
    count, side = effort.batch_size * cuts**2, TILE_SIDE // cuts

    def combined() -> dict[str, Tensor]:
        sums = {name: trained[name] + trained[f"common {name}"] for name in SHARED_WEIGHTS}
        return {name: trained[name] for name in weights} | sums

    def loss(fraction: float) -> Tensor:
        clean, sigmas = teacher.crops(count, side), teacher.sigmas(count)
        noisy = clean + sigmas[:, None, None, None] * torch.randn_like(clean)
        shift = torch.randint(design.stride, (2,), device=teacher.device)
        stages = list(unroll(teacher, design, combined(), noisy, sigmas, shift))
        errors = (stages[-1].estimate - clean).square().mean((1, 2, 3))
        total = (errors / sigmas.square() + _ERROR_FLOOR).log().mean()
        if start is None and fraction < _GUIDED_PART:
            guidance = sum(_guidance(teacher, stage, clean) for stage in stages) / len(stages)
            total = total + _GUIDANCE * (1 - fraction / _GUIDED_PART) * guidance
        return total

    minimise(loss, trained, _MATRICES, effort, stage)
    return Tuning(design, to_arrays(combined()))
