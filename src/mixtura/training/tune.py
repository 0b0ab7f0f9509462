"""Training a preset's gates and filters together, for the error of the restored image."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mixtura._kernels.patches.context import CODE_SIZE
from mixtura._kernels.patches.grid import AREA, SIDE
from mixtura.imaging.priors.filters import Components
from mixtura.imaging.priors.presets import Design, Tuning
from mixtura.imaging.priors.twin.unrolled import Grid, Stage, unroll
from mixtura.training.merging import merged
from mixtura.training.optimise import Effort, Tensors, minimise, short_products, to_arrays
from mixtura.training.teacher import Teacher
from mixtura.training.tiles import TILE_SIDE

_BALANCED = Design(4, 3, 2, 128, 64, 2, 64, halvings=2, signed=64, components=48)
# They differ only in what one can inherit from another.
_PASSES = {"fast": 1, "balanced": 3, "best": 6}
# Averaging shifted grids gains a little, for a multiple of the time.
_COLOUR_VIEWS = {"best": 3}

MATRICES = "filters", "embed", "expand", "reduce", "head", "signed", "means"
_POOLED = "spectra", "modes"
_REPEATED = "filters", "pools", "head", "head_bias", "log_boost", "signed", "signed_taps"
# The posterior guides the choice of components at first, when only the chosen get a gradient.
_GUIDANCE = 0.025
_GUIDED_EVERY = 4
_GUIDED_PART, _MOST_GUIDED_STEPS = 0.3, 500
_WHOLE_TILES_FROM = 8
# In noise variances. A picture is judged by its whole error, so a flat crop must count for little.
_ERROR_FLOOR = 0.08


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
    w["head_bias"][:, -count - AREA : -count] = 1 - (radii[:, None] + radii).flatten() / 8
    w["head_bias"][:, -count:] = teacher.log_weights.cpu()
    if design.signed:
        w["signed"].normal_(std=0.25 / size**0.5)
        w["signed_taps"].normal_(std=0.3)
    if design.components:
        w["axes"][:] = teacher.axes.cpu()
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
    return cross_entropy(stage.logits[:, some, some].flatten(0, 2).float(), posterior)


def scaled_error(errors: Tensor, sigmas: Tensor) -> Tensor:
    """The loss of crops with these mean squared errors and noise levels: about their PSNR."""
    return (errors / sigmas.square() + _ERROR_FLOOR).log().mean()


def design_of(preset: str, channels: int) -> Design:
    """The schedule that a preset gets, if it has none yet."""
    views = _COLOUR_VIEWS.get(preset, 1) if channels > 1 else 1
    return replace(_BALANCED, passes=_PASSES[preset], views=views)


def can_inherit(design: Design, start: Design) -> bool:
    """Whether a `start` that was tuned for the same prior fits `design`."""
    free = {name: getattr(design, name) for name in ("passes", "views", "components")}
    return replace(start, **free) == design and 0 < start.components <= design.components


def _inherit(weights: dict[str, Tensor], start: Tuning) -> None:
    """Put a trained schedule inside the weights of one with another number of passes.

    A new pass at first repeats the last one's decisions.
    """
    passes = start.design.passes
    for name, array in start.weights.items():
        common = tuple(map(slice, np.minimum(array.shape, weights[name].shape)))
        weights[name][common] = torch.tensor(array[common])
    weights["blend"][-1] = float(start.weights["blend"][-1])
    if passes < len(weights["blend"]):
        for name in weights.keys() & _REPEATED:
            weights[name][passes:] = weights[name][passes - 1]
        weights["embed"][passes:] = weights["embed_level"][passes:] = 0
        weights["blend"][passes - 1 : -1] = 0.1


def with_common_parts(weights: Tensors, device: torch.device) -> dict[str, Tensor]:
    """The tensors to train. A part that all components share lets the rare learn from the rest."""
    common = {f"common {name}": torch.zeros(weights[name].shape[1:]) for name in _POOLED}
    return {name: tensor.to(device) for name, tensor in {**weights, **common}.items()}


def combined(trained: Tensors) -> dict[str, Tensor]:
    """The weights that the tensors of `with_common_parts` stand for."""
    weights = dict(trained)
    for name in _POOLED:
        weights[name] = weights[name] + weights.pop(f"common {name}")
    return weights


def tune(
    teacher: Teacher, design: Design, start: Tuning | None, effort: Effort, stage: str
) -> Tuning:
    """Train a schedule, from nothing or from a `start` that it can inherit from."""
    if design.components:
        count = design.components if start is None else start.design.components
        own = Components.of(merged(teacher.components.mixture(), count))
        design = replace(design, components=len(own.weights))
        teacher = Teacher(teacher.tiles, own, teacher.device)
    weights = _first_weights(teacher, design)
    if start is not None:
        _inherit(weights, start)
    trained = with_common_parts(weights, teacher.device)
    guided_steps = 0 if start else min(_GUIDED_PART * effort.steps, _MOST_GUIDED_STEPS)

    # A small batch is cut into quarters, which show more scenes and noise levels for the same work.
    cuts = 1 if effort.batch_size >= _WHOLE_TILES_FROM else 2
    count, side = effort.batch_size * cuts**2, TILE_SIDE // cuts

    def is_guided(step: int) -> list[bool]:
        return [step + 1 <= guided_steps]

    def loss(guided: bool) -> Tensor:
        clean = teacher.as_stored(teacher.crops(count, side))
        sigmas = teacher.sigmas(count)
        noisy = clean + sigmas[:, None, None, None] * torch.randn_like(clean)
        shift = torch.randint(design.stride, (2,), device=teacher.device)
        every = {"axes": teacher.axes} | combined(trained)
        with short_products(teacher.device):
            stages = list(unroll(design, every, teacher.centres, noisy, sigmas, shift))
        errors = (stages[-1].estimate - clean).square().mean((1, 2, 3))
        total = scaled_error(errors, sigmas)
        if guided:
            guidance = sum(_guidance(teacher, stage, clean) for stage in stages) / len(stages)
            total = total + _GUIDANCE * guidance
        return total

    matrices = [name for name in MATRICES if name in trained]
    turned = ["axes"] if design.components else []
    minimise(loss, trained, matrices, effort, stage, turned, inputs=is_guided)
    return Tuning(design, to_arrays(combined(trained)))
