"""Training a blind gate on simulated damage, from a context gate that was told the noise."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mixtura.imaging.priors.blind import HINTS, LEVELS, Reading, log_levels, reader_shapes
from mixtura.imaging.priors.presets import Tuning
from mixtura.imaging.priors.survey import Survey
from mixtura.imaging.priors.twin.unrolled import unroll
from mixtura.training.examples import Example
from mixtura.training.optimise import Effort, Tensors, minimise, short_products, to_arrays
from mixtura.training.tiles import TILE_SIDE
from mixtura.training.tune import MATRICES, combined, with_common_parts

# Small crops show more kinds of damage in a step; large ones show the gate more context.
_CROP_SIDE = 112
# Simulating a picture costs as much as learning from a crop, so a pool of them serves many steps.
_POOL_STEPS, _CROPS_PER_PICTURE = 64, 5
# The levels are a small regression, which needs many pictures but little time.
_MOST_SURVEYS, _SURVEYS_PER_STEP, _LEVEL_RATE, _LEVEL_DECAY = 16_000, 128, 0.006, 0.3
_SMALLEST_SURVEYED = 24
# In the log of a level: errors below this are squared, and those above it count in proportion.
_LEVEL_TOLERANCE = 0.05
# No crop gains from an error below this part of the range, which is 54 dB.
_FINEST_ERROR = 0.002
# Nor from one below this share of its picture's damage, or flat crops would count for too much.
_ERROR_FLOOR = 0.012
_LAYERS = "overall", "by_brightness", "across", "own"


def train_blind_gate(
    tiles: np.ndarray, start: Tuning, effort: Effort, seed: int, device: torch.device
) -> Tuning:
    """Train on `tiles` of `SCENE_SIDE`. `start` is a blind gate, or a preset's tuned schedule."""
    design = replace(start.design, views=1)
    weights = {
        name: torch.tensor(array, dtype=torch.float32) for name, array in start.weights.items()
    }
    if not start.is_blind:
        weights |= _first_reader(tiles.shape[1], design.width)
    levels = {name: weights.pop(name).to(device) for name in _names(weights, LEVELS)}
    _fit_levels(levels, tiles, effort, seed, device)
    fixed = {name: tensor.detach() for name, tensor in levels.items()}
    if not start.is_blind:
        # The hints' network starts from what the levels' has learned, but says nothing yet.
        for name in fixed.keys() - {f"{LEVELS}_out"}:
            weights[name.replace(LEVELS, HINTS)] = fixed[name].clone()
    trained = with_common_parts(weights, device)
    centres = torch.zeros_like(trained["spectra"])
    count = max(1, round(effort.batch_size * (TILE_SIDE / _CROP_SIDE) ** 2))
    pool_size = max(count, count * min(_POOL_STEPS, effort.steps) // _CROPS_PER_PICTURE)

    # What a step sees depends on its number alone, so a resumed run sees the same.
    @functools.lru_cache(maxsize=1)
    def pool(number: int) -> list[tuple[Example, float]]:
        rng = np.random.default_rng([seed, 1, number])
        examples = [Example.draw(rng, tiles, _CROP_SIDE) for _ in range(pool_size)]
        return [(one, float(np.mean((one.damaged - one.clean) ** 2))) for one in examples]

    def inputs(step: int) -> list[object]:
        rng = np.random.default_rng([seed, 2, step])
        kept = pool(step // _POOL_STEPS)
        examples, damages = zip(
            *(kept[(step * count + i) % pool_size] for i in range(count)), strict=True
        )
        crops = np.stack([example.crop(rng, _CROP_SIDE) for example in examples], 1)
        shift = torch.from_numpy(rng.integers(design.stride, size=2))
        surveys = _batch([one.survey for one in examples], torch.device("cpu"))
        return [torch.from_numpy(crops), shift, torch.tensor(damages), *surveys]

    def loss(crops: Tensor, shift: Tensor, damages: Tensor, *surveys: Tensor) -> Tensor:
        damaged, clean = crops
        every = combined(trained)
        reading = Reading.of(every | fixed, Survey._make(surveys))
        gate = {name: every[name] for name in every.keys() - _names(every, HINTS)}
        with short_products(device):
            *_, last = unroll(design, gate, centres, damaged, reading, shift)
        errors = (reading.unbiased(last.estimate, torch.exp) - clean).square().mean((1, 2, 3))
        floors = _FINEST_ERROR**2 + _ERROR_FLOOR * damages
        return (errors + floors).log().mean()

    matrices = [*(n for n in MATRICES if n in trained), *(f"{HINTS}_{n}" for n in _LAYERS)]
    minimise(loss, trained, matrices, effort, "training the blind gate", ["axes"], inputs=inputs)
    return Tuning(design, to_arrays(combined(trained) | fixed))


def _names(weights: Tensors, network: str) -> list[str]:
    return [name for name in weights if name.startswith(f"{network}_")]


def _batch(surveys: Sequence[Survey], device: torch.device) -> Survey:
    parts = zip(*surveys, strict=True)
    return Survey._make(torch.from_numpy(np.stack(part)).to(device) for part in parts)


def _first_reader(channels: int, width: int) -> dict[str, Tensor]:
    weights = {name: torch.zeros(shape) for name, shape in reader_shapes(channels, width).items()}
    for layer in (*_LAYERS, "neighbours"):
        matrix = weights[f"{LEVELS}_{layer}"]
        matrix.normal_(std=0.7 / len(matrix) ** 0.5)
    return weights


def _fit_levels(
    weights: Tensors, tiles: np.ndarray, effort: Effort, seed: int, device: torch.device
) -> None:
    """Regress the true levels on the surveys. The gate then learns with other pictures' errors."""
    rng = np.random.default_rng([seed, 0])
    count = min(_MOST_SURVEYS, effort.steps * effort.batch_size)
    surveys, truths = [], []
    for done in range(1, count + 1):
        example = Example.draw(rng, tiles, _SMALLEST_SURVEYED)
        surveys.append(example.survey)
        truths.append(example.log_levels())
        effort.progress("simulating damage", done, count)
    every = _batch(surveys, device)
    targets, shares = torch.tensor(np.array(truths, np.float32), device=device).unbind(1)

    def loss() -> Tensor:
        chosen = torch.randint(count, (_SURVEYS_PER_STEP,), device=device)
        found = log_levels(weights, Survey._make(part[chosen] for part in every))[..., 0]
        errors = torch.nn.functional.smooth_l1_loss(
            found, targets[chosen], reduction="none", beta=_LEVEL_TOLERANCE
        )
        return (errors * shares[chosen].sqrt()).mean()

    own = replace(effort, steps=-(-count // 4), rate=_LEVEL_RATE, decay=_LEVEL_DECAY)
    minimise(loss, weights, [f"{LEVELS}_{n}" for n in _LAYERS], own, "learning the noise levels")
